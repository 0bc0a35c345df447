//! Checking that a response holds what was asked for, before any of it is taken for data.

use std::ops::Range;

use futures_util::StreamExt;
use http::StatusCode;
use http::header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_RANGE, HeaderMap, HeaderValue};
use object_store::client::{HttpRequest, HttpResponse, HttpResponseBody};

use super::failure::{Answer, Failure, Refusal};
use super::headers::{self, content_length, content_range, text};
use super::throttle::wait_asked;

const MAX_ERROR_PAGE: usize = 64 << 10;
/// Values of `Content-Encoding` that leave the bytes as they are. Uploaders leave all but the first by mistake.
const PLAIN_ENCODINGS: [&str; 7] = ["identity", "", "none", "binary", "utf-8", "utf8", "aws-chunked"];

/// What a request has asked for.
pub struct ExpectedRange {
    range: Option<Range<u64>>,
    /// Servers label such a file as encoded, though the compressed bytes are what is wanted.
    is_gzip_file: bool,
    /// What to add to the message if access is refused.
    pub advice: Option<String>,
}

impl ExpectedRange {
    pub fn of(request: &HttpRequest) -> Self {
        let is_anonymous = !request.headers().contains_key(AUTHORIZATION)
            && !request.uri().query().is_some_and(super::credentials::is_signed);
        Self {
            range: headers::range(request.headers()),
            is_gzip_file: [".gz", ".tgz"].iter().any(|suffix| request.uri().path().ends_with(suffix)),
            advice: is_anonymous.then(|| "the request had no credentials".into()),
        }
    }

    /// Passes a 200 if no range was asked for, or else a 206 that starts with the range and holds no more.
    pub async fn check(self, mut response: HttpResponse) -> Answer<HttpResponse> {
        match (response.status(), &self.range) {
            (StatusCode::OK, None) if !response.headers().contains_key(CONTENT_RANGE) => {}
            (StatusCode::OK | StatusCode::PARTIAL_CONTENT, None) => {
                let is_whole = |(range, len)| range == (0..len);
                if !content_range(response.headers()).is_some_and(is_whole) {
                    return Err(Failure::other("the server sends a part where the whole was asked for"));
                }
            }
            (StatusCode::OK, Some(asked)) => as_partial(&mut response, asked)?,
            (StatusCode::PARTIAL_CONTENT, Some(_)) => {}
            (StatusCode::PRECONDITION_FAILED, _) => return Err(Failure::Changed),
            (StatusCode::RANGE_NOT_SATISFIABLE, _) => return Err(Failure::Empty),
            _ => return Err(refusal(response, self.advice).await),
        }
        self.check_encoding(response.headers())?;
        self.range.map_or(Ok(()), |asked| check_range(response.headers(), &asked)).map(|()| response)
    }

    fn check_encoding(&self, headers: &HeaderMap) -> Answer<()> {
        let values = headers.get_all(CONTENT_ENCODING).into_iter().map(|value| value.to_str().unwrap_or("?"));
        let encodings = values.flat_map(|value| value.split(',')).map(|it| it.trim().to_ascii_lowercase());
        let encodings: Vec<_> = encodings.filter(|it| !PLAIN_ENCODINGS.contains(&it.as_str())).collect();
        match &encodings[..] {
            [] => Ok(()),
            [only] if self.is_gzip_file && ["gzip", "x-gzip"].contains(&only.as_str()) => Ok(()),
            [first, ..] => Err(Failure::Other(format!(
                "the server sends encoded bytes (Content-Encoding: {}) where plain ones were asked for",
                if is_word(first) { first } else { "unknown" }
            ))),
        }
    }
}

/// Turns a 200 reply to a range request into a 206, or fails if the server ignored the range. rclone's server always
/// answers with 200, and others do if the range covers the whole object.
fn as_partial(response: &mut HttpResponse, asked: &Range<u64>) -> Answer<()> {
    let serves_ranges = text(response.headers(), "accept-ranges") == Some("bytes");
    match content_length(response.headers()) {
        Some(0) => return Err(Failure::Empty),
        _ if response.headers().contains_key(CONTENT_RANGE) => {}
        Some(len) if serves_ranges && asked.start == 0 && asked.end >= len => {
            let whole = HeaderValue::try_from(format!("bytes 0-{}/{len}", len - 1));
            response.headers_mut().insert(CONTENT_RANGE, whole.map_err(|_| Failure::IgnoresRanges)?);
        }
        _ => return Err(Failure::IgnoresRanges),
    }
    *response.status_mut() = StatusCode::PARTIAL_CONTENT;
    Ok(())
}

fn check_range(headers: &HeaderMap, asked: &Range<u64>) -> Answer<()> {
    let given = content_range(headers).map(|(given, _)| given);
    let Some(given) = given.filter(|given| given.start == asked.start && given.end <= asked.end) else {
        return Err(Failure::other("the server answers with another range than was asked for"));
    };
    match (content_length(headers), given.end - given.start) {
        (Some(sent), len) if sent != len => {
            Err(Failure::Other(format!("the server sends {sent} bytes for a range of {len}")))
        }
        _ => Ok(()),
    }
}

pub async fn refusal(response: HttpResponse, advice: Option<String>) -> Failure {
    let (parts, body) = response.into_parts();
    let page = read_body(body, MAX_ERROR_PAGE).await.unwrap_or_default();
    let page = String::from_utf8_lossy(&page);
    let element = |name| Some(page.split_once(&format!("<{name}>"))?.1.split_once(&format!("</{name}>"))?.0);
    let word = |text: Option<&str>| text.filter(|text| is_word(text)).map(str::to_owned);
    Failure::Status(Box::new(Refusal {
        status: parts.status,
        code: word(element("Code")),
        region: word(text(&parts.headers, "x-amz-bucket-region").or_else(|| element("Region"))),
        retry_after: wait_asked(parts.status, &parts.headers),
        advice: advice.filter(|_| matches!(parts.status.as_u16(), 401 | 403)),
    }))
}

/// Whether a server's text is plain enough to repeat. Anything longer may quote the request.
fn is_word(text: &str) -> bool {
    text.len() < 48 && text.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-')
}

/// Fails for a body of more than `most` bytes.
pub async fn read_body(body: HttpResponseBody, most: usize) -> Answer<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut pieces = body.bytes_stream();
    while let Some(piece) = pieces.next().await {
        bytes.extend_from_slice(&piece.map_err(|error| Failure::within(&error))?);
        if bytes.len() > most {
            return Err(Failure::Other(format!("the server's page is longer than {} MiB", most >> 20)));
        }
    }
    Ok(bytes)
}

//! Reading the values of HTTP headers.

use std::ops::Range;
use std::time::SystemTime;

use http::HeaderMap;

pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub fn date(headers: &HeaderMap, name: &str) -> Option<SystemTime> {
    parse_date(text(headers, name)?)
}

pub fn parse_date(date: &str) -> Option<SystemTime> {
    jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok()?.try_into().ok()
}

pub fn content_length(headers: &HeaderMap) -> Option<u64> {
    text(headers, "content-length")?.parse().ok()
}

/// The range that a reply holds, which is not empty, and the size of the whole object.
pub fn content_range(headers: &HeaderMap) -> Option<(Range<u64>, u64)> {
    let (range, len) = text(headers, "content-range")?.strip_prefix("bytes ")?.split_once('/')?;
    let (range, len) = (byte_range(range)?, len.parse().ok()?);
    (range.end <= len && len <= i64::MAX as u64).then_some((range, len))
}

/// The range that a request asks for.
pub fn range(headers: &HeaderMap) -> Option<Range<u64>> {
    byte_range(text(headers, "range")?.strip_prefix("bytes=")?)
}

fn byte_range(text: &str) -> Option<Range<u64>> {
    let (first, last) = text.split_once('-')?;
    Some(first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?).filter(|range| !range.is_empty())
}

pub fn is_html(headers: &HeaderMap) -> bool {
    text(headers, "content-type").is_some_and(|kind| kind.to_ascii_lowercase().contains("html"))
}

/// The target of `Link: <...>; rel="next"`.
pub fn next_link(headers: &HeaderMap) -> Option<&str> {
    let values = headers.get_all("link").into_iter().filter_map(|value| value.to_str().ok());
    let mut links = values.flat_map(|value| value.split('<')).filter_map(|link| link.split_once('>'));
    let is_next = |parameter: &str| {
        let relations = parameter.trim().strip_prefix("rel=").unwrap_or_default();
        relations.split(['"', ' ']).any(|relation| relation.eq_ignore_ascii_case("next"))
    };
    links.find(|(_, parameters)| parameters.split([';', ',']).any(is_next)).map(|(target, _)| target)
}

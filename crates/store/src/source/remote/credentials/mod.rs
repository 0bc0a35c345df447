//! Making a bucket's client from the provider's usual variables, and where any secret may be sent.
//!
//! Given no credentials, `object_store` asks the cloud's metadata service for some. So each provider here either
//! hands it credentials or turns signing off, unless the user has asked for the machine's identity.

pub mod aws;
pub mod azure;
pub mod google;
mod web;

use std::net::IpAddr;

use object_store::RetryConfig;
use object_store::client::HttpRequest;
use url::Url;
pub(super) use web::Login;

use super::headers::text;

pub(super) const IN_THE_CLEAR: &str =
    "a password, token or signature is not sent over http to another machine; use https";
/// The parameters that make a URL's query a secret, by the end of their names.
const SIGNATURES: [&str; 4] = ["signature", "access_token", "security-token", "api_key"];

/// The variables that name a file.
pub const FILE_VARIABLES: [&str; 9] = [
    "AWS_CA_BUNDLE",
    "AWS_CONFIG_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_SERVICE_ACCOUNT",
    "NETRC",
    "SSL_CERT_FILE",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Credentials {
    /// Those in the variables and files, if there are any.
    #[default]
    Found,
    None,
    /// The cloud machine's own.
    Instance,
}

/// An error is a message that quotes no secret.
pub type Made<T> = Result<T, String>;

pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.is_loopback())
}

/// Whether nobody on the way can read a request for `url`.
pub fn is_confidential(url: &Url) -> bool {
    url.scheme() == "https" || url.host_str().is_some_and(is_loopback)
}

/// Whether a query grants access by itself.
pub fn is_signed(query: &str) -> bool {
    let mut names = query.split('&').filter_map(|pair| Some(pair.split_once('=')?.0.to_ascii_lowercase()));
    names.any(|name| ["sig", "token"].contains(&&*name) || SIGNATURES.iter().any(|end| name.ends_with(end)))
}

/// Whether a request to a bucket would show a secret on the way. A signature that is made with a key is none, as it
/// serves only this request.
pub fn exposes_secret(request: &HttpRequest) -> bool {
    let has_secret = text(request.headers(), "authorization").is_some_and(|it| it.starts_with("Bearer"))
        || request.headers().contains_key("x-amz-security-token")
        || request.uri().query().is_some_and(is_signed);
    has_secret && !Url::parse(&request.uri().to_string()).is_ok_and(|url| is_confidential(&url))
}

/// An environment variable, or `None` if it is unset or empty. It is trimmed, as settings saved on Windows leave a
/// carriage return.
pub fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

fn first_variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| variable(name))
}

/// Checks that a value can go in an HTTP header, as `object_store` panics otherwise.
fn for_header(value: String, what: &str) -> Made<String> {
    match value.bytes().all(|byte| byte.is_ascii_graphic()) {
        true => Ok(value),
        false => Err(format!("the {what} has a space or a character that is not ASCII")),
    }
}

/// A server's address, with no slash at its end. A bare host gets `scheme`.
fn endpoint(text: &str, scheme: &str) -> Made<String> {
    let url = Url::parse(&if text.contains("://") { text.to_owned() } else { format!("{scheme}://{text}") });
    let is_plain = |url: &Url| {
        ["http", "https"].contains(&url.scheme())
            && url.username().is_empty()
            && url.query().is_none()
            && url.as_str().parse::<http::Uri>().is_ok()
    };
    let url = url.ok().filter(is_plain).ok_or("the endpoint is not a URL such as https://host:9000")?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

/// Turns `object_store`'s retries off. h5fs retries by itself, which also covers failures within a reply's body.
fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

//! Making a bucket's client from the provider's usual variables.
//!
//! Given no credentials, `object_store` asks the cloud's metadata service for some. So each provider here either
//! hands it credentials or turns signing off, unless the user has asked for the machine's identity.

mod aws;
mod azure;
mod google;

use std::sync::Arc;

use object_store::RetryConfig;
use parking_lot::Mutex;
use url::Url;

use super::address::{Address, Scheme};
use super::bucket::Client;

/// The variables that name a file.
pub const FILE_VARIABLES: [&str; 8] = [
    "AWS_CA_BUNDLE",
    "AWS_CONFIG_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_SERVICE_ACCOUNT",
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

static CHOICE: Mutex<Credentials> = Mutex::new(Credentials::Found);

/// Chooses the credentials for all buckets. Call it before the first request.
pub fn use_credentials(credentials: Credentials) {
    *CHOICE.lock() = credentials;
}

/// An error is a message that quotes no secret.
type Made<T> = Result<T, String>;

/// Builds the client for a bucket, without a request. `region` is where S3 has said that the bucket is.
pub fn connect(address: &Address, region: Option<&str>) -> Made<Arc<dyn Client>> {
    let credentials = *CHOICE.lock();
    Ok(match address.scheme() {
        Scheme::Google => Arc::new(google::connect(address.bucket(), credentials)?),
        Scheme::Azure => Arc::new(azure::connect(address.bucket(), credentials)?),
        Scheme::S3 | Scheme::Web => Arc::new(aws::connect(address.bucket(), region, credentials)?),
    })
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

//! Google Cloud Storage's credentials: a service account's key, or an access token.

use object_store::gcp::{GoogleCloudStorage, GoogleCloudStorageBuilder};

use super::super::bucket::Connector;
use super::{Credentials, Made, endpoint, first_variable, for_header, no_retries, variable};

const NO_KEY: &str = "GOOGLE_APPLICATION_CREDENTIALS does not name a service account's key; for your own account, \
                      set GOOGLE_OAUTH_ACCESS_TOKEN to what `gcloud auth print-access-token` prints";

pub fn connect(bucket: &str, credentials: Credentials, connector: Connector) -> Made<GoogleCloudStorage> {
    let mut builder = GoogleCloudStorageBuilder::new()
        .with_bucket_name(bucket)
        .with_http_connector(connector)
        .with_retry(no_retries());
    if let Some(url) = first_variable(&["STORAGE_EMULATOR_HOST", "GOOGLE_BASE_URL"]) {
        builder = builder.with_base_url(&endpoint(&url, "http")?);
    }
    let token = variable("GOOGLE_OAUTH_ACCESS_TOKEN");
    let key = first_variable(&["GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_SERVICE_ACCOUNT"]);
    builder = match (credentials, token, key) {
        (Credentials::Instance, ..) => builder,
        (Credentials::Found, Some(token), _) => builder.with_bearer_token(for_header(token, "access token")?),
        (Credentials::Found, None, Some(key)) => builder.with_service_account_path(key),
        // With a token, even one that is never sent, the builder looks for no other credentials.
        _ => builder.with_bearer_token("").with_skip_signature(true),
    };
    builder.build().map_err(|_| NO_KEY.into())
}

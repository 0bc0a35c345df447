//! Azure's account and credentials: a key or a shared access signature, in variables or a connection string.

use object_store::azure::{AzureConfigKey, MicrosoftAzure, MicrosoftAzureBuilder};
use percent_encoding::percent_decode_str;
use url::Url;

use super::super::bucket::Connector;
use super::{Credentials, Made, endpoint, first_variable, no_retries, variable};

/// `named` is the account that a URL has named, with the URL's query. The variables count only if they are that
/// account's.
pub fn connect(
    container: &str,
    named: Option<&Url>,
    credentials: Credentials,
    connector: Connector,
) -> Made<MicrosoftAzure> {
    let connection = variable("AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default();
    let setting = |variables: &[&str], name: &str| {
        let mut pairs = connection.split(';').filter_map(|pair| pair.trim().split_once('='));
        let found = pairs.find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.to_owned()).or_else(|| first_variable(variables))
    };
    let account = setting(&["AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME"], "AccountName");
    let named_account = named.and_then(|url| Some(url.host_str()?.split_once('.')?.0.to_owned()));
    let is_own = named.is_none() || named_account == account;
    let setting = |variables: &[&str], name: &str| setting(variables, name).filter(|_| is_own);
    let account = named_account.or(account);
    let suffix = setting(&[], "EndpointSuffix").unwrap_or_else(|| "core.windows.net".into());
    let url = setting(&["AZURE_STORAGE_ENDPOINT"], "BlobEndpoint");
    let url = url.or_else(|| Some(named?.origin().ascii_serialization()));
    let url = url.or_else(|| Some(format!("{}.blob.{suffix}", account.as_ref()?)));
    let url = url.ok_or("set AZURE_STORAGE_ACCOUNT to the account that has this container")?;
    let builder = MicrosoftAzureBuilder::new()
        .with_container_name(container)
        .with_account(super::for_header(account.unwrap_or_default(), "account's name")?)
        .with_endpoint(endpoint(&url, "https")?)
        .with_http_connector(connector)
        .with_retry(no_retries());
    let key = setting(&["AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY"], "AccountKey");
    let signature = setting(&["AZURE_STORAGE_SAS_TOKEN"], "SharedAccessSignature");
    let query = named.and_then(Url::query).filter(|query| !query.is_empty());
    let builder = match (credentials, key, signature) {
        _ if query.is_some() => builder.with_sas_authorization(pairs(query.unwrap_or_default())),
        (Credentials::Instance, ..) => with_instance(builder)?,
        (Credentials::Found, Some(key), _) => builder.with_access_key(key),
        (Credentials::Found, None, Some(signature)) => builder.with_config(AzureConfigKey::SasKey, signature),
        _ => builder.with_skip_signature(true),
    };
    builder.build().map_err(|_| "the key or the shared access signature for Azure is malformed".into())
}

/// Unlike in a form, a `+` is no space: signatures are in Base64.
fn pairs(query: &str) -> Vec<(String, String)> {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (decoded(name), decoded(value))).collect()
}

fn with_instance(mut builder: MicrosoftAzureBuilder) -> Made<MicrosoftAzureBuilder> {
    if let Some(url) = variable("IDENTITY_ENDPOINT") {
        builder = builder.with_msi_endpoint(endpoint(&url, "http")?);
    }
    if let Some(id) = variable("AZURE_CLIENT_ID") {
        builder = builder.with_client_id(id);
    }
    Ok(builder)
}

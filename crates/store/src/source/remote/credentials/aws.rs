//! S3's credentials, region and endpoint: from the variables, or else from a profile in `~/.aws`.

use std::collections::HashMap;
use std::path::PathBuf;

use ini::Ini;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};

use super::super::bucket::Connector;
use super::{
    Credentials, IN_THE_CLEAR, Made, endpoint, first_variable, for_header, is_confidential, no_retries,
    variable,
};

/// A profile with one of these gets its keys in a way that only AWS's own tools know.
const INDIRECT: [&str; 4] = ["sso_session", "sso_start_url", "role_arn", "credential_process"];

type Profile = HashMap<String, String>;

pub fn connect(
    bucket: &str,
    region: Option<&str>,
    credentials: Credentials,
    connector: Connector,
) -> Made<AmazonS3> {
    let profile = profile()?;
    let setting = |variables: &[&str], name| first_variable(variables).or_else(|| profile.get(name).cloned());
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(bucket)
        .with_http_connector(connector)
        .with_retry(no_retries());
    if let Some(region) =
        region.map(str::to_owned).or(setting(&["AWS_REGION", "AWS_DEFAULT_REGION"], "region"))
    {
        if !region.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
            return Err("the region is not a name such as eu-west-1".into());
        }
        builder = builder.with_region(region);
    }
    if let Some(url) = setting(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"], "endpoint_url") {
        builder = builder.with_endpoint(endpoint(&url, "https")?);
    }
    let pays = variable("AWS_REQUEST_PAYER").is_some_and(|payer| ["requester", "true"].contains(&&*payer));
    builder = builder.with_request_payer(pays);
    builder = match credentials {
        Credentials::Found => with_found(builder, &profile)?,
        Credentials::None => builder.with_skip_signature(true),
        Credentials::Instance => with_instance(builder)?,
    };
    builder.build().map_err(|_| "the settings for S3 are incomplete".into())
}

fn with_found(builder: AmazonS3Builder, profile: &Profile) -> Made<AmazonS3Builder> {
    const NAMES: [&str; 3] = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"];
    let mut keys = NAMES.map(|name| variable(&name.to_ascii_uppercase()));
    if keys[..2] == [None, None] {
        if let (Some(file), Some(role)) = (variable("AWS_WEB_IDENTITY_TOKEN_FILE"), variable("AWS_ROLE_ARN"))
        {
            let builder =
                builder.with_config(Key::WebIdentityTokenFile, file).with_config(Key::RoleArn, role);
            let Some(url) = first_variable(&["AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"]) else {
                return Ok(builder);
            };
            let url = endpoint(&url, "https")?;
            return match url.parse().is_ok_and(|url| is_confidential(&url)) {
                true => Ok(builder.with_config(Key::StsEndpoint, url)),
                false => Err(IN_THE_CLEAR.into()),
            };
        }
        if let Some(way) = INDIRECT.iter().find(|way| profile.contains_key(**way)) {
            return Err(format!(
                "the AWS profile uses {way}; run `eval \"$(aws configure export-credentials --format env)\"` \
                 first, or give -o credentials=none for a public bucket"
            ));
        }
        keys = NAMES.map(|name| profile.get(name).cloned());
    }
    match keys {
        [None, None, _] => Ok(builder.with_skip_signature(true)),
        [Some(id), Some(secret), token] => {
            let builder =
                builder.with_access_key_id(for_header(id, "access key")?).with_secret_access_key(secret);
            Ok(match token {
                Some(token) => builder.with_token(for_header(token, "session token")?),
                None => builder,
            })
        }
        _ => Err("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY go together, but only one is set".into()),
    }
}

fn with_instance(mut builder: AmazonS3Builder) -> Made<AmazonS3Builder> {
    if let Some(url) = first_variable(&["AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_METADATA_ENDPOINT"]) {
        builder = builder.with_metadata_endpoint(endpoint(&url, "http")?);
    }
    for (name, key) in [
        ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", Key::ContainerCredentialsRelativeUri),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", Key::ContainerCredentialsFullUri),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", Key::ContainerAuthorizationTokenFile),
    ] {
        if let Some(value) = variable(name) {
            builder = builder.with_config(key, value);
        }
    }
    Ok(builder)
}

/// The chosen profile's settings. Those in `credentials` win over those in `config`.
fn profile() -> Made<Profile> {
    let chosen = first_variable(&["AWS_PROFILE", "AWS_DEFAULT_PROFILE"]);
    let name = chosen.as_deref().unwrap_or("default");
    let config = load("AWS_CONFIG_FILE", "config")?;
    let credentials = load("AWS_SHARED_CREDENTIALS_FILE", "credentials")?;
    let in_config = config.section(Some(format!("profile {name}"))).or(config.section(Some(name)));
    let sections = [in_config, credentials.section(Some(name))];
    if name != "default" && sections.iter().all(Option::is_none) {
        return Err(format!("there is no AWS profile named {name}"));
    }
    let settings = sections.into_iter().flatten().flat_map(|section| section.iter());
    let settings = settings.filter(|(_, value)| !value.is_empty());
    let mut profile: Profile =
        settings.map(|(key, value)| (key.to_ascii_lowercase(), value.to_owned())).collect();
    // In such a section, each service is a key without a value, and its settings follow it.
    if let Some(services) =
        profile.get("services").and_then(|name| config.section(Some(format!("services {name}"))))
    {
        let of_s3 = services.iter().skip_while(|(key, _)| *key != "s3").skip(1);
        let url = of_s3.take_while(|(_, value)| !value.is_empty()).find(|(key, _)| *key == "endpoint_url");
        profile.extend(url.map(|(key, url)| (key.to_owned(), url.to_owned())));
    }
    Ok(profile)
}

/// A file that is absent has no profiles.
fn load(named_by: &str, usual_name: &str) -> Made<Ini> {
    let usual = || Some(std::env::home_dir()?.join(".aws").join(usual_name));
    let Some(path) = variable(named_by).map(PathBuf::from).or_else(usual) else { return Ok(Ini::new()) };
    match Ini::load_from_file_noescape(&path) {
        Ok(profiles) => Ok(profiles),
        Err(ini::Error::Io(error)) if error.kind() == std::io::ErrorKind::NotFound => Ok(Ini::new()),
        Err(ini::Error::Io(error)) => Err(format!("{}: {error}", path.display())),
        Err(ini::Error::Parse(error)) => {
            Err(format!("{}: line {} cannot be read", path.display(), error.line))
        }
    }
}

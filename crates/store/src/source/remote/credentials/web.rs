//! Logging in to web servers: a URL's password, a bearer token, `.netrc` and cookies.
//!
//! Each secret belongs to one host. It is chosen again for every hop of a redirect, and never sent in the clear.

use std::collections::HashMap;
use std::path::PathBuf;

use base64::Engine;
use cookie_store::CookieStore;
use http::header::{AUTHORIZATION, COOKIE, HeaderMap, HeaderValue, SET_COOKIE};
use netrc::{Authenticator, Netrc};
use percent_encoding::percent_decode_str;
use url::Url;

use super::{Credentials, IN_THE_CLEAR, Made, for_header, is_confidential, is_signed, variable};
use h5fs_base::sync::Mutex;

pub struct Login {
    /// The token, and the host that it is for.
    token: Option<(String, String)>,
    /// By lower-case host. A failure to read the file is reported only if a server asks for a login.
    netrc: Made<HashMap<String, Authenticator>>,
    /// By host, which keeps a cookie from its domain's other hosts. `None` if cookies are refused.
    cookies: Option<Mutex<HashMap<String, CookieStore>>>,
    /// Held by the request that is logging in.
    pub lock: tokio::sync::Mutex<()>,
}

/// With the port, unless that is the scheme's usual one.
fn host(url: &Url) -> String {
    url[url::Position::BeforeHost..url::Position::AfterPort].to_owned()
}

fn read_netrc() -> Made<HashMap<String, Authenticator>> {
    let usual = || Some(std::env::home_dir()?.join(".netrc"));
    let Some(path) = variable("NETRC").map(PathBuf::from).or_else(usual) else { return Ok(HashMap::new()) };
    let text = match std::fs::read(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
        outcome => outcome.map_err(|error| format!("{}: {error}", path.display()))?,
    };
    // The parser knows a comment only by a # that stands alone, and its messages quote the file.
    let text = String::from_utf8_lossy(&text);
    let lines: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with('#')).collect();
    let netrc: Netrc = lines.join("\n").parse().map_err(|_| format!("{} is malformed", path.display()))?;
    // `default` would give its password to any host that a server redirects to.
    let hosts = netrc.hosts.into_iter().filter(|(host, _)| host != "default");
    Ok(hosts.map(|(host, login)| (host.to_ascii_lowercase(), login)).collect())
}

fn basic(pair: impl AsRef<[u8]>) -> String {
    format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(pair))
}

impl Login {
    /// The bearer token is for the host of `first_url`, unless a variable names another.
    pub fn new(credentials: Credentials, first_url: Option<Url>) -> Self {
        let is_allowed = credentials != Credentials::None;
        let named = variable("H5FS_BEARER_HOST").map(|host| host.to_ascii_lowercase());
        let token_host = named.or_else(|| first_url.as_ref().map(host));
        Self {
            token: variable("H5FS_BEARER_TOKEN").zip(token_host).filter(|_| is_allowed),
            netrc: if is_allowed { read_netrc() } else { Ok(HashMap::new()) },
            cookies: is_allowed.then(Mutex::default),
            lock: Default::default(),
        }
    }

    fn in_netrc(&self, url: &Url) -> Option<&Authenticator> {
        self.netrc.as_ref().ok()?.get(url.host_str()?.trim_matches(['[', ']']))
    }

    /// Whether a redirect from `typed` to `url` is one to a login server.
    pub fn logs_in_at(&self, typed: &Url, url: &Url) -> bool {
        host(typed) != host(url) && self.in_netrc(url).is_some()
    }

    fn authorization(&self, typed: &Url, url: &Url) -> Made<Option<String>> {
        if host(typed) == host(url) && (!typed.username().is_empty() || typed.password().is_some()) {
            let pair = format!("{}:{}", typed.username(), typed.password().unwrap_or(""));
            return Ok(Some(basic(percent_decode_str(&pair).collect::<Vec<u8>>())));
        }
        // Storage services refuse a request that has both a signature and a password.
        if url.query().is_some_and(is_signed) {
            return Ok(None);
        }
        if let Some((token, _)) = self.token.as_ref().filter(|(_, owner)| *owner == host(url)) {
            let token = token.strip_prefix("Bearer ").unwrap_or(token).to_owned();
            return Ok(Some(format!("Bearer {}", for_header(token, "token in H5FS_BEARER_TOKEN")?)));
        }
        Ok(self.in_netrc(url).map(|it| basic(format!("{}:{}", it.login, it.password))))
    }

    /// Adds the credentials for `url`, which is `typed` or was reached from it. Returns what to tell the user if the
    /// server then refuses access.
    pub fn authorize(&self, typed: &Url, url: &Url, headers: &mut HeaderMap) -> Made<Option<String>> {
        let authorization = self.authorization(typed, url)?;
        let advice = match (&authorization, &self.netrc) {
            (Some(_), _) if !is_confidential(url) => Some(IN_THE_CLEAR.into()),
            (Some(_), _) => Some(format!("{} refuses the credentials", host(url))),
            (None, _) if url.query().is_some_and(is_signed) => None,
            (None, Ok(_)) => Some(format!("the request had no credentials for {}", host(url))),
            (None, Err(cause)) => Some(format!("the request had no credentials, as {cause}")),
        };
        for (name, value) in [(AUTHORIZATION, authorization), (COOKIE, self.cookies_for(url))] {
            let value = value.filter(|_| is_confidential(url)).and_then(|it| HeaderValue::try_from(it).ok());
            headers.extend(value.map(|value| (name, value)));
        }
        Ok(advice)
    }

    fn cookies_for(&self, url: &Url) -> Option<String> {
        let cookies = self.cookies.as_ref()?.lock();
        let pairs = cookies.get(&host(url))?.get_request_values(url);
        let pairs: Vec<_> = pairs.map(|(name, value)| format!("{name}={value}")).collect();
        (!pairs.is_empty()).then(|| pairs.join("; "))
    }

    /// Keeps the cookies that a response from `url` sets.
    pub fn remember(&self, url: &Url, headers: &HeaderMap) {
        let Some(cookies) = self.cookies.as_ref().filter(|_| is_confidential(url)) else { return };
        for cookie in headers.get_all(SET_COOKIE).into_iter().filter_map(|value| value.to_str().ok()) {
            let _malformed_or_foreign = cookies.lock().entry(host(url)).or_default().parse(cookie, url);
        }
    }
}

//! URLs as paths, and the secrets that were taken out of them.
//!
//! The path of a web address has no password, query or percent signs. What is needed to ask for it is kept in
//! [`Secrets`], by *site*: the start of the path, up to the host. Where two addresses on one host differ in their
//! secrets, the second has a site of its own, `https://host#2`, as they may well be different objects.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use url::Url;

use super::azure_account::blob_host;
use h5fs_base::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Web,
    S3,
    Google,
    Azure,
}

const SCHEMES: [(&str, Scheme); 5] = [
    ("http://", Scheme::Web),
    ("https://", Scheme::Web),
    ("s3://", Scheme::S3),
    ("gs://", Scheme::Google),
    ("az://", Scheme::Azure),
];

/// Hadoop's URLs for Azure, `abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/KEY`. They become web addresses.
const HADOOP_SCHEMES: [&str; 4] = ["abfs://", "abfss://", "wasb://", "wasbs://"];

/// The web addresses that have been [admitted](Self::admit), as they were typed.
#[derive(Clone, Default)]
pub struct Secrets(HashMap<String, Site>);

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

#[derive(Clone)]
struct Site {
    /// How many were typed before it.
    rank: usize,
    /// With the user, the password and the query, and no path.
    root: Url,
    /// Each key's path with its original percent-encoding, which a URL's signature depends on.
    spellings: HashMap<String, String>,
}

/// A URL without secrets.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SafeUrl {
    /// Such as `s3://bucket` or `https://host:8443`.
    pub site: String,
    /// With no slash at either end.
    pub key: String,
}

fn scheme_of(text: &[u8]) -> Option<(&'static str, Scheme)> {
    let starts_with =
        |start: &str| text.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start.as_bytes()));
    SCHEMES
        .into_iter()
        .chain(HADOOP_SCHEMES.map(|start| (start, Scheme::Azure)))
        .find(|(start, _)| starts_with(start))
}

/// Where each name in a key ends.
pub fn name_ends(key: &str) -> impl DoubleEndedIterator<Item = usize> {
    key.match_indices('/').map(|(at, _)| at).chain([key.len()])
}

pub fn is_url(path: &Path) -> bool {
    scheme_of(path.as_os_str().as_bytes()).is_some()
}

impl Secrets {
    /// Whether `path` names a web address with a signature or a token in its query.
    pub fn is_signed(&self, path: &Path) -> bool {
        let url = SafeUrl::of(path).ok().and_then(|address| self.url(&address));
        url.is_some_and(|url| url.query().is_some_and(super::credentials::is_signed))
    }

    /// Turns what the user has typed into a path without secrets, and keeps a web address's secrets for later requests.
    /// Anything but a URL stays as it is. An error does not quote the URL.
    pub fn admit(&mut self, argument: &OsStr) -> Result<OsString> {
        let Some((start, scheme)) = scheme_of(argument.as_bytes()) else { return Ok(argument.into()) };
        let invalid = |cause: &str| Error::invalid(format!("{start}...: {cause}"));
        let rest = &argument.to_str().ok_or_else(|| invalid("the URL is not UTF-8"))?[start.len()..];
        let mut as_web =
            |url: String| self.admit_web(&url).map(Into::into).map_err(|error| invalid(&error.to_string()));
        if scheme == Scheme::Web {
            return as_web(format!("{start}{rest}"));
        }
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let start = if HADOOP_SCHEMES.contains(&start) { "az://" } else { start };
        if let Some((container, host)) = bucket.split_once('@').filter(|_| scheme == Scheme::Azure)
            && let Some(host) = blob_host(host).filter(|_| !container.contains(':'))
        {
            return as_web(format!("https://{host}/{container}/{key}"));
        }
        let query = key.split_once('?').map_or("", |(_, query)| query).to_ascii_lowercase();
        if bucket.contains(['@', '?']) || ["sig=", "signature="].iter().any(|word| query.contains(word)) {
            return Err(invalid("credentials belong in variables, and a signed URL starts with https://"));
        }
        if bucket.is_empty()
            || !bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._$".contains(&byte))
        {
            return Err(invalid("expected the name of a bucket, then a slash and a key"));
        }
        Ok(format!("{start}{rest}").into())
    }

    fn admit_web(&mut self, text: &str) -> std::result::Result<String, url::ParseError> {
        // A name that starts with # is no fragment: MATLAB has `#refs#`.
        let is_name = text.find('#').is_some_and(|at| text[..at].ends_with('/'));
        let url = Url::parse(&if is_name { text.replace('#', "%23") } else { text.to_owned() })?;
        let mut root = url.clone();
        root.set_path("");
        root.set_fragment(None);
        Ok(self.register(root, url.path()))
    }

    /// Remembers the secrets in `root` and the encoded path `spelling`, and returns the path that names that address.
    pub(super) fn register(&mut self, root: Url, spelling: &str) -> String {
        let origin = root.origin().ascii_serialization();
        let typed = &mut self.0;
        let mut names =
            std::iter::once(origin.clone()).chain((2..).map(|number| format!("{origin}#{number}")));
        let fits = |name: &String| typed.get(name).is_none_or(|site| site.root == root);
        let name = names.find(fits).unwrap_or_default();
        let rank = typed.len();
        let site = typed.entry(name.clone()).or_insert(Site { rank, root, spellings: HashMap::new() });
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
        // The object may end at any slash, as the rest may be a path inside it.
        for end in name_ends(spelling) {
            let part = spelling[..end].trim_end_matches('/');
            site.spellings.insert(decoded(part).trim_matches('/').to_owned(), part.to_owned());
        }
        format!("{name}{}", decoded(spelling))
    }

    /// The site of the first web address that was admitted.
    pub(super) fn first_url(&self) -> Option<Url> {
        Some(self.0.values().min_by_key(|site| site.rank)?.root.clone())
    }

    /// The web address to ask for, with its secrets. A key that was not typed goes on from the nearest folder that was.
    pub(super) fn url(&self, address: &SafeUrl) -> Option<Url> {
        let site = self.0.get(&address.site)?;
        let mut ends = name_ends(&address.key).rev();
        let known = ends.find_map(|end| Some((site.spellings.get(&address.key[..end])?.as_str(), end)));
        let (spelling, end) = known.unwrap_or(("", 0));
        let mut url = site.root.clone();
        url.set_path(spelling);
        // The `url` crate would drop a tab or a line break, and so ask for another name.
        let rest = Some(&address.key[end..]).filter(|rest| !rest.contains(char::is_control))?;
        url.path_segments_mut().ok()?.pop_if_empty().extend(rest.split('/').filter(|name| !name.is_empty()));
        Some(url)
    }
}

impl SafeUrl {
    /// ENOENT for a path that is no URL.
    pub fn of(path: &Path) -> Result<Self> {
        let parts = || {
            let text = path.to_str()?;
            let (start, _) = scheme_of(text.as_bytes())?;
            let end = text[start.len()..].find('/').map_or(text.len(), |at| start.len() + at);
            Some(Self { site: text[..end].to_owned(), key: text[end..].trim_matches('/').to_owned() })
        };
        parts().ok_or_else(|| nix::errno::Errno::ENOENT.into())
    }

    pub fn scheme(&self) -> Scheme {
        scheme_of(self.site.as_bytes()).map_or(Scheme::Web, |(_, scheme)| scheme)
    }

    pub fn bucket(&self) -> &str {
        self.site.split_once("://").map_or("", |(_, bucket)| bucket)
    }

    pub fn path(&self) -> PathBuf {
        self.to_string().into()
    }

    pub fn with_key(&self, key: &str) -> Self {
        Self { site: self.site.clone(), key: key.to_owned() }
    }

    /// What the keys in this folder start with.
    pub fn prefix(&self) -> String {
        if self.key.is_empty() { String::new() } else { format!("{}/", self.key) }
    }

    pub fn child(&self, name: &str) -> Self {
        self.with_key(&(self.prefix() + name))
    }

    pub fn parent(&self) -> Self {
        self.with_key(self.key.rsplit_once('/').map_or("", |(folder, _)| folder))
    }
}

impl fmt::Display for SafeUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.site, self.key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admitted(secrets: &mut Secrets, text: &str) -> String {
        secrets.admit(text.as_ref()).unwrap().into_string().unwrap()
    }

    fn asked(secrets: &Secrets, path: &str) -> String {
        secrets.url(&SafeUrl::of(path.as_ref()).unwrap()).unwrap().into()
    }

    #[test]
    fn secrets_leave_the_path_and_come_back_for_the_request() {
        let secrets = &mut Secrets::default();
        let first = admitted(secrets, "HTTP://me:word@localhost:1/a%3Db/c%20d.h5?sig=1#mode=bytes");
        assert_eq!(first, "http://localhost:1/a=b/c d.h5");
        assert_eq!(asked(secrets, &first), "http://me:word@localhost:1/a%3Db/c%20d.h5?sig=1");
        assert_eq!(
            asked(secrets, "http://localhost:1/a=b/%2e?.h5"),
            "http://me:word@localhost:1/a%3Db/%252e%3F.h5?sig=1"
        );
        let second = admitted(secrets, "http://localhost:1/a%3Db/c%20d.h5?sig=2");
        assert_eq!(asked(secrets, &second), "http://localhost:1/a%3Db/c%20d.h5?sig=2");
    }

    #[test]
    fn hadoops_urls_for_azure_become_its_own() {
        let secrets = &mut Secrets::default();
        let path = admitted(secrets, "abfss://box@lake.dfs.core.windows.net/a/b.h5?sig=1");
        assert_eq!(asked(secrets, &path), "https://lake.blob.core.windows.net/box/a/b.h5?sig=1");
        assert_eq!(admitted(secrets, "abfs://box/a/b.h5"), "az://box/a/b.h5");
    }

    #[test]
    fn a_refusal_quotes_no_secret() {
        for text in
            ["s3://id:hush@bucket/key", "az://box/key?sv=1&sig=hush", "http://me:hush@/", "s3:///hush"]
        {
            assert!(
                !Secrets::default().admit(text.as_ref()).unwrap_err().to_string().contains("hush"),
                "{text}"
            );
        }
    }
}

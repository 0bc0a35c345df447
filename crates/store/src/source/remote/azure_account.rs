//! Azure's own URLs, which name the account: `https://ACCOUNT.blob.core.windows.net/CONTAINER/KEY?SAS`. Each
//! container is a bucket.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use url::Url;

use super::address::SafeUrl;
use super::bucket::Bucket;
use super::credentials::Credentials;
use super::failure::{Answer, Failure};
use super::store::{ListPage, NextPage, Reply, Store, Version};
use super::transport::Transport;
use h5fs_base::sync::Mutex;

const CLOUDS: [&str; 3] = ["core.windows.net", "core.usgovcloudapi.net", "core.chinacloudapi.cn"];

/// The host of an account's blobs, if `host` is that or its Data Lake twin. Both serve the same files.
pub fn blob_host(host: &str) -> Option<String> {
    let (account, rest) = host.split_once('.')?;
    let cloud = rest.strip_prefix("blob.").or_else(|| rest.strip_prefix("dfs."))?;
    CLOUDS.contains(&cloud).then(|| format!("{account}.blob.{cloud}"))
}

pub struct Account {
    /// With the query, and no path.
    root: Url,
    transport: Arc<Transport>,
    credentials: Credentials,
    containers: Mutex<HashMap<String, Arc<Bucket>>>,
}

impl Account {
    /// `None` for a URL that is not Azure's.
    pub fn at(mut root: Url, transport: &Arc<Transport>, credentials: Credentials) -> Option<Self> {
        root.set_host(Some(&blob_host(root.host_str()?)?)).ok()?;
        root.set_path("");
        Some(Self { root, transport: transport.clone(), credentials, containers: Mutex::default() })
    }

    fn locate(&self, address: &SafeUrl) -> Answer<(Arc<Bucket>, SafeUrl)> {
        let (container, key) = match address.key.split_once('/').unwrap_or((&address.key, "")) {
            ("", _) => return Err(Failure::other("the URL names no container")),
            // No container has a dot in its name.
            (name, _) if name.contains('.') => ("$root", address.key.as_str()),
            parts => parts,
        };
        let make =
            || Arc::new(Bucket::new(self.transport.clone(), self.credentials, Some(self.root.clone())));
        let bucket = self.containers.lock().entry(container.into()).or_insert_with(make).clone();
        Ok((bucket, SafeUrl { site: format!("az://{container}"), key: key.into() }))
    }
}

#[async_trait]
impl Store for Account {
    async fn get(&self, object: &SafeUrl, range: Option<Range<u64>>, pin: Option<&Version>) -> Answer<Reply> {
        let (bucket, object) = self.locate(object)?;
        bucket.get(&object, range, pin).await
    }

    async fn list(&self, folder: &SafeUrl, cursor: Option<NextPage>) -> Answer<ListPage> {
        let (bucket, folder) = self.locate(folder)?;
        bucket.list(&folder, cursor).await
    }

    async fn has_folder(&self, folder: &SafeUrl) -> Answer<bool> {
        let (bucket, folder) = self.locate(folder)?;
        bucket.has_folder(&folder).await
    }
}

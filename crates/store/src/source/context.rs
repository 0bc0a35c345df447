//! What all files of one runtime share.

use std::path::Path;
use std::sync::Arc;

use super::Stamp;
use super::descriptors::Descriptors;
use super::fetch::FetchCache;
use super::remote::{Credentials, Resource, Secrets, Servers, is_url};
use crate::locking::Locking;

pub struct SourceContext {
    pub servers: Arc<Servers>,
    pub locking: Locking,
    pub(super) fetched: Arc<FetchCache>,
    pub(super) descriptors: Arc<Descriptors>,
}

impl SourceContext {
    /// This starts no thread.
    pub fn new(
        fetched: Arc<FetchCache>,
        credentials: Credentials,
        secrets: Secrets,
        locking: Locking,
    ) -> Self {
        let servers = Servers::new(fetched.clone(), credentials, secrets);
        Self { servers, locking, fetched, descriptors: Arc::default() }
    }

    /// The present stamp of the file or object at a path or URL. `None` if there is none.
    pub fn stamp_at(&self, path: &Path) -> Option<Stamp> {
        match is_url(path) {
            true => Some(Resource::at(&self.servers, path).ok()?.object().ok()?.stamp()),
            false => Stamp::at(path),
        }
    }
}

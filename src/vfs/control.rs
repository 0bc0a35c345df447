//! `.h5fs/`, which answers even while the file cannot be read.

use serde_json::json;

use super::nodes::Node;
use super::tree::{self, CONTROL, Target};
use super::{Inode, Vfs};
use crate::error::{Error, Result};
use crate::logging;

pub const ENTRIES: [(&[u8], Target); 2] = [(b"log", Target::Log), (b"stats", Target::Stats)];

impl Node {
    pub(super) fn control_target(&self) -> Option<Target> {
        let target = &self.place.lock().target;
        (self.inode != Inode::ROOT && matches!(target, Target::Control | Target::Log | Target::Stats))
            .then(|| target.clone())
    }
}

impl Vfs {
    /// `None` if the name is the file's to answer for.
    pub(super) fn control_child(&self, parent: &Node, name: &[u8]) -> Result<Option<Target>> {
        if parent.control_target().is_some() {
            let entry = ENTRIES.into_iter().find(|entry| entry.0 == name);
            return entry.map(|entry| Some(entry.1)).ok_or(Error::quiet(libc::ENOENT));
        }
        let is_real =
            || self.reading(|snapshot| snapshot.link(tree::root(snapshot, &self.options.root)?.id(), name));
        Ok((parent.inode == Inode::ROOT && name == CONTROL && !matches!(is_real(), Ok(Some(_))))
            .then_some(Target::Control))
    }

    pub(super) fn control_bytes(&self, target: &Target) -> Vec<u8> {
        let engine = &self.context.engine;
        match target {
            Target::Log => logging::recent().into(),
            Target::Stats => {
                let inodes = self.nodes.lock().count();
                let stats = json!({
                    "pid": std::process::id(),
                    "cache_budget": engine.cache.budget(),
                    "cache_used": engine.cache.used(),
                    "hits": engine.cache.hits(),
                    "misses": engine.cache.misses(),
                    "chunks_decoded": engine.chunks_decoded(),
                    "inodes": inodes,
                    "open_handles": self.files.all().len() + self.directories.all().len(),
                    "reopens": self.volume.reopens(),
                });
                // Padded, so that the size that `stat` gave is still exact when the counters have moved on.
                format!("{:511}\n", format!("{stats:#}")).into()
            }
            _ => Vec::new(),
        }
    }
}

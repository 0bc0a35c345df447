//! The bytes of a file, made once for each version of what it depends on.

use std::num::NonZeroUsize;
use std::sync::{Arc, Weak};

use lru::LruCache;
use parking_lot::Mutex;

use super::nodes::Node;
use super::stat::Measures;
use super::{Inode, Vfs};
use crate::cancel;
use crate::error::Result;
use crate::tree::{Entry, Scope};
use crate::view::Content;
use crate::volume::{Version, Volume};

/// Contents that nobody has open. Their entries in the cache can be found only through them.
const KEPT: NonZeroUsize = NonZeroUsize::new(128).unwrap();
/// A content that is held whole is kept only up to this size, or while it is the latest.
const LARGEST_HELD: u64 = 256 << 10;

/// What has been learnt of a node, each with the version that it holds for.
#[derive(Default)]
pub struct Known {
    pub measures: Option<(Version, Measures)>,
    content: Option<(Version, Weak<dyn Content>)>,
}

struct Kept {
    _content: Arc<dyn Content>,
    volume: Arc<Volume>,
    generation: u64,
}

pub struct Recent {
    contents: Mutex<LruCache<Inode, Kept>>,
    /// The one large content that is held whole.
    large: Mutex<Option<Inode>>,
}

impl Recent {
    pub fn new() -> Self {
        Self { contents: Mutex::new(LruCache::new(KEPT)), large: Mutex::default() }
    }

    fn keep(&self, inode: Inode, kept: Kept, is_large: bool) {
        let previous = if is_large { self.large.lock().replace(inode) } else { None };
        previous.inspect(|&previous| self.remove(previous));
        let _closed_outside_the_lock = self.contents.lock().push(inode, kept);
    }

    pub fn remove(&self, inode: Inode) {
        let _closed_outside_the_lock = self.contents.lock().pop(&inode);
    }

    /// Drops the contents that `is_unwanted` picks by their volume and generation.
    pub fn drop_where(&self, is_unwanted: impl Fn(&Volume, u64) -> bool) {
        let mut contents = self.contents.lock();
        let unwanted = contents.iter().filter(|(_, kept)| is_unwanted(&kept.volume, kept.generation));
        let unwanted: Vec<Inode> = unwanted.map(|(inode, _)| *inode).collect();
        let dropped: Vec<_> = unwanted.iter().map(|inode| contents.pop(inode)).collect();
        drop(contents);
        drop(dropped);
    }
}

impl Vfs {
    pub(super) fn content(&self, scope: Scope, node: &Node, entry: &Entry) -> Result<Arc<dyn Content>> {
        let file = entry.as_file()?;
        let (Some(version), Some(home)) = (entry.version(scope), &node.home) else { return file.open(scope) };
        let _rendering = cancel::lock(&node.rendering)?;
        let known = node
            .known
            .lock()
            .content
            .as_ref()
            .filter(|known| known.0 == version)
            .and_then(|known| known.1.upgrade());
        let content = known.map_or_else(|| file.open(scope), Ok)?;
        // Work that was stopped may have taken that for damage, and shown it so.
        if !cancel::has_stopped_work() {
            node.known.lock().content = Some((version, Arc::downgrade(&content)));
            let kept = Kept {
                _content: content.clone(),
                volume: home.volume.clone(),
                generation: version.generation,
            };
            self.recent.keep(node.inode, kept, file.is_held_whole() && content.size() > LARGEST_HELD);
        }
        Ok(content)
    }
}

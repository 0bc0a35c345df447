//! The bytes of a file, rendered once for each version of its object.

use std::num::NonZeroUsize;
use std::sync::{Arc, Weak};

use lru::LruCache;
use parking_lot::Mutex;

use super::nodes::Node;
use super::tree::Target;
use super::{Inode, Vfs, info, xattr};
use crate::error::{Error, Result};
use crate::view::Content;
use crate::volume::{Snapshot, Version};

/// Contents that nobody has open. Their entries in the cache can be found only through them.
const KEPT: NonZeroUsize = NonZeroUsize::new(128).unwrap();
/// A content that may be held whole is kept only up to this size, or while it is the latest.
const LARGEST_HELD: u64 = 256 << 10;

#[derive(Default)]
pub struct Rendered {
    content: Option<(Version, Weak<dyn Content>)>,
    /// The version that the kernel's page cache may hold.
    pub in_page_cache: Option<Version>,
}

pub struct Recent {
    contents: Mutex<LruCache<Inode, Arc<dyn Content>>>,
    /// The one large content that is held whole.
    large: Mutex<Option<Inode>>,
}

impl Recent {
    pub fn new() -> Self {
        Self { contents: Mutex::new(LruCache::new(KEPT)), large: Mutex::default() }
    }

    fn keep(&self, inode: Inode, content: &Arc<dyn Content>, held_whole: bool) {
        if held_whole && content.size() > LARGEST_HELD {
            self.large.lock().replace(inode).inspect(|&previous| self.remove(previous));
        }
        self.contents.lock().put(inode, content.clone());
    }

    pub fn remove(&self, inode: Inode) {
        let _closed_outside_the_lock = self.contents.lock().pop(&inode);
    }

    pub fn clear(&self) {
        self.contents.lock().clear();
    }
}

pub fn version(snapshot: &Snapshot, target: &Target) -> Version {
    target.object().map_or_else(|| snapshot.links_version(), |id| snapshot.version(id))
}

impl Vfs {
    pub(super) fn content(
        &self,
        snapshot: &Snapshot,
        node: &Node,
        target: &Target,
    ) -> Result<Arc<dyn Content>> {
        let (mut rendered, version) = (node.rendered.lock(), version(snapshot, target));
        let known =
            rendered.content.as_ref().filter(|known| known.0 == version).and_then(|known| known.1.upgrade());
        let content = known.map_or_else(|| self.render(snapshot, target), Ok)?;
        rendered.content = Some((version, Arc::downgrade(&content)));
        let streamed = target
            .array()
            .is_some_and(|(recipe, format)| recipe.attribute.is_none() && format != crate::view::Format::Png);
        self.recent.keep(node.inode, &content, !streamed);
        Ok(content)
    }

    pub(super) fn render(&self, snapshot: &Snapshot, target: &Target) -> Result<Arc<dyn Content>> {
        if let Some((recipe, format)) = target.array() {
            return format.render(recipe.array(snapshot)?, &self.context);
        }
        let bytes = match target {
            Target::Attribute(id, name) => {
                xattr::attribute_bytes(snapshot, *id, name)?.ok_or(Error::quiet(libc::ENOENT))?
            }
            Target::Info(found) => info::describe(snapshot, found, self.options.order)?,
            Target::Datatype(_) | Target::Import(..) => Vec::new(),
            Target::Broken(cause) => return Err(cause.clone()),
            _ => return Err(Error::quiet(libc::EISDIR)),
        };
        Ok(Arc::new(bytes))
    }
}

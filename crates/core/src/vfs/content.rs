//! The bytes of a file, made once for each version of what it depends on.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use lru::LruCache;

use super::nodes::Vnode;
use super::stat::Measures;
use super::{Inode, Vfs};
use crate::tree::{Entry, File, Scope};
use crate::view::Content;
use crate::volume::{Version, Volume};
use h5fs_base::cancel;
use h5fs_base::error::Result;
use h5fs_base::sync::Mutex;

/// How many recent contents are kept though nobody has them open. A content's data in the cache can be found only
/// through that content, so dropping it loses the data.
const KEPT: NonZeroUsize = NonZeroUsize::new(128).unwrap();
/// Of the contents that are held whole in memory and are larger than this, only the latest is kept.
const MAX_HELD: u64 = 256 << 10;
/// How long a content without a version is reused, such as a folder's `.index`, which is made from many files. It is
/// long enough for one program's `stat` and `open` to share it.
const BRIEFLY: Duration = Duration::from_millis(500);

/// A vnode's cached measures and content, each with the version for which it is valid.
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

struct Brief {
    inode: Inode,
    content: Arc<dyn Content>,
    finished: Instant,
    /// The value of `Recent::changes` when making the content began.
    changes: u64,
}

pub struct Recent {
    contents: Mutex<LruCache<Inode, Kept>>,
    /// The one large content that is held whole.
    large: Mutex<Option<Inode>>,
    brief: Mutex<Vec<Brief>>,
    changes: AtomicU64,
}

impl Recent {
    pub fn new() -> Self {
        let (large, brief, changes) = Default::default();
        Self { contents: Mutex::new(LruCache::new(KEPT)), large, brief, changes }
    }

    /// Call this after each change to any file.
    pub fn note_change(&self) {
        self.changes.fetch_add(1, SeqCst);
    }

    /// Removes and returns the brief contents that are too old, or were begun before the latest change.
    fn expire(&self) -> Vec<Brief> {
        let changes = self.changes.load(SeqCst);
        let is_over = |brief: &mut Brief| brief.changes != changes || brief.finished.elapsed() > BRIEFLY;
        self.brief.lock().extract_if(.., is_over).collect()
    }

    fn briefly(&self, scope: Scope, node: &Vnode, file: &dyn File) -> Result<Arc<dyn Content>> {
        let _rendering = cancel::lock(&node.rendering)?;
        drop(self.expire());
        if let Some(brief) = self.brief.lock().iter().find(|brief| brief.inode == node.inode) {
            return Ok(brief.content.clone());
        }
        let changes = self.changes.load(SeqCst);
        let (content, finished) = (cancel::completed(|| file.open(scope))?, Instant::now());
        self.brief.lock().push(Brief { inode: node.inode, content: content.clone(), finished, changes });
        Ok(content)
    }

    fn keep(&self, inode: Inode, kept: Kept, is_large: bool) {
        let previous = if is_large { self.large.lock().replace(inode) } else { None };
        previous.inspect(|&previous| self.remove(previous));
        let _closed_outside_the_lock = self.contents.lock().push(inode, kept);
    }

    pub fn remove(&self, inode: Inode) {
        let _closed_outside_the_lock = self.contents.lock().pop(&inode);
    }

    /// Drops the contents that `is_unwanted` picks by their volume and generation, and the brief ones that expired.
    pub fn drop_where(&self, is_unwanted: impl Fn(&Volume, u64) -> bool) {
        drop(self.expire());
        let mut contents = self.contents.lock();
        let unwanted = contents.iter().filter(|(_, kept)| is_unwanted(&kept.volume, kept.generation));
        let unwanted: Vec<Inode> = unwanted.map(|(inode, _)| *inode).collect();
        let dropped: Vec<_> = unwanted.iter().map(|inode| contents.pop(inode)).collect();
        drop(contents);
        drop(dropped);
    }
}

impl Vfs {
    pub(super) fn content(&self, scope: Scope, node: &Vnode, entry: &Entry) -> Result<Arc<dyn Content>> {
        let file = entry.as_file()?;
        let (Some(version), Some(home)) = (entry.version(scope), &node.home) else {
            return match file.may_rest_on_anything() {
                true => self.recent.briefly(scope, node, &**file),
                false => file.open(scope),
            };
        };
        let _rendering = cancel::lock(&node.rendering)?;
        let known = node.known.lock().content.clone().filter(|known| known.0 == version);
        let known = known.and_then(|known| known.1.upgrade());
        let content = cancel::completed(|| known.map_or_else(|| file.open(scope), Ok))?;
        node.known.lock().content = Some((version, Arc::downgrade(&content)));
        let kept =
            Kept { _content: content.clone(), volume: home.volume.clone(), generation: version.generation };
        self.recent.keep(node.inode, kept, file.is_held_whole() && content.size() > MAX_HELD);
        Ok(content)
    }
}

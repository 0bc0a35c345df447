//! What a mount does by itself: committing, noticing that the file has changed, and shedding old views.

use std::sync::atomic::Ordering::Relaxed;

use super::content::version;
use super::{Inode, Vfs};
use crate::error::Result;

/// The kernel forgets inodes only when memory is short. Past this many views it is asked to.
const MOST_VIEWS: usize = 8192;

/// Something that the kernel has cached and should drop.
#[derive(Debug, PartialEq, Eq)]
pub enum Invalidation {
    Data(Inode),
    Entry(Inode, Box<[u8]>),
}

impl Vfs {
    pub fn commit_if_due(&self) {
        if self.volume.commit_is_due()
            && let Err(error) = self.commit()
        {
            log::error!("{error}");
        }
    }

    /// Reopens the file if it, or one that it links to, has changed.
    pub fn watch(&self) {
        let seen = self.volume.reopens();
        if self.volume.has_changed()
            && let Err(error) = self.refresh(seen)
        {
            log::warn!("{error}");
        }
    }

    /// Names and attributes expire by themselves. The pages of open files do not, and may be mapped.
    pub fn invalidations(&self) -> Vec<Invalidation> {
        if self.announced.swap(self.volume.reopens(), Relaxed) != self.volume.reopens() {
            // They would keep the old state's files open.
            self.recent.clear();
        }
        let mut invalidations = Vec::new();
        if let (Some(_shared), Ok(snapshot)) = (self.session.try_read(), self.volume.snapshot()) {
            for node in self.files.all().iter().map(|file| &file.node) {
                let now = version(&snapshot, &node.place.lock().target.clone());
                // A node that is being rendered has its turn next time.
                if let Some(mut rendered) = node.rendered.try_lock()
                    && rendered.in_page_cache.replace(now).is_some_and(|cached| cached != now)
                {
                    invalidations.push(Invalidation::Data(node.inode));
                }
            }
        }
        let mut nodes = self.nodes.lock();
        while nodes.views.len() > MOST_VIEWS {
            if let Some(node) = nodes.views.pop_front().and_then(|inode| nodes.get(inode)) {
                let place = node.place.lock();
                invalidations.extend(
                    place.parent.as_ref().map(|parent| Invalidation::Entry(parent.inode, place.name.clone())),
                );
            }
        }
        invalidations
    }

    /// Ends the mount's hold on the file. Fails if anything that was written is not in it.
    pub fn close(&self) -> Result<()> {
        let handles: Vec<_> = self.files.open.lock().keys().copied().collect();
        handles.into_iter().for_each(|handle| self.release(handle));
        let _alone = self.is_writable().then(|| self.session.write());
        self.recent.clear();
        self.volume.close()
    }
}

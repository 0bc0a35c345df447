//! Finds an inode's volume, so that the scheduler can tell which changes wait for each other.

use super::{Inode, Vfs};

impl Vfs {
    pub fn volume_number(&self, inode: Inode) -> Option<u64> {
        Some(self.node(inode).ok()?.home.as_ref()?.volume.number)
    }
}

//! Which volume an inode lies in, for whoever has to know which changes wait for each other.

use super::{Inode, Vfs};

impl Vfs {
    pub fn volume_number(&self, inode: Inode) -> Option<u64> {
        Some(self.node(inode).ok()?.home.as_ref()?.volume.number)
    }
}

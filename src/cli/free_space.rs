//! The free space on a disk, so that a copy which cannot fit is refused before it fills the disk.

use indicatif::HumanBytes;
use nix::sys::statvfs::Statvfs;

use h5fs_base::error::{Error, ErrorKind, Result};

pub struct FreeSpace {
    free: u64,
    taken: u64,
}

impl FreeSpace {
    pub fn on(disk: nix::Result<Statvfs>) -> Self {
        // Some FUSE file systems say that they have no blocks at all.
        let disk = disk.ok().filter(|disk| disk.blocks() > 0);
        let free = disk.map_or(u64::MAX, |disk| disk.blocks_available().saturating_mul(disk.fragment_size()));
        Self { free, taken: 0 }
    }

    pub fn left(&self) -> u64 {
        self.free.saturating_sub(self.taken)
    }

    /// ENOSPC once more has been taken than is free.
    pub fn take(&mut self, bytes: u64) -> Result<()> {
        self.taken = self.taken.saturating_add(bytes);
        if self.taken <= self.free {
            return Ok(());
        }
        let [taken, free] = [self.taken, self.free].map(HumanBytes);
        Err(Error::new(
            ErrorKind::StorageFull,
            format!("No space for the copy: it takes at least {taken}, and {free} is free"),
        ))
    }
}

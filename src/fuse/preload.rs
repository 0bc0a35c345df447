//! Hands a small file to the kernel's page cache as it is opened, which spares its reader a request.
//!
//! That is done only in a run of such files, as from `grep`, `cp -r` or a data loader. Otherwise `open` decodes
//! nothing, and so stays quick for a program that may never read.

use std::time::{Duration, Instant};

use fuser::{INodeNo, Notifier};
use parking_lot::Mutex;

use crate::vfs::{Inode, Opened, Vfs};

/// The largest file that is preloaded. The kernel would ask for this much in its first read anyway.
const LARGEST: u64 = 128 << 10;
/// A run is this many files, each opened soon after the one before.
const RUN: u32 = 16;
const SOON: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Preloader {
    /// When the latest file was opened, and how many files were opened in quick succession before it.
    latest: Mutex<Option<(Instant, u32)>>,
}

impl Preloader {
    /// Returns whether the page cache now holds the file.
    pub fn preload(&self, vfs: &Vfs, kernel: &Notifier, inode: Inode, opened: &Opened) -> bool {
        if opened.direct || opened.volatile || opened.keep_cache || !self.is_in_a_run() {
            return false;
        }
        vfs.fill_pages(opened.handle, LARGEST, |bytes| kernel.store(INodeNo(inode.0), 0, bytes).is_ok())
    }

    fn is_in_a_run(&self) -> bool {
        let mut latest = self.latest.lock();
        let before = latest.filter(|(at, _)| at.elapsed() < SOON).map_or(0, |(_, count)| RUN.min(count + 1));
        *latest = Some((Instant::now(), before));
        before == RUN
    }
}

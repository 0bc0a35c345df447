//! Gets the kernel ready for a file that is being opened for reading.
//!
//! A small file is handed to the page cache, which spares its reader a request. That is done only in a run of such
//! files, as from `grep`, `cp -r` or a data loader. Otherwise `open` decodes
//! next to nothing, and so stays quick for a program that may never read.

use std::time::{Duration, Instant};

use fuser::{INodeNo, Notifier};
use parking_lot::Mutex;

use h5fs_core::vfs::{Inode, Opened, Vfs};

/// The largest file that is preloaded. The kernel would ask for this much in its first read anyway.
const MAX_SIZE: u64 = 128 << 10;
/// Outside a run, a file of up to this size bypasses the page cache. Its reads then show where they start, so a program
/// that polls a value through one descriptor can be given the next version.
const MAX_POLLED: u64 = 4096;
/// A run is this many files, each opened soon after the one before.
const RUN: u32 = 16;
const SOON: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Preloader {
    /// When the latest file was opened, and how many files were opened in quick succession before it.
    latest: Mutex<Option<(Instant, u32)>>,
}

impl Preloader {
    pub fn prepare(&self, vfs: &Vfs, kernel: &Notifier, inode: Inode, opened: &mut Opened) {
        let Some((size, is_unknown_to_kernel)) = vfs.opened_size(opened.handle) else { return };
        let inode = INodeNo(inode.0);
        if is_unknown_to_kernel {
            // `sendfile` goes by the size that the kernel has, without asking. Storing the last byte raises that.
            if let Some(byte) = vfs.last_byte(opened.handle) {
                let _ = kernel.store(inode, size - 1, &[byte]);
                opened.keep_cache = false;
            }
            // A negative offset drops the attributes alone.
            let _ = kernel.inval_inode(inode, -1, 0);
        }
        if opened.direct || opened.volatile {
            return;
        }
        match self.is_in_a_run() {
            true if opened.keep_cache => {}
            true => {
                opened.keep_cache =
                    vfs.fill_pages(opened.handle, MAX_SIZE, |bytes| kernel.store(inode, 0, bytes).is_ok())
            }
            false if size > MAX_POLLED => {}
            false => {
                opened.direct = true;
                vfs.witness_whole(opened.handle, size);
            }
        }
    }

    fn is_in_a_run(&self) -> bool {
        let mut latest = self.latest.lock();
        let before = latest.filter(|(at, _)| at.elapsed() < SOON).map_or(0, |(_, count)| RUN.min(count + 1));
        *latest = Some((Instant::now(), before));
        before == RUN
    }
}

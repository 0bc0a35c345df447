//! Protects libhdf5 from a damaged global heap. It loops for ever on a collection with zeros where an object
//! should be. That damage is common, so the driver checks each collection first, rather than have the watchdog kill the
//! worker after ten seconds.

use std::cell::Cell;

use h5fs_base::error::Result;
use h5fs_store::source::VfdFile;
use h5fs_store::source::global_heap::{Collection, SIGNATURE};

thread_local! {
    static GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// Runs library calls with the check switched on. They must read no raw data, which could look like a
/// collection by chance.
pub fn guarded<T>(calls: impl FnOnce() -> T) -> T {
    let before = GUARDED.replace(true);
    let result = calls();
    GUARDED.set(before);
    result
}

/// Called by the driver, which has just read `bytes` at `offset`. Fails if they start a damaged collection.
pub fn check(vfd: &VfdFile, offset: u64, bytes: &[u8]) -> Result<()> {
    if GUARDED.get() && bytes.starts_with(SIGNATURE) {
        Collection::read(vfd, offset).map(drop)
    } else {
        Ok(())
    }
}

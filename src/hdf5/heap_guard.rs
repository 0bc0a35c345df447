//! The library loops for ever on a collection of the global heap with zeros where an object should be. That
//! is common damage, so the driver checks each collection first, which spares a worker and ten seconds.

use std::cell::Cell;

use crate::error::Result;
use crate::source::Disk;
use crate::source::global_heap::{Collection, SIGNATURE};

thread_local! {
    static GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// Runs library calls that may read the heap, and that read no bytes of a user's choosing.
pub fn guarded<T>(calls: impl FnOnce() -> T) -> T {
    let before = GUARDED.replace(true);
    let result = calls();
    GUARDED.set(before);
    result
}

/// For the driver, which has just read `bytes` at `offset`.
pub fn check(disk: &Disk, offset: u64, bytes: &[u8]) -> Result<()> {
    if GUARDED.get() && bytes.starts_with(SIGNATURE) {
        Collection::read(disk, offset).map(drop)
    } else {
        Ok(())
    }
}

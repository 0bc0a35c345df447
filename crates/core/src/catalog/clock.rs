//! A counter that orders events.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// The next value of a process-wide counter, which orders events and also numbers the files.
pub fn tick() -> u64 {
    static CLOCK: AtomicU64 = AtomicU64::new(1);
    CLOCK.fetch_add(1, SeqCst)
}

//! Where and when requests run, so that slow ones never keep quick ones waiting.
//!
//! As a rule a request runs at once, on the thread that took it from the kernel. Some of those threads are
//! always kept free, and what does not fit runs on a thread of its own and replies from there.
//! [`Reads`] may be cancelled and run again. [`Changes`] run exactly once.

mod caller;
mod changes;
mod lanes;
mod reads;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use caller::{Caller, Waiting};
pub use changes::{ChangeCost, Changes};
pub use reads::{ReadTask, Reads};

/// The threads that take requests from the kernel.
pub const REQUEST_THREADS: usize = 16;
/// How many request threads are kept from doing work, so that they can hand requests on and take interrupts.
const KEPT_FREE: usize = 4;

/// Counts the request threads that are at work.
#[derive(Default)]
pub struct ThreadPermits(AtomicUsize);

/// The right to work on a request thread.
struct ThreadPermit<'a>(&'a ThreadPermits);

impl ThreadPermits {
    fn take(&self) -> Option<ThreadPermit<'_>> {
        let taken = self.0.fetch_add(1, Relaxed);
        Some(ThreadPermit(self)).filter(|_| taken < REQUEST_THREADS - KEPT_FREE)
    }
}

impl Drop for ThreadPermit<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}

//! Keeps a core awake for a moment after a reply, while a program sends one small request after another.
//!
//! Waking an idle core can take longer than the request itself, above all in a virtual machine. A thread that
//! lingers gives way to any other that wants its core.

use std::os::fd::BorrowedFd;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::platform::mounts;

const LONGEST: Duration = Duration::from_micros(400);
/// After this many waits in vain, only one reply in `RETRY` is followed by another.
const MOST_MISSES: u32 = 4;
const RETRY: u32 = 16;

pub struct Linger {
    /// With one core, the program could not run meanwhile.
    has_spare_core: bool,
    /// The replies since a wait last met a request. One thread waits at a time, and holds this.
    misses: Mutex<u32>,
}

impl Linger {
    pub fn new() -> Self {
        let has_spare_core = thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
        Self { has_spare_core, misses: Mutex::new(0) }
    }

    /// Returns when the kernel has another request, or soon.
    pub fn await_request(&self, connection: BorrowedFd) {
        let Some(mut misses) = self.misses.try_lock().filter(|_| self.has_spare_core) else { return };
        *misses = misses.wrapping_add(1);
        if *misses > MOST_MISSES && !misses.is_multiple_of(RETRY) {
            return;
        }
        let start = Instant::now();
        while start.elapsed() < LONGEST {
            if mounts::has_request(connection) {
                *misses = 0;
                return;
            }
            thread::yield_now();
        }
    }
}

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
/// After this many waits in a row have met no request, a thread waits only after one reply in `RETRY`.
const MOST_MISSES: u32 = 4;
const RETRY: u32 = 16;

pub struct Linger {
    /// Lingering needs a second core, on which the program can run meanwhile.
    has_spare_core: bool,
    /// The number of replies since a wait last met a request. The lock also lets only one thread linger at a time.
    misses: Mutex<u32>,
}

impl Linger {
    pub fn new() -> Self {
        let has_spare_core = thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
        Self { has_spare_core, misses: Mutex::new(0) }
    }

    /// Spins until the kernel has another request, for at most `LONGEST`. Returns at once if that is unlikely to pay.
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

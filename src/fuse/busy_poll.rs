//! Polls for the next request for a moment after a reply, while a program sends one small request after another.
//!
//! That keeps a core awake. Waking an idle one can take longer than the request itself, above all in a virtual machine.
//! The polling thread gives way to any other that wants its core.

use std::os::fd::BorrowedFd;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use h5fs_base::platform::mounts;

const MAX_TIME: Duration = Duration::from_micros(400);
/// After this many polls in a row have timed out, only one reply in `RETRY_INTERVAL` is followed by another.
const MAX_MISSES: u32 = 4;
const RETRY_INTERVAL: u32 = 16;

pub struct BusyPoll {
    /// The program needs a second core to run on meanwhile.
    has_spare_core: bool,
    /// The number of replies since a poll last found a request. The lock also lets only one thread poll at a time.
    misses: Mutex<u32>,
}

impl BusyPoll {
    pub fn new() -> Self {
        let has_spare_core = thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
        Self { has_spare_core, misses: Mutex::new(0) }
    }

    /// Spins until the kernel has another request, for at most `MAX_TIME`. Returns at once if that is unlikely to pay.
    pub fn await_request(&self, connection: BorrowedFd) {
        let Some(mut misses) = self.misses.try_lock().filter(|_| self.has_spare_core) else { return };
        *misses = misses.wrapping_add(1);
        if *misses > MAX_MISSES && !misses.is_multiple_of(RETRY_INTERVAL) {
            return;
        }
        let start = Instant::now();
        while start.elapsed() < MAX_TIME {
            if mounts::has_request(connection) {
                *misses = 0;
                return;
            }
            thread::yield_now();
        }
    }
}

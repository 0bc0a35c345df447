//! Keeps a core awake for a moment after a reply, while a program sends one small request after another.
//!
//! Waking an idle core can take longer than the request itself, above all in a virtual machine. A thread that
//! lingers gives way to any other that wants its core.

use std::hint::black_box;
use std::os::fd::BorrowedFd;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use h5fs_base::platform::mounts;

const MAX_LEN: Duration = Duration::from_micros(400);
/// After this many waits in a row have met no request, a thread waits only after one reply in `RETRY`.
const MAX_MISSES: u32 = 4;
const RETRY: u32 = 16;
/// So much of the heap is touched while waiting. A growing heap then takes its page faults here, and not in a request.
const WARMED: usize = 128 << 10;
const PAGE: usize = 4096;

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

    /// Spins until the kernel has another request, for at most `MAX_LEN`. Returns at once if that is unlikely to pay.
    pub fn await_request(&self, connection: BorrowedFd) {
        let Some(mut misses) = self.misses.try_lock().filter(|_| self.has_spare_core) else { return };
        *misses = misses.wrapping_add(1);
        if *misses > MAX_MISSES && !misses.is_multiple_of(RETRY) {
            return;
        }
        let start = Instant::now();
        let mut heap = Vec::<u8>::with_capacity(WARMED);
        let mut pages = heap.spare_capacity_mut().iter_mut().step_by(PAGE);
        while start.elapsed() < MAX_LEN {
            if mounts::has_request(connection) {
                *misses = 0;
                return;
            }
            black_box(pages.next().map(|byte| byte.write(0)));
            thread::yield_now();
        }
    }
}

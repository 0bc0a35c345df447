//! Keeps a core awake for a moment after a reply, while a program sends one small request after another.
//!
//! Waking an idle core can take longer than the request itself, above all in a virtual machine. A thread that
//! lingers gives way to any other that wants its core.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::platform::mounts;

const LONGEST: Duration = Duration::from_micros(400);
/// After this many waits in vain, only one reply in `RETRY` is followed by another.
const MOST_MISSES: u32 = 4;
const RETRY: u32 = 16;

#[derive(Default)]
pub struct Linger {
    connection: OnceLock<OwnedFd>,
    /// The replies since a wait last met a request. One thread waits at a time, and holds this.
    misses: Mutex<u32>,
}

impl Linger {
    pub fn watch(&self, connection: OwnedFd) {
        // With one core, the program cannot run meanwhile.
        if thread::available_parallelism().is_ok_and(|cores| cores.get() > 1) {
            let _ = self.connection.set(connection);
        }
    }

    /// Returns when the kernel has another request, or soon.
    pub fn await_request(&self) {
        let (Some(connection), Some(mut misses)) = (self.connection.get(), self.misses.try_lock()) else {
            return;
        };
        *misses = misses.wrapping_add(1);
        if *misses > MOST_MISSES && !misses.is_multiple_of(RETRY) {
            return;
        }
        let start = Instant::now();
        while start.elapsed() < LONGEST {
            if mounts::has_request(connection.as_fd()) {
                *misses = 0;
                return;
            }
            thread::yield_now();
        }
    }
}

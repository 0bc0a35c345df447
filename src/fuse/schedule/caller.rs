//! Whether the program that made a request still wants its answer.
//!
//! The kernel reports the first signal of any kind that reaches a waiting program, and no later one. EINTR would make
//! `stat` or `open` fail in a program that merely has a timer or a child. So the report only starts a watch on the
//! program's pending signals, and the request fails only if one of them is meant to stop the program.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use h5fs_base::platform::threads::{self, SignalState};

/// A request that is answered within this time is never interrupted.
const GRACE: Duration = Duration::from_millis(100);
/// If /proc does not show the program, as in another namespace, any signal ends a request that is this old.
const BLIND_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiting {
    /// The program waits in a system call, which can return EINTR.
    InCall,
    /// The kernel fills its page cache. It does not say when the program has gone, and a failure is SIGBUS
    /// to a program that has mapped the file.
    ForPages,
}

pub struct Caller {
    thread: u32,
    waiting: Waiting,
    pub(super) since: Instant,
    signalled: AtomicBool,
}

impl Caller {
    /// `thread` is 0 for a program in another namespace.
    pub fn new(thread: u32, waiting: Waiting) -> Self {
        Self { thread, waiting, since: Instant::now(), signalled: false.into() }
    }

    pub(super) fn note_signal(&self) {
        self.signalled.store(true, Relaxed);
    }

    pub(super) fn needs_watching(&self, now: Instant) -> bool {
        (self.signalled.load(Relaxed) || self.waiting == Waiting::ForPages) && now >= self.since + GRACE
    }

    /// Whether the calling program is ending, or has been asked to stop. Call this only if it [needs
    /// watching](Self::needs_watching).
    pub(super) fn has_given_up(&self) -> bool {
        match (threads::signal_state(self.thread), self.waiting) {
            (SignalState::Ending, _) | (SignalState::AskedToStop, Waiting::InCall) => true,
            (SignalState::Unknown, Waiting::InCall) => self.since.elapsed() >= BLIND_GRACE,
            _ => false,
        }
    }
}

//! The locks as tests see them: ordinary ones, except inside [`explore`].
//!
//! shuttle's own locks work only inside its runs, and would need a second build of the crate for the other
//! tests. These choose at run time.

use std::cell::Cell;
use std::time::{Duration, Instant};

use parking_lot::lock_api::{self, GuardNoSend, RawMutex, RawMutexTimed};

pub type Mutex<T> = lock_api::Mutex<Raw, T>;
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, Raw, T>;

thread_local! {
    static EXPLORING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `test` under this many schedules, the same ones each time. It starts threads with `shuttle::thread`.
///
/// Those all run on the calling thread, so they share its thread-local values, and any other kind of lock
/// must not be held across one of these. No wait times out: a deadlock or a lost wake-up fails the test
/// with too many steps.
pub fn explore(schedules: usize, test: impl Fn() + Send + Sync + 'static) {
    let mut config = shuttle::Config::new();
    config.stack_size = 1 << 20;
    config.failure_persistence = shuttle::FailurePersistence::None;
    let scheduler = shuttle::scheduler::RandomScheduler::new_from_seed(1, schedules);
    EXPLORING.set(true);
    shuttle::Runner::new(scheduler, config).run(test);
    EXPLORING.set(false);
}

/// While exploring, lets other threads run until `ready` holds, and returns true.
fn take_turns_until(ready: impl Fn() -> bool) -> bool {
    if !EXPLORING.get() {
        return false;
    }
    // shuttle takes a switch during a panic for the test's failure.
    if !std::thread::panicking() {
        shuttle::thread::yield_now();
    }
    while !ready() {
        shuttle::thread::yield_now();
    }
    true
}

pub struct Raw(h5fs_base::sync::RawFutex);

// SAFETY: every lock is taken and released on the inner lock.
unsafe impl RawMutex for Raw {
    const INIT: Self = Self(RawMutex::INIT);
    type GuardMarker = GuardNoSend;

    fn lock(&self) {
        if !take_turns_until(|| self.0.try_lock()) {
            self.0.lock();
        }
    }

    fn try_lock(&self) -> bool {
        self.0.try_lock()
    }

    unsafe fn unlock(&self) {
        // SAFETY: the caller holds it.
        unsafe { self.0.unlock() }
    }
}

// SAFETY: as above.
unsafe impl RawMutexTimed for Raw {
    type Duration = Duration;
    type Instant = Instant;

    fn try_lock_for(&self, time: Duration) -> bool {
        self.try_lock_until(Instant::now() + time)
    }

    fn try_lock_until(&self, end: Instant) -> bool {
        take_turns_until(|| self.0.try_lock()) || self.0.try_lock_until(end)
    }
}

#[derive(Default)]
pub struct Condvar {
    notifications: h5fs_base::sync::Mutex<u64>,
    notified: h5fs_base::sync::Condvar,
}

impl Condvar {
    pub fn notify_all(&self) {
        *self.notifications.lock() += 1;
        self.notified.notify_all();
    }

    pub fn wait_for<T>(&self, guard: &mut MutexGuard<'_, T>, time: Duration) {
        let seen = *self.notifications.lock();
        MutexGuard::unlocked(guard, || {
            if !take_turns_until(|| *self.notifications.lock() != seen) {
                self.notified.wait_while_for(&mut self.notifications.lock(), |now| *now == seen, time);
            }
        });
    }
}

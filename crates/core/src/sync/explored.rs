//! The locks as tests see them: ordinary ones, except inside [`explore`].
//!
//! shuttle's own locks work only inside its runs, and would need a second build of the crate for the other
//! tests. These choose at run time.

#![allow(dead_code)]

use std::cell::Cell;
use std::time::{Duration, Instant};

use parking_lot::lock_api::{self, GuardNoSend, RawMutex, RawMutexTimed, RawRwLock, RawRwLockTimed};

pub type Mutex<T> = lock_api::Mutex<Raw, T>;
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, Raw, T>;
pub type RwLock<T> = lock_api::RwLock<Raw, T>;
pub type RwLockReadGuard<'a, T> = lock_api::RwLockReadGuard<'a, Raw, T>;
pub type RwLockWriteGuard<'a, T> = lock_api::RwLockWriteGuard<'a, Raw, T>;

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

pub struct Raw(parking_lot::RawRwLock);

// SAFETY: every lock is taken and released on the inner lock.
unsafe impl RawRwLock for Raw {
    const INIT: Self = Self(<parking_lot::RawRwLock as RawRwLock>::INIT);
    type GuardMarker = GuardNoSend;

    fn lock_shared(&self) {
        if !take_turns_until(|| self.0.try_lock_shared()) {
            self.0.lock_shared();
        }
    }

    fn try_lock_shared(&self) -> bool {
        self.0.try_lock_shared()
    }

    unsafe fn unlock_shared(&self) {
        // SAFETY: the caller holds it.
        unsafe { self.0.unlock_shared() }
    }

    fn lock_exclusive(&self) {
        if !take_turns_until(|| self.0.try_lock_exclusive()) {
            self.0.lock_exclusive();
        }
    }

    fn try_lock_exclusive(&self) -> bool {
        self.0.try_lock_exclusive()
    }

    unsafe fn unlock_exclusive(&self) {
        // SAFETY: the caller holds it.
        unsafe { self.0.unlock_exclusive() }
    }
}

// SAFETY: as above.
unsafe impl RawRwLockTimed for Raw {
    type Duration = Duration;
    type Instant = Instant;

    fn try_lock_shared_for(&self, time: Duration) -> bool {
        self.try_lock_shared_until(Instant::now() + time)
    }

    fn try_lock_shared_until(&self, end: Instant) -> bool {
        take_turns_until(|| self.0.try_lock_shared()) || self.0.try_lock_shared_until(end)
    }

    fn try_lock_exclusive_for(&self, time: Duration) -> bool {
        self.try_lock_exclusive_until(Instant::now() + time)
    }

    fn try_lock_exclusive_until(&self, end: Instant) -> bool {
        take_turns_until(|| self.0.try_lock_exclusive()) || self.0.try_lock_exclusive_until(end)
    }
}

// SAFETY: a mutex is the exclusive half of the lock above.
unsafe impl RawMutex for Raw {
    const INIT: Self = <Self as RawRwLock>::INIT;
    type GuardMarker = GuardNoSend;

    fn lock(&self) {
        self.lock_exclusive();
    }

    fn try_lock(&self) -> bool {
        self.try_lock_exclusive()
    }

    unsafe fn unlock(&self) {
        // SAFETY: the caller holds it.
        unsafe { self.unlock_exclusive() }
    }
}

// SAFETY: as above.
unsafe impl RawMutexTimed for Raw {
    type Duration = Duration;
    type Instant = Instant;

    fn try_lock_for(&self, time: Duration) -> bool {
        self.try_lock_exclusive_for(time)
    }

    fn try_lock_until(&self, end: Instant) -> bool {
        self.try_lock_exclusive_until(end)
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

    pub fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        self.wait_for(guard, Duration::MAX);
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

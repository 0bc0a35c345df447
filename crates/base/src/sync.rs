//! A mutex and a condition variable that work in a child which was forked while other threads were waiting.
//!
//! parking_lot's do not. It keeps all waiting threads in one table for the whole process. The child inherits entries
//! for threads that it lacks, reuses their memory, and then loses wake-ups even on new locks. These keep their waiters
//! in the kernel, as the standard library's do, and add the timeouts that [`cancel`](crate::cancel) needs.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::{Duration, Instant};

use lock_api::{GuardNoSend, RawMutex, RawMutexTimed};

use crate::platform::futex;

pub type Mutex<T> = lock_api::Mutex<RawFutex, T>;
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawFutex, T>;

const FREE: u32 = 0;
const LOCKED: u32 = 1;
/// Locked, and a thread may be waiting.
const CONTENDED: u32 = 2;
/// Most locks are held for less time than it takes to fall asleep.
const MAX_SPINS: usize = 100;

pub struct RawFutex(AtomicU32);

impl RawFutex {
    #[cold]
    fn lock_contended(&self, deadline: Option<Instant>) -> bool {
        (0..MAX_SPINS).take_while(|_| self.0.load(Relaxed) == LOCKED).for_each(|_| std::hint::spin_loop());
        if self.try_lock() {
            return true;
        }
        while self.0.swap(CONTENDED, Acquire) != FREE {
            if !futex::wait(&self.0, CONTENDED, deadline) {
                return false;
            }
        }
        true
    }
}

// SAFETY: the lock is taken only by an atomic change from `FREE`, and only `unlock` stores that.
unsafe impl RawMutex for RawFutex {
    const INIT: Self = Self(AtomicU32::new(FREE));
    type GuardMarker = GuardNoSend;

    #[inline]
    fn lock(&self) {
        if !self.try_lock() {
            self.lock_contended(None);
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.0.compare_exchange(FREE, LOCKED, Acquire, Relaxed).is_ok()
    }

    #[inline]
    unsafe fn unlock(&self) {
        if self.0.swap(FREE, Release) == CONTENDED {
            futex::wake(&self.0, 1);
        }
    }
}

// SAFETY: as above.
unsafe impl RawMutexTimed for RawFutex {
    type Duration = Duration;
    type Instant = Instant;

    fn try_lock_for(&self, time: Duration) -> bool {
        self.try_lock() || self.lock_contended(Instant::now().checked_add(time))
    }

    fn try_lock_until(&self, deadline: Instant) -> bool {
        self.try_lock() || self.lock_contended(Some(deadline))
    }
}

/// A wait may end early, so the waiter checks its condition again.
#[derive(Default)]
pub struct Condvar {
    notifications: AtomicU32,
    /// Spares a notification its system call while nobody waits.
    waiters: AtomicU32,
}

impl Condvar {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn notify_one(&self) {
        self.notify(1);
    }

    pub fn notify_all(&self) {
        self.notify(i32::MAX);
    }

    fn notify(&self, count: i32) {
        self.notifications.fetch_add(1, SeqCst);
        if self.waiters.load(SeqCst) > 0 {
            futex::wake(&self.notifications, count);
        }
    }

    pub fn wait_for<T>(&self, guard: &mut MutexGuard<T>, time: Duration) {
        self.wait_until(guard, Instant::now().checked_add(time));
    }

    pub fn wait_while<T>(&self, guard: &mut MutexGuard<T>, condition: impl FnMut(&mut T) -> bool) {
        self.wait_while_for(guard, condition, Duration::MAX);
    }

    pub fn wait_while_for<T>(
        &self,
        guard: &mut MutexGuard<T>,
        mut condition: impl FnMut(&mut T) -> bool,
        time: Duration,
    ) {
        let deadline = Instant::now().checked_add(time);
        while condition(guard) && self.wait_until(guard, deadline) {}
    }

    fn wait_until<T>(&self, guard: &mut MutexGuard<T>, deadline: Option<Instant>) -> bool {
        self.waiters.fetch_add(1, SeqCst);
        let seen = self.notifications.load(SeqCst);
        MutexGuard::unlocked(guard, || {
            let has_waited = futex::wait(&self.notifications, seen, deadline);
            self.waiters.fetch_sub(1, SeqCst);
            has_waited
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_take_turns_miss_none() {
        const THREADS: u32 = 4;
        let (turn, changed) = (&Mutex::new(0), &Condvar::new());
        std::thread::scope(|scope| {
            for thread in 0..THREADS {
                scope.spawn(move || {
                    for _ in 0..500 {
                        let mut turn = turn.lock();
                        changed.wait_while(&mut turn, |turn| *turn % THREADS != thread);
                        *turn += 1;
                        changed.notify_all();
                    }
                });
            }
        });
        assert_eq!(*turn.lock(), THREADS * 500);
    }

    #[test]
    fn a_wait_that_times_out_leaves_the_lock_with_its_holder() {
        let (mutex, moment) = (Mutex::new(()), Duration::from_millis(1));
        let mut held = mutex.lock();
        Condvar::new().wait_while_for(&mut held, |()| true, moment);
        assert!(mutex.try_lock_for(moment).is_none());
        drop(held);
        assert!(mutex.try_lock_for(moment).is_some());
    }
}

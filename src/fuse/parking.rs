//! Parks spare request threads while two are enough.
//!
//! The kernel gives each request to the thread that has waited longest. So one program's requests would go round all
//! threads, and from core to core, away from the caches that hold their stacks and buffers. One thread is always free
//! for the next request: whoever takes the last one unparks another.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;
use std::thread::{self, Thread};

use parking_lot::{Mutex, MutexGuard};

/// One thread to serve a request, and one to take any other.
const MIN_FREE: usize = 2;
/// Threads park only after this many requests in a row have found enough of them, as unparking takes time.
const MIN_QUIET_REQUESTS: u64 = 64;

#[derive(Default)]
pub struct Parking(Mutex<State>);

#[derive(Default)]
struct State {
    /// How many active threads are not busy.
    free: usize,
    /// Only the last may park, so that the same few stay active: the allocator keeps freed memory for each thread.
    active: Vec<Thread>,
    parked: Vec<Thread>,
    quiet_requests: u64,
    is_ending: bool,
}

/// A request thread, from its first request on.
struct Member {
    parking: Arc<Parking>,
    is_busy: Cell<bool>,
}

/// At unmount, only the active threads hear from the kernel. So a thread that ends wakes the parked ones.
impl Drop for Member {
    fn drop(&mut self) {
        let mut state = self.parking.0.lock();
        state.is_ending = true;
        state.parked.drain(..).for_each(|thread| thread.unpark());
    }
}

thread_local! {
    static MEMBER: OnceCell<Member> = const { OnceCell::new() };
}

impl Parking {
    /// Counts this request thread as busy during `work`.
    pub fn busy_with(self: &Arc<Self>, work: impl FnOnce()) {
        let mut state = self.0.lock();
        MEMBER.with(|member| {
            let join = || {
                state.free += 1;
                state.active.push(thread::current());
                Member { parking: self.clone(), is_busy: Cell::new(false) }
            };
            member.get_or_init(join).is_busy.set(true);
        });
        state.free -= 1;
        state.quiet_requests += 1;
        if state.free == 0
            && let Some(thread) = state.parked.pop()
        {
            thread.unpark();
            state.active.push(thread);
            (state.free, state.quiet_requests) = (1, 0);
        }
        drop(state);
        work();
        self.mark_free();
    }

    /// Call it just before replying, as the program's next request may follow the reply at once. Does nothing on a
    /// thread that is not a busy request thread.
    pub fn mark_free(&self) {
        if MEMBER.with(|member| member.get().is_some_and(|member| member.is_busy.replace(false))) {
            self.0.lock().free += 1;
        }
    }

    /// Parks this thread for as long as it is not needed. Returns whether it was parked.
    pub fn park_if_spare(&self) -> bool {
        let mut state = self.0.lock();
        let is_spare =
            state.quiet_requests >= MIN_QUIET_REQUESTS && state.free > MIN_FREE && !state.is_ending;
        let is_this = |other: &Thread| other.id() == thread::current().id();
        let Some(this) = state.active.pop_if(|last| is_spare && is_this(last)) else { return false };
        state.free -= 1;
        state.parked.push(this);
        while state.parked.iter().any(is_this) {
            MutexGuard::unlocked(&mut state, thread::park);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_parked_thread_wakes_for_the_last_free_one_and_at_the_end() {
        let parking = Arc::<Parking>::default();
        // Another active thread that is free, beside this one.
        *parking.0.lock() = State { free: 1, quiet_requests: MIN_QUIET_REQUESTS, ..State::default() };
        parking.busy_with(|| ());
        let (finish, finished) = mpsc::channel::<()>();
        let finished = Mutex::new(finished);
        thread::scope(|scope| {
            let spares = [1, 2].map(|parked| {
                let spare = scope.spawn(|| {
                    parking.busy_with(|| ());
                    let was_parked = parking.park_if_spare();
                    let _ = finished.lock().recv();
                    was_parked
                });
                while parking.0.lock().parked.len() < parked {
                    thread::yield_now();
                }
                spare
            });
            parking.busy_with(|| assert_eq!(parking.0.lock().parked.len(), 2));
            parking.0.lock().free -= 1;
            parking.busy_with(|| assert_eq!(parking.0.lock().parked.len(), 1));
            drop(finish);
            assert_eq!(spares.map(|spare| spare.join().unwrap()), [true, true]);
        });
    }
}

//! Parks spare request threads while a few are enough. A parked thread *rests*, and the others are *on duty*.
//!
//! The kernel gives each request to the thread that has waited longest. So one program's requests would go
//! round all threads, and with them from core to core, away from the caches that hold their stacks and buffers.
//! One thread is always free for the next request: whoever takes the last one recalls another.
//! The same few stay on duty, as the allocator keeps what a thread has freed for that thread.
//!
//! While a single program sends quick requests, one thread serves them *solo*. It [lingers](super::linger) between
//! them and no other waits in the kernel, so a request wakes nobody. A resting thread looks in on it every few
//! milliseconds, and ends the solo if a request takes that long.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

/// One thread to serve a request, and one to take any other.
const ON_DUTY: usize = 2;
/// Threads rest only after this many requests in a row have found enough of them, as a recall takes time.
const CALM: u64 = 64;
/// How often a resting thread checks on the solo thread. Another program's request waits twice this at most.
const SOLO_TICK: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Rota {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// How many threads are on duty and not busy.
    free: usize,
    /// The threads that are not resting. Only the last may start to rest, so that the same few stay on duty.
    on_duty: Vec<Thread>,
    /// The last is the first to be recalled.
    resting: Vec<Thread>,
    calm: u64,
    /// The client thread that made the latest request. `streak` counts its requests in a row.
    caller: Option<u32>,
    streak: u64,
    is_solo: bool,
    is_ending: bool,
}

impl State {
    fn recall(&mut self) {
        if let Some(recalled) = self.resting.pop() {
            recalled.unpark();
            self.on_duty.push(recalled);
            self.free += 1;
            self.calm = 0;
        }
    }

    fn end_solo(&mut self) {
        self.streak = 0;
        if std::mem::take(&mut self.is_solo) {
            self.recall();
        }
    }
}

/// A request thread, from its first request on.
struct Member {
    rota: Arc<Rota>,
    is_busy: Cell<bool>,
}

/// At unmount, only the threads on duty hear from the kernel. So a thread that ends wakes the resting ones.
impl Drop for Member {
    fn drop(&mut self) {
        let mut state = self.rota.state.lock();
        state.is_ending = true;
        state.resting.drain(..).for_each(|thread| thread.unpark());
    }
}

thread_local! {
    static MEMBER: OnceCell<Member> = const { OnceCell::new() };
}

impl Rota {
    /// Notes which client thread has made a request. Pass `None` for a request that may arrive in parallel with others,
    /// which rules out a solo.
    pub fn note_caller(&self, caller: Option<u32>) {
        let mut state = self.state.lock();
        // Callers in another PID namespace all show as 0, and cannot be told apart.
        let caller = caller.filter(|&thread| thread != 0);
        match std::mem::replace(&mut state.caller, caller) == caller && caller.is_some() {
            true => state.streak += 1,
            false => state.end_solo(),
        }
    }

    /// Counts this request thread as busy during `work`.
    pub fn during(self: &Arc<Self>, work: impl FnOnce()) {
        let mut state = self.state.lock();
        MEMBER.with(|member| {
            let join = || {
                state.free += 1;
                state.on_duty.push(thread::current());
                Member { rota: self.clone(), is_busy: Cell::new(false) }
            };
            member.get_or_init(join).is_busy.set(true);
        });
        state.free -= 1;
        state.calm += 1;
        if state.free == 0 && !state.is_solo {
            state.recall();
        }
        drop(state);
        work();
        self.nearly_done();
    }

    /// Counts this thread as free. Call it just before replying, as the program's next request may follow the reply at
    /// once. Does nothing on a thread that is not a request thread.
    pub fn nearly_done(&self) {
        if MEMBER.with(|member| member.get().is_some_and(|member| member.is_busy.replace(false))) {
            self.state.lock().free += 1;
        }
    }

    /// Parks this thread for as long as it is not needed. Returns whether it was parked.
    pub fn rest_if_spare(&self) -> bool {
        let mut state = self.state.lock();
        let is_for_solo = state.streak >= CALM;
        let is_spare = if is_for_solo { state.free > 1 } else { state.calm >= CALM && state.free > ON_DUTY };
        let is_spare = is_spare && !state.is_ending;
        let is_this = |other: &Thread| other.id() == thread::current().id();
        let Some(this) = state.on_duty.pop_if(|last| is_spare && is_this(last)) else { return false };
        state.free -= 1;
        state.resting.push(this);
        let mut looks_in = is_for_solo && !std::mem::replace(&mut state.is_solo, true);
        while state.resting.iter().any(is_this) {
            looks_in &= state.is_solo;
            if !looks_in {
                MutexGuard::unlocked(&mut state, thread::park);
                continue;
            }
            let begun = state.calm;
            MutexGuard::unlocked(&mut state, || thread::park_timeout(SOLO_TICK));
            // No request began during the tick, so the solo thread is either idle or held up by a slow request.
            if state.calm == begun {
                state.end_solo();
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    /// Five threads that have each served a request in calm times. One that is on duty then reports, and
    /// serves each piece of work that it is sent until the sender is dropped.
    struct Crew {
        rota: Arc<Rota>,
        on_duty: mpsc::Receiver<mpsc::Sender<Box<dyn FnOnce() + Send>>>,
        threads: Vec<thread::JoinHandle<()>>,
    }

    fn crew() -> Crew {
        let rota = Arc::<Rota>::default();
        rota.state.lock().calm = CALM;
        let (report, on_duty) = mpsc::channel();
        let start = |joined: usize| {
            let member = rota.clone();
            let report = report.clone();
            let thread = thread::spawn(move || {
                member.during(|| ());
                member.rest_if_spare();
                let (sender, work) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
                let _ = report.send(sender);
                work.iter().for_each(|work| member.during(work));
            });
            while rota.state.lock().resting.len() < joined.saturating_sub(ON_DUTY)
                || rota.state.lock().free < joined.min(ON_DUTY)
            {
                thread::yield_now();
            }
            // The first two must have passed the point where they might rest.
            let sender = (joined <= ON_DUTY).then(|| on_duty.recv().unwrap());
            (thread, sender)
        };
        let (threads, senders): (Vec<_>, Vec<_>) = (1..=5).map(start).unzip();
        senders.into_iter().flatten().for_each(|sender| report.send(sender).unwrap());
        Crew { rota, on_duty, threads }
    }

    #[test]
    fn taking_the_last_free_thread_recalls_another() {
        let Crew { rota, on_duty, .. } = crew();
        let mut held = Vec::new();
        for busy in 1..=5 {
            let thread = on_duty.recv().unwrap();
            let (begin, begun) = mpsc::channel();
            let (end, ended) = mpsc::channel::<()>();
            let work = move || {
                begin.send(()).unwrap();
                let _ = ended.recv();
            };
            thread.send(Box::new(work)).unwrap();
            begun.recv().unwrap();
            assert_eq!(rota.state.lock().resting.len(), 4_usize.saturating_sub(busy));
            held.push((thread, end));
        }
    }

    /// Fakes a long streak of requests from one caller, and spawns a second thread, which should then rest.
    fn start_solo(rota: &Arc<Rota>) -> thread::JoinHandle<bool> {
        rota.during(|| ());
        (0..=CALM).for_each(|_| rota.note_caller(Some(7)));
        let member = rota.clone();
        thread::spawn(move || {
            member.during(|| ());
            member.rest_if_spare()
        })
    }

    #[test]
    fn a_solo_ends_when_no_new_request_is_taken() {
        let rota = Arc::<Rota>::default();
        assert!(start_solo(&rota).join().unwrap());
        let state = rota.state.lock();
        assert_eq!((state.is_solo, state.on_duty.len(), state.streak), (false, ON_DUTY, 0));
    }

    #[test]
    fn only_a_single_known_caller_gets_a_solo() {
        for callers in [[Some(7), Some(8)], [Some(7), None], [Some(0), Some(0)]] {
            let rota = Arc::<Rota>::default();
            callers.iter().cycle().take(4 * CALM as usize).for_each(|&caller| rota.note_caller(caller));
            assert_eq!(rota.state.lock().streak, 0);
        }
    }

    #[test]
    fn resting_threads_end_with_the_others() {
        let Crew { rota, on_duty, threads } = crew();
        assert_eq!(rota.state.lock().resting.len(), 5 - ON_DUTY);
        drop(on_duty);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    }
}

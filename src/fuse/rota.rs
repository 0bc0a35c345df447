//! Keeps request threads off duty while a few are enough.
//!
//! The kernel gives each request to the thread that has waited longest. So one program's requests would go
//! round all threads, and with them from core to core, away from the caches that hold their stacks and buffers.
//! One thread is always free for the next request: whoever takes the last one recalls another.
//! The same few stay on duty, as the allocator keeps what a thread has freed for that thread.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;
use std::thread::{self, Thread};

use parking_lot::{Mutex, MutexGuard};

use super::linger::Linger;

/// One thread to serve a request, and one to take any other.
const ON_DUTY: usize = 2;
/// Threads rest only after this many requests in a row have found enough of them, as a recall takes time.
const CALM: u64 = 64;

#[derive(Default)]
pub struct Rota {
    state: Mutex<State>,
    pub linger: Linger,
}

#[derive(Default)]
struct State {
    /// Members that are on duty and not busy.
    free: usize,
    /// Only the last of these may rest.
    on_duty: Vec<Thread>,
    /// The last is the first to be recalled.
    resting: Vec<Thread>,
    calm: u64,
    is_ending: bool,
}

/// A request thread, from its first request on.
struct Member {
    rota: Arc<Rota>,
    is_busy: Cell<bool>,
}

/// Threads end when the mount does, but only those on duty are told. They recall the rest as they go.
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
        if state.free == 0
            && let Some(recalled) = state.resting.pop()
        {
            recalled.unpark();
            state.on_duty.push(recalled);
            state.free += 1;
            state.calm = 0;
        }
        drop(state);
        work();
        self.nearly_done();
    }

    /// Counts this thread as free already. It is called before the reply, which the program's next request may
    /// follow at once. On other threads than the request threads it does nothing.
    pub fn nearly_done(&self) {
        if MEMBER.with(|member| member.get().is_some_and(|member| member.is_busy.replace(false))) {
            self.state.lock().free += 1;
        }
    }

    /// Does `work`, and then holds this thread for as long as it is not needed.
    pub fn serve(self: &Arc<Self>, work: impl FnOnce()) {
        self.during(work);
        let mut state = self.state.lock();
        let is_spare = state.calm >= CALM && state.free > ON_DUTY && !state.is_ending;
        let is_this = |other: &Thread| other.id() == thread::current().id();
        let Some(this) = state.on_duty.pop_if(|last| is_spare && is_this(last)) else {
            drop(state);
            return self.linger.await_request();
        };
        state.free -= 1;
        state.resting.push(this);
        while state.resting.iter().any(is_this) {
            MutexGuard::unlocked(&mut state, thread::park);
        }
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
                member.serve(|| ());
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

    #[test]
    fn resting_threads_end_with_the_others() {
        let Crew { rota, on_duty, threads } = crew();
        assert_eq!(rota.state.lock().resting.len(), 5 - ON_DUTY);
        drop(on_duty);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    }
}

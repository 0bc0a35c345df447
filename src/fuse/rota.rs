//! Keeps request threads off duty while a few are enough.
//!
//! The kernel gives each request to the thread that has waited longest. So one program's requests would go
//! round all threads, and with them from core to core, away from the caches that hold their stacks and buffers.
//! One thread is always free for the next request: whoever takes the last one recalls another.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

/// One thread to serve a request, and one to take any other.
const ON_DUTY: usize = 2;
/// Threads rest only after this many requests in a row have found enough of them, as a recall takes time.
const CALM: u64 = 64;

#[derive(Default)]
pub struct Rota {
    state: Mutex<State>,
    recalled: Condvar,
}

#[derive(Default)]
struct State {
    /// Members that are on duty and not busy.
    free: usize,
    resting: usize,
    /// Recalls that no resting thread has woken up to yet.
    recalls: usize,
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
        self.rota.state.lock().is_ending = true;
        self.rota.recalled.notify_all();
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
                Member { rota: self.clone(), is_busy: Cell::new(false) }
            };
            member.get_or_init(join).is_busy.set(true);
        });
        state.free -= 1;
        state.calm += 1;
        if state.free == 0 && state.resting > 0 {
            state.resting -= 1;
            state.recalls += 1;
            state.free += 1;
            state.calm = 0;
            self.recalled.notify_one();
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
        if state.calm >= CALM && state.free > ON_DUTY {
            state.free -= 1;
            state.resting += 1;
            self.recalled.wait_while(&mut state, |state| state.recalls == 0 && !state.is_ending);
            state.recalls = state.recalls.saturating_sub(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;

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
            while rota.state.lock().resting < joined.saturating_sub(ON_DUTY)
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
            assert_eq!(rota.state.lock().resting, 4_usize.saturating_sub(busy));
            held.push((thread, end));
        }
    }

    #[test]
    fn resting_threads_end_with_the_others() {
        let Crew { rota, on_duty, threads } = crew();
        assert_eq!(rota.state.lock().resting, 5 - ON_DUTY);
        drop(on_duty);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    }
}

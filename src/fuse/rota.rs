//! Keeps most request threads off duty while a single reader makes all requests.
//!
//! The kernel gives each request to the thread that has waited longest. So one reader's requests would
//! go round all threads, and with them from core to core, away from the caches that hold its buffer.

use std::cell::OnceCell;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

/// One thread to serve the reader, and one to take any other request and recall the rest.
const ON_DUTY: usize = 2;
/// A reader is alone after this many requests in a row.
const ALONE: u64 = 16;

#[derive(Default)]
pub struct Rota {
    state: Mutex<State>,
    recalled: Condvar,
}

#[derive(Default)]
struct State {
    reader: u32,
    streak: u64,
    reading: usize,
    /// Members that are not resting.
    on_duty: usize,
}

/// Threads end when the mount does, but only those on duty are told. They recall the rest as they go.
struct Member(Arc<Rota>);

impl Drop for Member {
    fn drop(&mut self) {
        self.0.state.lock().on_duty -= 1;
        self.0.recall();
    }
}

/// A read that is under way, until it is ended or dropped.
pub struct Turn(Mutex<Option<Arc<Rota>>>);

impl Turn {
    pub fn end(&self) {
        if let Some(rota) = self.0.lock().take() {
            rota.state.lock().reading -= 1;
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.end();
    }
}

thread_local! {
    static MEMBER: OnceCell<Member> = const { OnceCell::new() };
}

impl Rota {
    /// Puts all threads on duty, as a request has come that may keep its thread for long.
    pub fn recall(&self) {
        self.state.lock().streak = 0;
        self.recalled.notify_all();
    }

    /// Notes a read for the thread whose id is `reader`. That is 0 where it is unknown, as in other namespaces.
    pub fn begin_read(self: &Arc<Self>, reader: u32) -> Turn {
        let mut state = self.state.lock();
        let alone = reader != 0 && state.reader == reader && state.reading == 0;
        (state.reader, state.streak, state.reading) = (reader, state.streak + 1, state.reading + 1);
        drop(state);
        if !alone {
            self.recall();
        }
        Turn(Mutex::new(Some(self.clone())))
    }

    /// Holds this thread, which has replied, for as long as it is not needed.
    pub fn rest(self: &Arc<Self>) {
        let mut state = self.state.lock();
        MEMBER.with(|member| {
            member.get_or_init(|| {
                state.on_duty += 1;
                Member(self.clone())
            });
        });
        if state.streak >= ALONE && state.on_duty > ON_DUTY {
            state.on_duty -= 1;
            self.recalled.wait(&mut state);
            state.on_duty += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;

    use super::*;

    type Thread = (mpsc::Sender<()>, thread::JoinHandle<()>);

    /// Five threads that have served one reader. Each reports when it is on duty, and then ends with its sender.
    fn after_a_streak() -> (Arc<Rota>, Vec<Thread>, mpsc::Receiver<()>) {
        let (rota, (report, reports)) = (Arc::<Rota>::default(), mpsc::channel());
        (0..=ALONE).for_each(|_| rota.begin_read(1).end());
        let start = |_| {
            let (rota, report, (end, ended)) = (rota.clone(), report.clone(), mpsc::channel());
            let serve = move || {
                rota.rest();
                let _ = (report.send(()), ended.recv());
            };
            (end, thread::spawn(serve))
        };
        let threads = (0..5).map(start).collect();
        // A thread holds the rota a second time once it is a member.
        while Arc::strong_count(&rota) < 1 + 2 * 5 {
            thread::yield_now();
        }
        assert_eq!(rota.state.lock().on_duty, ON_DUTY);
        (rota, threads, reports)
    }

    #[test]
    fn any_request_but_the_readers_next_recalls_all_threads() {
        let others: [fn(&Arc<Rota>); 3] = [
            |rota| rota.recall(),
            |rota| rota.begin_read(2).end(),
            |rota| drop([1, 1].map(|reader| rota.begin_read(reader))),
        ];
        for other in others {
            let (rota, _threads, reports) = after_a_streak();
            other(&rota);
            assert_eq!(reports.iter().take(5).count(), 5);
        }
    }

    #[test]
    fn resting_threads_end_with_the_others() {
        let (rota, threads, _) = after_a_streak();
        let threads: Vec<_> = threads.into_iter().map(|(_, thread)| thread).collect();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(rota.state.lock().on_duty, 0);
    }
}

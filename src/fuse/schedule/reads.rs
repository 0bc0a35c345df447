//! Running the requests that change nothing, in the order that [`Lanes`] gives.
//!
//! A watcher thread checks the time limits, so a quick request pays only for two short locks.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::lanes::{LAST, Lanes, Started};
use super::{Caller, ThreadPermits};
use h5fs_base::cancel::Token;
use h5fs_base::error::Result;
use h5fs_base::platform;

const TICK: Duration = Duration::from_millis(10);
/// How often to check whether callers have given up. It is longer than `TICK`, as each check reads a file in /proc.
const CALLER_TICK: Duration = Duration::from_millis(50);
/// The watcher stays awake this long after a request, so that the next need not wake it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// A request that is safe to run more than once.
pub trait ReadTask: Send + Sync {
    fn caller(&self) -> &Caller;

    /// Runs the request under `token` and replies. Returns false, without replying, if the token cancelled the work.
    fn attempt(&self, token: &Token) -> bool;

    /// Replies with an error, unless there has been a reply. An attempt may still be under way.
    fn refuse(&self, errno: i32);
}

type Shared = Arc<dyn ReadTask>;

pub struct Reads {
    state: Mutex<State>,
    arrived: Condvar,
}

struct State {
    lanes: Lanes<Shared>,
    latest: Instant,
    watcher_sleeps: bool,
    closed: bool,
}

impl Reads {
    pub fn start() -> Result<Arc<Self>> {
        let state =
            State { lanes: Lanes::new(), latest: Instant::now(), watcher_sleeps: false, closed: false };
        let reads = Arc::new(Self { state: Mutex::new(state), arrived: Condvar::new() });
        let watched = reads.clone();
        thread::Builder::new().name("schedule".into()).spawn(move || watched.watch())?;
        Ok(reads)
    }

    /// Schedules a request. If there is room, its first attempt runs on the calling request thread.
    pub fn submit(self: &Arc<Self>, id: u64, task: Shared, permits: &ThreadPermits) {
        let now = task.caller().since;
        let permit = permits.take();
        let mut state = self.state.lock();
        if state.closed {
            return task.refuse(libc::ENOTCONN);
        }
        state.lanes.add(id, task);
        state.latest = now;
        if std::mem::take(&mut state.watcher_sleeps) {
            self.arrived.notify_all();
        }
        let Some(started) = permit.as_ref().and_then(|_| state.lanes.start(0, now)) else {
            return self.start_threads(&mut state, now);
        };
        Self::attempt(&mut state, started);
        if state.lanes.any_waiting() {
            self.start_threads(&mut state, Instant::now());
        }
    }

    /// Notes that a signal has reached a request's caller. Returns whether the request is known.
    pub fn interrupt(&self, id: u64) -> bool {
        self.state.lock().lanes.get(id).map(|task| task.caller().note_signal()).is_some()
    }

    /// Fails all requests, present and future, and does not wait for their work to stop.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        let ids: Vec<u64> = state.lanes.tasks().map(|(id, _)| id).collect();
        ids.into_iter().filter_map(|id| state.lanes.abandon(id)).for_each(|task| task.refuse(libc::ENOTCONN));
        self.arrived.notify_all();
    }

    fn attempt(state: &mut MutexGuard<State>, Started { id, task, token }: Started<Shared>) {
        let answered = MutexGuard::unlocked(state, || task.attempt(&token));
        state.lanes.end(id, answered);
    }

    /// Gives a thread to each waiting request that has room.
    fn start_threads(self: &Arc<Self>, state: &mut State, now: Instant) {
        for lane in 0..=LAST {
            while let Some(started) = state.lanes.start(lane, now) {
                let id = started.id;
                let reads = self.clone();
                let work = move || reads.work(lane, started);
                if thread::Builder::new().name(format!("lane-{lane}")).spawn(work).is_err() {
                    // The next tick tries again.
                    return state.lanes.end(id, false);
                }
            }
        }
    }

    /// Serves a lane for as long as requests wait there.
    fn work(self: &Arc<Self>, lane: usize, first: Started<Shared>) {
        if lane == LAST {
            platform::lower_thread_priority();
        }
        let mut state = self.state.lock();
        let mut next = Some(first);
        while let Some(started) = next {
            Self::attempt(&mut state, started);
            let now = Instant::now();
            next = state.lanes.start(lane, now);
            // A new thread would inherit the low priority.
            if lane != LAST {
                self.start_threads(&mut state, now);
            }
        }
    }

    fn watch(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let mut callers_seen = Instant::now();
        while !state.closed {
            if state.lanes.is_empty() && state.latest.elapsed() > IDLE_TIMEOUT {
                state.watcher_sleeps = true;
                self.arrived.wait(&mut state);
            }
            MutexGuard::unlocked(&mut state, || thread::sleep(TICK));
            let now = Instant::now();
            state.lanes.review(now);
            self.start_threads(&mut state, now);
            if now >= callers_seen + CALLER_TICK {
                Self::drop_unwanted(&mut state, now);
                callers_seen = Instant::now();
            }
        }
    }

    fn drop_unwanted(state: &mut MutexGuard<State>, now: Instant) {
        let watched = state.lanes.tasks().filter(|(_, task)| task.caller().needs_watching(now));
        let mut unwanted: Vec<(u64, Shared)> = watched.map(|(id, task)| (id, task.clone())).collect();
        MutexGuard::unlocked(state, || {
            unwanted.retain(|(_, task)| task.caller().has_given_up());
            unwanted.iter().for_each(|(_, task)| task.refuse(libc::EINTR));
        });
        for (id, _) in unwanted {
            state.lanes.abandon(id);
        }
    }
}

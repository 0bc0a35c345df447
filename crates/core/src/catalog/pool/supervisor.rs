//! The thread that starts workers and looks after the idle ones.
//!
//! The kernel kills a worker when the thread that started it ends, and the worker inherits that thread's priority. So
//! each is started by this one, which lasts until the pool is closed.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::connection::Connection;
use super::process::Children;
use super::slots::{SHARE, Slots};
use h5fs_base::error::{Error, Result};
use h5fs_base::sync::{Condvar, Mutex};

/// The time between the supervisor's rounds: `BUSY_INTERVAL` while work is left over, and otherwise `IDLE_INTERVAL`.
const BUSY_INTERVAL: Duration = Duration::from_millis(20);
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
/// A reader that has been idle for this long is ended, unless it is the last and is small.
const MAX_IDLE: Duration = Duration::from_secs(10);

enum Message {
    Start(SyncSender<Result<Connection>>),
    Wake,
}

pub struct Supervisor {
    messages: Sender<Message>,
    thread: JoinHandle<()>,
}

impl Supervisor {
    pub fn start(children: Arc<Children>, slots: Arc<Mutex<Slots>>, changed: Arc<Condvar>) -> Result<Self> {
        let (messages, inbox) = mpsc::channel();
        let run = move || supervise(&children, &slots, &changed, &inbox);
        let thread = thread::Builder::new().name("supervisor".into()).spawn(run)?;
        Ok(Self { messages, thread })
    }

    pub fn start_worker(&self) -> Result<Connection> {
        let (sender, started) = mpsc::sync_channel(1);
        let _ = self.messages.send(Message::Start(sender));
        started.recv().unwrap_or_else(|_| Err(Error::io("internal error: the supervisor has ended")))
    }

    /// Brings the next round forward.
    pub fn wake(&self) {
        let _ = self.messages.send(Message::Wake);
    }

    pub fn stop(self) {
        drop(self.messages);
        let _ = self.thread.join();
    }
}

fn supervise(children: &Arc<Children>, slots: &Mutex<Slots>, changed: &Condvar, inbox: &Receiver<Message>) {
    let mut next_round = Instant::now() + IDLE_INTERVAL;
    loop {
        match inbox.recv_timeout(next_round.saturating_duration_since(Instant::now())) {
            Ok(Message::Start(sender)) => drop(sender.send(Connection::start(children))),
            Ok(Message::Wake) => next_round = next_round.min(Instant::now() + BUSY_INTERVAL),
            Err(RecvTimeoutError::Timeout) => {
                let has_more = look_after_idle(slots) | children.reap_killed();
                changed.notify_all();
                next_round = Instant::now() + if has_more { BUSY_INTERVAL } else { IDLE_INTERVAL };
            }
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

/// Removes dead and spare idle workers, and tells the others of closed files. Returns whether any has yet to be told.
fn look_after_idle(slots: &Mutex<Slots>) -> bool {
    let mut state = slots.lock();
    let mut readers = state.readers().count();
    state.slots.retain_mut(|slot| {
        let Some(connection) = &mut slot.idle else { return true };
        if let Some(cause) = connection.death() {
            let death = Error::io(format!("the process that ran libhdf5 {cause}"));
            log::warn!("{death}");
            slot.worker_id.get_or_init(|| death);
            return false;
        }
        let is_spare = readers > 1 || slot.resident > 2 * SHARE.1;
        if slot.written_files == 0 && is_spare && slot.since.elapsed() > MAX_IDLE {
            readers -= 1;
            return false;
        }
        if !slot.forget.is_empty() && connection.try_forget(&slot.forget[..slot.forget.len().min(256)]) {
            slot.forget.drain(..slot.forget.len().min(256));
        }
        true
    });
    state.slots.iter().any(|slot| !slot.forget.is_empty())
}

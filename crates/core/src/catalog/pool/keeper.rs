//! The thread that starts workers and looks after the idle ones.
//!
//! A worker is killed when the thread that started it ends, and inherits that thread's priority. So each is
//! started by this one, which lasts as long as the process, or by the main thread while there is no other.

use std::sync::{LazyLock, mpsc};
use std::time::{Duration, Instant};

use super::connection::Connection;
use super::{CHANGED, POOL, SHARE, Slot, process};
use h5fs_base::error::{Error, Result};
use h5fs_base::platform::processes;

/// The time between the keeper's rounds: `SOON` while work is left over, and otherwise `LATER`.
const SOON: Duration = Duration::from_millis(20);
const LATER: Duration = Duration::from_secs(1);
/// A reader that has been idle for this long is ended, unless it is the last and is small.
const MAX_IDLE: Duration = Duration::from_secs(10);

enum Errand {
    Start(mpsc::SyncSender<Result<Connection>>),
    Wake,
}

static KEEPER: LazyLock<Result<mpsc::Sender<Errand>>> = LazyLock::new(|| {
    let (sender, errands) = mpsc::channel();
    std::thread::Builder::new().name("keeper".into()).spawn(move || keep(&errands))?;
    Ok(sender)
});

pub fn start_worker() -> Result<Connection> {
    if processes::has_one_thread() {
        let first = Connection::start();
        return KEEPER.as_ref().map_err(Error::clone).and(first);
    }
    let (sender, started) = mpsc::sync_channel(1);
    let _ = KEEPER.as_ref().map_err(Error::clone)?.send(Errand::Start(sender));
    started.recv().unwrap_or_else(|_| Err(Error::io("internal error: the thread that starts them has ended")))
}

pub fn wake() {
    if let Ok(keeper) = &*KEEPER {
        let _ = keeper.send(Errand::Wake);
    }
}

fn keep(errands: &mpsc::Receiver<Errand>) {
    let mut next_round = Instant::now() + LATER;
    loop {
        let now = Instant::now();
        match errands.recv_timeout(next_round.saturating_duration_since(now)) {
            Ok(Errand::Start(sender)) => drop(sender.send(Connection::start())),
            Ok(Errand::Wake) => next_round = next_round.min(Instant::now() + SOON),
            Err(_) => {
                let has_more = look_after_idle() | process::reap_ended();
                next_round = Instant::now() + if has_more { SOON } else { LATER };
            }
        }
    }
}

/// Removes dead and spare idle workers, and tells the others of closed files. Returns whether any has yet to be told.
fn look_after_idle() -> bool {
    let mut pool = POOL.lock();
    let mut readers = pool.readers().count();
    let mut stays = |slot: &mut Slot| {
        let Some(connection) = &mut slot.idle else { return true };
        if let Some(cause) = connection.death() {
            let death = Error::io(format!("the process that ran libhdf5 {cause}"));
            log::warn!("{death}");
            slot.life.get_or_init(|| death);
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
    };
    pool.slots.retain_mut(|slot| stays(slot));
    CHANGED.notify_all();
    pool.slots.iter().any(|slot| !slot.forget.is_empty())
}

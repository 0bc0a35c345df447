//! The workers of one runtime. Each takes one call at a time, under a [`Lease`].

mod connection;
mod process;
mod slots;
mod supervisor;
mod watch;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

pub use connection::{Activity, Exchange};
pub use slots::Need;
pub use watch::{Cause, Failure};

use super::faults::Topic;
use connection::Connection;
use h5fs_base::cancel;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::sync::{Condvar, Mutex};
use h5fs_store::protocol::wire::{Done, Rpc, WorkerRequest};
use process::Children;
use slots::{Choice, Life, PATIENCE, Slots};
use supervisor::Supervisor;

/// Plugins get a reader for each core, up to this.
const MAX_CORES: usize = 32;

pub struct Pool {
    pub cores: usize,
    state: Arc<Mutex<Slots>>,
    /// Signalled when a worker falls idle or ends, or a waiter leaves.
    changed: Arc<Condvar>,
    children: Arc<Children>,
    /// `None` until the first worker is needed, and once the pool is closed.
    supervisor: Mutex<Option<Supervisor>>,
    is_closed: AtomicBool,
}

/// A file's claim on the worker that has it open for writing.
pub struct Writer {
    pool: Arc<Pool>,
    life: Life,
}

impl Writer {
    pub fn death(&self) -> Option<Error> {
        self.life.get().cloned()
    }

    pub fn handle(&self) -> Life {
        self.life.clone()
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Some(slot) = self.pool.state.lock().slot(&self.life) {
            slot.written_files -= 1;
        }
        self.pool.changed.notify_all();
    }
}

impl Pool {
    pub fn new(program: PathBuf) -> Arc<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_CORES);
        Arc::new(Self {
            cores,
            state: Arc::new(Mutex::new(Slots::new(cores))),
            changed: Arc::default(),
            children: Children::new(program),
            supervisor: Mutex::default(),
            is_closed: false.into(),
        })
    }

    /// Waits for a worker. Fails if the work is cancelled, or the writer that is needed has died.
    pub fn acquire(self: &Arc<Self>, need: Need, topic: Topic) -> Result<Lease> {
        let start = Instant::now();
        let mut state = self.state.lock();
        let waiter = state.next_waiter;
        state.next_waiter += 1;
        state.waiting.push_back((waiter, need.clone(), topic));
        let mut has_waited = false;
        let found = loop {
            if let Need::Writer { writer, .. } = &need
                && let Some(death) = writer.get()
            {
                break Err(death.clone());
            }
            match state.choose_in_turn(waiter, &need, topic, start.elapsed()) {
                Choice::Take(index) => break Ok(index),
                Choice::Start => break Ok(state.add()),
                Choice::Wait => self.changed.wait_for(&mut state, PATIENCE),
            };
            has_waited = true;
            if let Err(error) = cancel::check().and_then(|()| self.check_open()) {
                break Err(error);
            }
        };
        state.waiting.retain(|(other, ..)| *other != waiter);
        if has_waited && matches!(need, Need::Reader { .. }) {
            state.note_wait(start.elapsed());
        }
        let lease = found.map(|index| self.lease(&mut state, index, &need, topic));
        drop(state);
        self.changed.notify_all();
        let mut lease = lease?;
        if lease.connection.is_none() {
            lease.connection = Some(self.start_worker()?);
        }
        Ok(lease)
    }

    fn lease(self: &Arc<Self>, state: &mut Slots, index: usize, need: &Need, topic: Topic) -> Lease {
        let share = state.share();
        let slot = &mut state.slots[index];
        let mut claim = None;
        match *need {
            Need::NewWriter => {
                slot.forget.extend(slot.files.drain());
                slot.written_files += 1;
                claim = Some(Writer { pool: self.clone(), life: slot.life.clone() });
            }
            Need::Reader { file, .. } | Need::Writer { or_reader_of: Some(file), .. }
                if slot.written_files == 0 =>
            {
                slot.files.insert(file);
            }
            _ => {}
        }
        slot.topic = Some(topic);
        slot.since = Instant::now();
        Lease {
            pool: self.clone(),
            life: slot.life.clone(),
            connection: slot.idle.take(),
            written_files: slot.written_files,
            claim: claim.into(),
            forget: std::mem::take(&mut slot.forget),
            share,
            resident: slot.resident,
            is_sound: true,
        }
    }

    fn check_open(&self) -> Result<()> {
        if self.is_closed.load(SeqCst) { Err(Error::quiet(ErrorKind::Interrupted)) } else { Ok(()) }
    }

    fn start_worker(&self) -> Result<Connection> {
        let mut supervisor = self.supervisor.lock();
        self.check_open()?;
        let started = match &mut *supervisor {
            Some(running) => running.start_worker(),
            absent => Supervisor::start(self.children.clone(), self.state.clone(), self.changed.clone())
                .and_then(|new| absent.insert(new).start_worker()),
        };
        started.map_err(|error| self.children.cannot_start(error))
    }

    fn wake_supervisor(&self) {
        self.supervisor.lock().as_ref().inspect(|supervisor| supervisor.wake());
    }

    /// Has every reader close a file that is no longer used.
    pub fn forget(&self, file: u64) {
        let mut is_news = false;
        for slot in &mut self.state.lock().slots {
            if slot.files.remove(&file) {
                is_news |= slot.forget.is_empty();
                slot.forget.push(file);
            }
        }
        if is_news {
            self.wake_supervisor();
        }
    }

    /// Kills and reaps all workers. Calls that are under way, and all later ones, fail as if they were cancelled.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
        let supervisor = self.supervisor.lock().take();
        supervisor.into_iter().for_each(Supervisor::stop);
        self.children.kill_all();
        self.state.lock().slots.retain(|slot| slot.idle.is_none());
        self.children.wait_for_killed();
    }
}

/// The sole use of a worker.
pub struct Lease {
    pool: Arc<Pool>,
    life: Life,
    connection: Option<Connection>,
    written_files: usize,
    claim: std::cell::Cell<Option<Writer>>,
    forget: Vec<u64>,
    share: u64,
    resident: u64,
    /// False from the start of an exchange to its proper end.
    is_sound: bool,
}

impl Lease {
    pub fn is_writer(&self) -> bool {
        self.written_files > 0
    }

    pub fn writes_one_file(&self) -> bool {
        self.written_files == 1
    }

    /// The claim that came with [`Need::NewWriter`].
    pub fn take_claim(&self) -> Option<Writer> {
        self.claim.take()
    }

    pub fn exchange(&mut self, order: Rpc, exchange: &mut Exchange) -> std::result::Result<Done, Failure> {
        let connection = self.connection.as_mut().ok_or_else(|| Failure::before_start(Cause::Killed))?;
        let request = WorkerRequest {
            forget: std::mem::take(&mut self.forget),
            order: Some(Rpc { share: self.share, ..order }),
        };
        self.is_sound = false;
        let outcome = connection.exchange(&request, exchange, self.written_files > 0);
        if let Err(Failure { cause: Cause::Fatal(_), .. }) = outcome {
            // The worker may hold a lot of memory, so wait for it to end before another takes its place.
            self.connection = None;
            self.pool.children.wait_for_killed();
        }
        let done = match outcome {
            // The worker ends with this lease. Neither it nor the file is to blame.
            Err(Failure { cause: Cause::Unserved(error), .. }) => {
                return Ok(Done { reply: Err(error), is_stale: false, outage: None, resident: 0 });
            }
            Err(failure) if self.pool.check_open().is_err() => {
                return Err(Failure { cause: Cause::Cancelled, ..failure });
            }
            outcome => outcome?,
        };
        self.is_sound = true;
        self.resident = done.resident;
        Ok(done)
    }

    /// Ends the worker. The files that it had open for writing are broken, for this reason.
    pub fn discard(mut self, cause: &Error) {
        self.life.get_or_init(|| cause.clone());
        self.is_sound = false;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let connection = self.connection.take().filter(|_| self.is_sound);
        let is_lost = connection.is_none();
        let mut state = self.pool.state.lock();
        match state.slot(&self.life).filter(|_| !is_lost) {
            Some(slot) => {
                slot.idle = connection;
                slot.topic = None;
                slot.since = Instant::now();
                slot.resident = self.resident;
                slot.forget.append(&mut self.forget);
            }
            None => {
                self.life.get_or_init(|| Error::io("the process that ran libhdf5 was lost"));
                state.slots.retain(|slot| !Arc::ptr_eq(&slot.life, &self.life));
            }
        }
        drop(state);
        self.pool.changed.notify_all();
        if is_lost {
            self.pool.wake_supervisor();
        }
    }
}

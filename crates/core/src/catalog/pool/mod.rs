//! The workers of one runtime. Each takes one call at a time, under a [`Checkout`].

mod connection;
mod process;
mod slots;
mod supervisor;
mod watchdog;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

pub use connection::{Activity, Exchange};
pub use slots::Need;
pub use watchdog::{Cause, WorkerFailure};

use super::faults::CallKey;
use connection::Connection;
use h5fs_base::cancel;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::sync::{Condvar, Mutex};
use h5fs_store::protocol::wire::{Done, Rpc, WorkerRequest};
use process::Children;
use slots::{Choice, SPAWN_DELAY, Slots, WorkerId};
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
pub struct WriterClaim {
    pool: Arc<Pool>,
    pub worker_id: WorkerId,
}

impl WriterClaim {
    pub fn death(&self) -> Option<Error> {
        self.worker_id.get().cloned()
    }
}

impl Drop for WriterClaim {
    fn drop(&mut self) {
        if let Some(slot) = self.pool.state.lock().slot(&self.worker_id) {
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
    pub fn acquire(self: &Arc<Self>, need: Need, call_key: CallKey) -> Result<Checkout> {
        let start = Instant::now();
        let mut state = self.state.lock();
        let waiter = state.next_waiter;
        state.next_waiter += 1;
        state.waiting.push_back((waiter, need.clone(), call_key));
        let mut has_waited = false;
        let found = loop {
            if let Need::Writer { writer, .. } = &need
                && let Some(death) = writer.get()
            {
                break Err(death.clone());
            }
            match state.choose_fairly(waiter, &need, call_key, start.elapsed()) {
                Choice::Take(index) => break Ok(index),
                Choice::Start => break Ok(state.add()),
                Choice::Wait => self.changed.wait_for(&mut state, SPAWN_DELAY),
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
        let checkout = found.map(|index| self.checkout(&mut state, index, &need, call_key));
        drop(state);
        self.changed.notify_all();
        let mut checkout = checkout?;
        if checkout.connection.is_none() {
            checkout.connection = Some(self.start_worker()?);
        }
        Ok(checkout)
    }

    fn checkout(
        self: &Arc<Self>,
        state: &mut Slots,
        index: usize,
        need: &Need,
        call_key: CallKey,
    ) -> Checkout {
        let share = state.share();
        let slot = &mut state.slots[index];
        let mut claim = None;
        match *need {
            Need::NewWriter => {
                slot.forget.extend(slot.files.drain());
                slot.written_files += 1;
                claim = Some(WriterClaim { pool: self.clone(), worker_id: slot.worker_id.clone() });
            }
            Need::Reader { file, .. } | Need::Writer { or_reader_of: Some(file), .. }
                if slot.written_files == 0 =>
            {
                slot.files.insert(file);
            }
            _ => {}
        }
        slot.call_key = Some(call_key);
        slot.since = Instant::now();
        Checkout {
            pool: self.clone(),
            worker_id: slot.worker_id.clone(),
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

/// Exclusive use of a worker.
pub struct Checkout {
    pool: Arc<Pool>,
    worker_id: WorkerId,
    connection: Option<Connection>,
    written_files: usize,
    claim: std::cell::Cell<Option<WriterClaim>>,
    forget: Vec<u64>,
    share: u64,
    resident: u64,
    /// False from the start of an exchange to its proper end.
    is_sound: bool,
}

impl Checkout {
    pub fn is_writer(&self) -> bool {
        self.written_files > 0
    }

    pub fn writes_one_file(&self) -> bool {
        self.written_files == 1
    }

    /// The claim that came with [`Need::NewWriter`].
    pub fn take_claim(&self) -> Option<WriterClaim> {
        self.claim.take()
    }

    pub fn exchange(
        &mut self,
        rpc: Rpc,
        exchange: &mut Exchange,
    ) -> std::result::Result<Done, WorkerFailure> {
        let connection =
            self.connection.as_mut().ok_or_else(|| WorkerFailure::before_start(Cause::Killed))?;
        let request = WorkerRequest {
            forget: std::mem::take(&mut self.forget),
            rpc: Some(Rpc { share: self.share, ..rpc }),
        };
        self.is_sound = false;
        let outcome = connection.exchange(&request, exchange, self.written_files > 0);
        if let Err(WorkerFailure { cause: Cause::Fatal(_), .. }) = outcome {
            // The worker may hold a lot of memory, so wait for it to end before another takes its place.
            self.connection = None;
            self.pool.children.wait_for_killed();
        }
        let done = match outcome {
            // The worker ends with this checkout. Neither it nor the file is to blame.
            Err(WorkerFailure { cause: Cause::Unserved(error), .. }) => {
                return Ok(Done { reply: Err(error), is_stale: false, outage: None, resident: 0 });
            }
            Err(failure) if self.pool.check_open().is_err() => {
                return Err(WorkerFailure { cause: Cause::Cancelled, ..failure });
            }
            outcome => outcome?,
        };
        self.is_sound = true;
        self.resident = done.resident;
        Ok(done)
    }

    /// Ends the worker. The files that it had open for writing are broken, for this reason.
    pub fn discard(mut self, cause: &Error) {
        self.worker_id.get_or_init(|| cause.clone());
        self.is_sound = false;
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        let connection = self.connection.take().filter(|_| self.is_sound);
        let is_lost = connection.is_none();
        let mut state = self.pool.state.lock();
        match state.slot(&self.worker_id).filter(|_| !is_lost) {
            Some(slot) => {
                slot.idle = connection;
                slot.call_key = None;
                slot.since = Instant::now();
                slot.resident = self.resident;
                slot.forget.append(&mut self.forget);
            }
            None => {
                self.worker_id.get_or_init(|| Error::io("the process that ran libhdf5 was lost"));
                state.slots.retain(|slot| !Arc::ptr_eq(&slot.worker_id, &self.worker_id));
            }
        }
        drop(state);
        self.pool.changed.notify_all();
        if is_lost {
            self.pool.wake_supervisor();
        }
    }
}

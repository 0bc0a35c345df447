//! The workers of this process: which one takes a call, and how many there are.
//!
//! A worker takes one call at a time, under a [`Lease`]. A *reader* opens any file for reading when it is first
//! asked about it. A *writer* has files open for writing, and is given nothing else, as its death costs their
//! pending changes. There is one reader until calls have to wait, and those that fall idle are ended again.

mod connection;
mod keeper;
mod process;
mod watch;

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

pub use connection::{Activity, Exchange};
pub use watch::{Cause, Failure};

use super::faults::Topic;
use connection::Connection;
use h5fs_base::cancel;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_store::protocol::wire::{Done, Order, Request};

/// The usual limit on readers, which is enough for a few to be stuck while the others go on. Only parallel calls and
/// long waits start more.
const MAX_READERS: usize = 8;
/// How many readers one file must leave to the others, as all its calls may be waiting for a slow disk.
const RESERVED_READERS: usize = 2;
/// Plugins get a reader for each core, up to this.
const MAX_CORES: usize = 32;
/// The most writers. If more files are written, they share writers.
const MAX_WRITERS: usize = 4;
/// How long a call waits for a busy reader before another is started, which itself takes some milliseconds. Short waits
/// within [`LONG_PATIENCE`] are added up.
const PATIENCE: Duration = Duration::from_millis(10);
/// The same wait once there is a reader for each core, when another helps only if those are stuck.
const LONG_PATIENCE: Duration = Duration::from_millis(100);
/// What all workers together may keep between calls, and the bounds on one's share of that.
const MEMORY: u64 = 96 << 20;
const SHARE: (u64, u64) = (3 << 20, 20 << 20);

static POOL: Mutex<Pool> =
    Mutex::new(Pool { slots: Vec::new(), waiting: VecDeque::new(), next_waiter: 0, contention: None });
/// Signalled when a worker falls idle or ends, or a waiter leaves.
static CHANGED: Condvar = Condvar::new();
pub static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(MAX_CORES));

/// Identifies a worker by the pointer's address. The cell is set to the cause when the worker dies.
type Life = Arc<OnceLock<Error>>;

struct Pool {
    slots: Vec<Slot>,
    /// In order of arrival.
    waiting: VecDeque<(u64, Need, Topic)>,
    next_waiter: u64,
    /// Since when waits for readers have been added up, and their sum.
    contention: Option<(Instant, Duration)>,
}

struct Slot {
    life: Life,
    /// `None` while it is leased.
    idle: Option<Connection>,
    /// What it is leased for.
    topic: Option<Topic>,
    since: Instant,
    /// The files that it has open for writing, counting one that it is about to open.
    written_files: usize,
    /// The files that it may have open for reading.
    files: HashSet<u64>,
    /// Files that it has yet to be told to close.
    forget: Vec<u64>,
    resident: u64,
}

#[derive(Clone)]
pub enum Need {
    Reader {
        file: u64,
        is_parallel: bool,
    },
    /// For a file that is about to be opened for writing.
    NewWriter,
    /// If the writer is busy for long, a reader of the file with the given number will do.
    Writer {
        writer: WriterHandle,
        or_reader_of: Option<u64>,
    },
}

/// A file's claim on the worker that has it open for writing.
pub struct Writer(Life);

#[derive(Clone)]
pub struct WriterHandle(Life);

impl Writer {
    pub fn death(&self) -> Option<Error> {
        self.0.get().cloned()
    }

    pub fn handle(&self) -> WriterHandle {
        WriterHandle(self.0.clone())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Some(slot) = POOL.lock().slot(&self.0) {
            slot.written_files -= 1;
        }
        CHANGED.notify_all();
    }
}

enum Choice {
    Take(usize),
    Start,
    Wait,
}

impl Pool {
    fn slot(&mut self, life: &Life) -> Option<&mut Slot> {
        self.slots.iter_mut().find(|slot| Arc::ptr_eq(&slot.life, life))
    }

    fn readers(&self) -> impl Iterator<Item = (usize, &Slot)> {
        self.slots.iter().enumerate().filter(|(_, slot)| slot.written_files == 0)
    }

    /// The idle reader that is likeliest to have what `file` needs in its caches.
    fn idle_reader(&self, file: u64) -> Option<usize> {
        let idle = self.readers().filter(|(_, slot)| slot.idle.is_some());
        idle.max_by_key(|(_, slot)| (slot.files.contains(&file), slot.since)).map(|(index, _)| index)
    }

    fn choose(&self, need: &Need, topic: Topic, waited: Duration) -> Choice {
        let if_idle = |index: usize| self.slots[index].idle.as_ref().map(|_| Choice::Take(index));
        match need {
            &Need::Reader { file, is_parallel } => self.choose_reader(file, is_parallel, topic, waited),
            Need::NewWriter if self.slots.len() - self.readers().count() < MAX_WRITERS => {
                self.idle_reader(0).map_or(Choice::Start, Choice::Take)
            }
            Need::NewWriter => {
                let writers = self
                    .slots
                    .iter()
                    .enumerate()
                    .filter(|(_, slot)| slot.written_files > 0 && slot.idle.is_some());
                writers
                    .min_by_key(|(_, slot)| slot.written_files)
                    .map_or(Choice::Wait, |(index, _)| Choice::Take(index))
            }
            Need::Writer { writer, or_reader_of } => {
                let index = self.slots.iter().position(|slot| Arc::ptr_eq(&slot.life, &writer.0));
                // Count from when the writer became busy, so that later calls do not each wait `LONG_PATIENCE` anew.
                let busy_for = index.map_or(waited, |index| self.slots[index].since.elapsed());
                index.and_then(if_idle).unwrap_or_else(|| match or_reader_of {
                    Some(file) if busy_for >= LONG_PATIENCE => {
                        self.choose_reader(*file, false, topic, waited)
                    }
                    _ => Choice::Wait,
                })
            }
        }
    }

    fn choose_reader(&self, file: u64, is_parallel: bool, topic: Topic, waited: Duration) -> Choice {
        // Calls with the same topic take turns, so that one that hangs ties up only one reader.
        let alike = self.slots.iter().filter(|slot| slot.topic == Some(topic)).count();
        if alike > 0 && !(is_parallel && alike < *CORES) {
            return Choice::Wait;
        }
        let most = MAX_READERS.max(*CORES + 2 * RESERVED_READERS);
        let on_file =
            self.readers().filter(|(_, slot)| slot.topic.is_some_and(|other| other.shares_file_with(topic)));
        if on_file.count() >= most - RESERVED_READERS {
            return Choice::Wait;
        }
        if let Some(index) = self.idle_reader(file) {
            return Choice::Take(index);
        }
        let count = self.readers().count();
        let is_wanted = waited + self.recent_waits() >= PATIENCE;
        let is_due = count == 0
            || (count < *CORES && (is_parallel || (is_wanted && count < MAX_READERS)))
            || (count < most && waited >= LONG_PATIENCE);
        if is_due { Choice::Start } else { Choice::Wait }
    }

    fn recent_waits(&self) -> Duration {
        let recent = self.contention.filter(|(since, _)| since.elapsed() < LONG_PATIENCE);
        recent.map_or(Duration::ZERO, |(_, sum)| sum)
    }

    fn note_wait(&mut self, waited: Duration) {
        match &mut self.contention {
            Some((since, sum)) if since.elapsed() < LONG_PATIENCE => *sum += waited,
            contention => *contention = Some((Instant::now(), waited)),
        }
    }

    /// As [`choose`](Self::choose), but a worker goes to the first waiter that can use it.
    fn choose_in_turn(&self, waiter: u64, need: &Need, topic: Topic, waited: Duration) -> Choice {
        let choice = self.choose(need, topic, waited);
        let Choice::Take(index) = choice else { return choice };
        let mut earlier = self.waiting.iter().take_while(|(other, ..)| *other != waiter);
        let is_promised = earlier.any(|(_, need, topic)| matches!(self.choose(need, *topic, Duration::ZERO), Choice::Take(other) if other == index));
        if is_promised { Choice::Wait } else { choice }
    }

    fn lease(&mut self, index: usize, need: &Need, topic: Topic) -> Lease {
        let share = (MEMORY / self.slots.len() as u64).clamp(SHARE.0, SHARE.1);
        let slot = &mut self.slots[index];
        let mut claim = None;
        match *need {
            Need::NewWriter => {
                slot.forget.extend(slot.files.drain());
                slot.written_files += 1;
                claim = Some(Writer(slot.life.clone()));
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
}

/// Waits for a worker. Fails if the work is cancelled, or the writer that is needed has died.
pub fn acquire(need: Need, topic: Topic) -> Result<Lease> {
    let start = Instant::now();
    let mut pool = POOL.lock();
    let waiter = pool.next_waiter;
    pool.next_waiter += 1;
    pool.waiting.push_back((waiter, need.clone(), topic));
    let mut has_waited = false;
    let found = loop {
        if let Need::Writer { writer, .. } = &need
            && let Some(death) = writer.0.get()
        {
            break Err(death.clone());
        }
        match pool.choose_in_turn(waiter, &need, topic, start.elapsed()) {
            Choice::Take(index) => break Ok(index),
            Choice::Start => {
                pool.slots.push(Slot {
                    life: Life::default(),
                    idle: None,
                    topic: None,
                    since: Instant::now(),
                    written_files: 0,
                    files: HashSet::new(),
                    forget: Vec::new(),
                    resident: 0,
                });
                break Ok(pool.slots.len() - 1);
            }
            Choice::Wait => CHANGED.wait_for(&mut pool, PATIENCE),
        };
        has_waited = true;
        if let Err(error) = cancel::check() {
            break Err(error);
        }
    };
    pool.waiting.retain(|(other, ..)| *other != waiter);
    if has_waited && matches!(need, Need::Reader { .. }) {
        pool.note_wait(start.elapsed());
    }
    let lease = found.map(|index| pool.lease(index, &need, topic));
    drop(pool);
    CHANGED.notify_all();
    let mut lease = lease?;
    if lease.connection.is_none() {
        lease.connection =
            Some(keeper::start_worker().map_err(|error| {
                error.with_kind(ErrorKind::Io).about("cannot start a process for libhdf5")
            })?);
    }
    Ok(lease)
}

/// Has every reader close a file that is no longer used.
pub fn forget(file: u64) {
    let mut is_news = false;
    for slot in &mut POOL.lock().slots {
        if slot.files.remove(&file) {
            is_news |= slot.forget.is_empty();
            slot.forget.push(file);
        }
    }
    if is_news {
        keeper::wake();
    }
}

/// The sole use of a worker.
pub struct Lease {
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

    pub fn exchange(&mut self, order: Order, exchange: &mut Exchange) -> std::result::Result<Done, Failure> {
        let connection = self.connection.as_mut().ok_or_else(|| Failure::before_start(Cause::Killed))?;
        let request = Request {
            forget: std::mem::take(&mut self.forget),
            order: Some(Order { share: self.share, ..order }),
        };
        self.is_sound = false;
        let outcome = connection.exchange(&request, exchange, self.written_files > 0);
        if let Err(Failure { cause: Cause::Fatal(_), .. }) = outcome {
            // The worker may hold a lot of memory, so wait for it to end before another takes its place.
            self.connection = None;
            process::wait_for_killed();
        }
        let done = match outcome {
            // The worker ends with this lease. Neither it nor the file is to blame.
            Err(Failure { cause: Cause::Unserved(error), .. }) => {
                return Ok(Done { reply: Err(error), is_stale: false, outage: None, resident: 0 });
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
        let mut pool = POOL.lock();
        match pool.slot(&self.life).filter(|_| connection.is_some()) {
            Some(slot) => {
                slot.idle = connection;
                slot.topic = None;
                slot.since = Instant::now();
                slot.resident = self.resident;
                slot.forget.append(&mut self.forget);
            }
            None => {
                self.life.get_or_init(|| Error::io("the process that ran libhdf5 was lost"));
                pool.slots.retain(|slot| !Arc::ptr_eq(&slot.life, &self.life));
            }
        }
        drop(pool);
        CHANGED.notify_all();
    }
}

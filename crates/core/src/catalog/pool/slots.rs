//! Which worker takes a call, and when another is started.
//!
//! A *reader* opens any file for reading when it is first asked about it. A *writer* has files open for writing, and is
//! given nothing else, as its death costs their pending changes. There is one reader until calls have to wait.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::connection::Connection;
use crate::catalog::faults::CallKey;
use h5fs_base::error::Error;

/// The usual limit on readers, which is enough for a few to be stuck while the others go on. Only parallel calls and
/// long waits start more.
const MAX_READERS: usize = 8;
/// How many readers one file must leave to the others, as all its calls may be waiting for a slow disk.
const RESERVED_READERS: usize = 2;
/// The most writers. If more files are written, they share writers.
const MAX_WRITERS: usize = 4;
/// How long a call waits for a busy reader before another is started, which itself takes some milliseconds. Short waits
/// within [`LONG_SPAWN_DELAY`] are added up.
pub const SPAWN_DELAY: Duration = Duration::from_millis(10);
/// The same wait once there is a reader for each core, when another helps only if those are stuck.
const LONG_SPAWN_DELAY: Duration = Duration::from_millis(100);
/// What all workers together may keep between calls, and the bounds on one's share of that.
const MEMORY: u64 = 96 << 20;
pub const SHARE: (u64, u64) = (3 << 20, 20 << 20);

/// Identifies a worker by the pointer's address. The cell is set to the cause when the worker dies.
pub type WorkerId = Arc<OnceLock<Error>>;

/// A slot for each worker, and the calls that wait for one.
pub struct Slots {
    pub slots: Vec<Slot>,
    /// In order of arrival.
    pub waiting: VecDeque<(u64, Need, CallKey)>,
    pub next_waiter: u64,
    /// Since when waits for readers have been added up, and their sum.
    contention: Option<(Instant, Duration)>,
    cores: usize,
}

pub struct Slot {
    pub worker_id: WorkerId,
    /// `None` while it is checked out.
    pub idle: Option<Connection>,
    /// The call that it is checked out for.
    pub call_key: Option<CallKey>,
    pub since: Instant,
    /// The files that it has open for writing, counting one that it is about to open.
    pub written_files: usize,
    /// The files that it may have open for reading.
    pub files: HashSet<u64>,
    /// Files that it has yet to be told to close.
    pub forget: Vec<u64>,
    pub resident: u64,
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
        writer: WorkerId,
        or_reader_of: Option<u64>,
    },
}

#[derive(PartialEq)]
pub enum Choice {
    Take(usize),
    Start,
    Wait,
}

impl Slots {
    pub fn new(cores: usize) -> Self {
        Self { slots: Vec::new(), waiting: VecDeque::new(), next_waiter: 0, contention: None, cores }
    }

    /// Adds a slot for a worker that has yet to be started, and returns its index.
    pub fn add(&mut self) -> usize {
        self.slots.push(Slot {
            worker_id: WorkerId::default(),
            idle: None,
            call_key: None,
            since: Instant::now(),
            written_files: 0,
            files: HashSet::new(),
            forget: Vec::new(),
            resident: 0,
        });
        self.slots.len() - 1
    }

    pub fn slot(&mut self, worker_id: &WorkerId) -> Option<&mut Slot> {
        self.slots.iter_mut().find(|slot| Arc::ptr_eq(&slot.worker_id, worker_id))
    }

    pub fn readers(&self) -> impl Iterator<Item = (usize, &Slot)> {
        self.slots.iter().enumerate().filter(|(_, slot)| slot.written_files == 0)
    }

    /// The idle reader that is likeliest to have what `file` needs in its caches.
    fn idle_reader(&self, file: u64) -> Option<usize> {
        let idle = self.readers().filter(|(_, slot)| slot.idle.is_some());
        idle.max_by_key(|(_, slot)| (slot.files.contains(&file), slot.since)).map(|(index, _)| index)
    }

    fn choose(&self, need: &Need, call_key: CallKey, waited: Duration) -> Choice {
        let if_idle = |index: usize| self.slots[index].idle.as_ref().map(|_| Choice::Take(index));
        match need {
            &Need::Reader { file, is_parallel } => self.choose_reader(file, is_parallel, call_key, waited),
            Need::NewWriter if self.slots.len() - self.readers().count() < MAX_WRITERS => {
                self.idle_reader(0).map_or(Choice::Start, Choice::Take)
            }
            Need::NewWriter => {
                let written = |index: &usize| self.slots[*index].written_files;
                let writers =
                    (0..self.slots.len()).filter(|at| written(at) > 0 && self.slots[*at].idle.is_some());
                writers.min_by_key(written).map_or(Choice::Wait, Choice::Take)
            }
            Need::Writer { writer, or_reader_of } => {
                let index = self.slots.iter().position(|slot| Arc::ptr_eq(&slot.worker_id, writer));
                // Count from when the writer became busy, so that later calls do not each wait `LONG_SPAWN_DELAY`
                // again.
                let busy_for = index.map_or(waited, |index| self.slots[index].since.elapsed());
                index.and_then(if_idle).unwrap_or_else(|| match or_reader_of {
                    Some(file) if busy_for >= LONG_SPAWN_DELAY => {
                        self.choose_reader(*file, false, call_key, waited)
                    }
                    _ => Choice::Wait,
                })
            }
        }
    }

    fn choose_reader(&self, file: u64, is_parallel: bool, call_key: CallKey, waited: Duration) -> Choice {
        // Calls with the same key run one at a time, so that one that hangs ties up only one reader.
        let alike = self.slots.iter().filter(|slot| slot.call_key == Some(call_key)).count();
        if alike > 0 && !(is_parallel && alike < self.cores) {
            return Choice::Wait;
        }
        let most = MAX_READERS.max(self.cores + 2 * RESERVED_READERS);
        let on_file = self
            .readers()
            .filter(|(_, slot)| slot.call_key.is_some_and(|other| other.shares_file_with(call_key)));
        if on_file.count() >= most - RESERVED_READERS {
            return Choice::Wait;
        }
        if let Some(index) = self.idle_reader(file) {
            return Choice::Take(index);
        }
        let count = self.readers().count();
        let is_wanted = waited + self.recent_waits() >= SPAWN_DELAY;
        let is_due = count == 0
            || (count < self.cores && (is_parallel || (is_wanted && count < MAX_READERS)))
            || (count < most && waited >= LONG_SPAWN_DELAY);
        if is_due { Choice::Start } else { Choice::Wait }
    }

    fn recent_waits(&self) -> Duration {
        let recent = self.contention.filter(|(since, _)| since.elapsed() < LONG_SPAWN_DELAY);
        recent.map_or(Duration::ZERO, |(_, sum)| sum)
    }

    pub fn note_wait(&mut self, waited: Duration) {
        match &mut self.contention {
            Some((since, sum)) if since.elapsed() < LONG_SPAWN_DELAY => *sum += waited,
            contention => *contention = Some((Instant::now(), waited)),
        }
    }

    /// As [`choose`](Self::choose), but a worker goes to the first waiter that can use it.
    pub fn choose_fairly(&self, waiter: u64, need: &Need, call_key: CallKey, waited: Duration) -> Choice {
        let choice = self.choose(need, call_key, waited);
        let earlier = self.waiting.iter().take_while(|(other, ..)| *other != waiter);
        let mut promised = earlier.map(|(_, need, call_key)| self.choose(need, *call_key, Duration::ZERO));
        if matches!(choice, Choice::Take(_)) && promised.any(|it| it == choice) {
            Choice::Wait
        } else {
            choice
        }
    }

    /// The bytes that each worker may keep between calls.
    pub fn share(&self) -> u64 {
        (MEMORY / self.slots.len() as u64).clamp(SHARE.0, SHARE.1)
    }
}

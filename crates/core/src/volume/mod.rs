//! A *volume* is one HDF5 file, with those that it links to, for as long as it is mounted.
//!
//! A request reads through a [`Snapshot`] and changes through a [`Transaction`]. Transactions run one at a time, and a
//! reader waits only for one that changes its objects. When another program changes the files, or a transaction is
//! rolled back, they are reopened as the next *generation*.

mod cache;
mod commit;
mod creating;
mod generation;
mod history;
mod keep_alive;
mod links;
mod opening;
mod scales;
mod snapshot;
mod statuses;
mod summaries;
#[cfg(test)]
mod tests;
mod transaction;
mod walk;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub use cache::VolumeCache;
pub use creating::NewFile;
pub use keep_alive::KeepAlive;
pub use links::{Found, components};
pub use scales::ScaleUser;
pub use snapshot::{DataOrigin, ObjectId, ObjectStat, Snapshot, Version};
pub use summaries::SummaryFetcher;
pub use transaction::{Transaction, check_editable};
pub use walk::{Visit, Walk};
pub use writer::recover;

use crate::Runtime;
use crate::catalog::{Driver, ExternalPolicy, Replay, SharedJournal};
use crate::sync::{Mutex, MutexGuard};
use generation::{Generation, Seq};
use h5fs_base::cancel;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_store::source::Stamp;
use history::{History, Validity};

/// How often a request is tried while another program keeps changing the file under it.
const ATTEMPTS: usize = 4;
const KEEPS_CHANGING: &str =
    "the file keeps changing; HDF5 has no consistent view while a writer without SWMR is at work";
/// A read that transactions keep invalidating takes the write lock, unless it runs longer than this.
const MAX_LOCK_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Access {
    #[default]
    Read,
    /// Read, holding HDF5's shared lock.
    ReadLocked,
    Write,
    /// Write, making the file if it is absent.
    Create,
    /// Write, but hold the lock only from a change until the volume is idle.
    WriteOnDemand,
}

impl Access {
    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::Create | Self::WriteOnDemand)
    }
}

#[derive(Clone, Debug, Default)]
pub struct OpenSpec {
    /// Absolute, or a URL.
    pub path: PathBuf,
    pub access: Access,
    pub driver: Option<Driver>,
    pub policy: ExternalPolicy,
    pub fill_missing: bool,
}

enum Writing {
    No,
    Yes(SharedJournal),
    /// Writing has stopped for good, for this reason.
    Stopped(Error),
}

#[derive(Default)]
struct Current {
    /// `None` until it is needed. An error while the file is absent or half written.
    generation: Option<Result<Arc<Generation>>>,
    seq: Seq,
    /// The state in which the file was last known, while no journal holds it.
    stamp: Option<Stamp>,
    /// Whether a journal has held the file since the last generation began.
    is_held: bool,
}

/// Locks are taken in the order of the fields.
pub struct Volume {
    /// Distinguishes it from the mount's other volumes.
    pub number: u64,
    settings: OpenSpec,
    /// Held by each transaction and each commit, and to open or close the file. The value is when the last transaction
    /// began.
    write_lock: Mutex<Instant>,
    current: Mutex<Current>,
    keep_alives: Arc<keep_alive::KeepAlives>,
    writing: Mutex<Writing>,
    history: Arc<Mutex<History>>,
    pins: Pin,
    /// Last, so that it is dropped after the files, which need a worker to close them.
    runtime: Runtime,
}

/// While a program has one of a volume's files open, the volume is among the last to be closed.
#[derive(Clone, Default)]
pub struct Pin(Arc<()>);

impl Volume {
    /// A volume that opens its file when it is first read.
    pub fn closed(settings: OpenSpec, runtime: &Runtime) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Self {
            number: COUNT.fetch_add(1, Relaxed),
            settings,
            runtime: runtime.clone(),
            write_lock: Mutex::new(Instant::now()),
            current: Mutex::default(),
            keep_alives: Arc::default(),
            writing: Mutex::new(Writing::No),
            history: Arc::default(),
            pins: Pin::default(),
        }
    }

    pub fn open(settings: OpenSpec, runtime: &Runtime) -> Result<Self> {
        runtime.check_process()?;
        let volume = Self::closed(settings, runtime);
        if volume.is_writable() {
            *volume.writing.lock() = Writing::Yes(writer::open(&volume.settings, runtime)?);
        }
        volume.open_generation(&Replay::default())?;
        Ok(volume)
    }

    pub fn pin(&self) -> Pin {
        self.pins.clone()
    }

    fn is_pinned(&self) -> bool {
        Arc::strong_count(&self.pins.0) > 1
    }

    pub fn path(&self) -> &Path {
        &self.settings.path
    }

    /// The present stamp of the file or object at its path. `None` if there is none.
    pub fn stamp(&self) -> Option<Stamp> {
        self.runtime.store().stamp_at(self.path())
    }

    pub fn is_writable(&self) -> bool {
        self.settings.access.writes()
    }

    /// How often the file has been reopened.
    pub fn reopens(&self) -> u64 {
        self.current.lock().seq.generation.saturating_sub(1)
    }

    /// The present state, with no check of consistency. It does not open the file.
    pub fn latest(&self) -> Result<Snapshot> {
        self.generation().map(Snapshot::of)
    }

    fn generation(&self) -> Result<Arc<Generation>> {
        self.current.lock().generation.clone().unwrap_or(Err(Error::quiet(ErrorKind::Os(libc::ENOTCONN))))
    }

    fn is_only_read(&self) -> bool {
        matches!(*self.writing.lock(), Writing::No)
    }

    fn journal(&self) -> Result<SharedJournal> {
        match &*self.writing.lock() {
            Writing::No => Err(Error::quiet(ErrorKind::ReadOnly)),
            Writing::Yes(journal) => Ok(journal.clone()),
            Writing::Stopped(cause) => Err(cause.clone()),
        }
    }

    fn lock_writes(&self) -> Result<MutexGuard<'_, Instant>> {
        cancel::wait(|time| self.write_lock.try_lock_for(time))
    }

    /// Runs a request on one state of the file, and again on the next if that has changed under it.
    pub fn read<T>(&self, mut request: impl FnMut(&Snapshot) -> Result<T>) -> Result<T> {
        self.runtime.check_process()?;
        self.confirm()?;
        let mut write_lock = None;
        let mut overtaken = 0;
        let mut disruptions = 0;
        loop {
            let generation = match self.generation().ok().filter(|generation| !generation.is_stale()) {
                Some(generation) => generation,
                None => {
                    let _lock = write_lock.take().map_or_else(|| self.lock_writes(), Ok)?;
                    self.fresh_generation()?
                }
            };
            let snapshot =
                if self.is_writable() { Snapshot::watched(generation) } else { Snapshot::of(generation) };
            let started = Instant::now();
            // Even a success may rest on a read that failed, as for a link that seems to dangle.
            let outcome = cancel::until_outage(|| request(&snapshot));
            let validity = snapshot.judge(outcome.is_err());
            if validity == Validity::Holds {
                return outcome;
            }
            cancel::check()?;
            // Limit the retries after crashes and outside changes, which unlike rollbacks may go on for ever.
            let has_crashed = snapshot.main().is_broken();
            disruptions += usize::from(has_crashed || snapshot.main().vfds().is_stale());
            match outcome {
                Err(error) if has_crashed && disruptions > 1 => return Err(error),
                _ if disruptions == ATTEMPTS => return Err(Error::new(ErrorKind::Stale, KEEPS_CHANGING)),
                outcome => drop((outcome, write_lock.take())),
            }
            overtaken += usize::from(!snapshot.is_stale());
            let needs_lock = overtaken >= 2 && started.elapsed() < MAX_LOCK_TIME;
            if needs_lock || validity == Validity::Wait {
                write_lock = Some(self.lock_writes()?).filter(|_| needs_lock);
            }
        }
    }

    /// As [`read`](Self::read), for a caller that passes through many volumes. If this has to open the file, it closes
    /// it again.
    pub fn visit<T>(&self, request: impl FnMut(&Snapshot) -> Result<T>) -> Result<T> {
        let before = self.is_open().then(|| self.reopens());
        let outcome = self.read(request);
        if before != Some(self.reopens()) && self.is_only_read() {
            cancel::shield(|| self.shut());
        }
        outcome
    }

    /// Takes the write lock, and begins a transaction. `subject` is the path that the change is made through.
    pub fn begin(&self, subject: String) -> Result<Transaction<'_>> {
        if !self.is_writable() {
            return Err(Error::quiet(ErrorKind::ReadOnly));
        }
        let mut write_lock = self.write_lock.lock();
        *write_lock = Instant::now();
        self.leave_renamed_file()?;
        if self.is_only_read() {
            self.start_writing()?;
        }
        self.check_source()?;
        Ok(Transaction::new(self, write_lock, Snapshot::of(self.fresh_generation()?), subject))
    }

    /// Notes that something which a program wrote will not reach the file.
    pub fn lose(&self, error: Error) {
        self.history.lock().lose([].into(), error);
    }

    /// A mark to give to [`tell_losses`](Self::tell_losses).
    pub fn loss_count(&self) -> usize {
        self.history.lock().loss_count()
    }

    /// Fails if acknowledged changes to the object, or with `None` to any, have been lost since a mark, or
    /// earlier without anybody being told.
    pub fn tell_losses(&self, since: usize, object: Option<ObjectId>) -> Result<()> {
        self.history.lock().tell_losses(since, object)
    }
}

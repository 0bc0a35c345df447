//! Takes a call to a worker, serves that worker's reads and writes, and decides what follows if it dies.
//!
//! A file that is only read may be open in any number of workers. One that is written has one, its *writer*,
//! which holds the changes that have not been flushed. While there are none, other workers can read the
//! journal's state too. That keeps plugins away from the writer, and lets queries pass a slow call.

mod attempts;

use std::ffi::OsString;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use super::call_options::CallOpts;
use super::clock::tick;
use super::context::Catalog;
use super::faults::{CallKey, digest};
use super::metadata_cache::FileVersion;
use super::pool::{Activity, Checkout, Exchange, Need, WorkerFailure, WriterClaim};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{Address, Driver};
use h5fs_base::sync::Mutex;
use h5fs_store::protocol::calls::{self, Call, Effect};
use h5fs_store::protocol::wire::{self, FileSpec, Rpc};
use h5fs_store::source::VfdSet;

/// The connection between one open file and the workers.
pub struct Channel {
    pub catalog: Arc<Catalog>,
    pub number: u64,
    pub vfds: Arc<VfdSet>,
    path: OsString,
    driver: Option<Driver>,
    /// Identifies the file in the fault cache.
    pub key: u64,
    /// The file's size, from which a call's memory allowance is worked out. `u64::MAX` if it is not known.
    len: u64,
    pub writing: Option<WriterState>,
    /// `None` unless it is a single file that nobody is writing.
    pub version: Option<FileVersion>,
}

#[derive(Default)]
pub struct WriterState {
    writer: OnceLock<WriterClaim>,
    activity: Activity,
    /// The count of changes at the last flush.
    flushed: AtomicU64,
    edits: AtomicU64,
    /// Objects that the writer need no longer keep open. Closing one may delete it, so they go with the next edit.
    pub released: Mutex<Vec<Address>>,
}

/// A call, with its arguments encoded.
struct Encoded {
    object: Address,
    name: calls::Name,
    effect: Effect,
    arguments: Vec<u8>,
}

impl Encoded {
    fn new<C: Call>(object: Address, call: &C) -> Result<Self> {
        Ok(Self { object, name: C::NAME, effect: C::EFFECT, arguments: wire::encode(call)? })
    }

    /// The RPC for it, without a file.
    fn rpc(&self) -> Rpc {
        Rpc {
            call: self.name,
            arguments: self.arguments.clone().into(),
            file: None,
            object: self.object,
            release: Vec::new(),
            may_speculate: false,
            allowance: 0,
            share: 0,
        }
    }
}

impl WriterState {
    /// The count of changes if all have been flushed to the journal, and `None` otherwise.
    fn clean(&self) -> Option<u64> {
        let changes = self.activity.changes.load(SeqCst);
        (changes == self.flushed.load(SeqCst)).then_some(changes)
    }

    pub fn is_broken(&self) -> bool {
        self.writer.get().is_some_and(|writer| writer.death().is_some())
    }
}

impl Channel {
    pub fn new(
        catalog: &Arc<Catalog>,
        vfds: &Arc<VfdSet>,
        path: &Path,
        driver: Option<Driver>,
        writable: bool,
    ) -> Self {
        let vfd = vfds.open(path).ok();
        let stamp = vfd.as_ref().map(|vfd| vfd.source().version());
        let is_at_rest = !writable
            && matches!(driver, None | Some(Driver::Sec2))
            && vfd
                .is_some_and(|vfd| !vfd.is_written() && vfd.superblock().is_some_and(|it| !it.is_flagged()));
        let version = |stamp| FileVersion { stamp, path: path.into(), is_salvaged: vfds.salvages() };
        let key = match stamp {
            // A writable file's stamp changes at each commit, so only its identity is used.
            Some(stamp) if writable => digest(stamp.identity),
            Some(stamp) => digest(stamp),
            None => digest((vfds.number(), path)),
        };
        Self {
            catalog: catalog.clone(),
            number: tick(),
            vfds: vfds.clone(),
            path: path.into(),
            driver,
            key,
            len: stamp.map_or(u64::MAX, |stamp| stamp.len),
            writing: writable.then(WriterState::default),
            version: stamp.filter(|_| is_at_rest).map(version),
        }
    }

    /// Records what the first opening found, so that later workers need not search for a single file's driver.
    pub fn settle_driver(&mut self, is_set: bool) {
        match is_set {
            true => self.len = u64::MAX,
            false => self.driver = Some(Driver::Sec2),
        }
    }

    /// Sets a worker aside, for calls that build on each other. The file is only read.
    pub fn reserve(&self) -> Result<Checkout> {
        self.catalog
            .pool
            .acquire(Need::Reader { file: self.number, is_parallel: false }, CallKey::new(self.key, tick()))
    }

    /// Gives a call to a worker from [`reserve`](Self::reserve). If the worker dies, `worker` is set to the error, so
    /// that later calls fail with it too.
    pub fn ask_reserved<C: Call>(
        &self,
        worker: &mut Result<Checkout>,
        object: Address,
        call: &C,
        opts: &mut CallOpts,
    ) -> Result<C::Reply> {
        let checkout = worker.as_mut().map_err(|error| error.clone())?;
        let error = match self.exchange(checkout, &Encoded::new(object, call)?, opts) {
            Ok(reply) => return wire::decode(&reply?),
            Err(failure) => self.describe(&failure),
        };
        *worker = Err(error.clone());
        Err(error)
    }

    /// Whether workers may do speculative work in this file: not once that has killed one.
    pub fn may_speculate(&self) -> bool {
        self.catalog.faults.check(self.speculating()).is_ok()
    }

    fn speculating(&self) -> CallKey {
        CallKey::new(self.key, "guessing")
    }

    /// How many calls that edit the file have gone to its writer, whether or not they succeeded.
    pub fn edit_count(&self) -> u64 {
        self.writing.as_ref().map_or(0, |writing| writing.edits.load(SeqCst))
    }

    /// Flushes, and runs `then` while the writer can do nothing else.
    pub fn flush_then<T>(&self, then: impl FnOnce() -> T) -> Result<T> {
        let Some(writing) = &self.writing else { return Ok(then()) };
        let call_key = CallKey::new(self.key, calls::Name::Flush);
        let mut checkout = self.catalog.pool.acquire(self.need_for_writer(writing, false), call_key)?;
        let flush = Encoded::new(Address(0), &calls::Flush {})?;
        match self.exchange(&mut checkout, &flush, &mut CallOpts::default()) {
            Ok(reply) => reply?,
            Err(failure) => return Err(self.discard_failed(checkout, &failure)),
        };
        self.catalog.flushes.fetch_add(1, SeqCst);
        self.vfds.set_flushed_at(tick());
        writing.flushed.store(writing.activity.changes.load(SeqCst), SeqCst);
        Ok(then())
    }

    fn need_for_writer(&self, writing: &WriterState, or_reader: bool) -> Need {
        match writing.writer.get() {
            Some(writer) => Need::Writer {
                writer: writer.worker_id.clone(),
                or_reader_of: or_reader.then_some(self.number),
            },
            None => Need::NewWriter,
        }
    }

    fn rpc(&self, checkout: &Checkout, call: &Encoded, opts: &CallOpts) -> Rpc {
        let writing = self.writing.as_ref().filter(|_| checkout.is_writer());
        let mut release = Vec::new();
        if let Some(writing) = writing {
            if let Some(claim) = checkout.take_claim() {
                let _ = writing.writer.set(claim);
            }
            if call.effect == Effect::Edit {
                writing.activity.changes.fetch_add(1, SeqCst);
                writing.edits.fetch_add(1, SeqCst);
            }
            if matches!(call.effect, Effect::Edit | Effect::Control) {
                release = std::mem::take(&mut writing.released.lock());
            }
        }
        let under_swmr = if self.vfds.has_swmr_writer() { opts.not_before } else { 0 };
        let file = FileSpec {
            number: self.number,
            vfds: self.vfds.number(),
            path: self.path.clone(),
            driver: self.driver,
            writable: writing.is_some(),
            salvage: self.vfds.salvages(),
            now: tick(),
            not_before: if writing.is_some() { 0 } else { under_swmr.max(self.vfds.flushed_at()) },
        };
        let allowance =
            opts.allowance.saturating_add(opts.payload.len() as u64).saturating_add(self.allowance());
        Rpc { file: Some(file), release, may_speculate: self.may_speculate(), allowance, ..call.rpc() }
    }

    /// The memory that a call on an undamaged file of this size may need. Metadata takes many times its stored size in
    /// memory, above all a virtual dataset's mappings, and variable-length data is copied a few times.
    fn allowance(&self) -> u64 {
        let grown = self.writing.as_ref().map_or(0, |writing| writing.activity.end.load(SeqCst));
        let len = self.len.max(grown);
        (len.saturating_mul(256).min(2 << 30)).saturating_add(len.saturating_mul(6)).min(16 << 30)
    }

    fn exchange(
        &self,
        checkout: &mut Checkout,
        call: &Encoded,
        opts: &mut CallOpts,
    ) -> std::result::Result<Result<Vec<u8>>, WorkerFailure> {
        let rpc = self.rpc(checkout, call, opts);
        let activity =
            self.writing.as_ref().filter(|_| checkout.is_writer()).map(|writing| &writing.activity);
        self.catalog.calls.fetch_add(1, SeqCst);
        opts.places.clear();
        let done = checkout.exchange(rpc, &mut Exchange { vfds: Some(&self.vfds), activity, opts })?;
        if done.is_stale {
            self.vfds.set_stale();
        }
        // A writer's reply is kept: it reports edits, and is cached only for this opening.
        match done.outage.map(|error| self.vfds.note_outage(error)) {
            Some(error) if !checkout.is_writer() => Ok(Err(error)),
            _ => Ok(done.reply.map(|reply| reply.into_vec())),
        }
    }

    fn describe(&self, failure: &WorkerFailure) -> Error {
        let path = Path::new(&self.path).display();
        Error::io(format!("the process that ran libhdf5 on {path} {}", failure.cause))
    }

    /// Ends a worker that has failed, and logs and returns the error.
    fn discard_failed(&self, checkout: Checkout, failure: &WorkerFailure) -> Error {
        let error = self.describe(failure);
        // A reader's failure during speculative work is no error yet. If a request needs that work, it fails then.
        let is_harmless = failure.was_speculating && !checkout.is_writer();
        log::log!(if is_harmless { log::Level::Debug } else { log::Level::Error }, "{error}");
        checkout.discard(&error);
        error
    }
}

/// Runs a call that is about no open file.
pub fn ask_without_file<C: Call>(catalog: &Catalog, call: &C) -> Result<C::Reply> {
    let rpc = Encoded::new(Address(0), call)?.rpc();
    let mut checkout =
        catalog.pool.acquire(Need::Reader { file: 0, is_parallel: false }, CallKey::new(0, tick()))?;
    match checkout.exchange(rpc, &mut Exchange { vfds: None, activity: None, opts: &mut CallOpts::default() })
    {
        Ok(done) => wire::decode(&done.reply?),
        Err(failure) => {
            let error = Error::io(format!("the process that ran libhdf5 {}", failure.cause));
            checkout.discard(&error);
            Err(error)
        }
    }
}

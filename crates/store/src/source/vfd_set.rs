//! The files of one generation of a volume. When any of them changes, the set is stale.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::external::{is_hidden, is_in_store};
use super::journalled::Journalled;
use super::remote::{self, RemoteObjects};
use super::streamed::Streamed;
use super::{
    Allow, ExternalPolicy, FileIdentity, LocalFile, SharedJournal, SourceContext, SourceState, Stamp,
    VfdFile, is_transient,
};
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_base::read_access::ReadAccess;
use h5fs_base::sync::Mutex;

static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);

pub struct VfdSet {
    number: u64,
    context: Arc<SourceContext>,
    policy: ExternalPolicy,
    /// Known once the mounted file is open. Until then, only it and the other members of its set are asked for.
    main_file: OnceLock<MainFile>,
    /// Taken by the first file that is opened.
    journal: Mutex<Option<SharedJournal>>,
    /// All that have been opened. Only some have a descriptor at any time.
    open: Mutex<HashMap<FileIdentity, Arc<VfdFile>>>,
    has_swmr_writer: AtomicBool,
    flushed_at: AtomicU64,
    /// Every path that was tried, and what it held. An absent one may appear later.
    watched: Mutex<HashMap<PathBuf, Option<Stamp>>>,
    /// The files of external raw storage whose stamps have been given time to settle (see `racy_mtime`).
    settled: Mutex<HashSet<FileIdentity>>,
    /// `Some` if the files are objects on a server. The first path that is opened decides whether all are URLs, or
    /// none.
    objects: OnceLock<Option<RemoteObjects>>,
    state: Arc<SourceState>,
}

/// The mounted file.
struct MainFile {
    /// Its folder, before and after symlinks are resolved.
    named: PathBuf,
    real: PathBuf,
    /// Who may read it, with all members of its set.
    access: ReadAccess,
}

/// Where a file that `from` calls `named` is, if it is beside it.
fn beside(from: &Path, named: &Path) -> PathBuf {
    if remote::is_url(from) && remote::is_url(named) {
        return named.to_owned();
    }
    // Files are often moved together after an absolute name was stored.
    let relative = named.file_name().filter(|_| named.is_absolute()).map_or(named, Path::new);
    from.parent().unwrap_or(from).join(relative)
}

impl VfdSet {
    pub fn new(
        context: &Arc<SourceContext>,
        policy: ExternalPolicy,
        journal: Option<SharedJournal>,
    ) -> Arc<Self> {
        Arc::new(Self {
            number: NEXT_NUMBER.fetch_add(1, Relaxed),
            context: context.clone(),
            policy,
            main_file: OnceLock::new(),
            journal: Mutex::new(journal),
            open: Mutex::default(),
            has_swmr_writer: false.into(),
            flushed_at: 0.into(),
            watched: Mutex::default(),
            settled: Mutex::default(),
            objects: OnceLock::new(),
            state: Arc::new(SourceState {
                descriptors: Some(context.descriptors.clone()),
                ..Default::default()
            }),
        })
    }

    /// A number that is unique to this set within the process.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Whether any of the files that have been opened grows without making the set stale.
    pub fn has_swmr_writer(&self) -> bool {
        self.has_swmr_writer.load(Relaxed)
    }

    /// A file that has been opened.
    pub fn get(&self, identity: FileIdentity) -> Option<Arc<VfdFile>> {
        self.open.lock().get(&identity).cloned()
    }

    pub fn salvages(&self) -> bool {
        self.policy.salvage
    }

    /// Applies `external=` to every file from now on.
    pub fn confine(&self, mounted: &Path) -> Result<()> {
        let real = if self.are_remote() { mounted.to_owned() } else { self.policy.real_path(mounted)? };
        let [named, real] = [mounted, &real].map(|path| path.parent().unwrap_or(path).to_owned());
        let access = self.open.lock().values().map(|vfd| vfd.source().version().access).collect();
        self.main_file.get_or_init(|| MainFile { named, real, access });
        Ok(())
    }

    /// Who may read the mounted file, with all members of its set.
    pub fn access(&self) -> ReadAccess {
        self.main_file.get().map_or(ReadAccess::Owner, |main_file| main_file.access)
    }

    /// Who may read all the files that have been looked at so far.
    pub fn access_to_all(&self) -> ReadAccess {
        self.watched.lock().values().flatten().map(|stamp| stamp.access).collect()
    }

    fn objects(&self) -> Option<&RemoteObjects> {
        self.objects.get()?.as_ref()
    }

    /// Whether they are objects on a server.
    pub fn are_remote(&self) -> bool {
        self.objects().is_some()
    }

    /// Makes sure that objects on a server were lately seen to be unchanged. Otherwise the set is stale.
    pub fn confirm(&self) -> Result<()> {
        self.objects().map_or(Ok(()), RemoteObjects::confirm)
    }

    /// Notes that bytes which libhdf5 asked for could not be read, and stops this thread's request.
    pub fn note_outage(&self, error: Error) -> Error {
        self.state.note_outage(error)
    }

    /// Whether an error from opening or reading one of the files says nothing about what it holds.
    pub fn is_outage(&self, error: &Error) -> bool {
        match self.are_remote() {
            true => error.kind() == ErrorKind::Io,
            false => self.has_met_outage() && matches!(error.kind(), ErrorKind::Io | ErrorKind::Busy),
        }
    }

    /// Whether what is cached of the files may include a transient failure.
    pub fn has_met_outage(&self) -> bool {
        self.state.has_met_outage.load(Relaxed)
    }

    /// Opens an HDF5 file, or shares it if it is open.
    pub fn open(&self, path: &Path) -> Result<Arc<VfdFile>> {
        if let Some(objects) =
            self.objects.get_or_init(|| RemoteObjects::around(&self.context.servers, path, &self.state))
        {
            // `RemoteObjects` itself keeps links within the folder, so only `external=none` is left to check.
            let may_link = self.main_file.get().map_or(Ok(()), |_| self.policy.linked.check(true, false));
            let vfd = objects.open(path, may_link)?;
            return Ok(self.open.lock().entry(vfd.identity()).or_insert(vfd.into()).clone());
        }
        // libhdf5 also tries names in the working directory.
        if !path.is_absolute() {
            return Err(nix::errno::Errno::ENOENT.into());
        }
        let (real, stamp) = self.find(path)?;
        // Record an open file's original stamp. Its reads detect changes, and know which of them are harmless.
        if let Some(vfd) = self.get(stamp.identity) {
            return self.watch(path, Some(vfd.source().version())).map(|()| vfd);
        }
        let opened = self.check(self.policy.linked, &real, Some(path)).and_then(|()| {
            self.open_new(&real).map_err(|error| match error.kind() {
                ErrorKind::Busy if self.main_file.get().is_some() => {
                    self.note_outage(error.about(real.display()))
                }
                ErrorKind::Busy => self.note_outage(error),
                _ => self.screen(error),
            })
        });
        let vfd = opened.map(|vfd| self.open.lock().entry(vfd.identity()).or_insert(vfd.into()).clone());
        self.watch(path, Some(vfd.as_ref().map_or(stamp, |vfd| vfd.source().version())))?;
        vfd
    }

    fn open_new(&self, real: &Path) -> Result<VfdFile> {
        let journal = self.journal.lock().take();
        let vfd = match journal {
            Some(journal) => Journalled::open(real, journal, self.state.clone())?,
            None => self.open_local(real)?,
        };
        self.has_swmr_writer.fetch_or(vfd.has_swmr_writer(), Relaxed);
        Ok(vfd)
    }

    fn open_local(&self, real: &Path) -> Result<VfdFile> {
        let (file, superblock) = LocalFile::open(real, self.policy.peek, self.state.clone())?;
        let base = superblock.as_ref().map_or(0, |it| it.offset);
        Ok(match file.is_worth_streaming() {
            true => VfdFile::new(Streamed::new(file, base, &self.context.fetched), superblock),
            false => VfdFile::new(file, superblock),
        })
    }

    /// Finds the HDF5 file that `from` calls `name`, in the places and the order that libhdf5 tries.
    pub fn locate(&self, from: &Path, name: &[u8]) -> Result<(PathBuf, Arc<VfdFile>)> {
        let named = Path::new(OsStr::from_bytes(name));
        if self.are_remote() {
            let path = beside(from, named);
            // Keep the query out of messages, as it may hold a signature.
            let shown = name.split(|&byte| byte == b'?').next().unwrap_or(name);
            return self.open(&path).map(|vfd| (path, vfd)).map_err(|error| error.about(lossy(shown)));
        }
        let real = self.policy.real_path(from).unwrap_or_else(|_| from.to_owned());
        let mut failure = Error::from(nix::errno::Errno::ENOENT);
        for path in [named.to_owned(), beside(from, named), beside(&real, named)] {
            match self.open(&path) {
                Ok(vfd) => return Ok((path, vfd)),
                // A file of that name in the next place is not the one that is meant.
                Err(error) if self.is_outage(&error) => return Err(error.about(lossy(name))),
                Err(error) if failure.is_absent() => failure = error,
                Err(_) => {}
            }
        }
        Err(failure.about(lossy(name)))
    }

    /// Says that `name` is about to be [located](Self::locate), so that a server can be asked for many at once.
    pub fn prepare(&self, from: &Path, name: &[u8]) {
        if let Some(objects) = self.objects().filter(|_| self.policy.linked != Allow::None && name != b".") {
            objects.prepare(&beside(from, Path::new(OsStr::from_bytes(name))));
        }
    }

    /// Admits a file of external raw storage, which libhdf5 opens by itself, and returns its stamp. Fails if
    /// it has changed since it was first admitted.
    pub fn admit_raw(&self, from: &Path, name: &[u8]) -> Result<Stamp> {
        let admit = || {
            if self.are_remote() {
                let cause = "libhdf5 would read it from this machine, not from the server";
                return Err(Error::new(ErrorKind::PermissionDenied, cause));
            }
            let path = from.parent().unwrap_or(from).join(OsStr::from_bytes(name));
            let (real, stamp) = self.find(&path)?;
            self.watch(&path, Some(stamp))?;
            self.check(self.policy.raw, &real, None)?;
            let wait = stamp.unsettled_for();
            if self.settled.lock().insert(stamp.identity) {
                std::thread::sleep(wait);
            }
            if real.is_file() { Ok(stamp) } else { Err(Error::invalid("is not a regular file")) }
        };
        admit().map_err(|error| error.about(format_args!("external storage {}", lossy(name))))
    }

    /// `named` is the path as a link gives it. For a file that git-annex or DVC keeps, that decides whether it is hidden.
    fn check(&self, allow: Allow, real: &Path, named: Option<&Path>) -> Result<()> {
        let Some(main_file) = self.main_file.get() else { return Ok(()) };
        let named = named.filter(|_| is_in_store(real));
        let is_hidden =
            is_hidden(real, &main_file.real) && named.is_none_or(|path| is_hidden(path, &main_file.named));
        allow.check(real.starts_with(&main_file.real), is_hidden)
    }

    /// Notes an error as an outage if it is transient.
    fn screen(&self, error: Error) -> Error {
        if is_transient(&error) { self.note_outage(error.with_kind(ErrorKind::Io)) } else { error }
    }

    /// As [`inspect`](Self::inspect), and watches a path that holds nothing.
    fn find(&self, path: &Path) -> Result<(PathBuf, Stamp)> {
        self.inspect(path).or_else(|error| match is_transient(&error) {
            true => Err(self.screen(error.about(path.display()))),
            false => self.watch(path, None).and(Err(error)),
        })
    }

    fn inspect(&self, path: &Path) -> Result<(PathBuf, Stamp)> {
        let real = self.policy.real_path(path)?;
        let stamp = real.metadata()?.into();
        Ok((real, stamp))
    }

    /// Records what a path holds, for `have_changed`. Fails, and marks the set stale, if it held something else
    /// before.
    fn watch(&self, path: &Path, stamp: Option<Stamp>) -> Result<()> {
        let first = *self.watched.lock().entry(path.to_owned()).or_insert(stamp);
        if first == stamp { Ok(()) } else { Err(self.state.note_change(path)) }
    }

    pub fn is_stale(&self) -> bool {
        self.state.stale.load(Relaxed)
    }

    pub fn set_stale(&self) {
        self.state.stale.store(true, Relaxed);
    }

    /// Looks at every file again. The file that this mount writes is left out.
    pub fn have_changed(&self, written: Option<FileIdentity>) -> bool {
        let watched: Vec<_> =
            self.watched.lock().iter().map(|(path, stamp)| (path.clone(), *stamp)).collect();
        self.is_stale()
            || self.state.expires.lock().is_some_and(|expires| expires <= Instant::now())
            || (watched.into_iter())
                .filter(|(_, stamp)| written.is_none() || stamp.map(|stamp| stamp.identity) != written)
                .any(|(path, stamp)| self.inspect(&path).ok().map(|found| found.1) != stamp)
    }

    /// Whether no other file than the first has been looked for.
    pub fn is_one_file(&self) -> bool {
        self.open.lock().len() == 1 && self.watched.lock().len() <= 1
    }

    /// If only one local file has been opened, closes it until it is next read, and returns true.
    pub fn release_descriptor(&self) -> bool {
        let only = self.watched.lock().len() == 1 && !self.has_swmr_writer();
        only && self.open.lock().values().all(|vfd| vfd.source().release_descriptor())
    }

    /// Ends this generation: nothing that libhdf5 writes through it reaches the journal any more.
    pub fn abandon(&self) {
        self.state.abandoned.store(true, Relaxed);
    }

    /// Takes back all that has been written since the last commit, unless the set was abandoned.
    pub fn discard_pending(&self) {
        let written = self.open.lock().values().find(|vfd| vfd.is_written()).cloned();
        if let Some(vfd) = written {
            vfd.source().discard_pending();
        }
    }

    /// When libhdf5 last flushed the file that is written, on the caller's clock. 0 if it never has.
    pub fn flushed_at(&self) -> u64 {
        self.flushed_at.load(SeqCst)
    }

    pub fn set_flushed_at(&self, time: u64) {
        self.flushed_at.store(time, SeqCst);
    }

    pub fn is_abandoned(&self) -> bool {
        self.state.abandoned.load(Relaxed)
    }
}

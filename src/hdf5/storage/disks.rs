//! The files behind one state of a mount. When any of them changes, that state is over.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;

use super::disk::{Disk, Identity, SharedJournal, Stamp, State};
use super::reach::{Reach, Reaches};
use crate::error::{Error, Result, lossy};

pub struct Disks {
    reaches: Reaches,
    /// The real folder of the mounted file, known once that is open. Until then, only it and the other
    /// members of its set are asked for.
    folder: OnceLock<PathBuf>,
    /// Taken by the first file that is opened.
    journal: Mutex<Option<SharedJournal>>,
    open: Mutex<HashMap<Identity, Weak<Disk>>>,
    /// Every path that was tried, and what it held. An absent one may appear later.
    watched: Mutex<HashMap<PathBuf, Option<Stamp>>>,
    /// The files of raw storage whose stamps have been waited for.
    settled: Mutex<HashSet<Identity>>,
    state: Arc<State>,
}

impl Disks {
    pub fn new(reaches: Reaches, journal: Option<SharedJournal>) -> Arc<Self> {
        let (open, watched, settled, state) = Default::default();
        Arc::new(Self {
            reaches,
            folder: OnceLock::new(),
            journal: Mutex::new(journal),
            open,
            watched,
            settled,
            state,
        })
    }

    /// Whether a truncated file is to be opened.
    pub fn salvages(&self) -> bool {
        self.reaches.salvage
    }

    /// Applies `external=` to every file from now on.
    pub(in crate::hdf5) fn confine(&self, mounted: &Path) -> Result<()> {
        let real = self.reaches.real_path(mounted)?;
        self.folder.get_or_init(|| real.parent().unwrap_or(&real).to_owned());
        Ok(())
    }

    /// Opens an HDF5 file, or shares it if it is open.
    pub fn open(&self, path: &Path) -> Result<Arc<Disk>> {
        // libhdf5 also tries names in the working directory.
        if !path.is_absolute() {
            return Err(nix::errno::Errno::ENOENT.into());
        }
        let (real, stamp) = self.inspect(path).or_else(|error| self.watch(path, None).and(Err(error)))?;
        let mut open = self.open.lock();
        // An open file answers for its own changes, and knows which of them are harmless.
        if let Some(disk) = open.get(&stamp.identity).and_then(Weak::upgrade) {
            return self.watch(path, Some(disk.stamp)).map(|()| disk);
        }
        let opened = self
            .check(self.reaches.linked, &real)
            .and_then(|()| Disk::open(&real, self.state.clone(), self.journal.lock().take()));
        self.watch(path, Some(opened.as_ref().map_or(stamp, |disk| disk.stamp)))?;
        let disk = Arc::new(opened?);
        open.insert(disk.identity(), Arc::downgrade(&disk));
        Ok(disk)
    }

    /// Finds the HDF5 file that `from` calls `name`, in the places and the order that libhdf5 tries.
    pub fn locate(&self, from: &Path, name: &[u8]) -> Result<(PathBuf, Arc<Disk>)> {
        let named = Path::new(OsStr::from_bytes(name));
        // Files are often moved together after an absolute name was stored.
        let relative = named.file_name().filter(|_| named.is_absolute()).map_or(named, Path::new);
        let real = self.reaches.real_path(from).unwrap_or_else(|_| from.to_owned());
        let beside = |file: &Path| file.parent().unwrap_or(file).join(relative);
        let mut failure = Error::from(nix::errno::Errno::ENOENT);
        for path in [named.to_owned(), beside(from), beside(&real)] {
            match self.open(&path) {
                Ok(disk) => return Ok((path, disk)),
                Err(error) if failure.errno() == libc::ENOENT => failure = error,
                Err(_) => {}
            }
        }
        Err(failure.about(lossy(name)))
    }

    /// Admits a file of external raw storage, which libhdf5 opens by itself, and returns its mtime.
    pub fn admit_raw(&self, from: &Path, name: &[u8]) -> Result<SystemTime> {
        let admit = || {
            let path = from.parent().unwrap_or(from).join(OsStr::from_bytes(name));
            let found = self.inspect(&path);
            self.watch(&path, found.as_ref().ok().map(|found| found.1))?;
            let (real, stamp) = found?;
            self.check(self.reaches.raw, &real)?;
            let wait = stamp.unsettled_for();
            if self.settled.lock().insert(stamp.identity) {
                std::thread::sleep(wait);
            }
            if real.is_file() { Ok(stamp.modified) } else { Err(Error::invalid("is not a regular file")) }
        };
        admit().map_err(|error| error.about(format_args!("external storage {}", lossy(name))))
    }

    fn check(&self, reach: Reach, real: &Path) -> Result<()> {
        self.folder.get().map_or(Ok(()), |folder| reach.check(real, folder))
    }

    fn inspect(&self, path: &Path) -> Result<(PathBuf, Stamp)> {
        let real = self.reaches.real_path(path)?;
        let stamp = real.metadata()?.into();
        Ok((real, stamp))
    }

    /// Fails if the path held something else when it was first tried.
    fn watch(&self, path: &Path, stamp: Option<Stamp>) -> Result<()> {
        if *self.watched.lock().entry(path.to_owned()).or_insert(stamp) == stamp {
            return Ok(());
        }
        self.state.stale.store(true, Relaxed);
        Err(Error::io(format!("{} changed while it was being read", path.display())))
    }

    /// Whether a read has met a change.
    pub fn is_stale(&self) -> bool {
        self.state.stale.load(Relaxed)
    }

    /// Looks at every file again. The file that this mount writes is left out.
    pub fn have_changed(&self, written: Option<Identity>) -> bool {
        let watched: Vec<_> =
            self.watched.lock().iter().map(|(path, stamp)| (path.clone(), *stamp)).collect();
        self.is_stale()
            || self.state.expires.lock().is_some_and(|expires| expires <= Instant::now())
            || (watched.into_iter())
                .filter(|(_, stamp)| written.is_none() || stamp.map(|stamp| stamp.identity) != written)
                .any(|(path, stamp)| self.inspect(&path).ok().map(|found| found.1) != stamp)
    }

    /// Ends this state: nothing that libhdf5 writes through it reaches the journal any more.
    pub fn abandon(&self) {
        self.state.abandoned.store(true, Relaxed);
    }

    /// The newest mtime among the files that are open.
    pub(in crate::hdf5) fn newest(&self) -> Option<SystemTime> {
        self.open.lock().values().filter_map(Weak::upgrade).map(|disk| disk.modified()).max()
    }
}

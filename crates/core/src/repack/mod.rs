//! `h5fs repack`: a compact copy of a file, with other filters or chunks if asked.
//!
//! | Step | Part |
//! |---|---|
//! | keep writers away from a file that is to be replaced | `lock` |
//! | begin a file that nobody can see yet | `draft` |
//! | make every object, link and attribute, and decide each dataset's chunks | `walk`, `plan` |
//! | copy the values on all cores | `values` takes each `job`; `transfer` bounds the memory, `stored` reads chunks, and `rechunk` and `tiles` reshape them |
//! | copy the bytes before and after the HDF5 data | `foreign` |
//! | give the draft its name | `draft` |

mod draft;
mod foreign;
mod job;
mod lock;
mod plan;
mod rechunk;
mod stored;
mod tiles;
mod transfer;
mod values;
mod walk;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub use plan::Overrides;

use crate::catalog::{CatalogFile, Copier};
use crate::runtime::{self, Locking, Runtime};
use crate::volume::{Access, OpenSpec, Snapshot};
use draft::Draft;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::model::Dangling;
use h5fs_store::locking;
use h5fs_store::source::remote;
use lock::Lock;
use plan::Planner;
use transfer::Transfer;

pub struct RepackRequest {
    pub source: OpenSpec,
    /// Absolute. Without one, the file is replaced.
    pub out: Option<PathBuf>,
    /// Whether a file that is at `out` already may be replaced.
    pub replaces_out: bool,
    pub overrides: Overrides,
    pub dangling: Dangling,
    /// Its `cache` is the bytes of memory for values.
    pub runtime: runtime::Settings,
}

pub trait RepackListener: Sync {
    /// The objects have been made, and this many bytes of values are copied next.
    fn begin(&self, bytes: u64);

    /// The object at this path is being copied.
    fn reached(&self, path: &str);

    fn advance(&self, bytes: u64);

    fn warn(&self, text: &str);
}

/// The bytes in the original and in the copy.
pub struct Sizes {
    /// `None` for a set of files.
    pub before: Option<u64>,
    pub after: u64,
}

/// Makes the copy. It forks, so the process must have one thread. After a failure, no file has changed.
pub fn run(request: &RepackRequest, listener: &dyn RepackListener) -> Result<Sizes> {
    let source = &request.source.path;
    let out = request.out.as_deref().filter(|out| !is_same_name(out, source));
    let about_out = |error: Error| out.map_or(error.clone(), |out| error.about(out.display()));
    remote::refuse_writing(out.unwrap_or(source)).map_err(about_out)?;
    let replaced = match out {
        None => Some(Lock::take(source, request.runtime.locking)?),
        Some(out) => replaced_out(out, request.replaces_out, request.runtime.locking).map_err(about_out)?,
    };
    let mut draft = match &replaced {
        Some(old) => Draft::in_place_of(&old.path, &old.file),
        None => {
            Draft::new(out.unwrap_or(source), source.metadata().map_or(0o666, |file| file.mode() & 0o777))
        }
    }
    .map_err(about_out)?;

    // A local file needs no cache, as nothing is read twice. A remote one needs room for the bytes in flight.
    let cache = if remote::is_url(source) { request.runtime.cache / 2 } else { 0 };
    let runtime = Runtime::new(runtime::Settings { cache, ..request.runtime.clone() });
    // No lock is taken, as a writer would then fail, and in mode "w" only after it has emptied the file.
    let snapshot = Snapshot::open(&OpenSpec { access: Access::Read, ..request.source.clone() }, &runtime)?;
    let original = snapshot.main();
    let file =
        original.first_vfd().source().descriptor().filter(|_| out.is_some() && !request.source.policy.peek);
    if file.is_some_and(|file| locking::is_write_locked(&file)) {
        return Err(Error::new(
            ErrorKind::Busy,
            "it is locked by a writer, whose latest changes the copy would lack",
        ));
    }
    check_state(original, out.is_none(), listener)?;
    if out.is_some() {
        draft.limit_readers(original.vfds().access())?;
    }
    let planner = Planner::new(&request.overrides, &snapshot)?;

    let copier = Copier::begin(original, &draft.path_for_worker(), request.dangling)?;
    let (engine, budget, pool) = (runtime.engine(), request.runtime.cache / 2, Default::default());
    let transfer = Transfer { original, copier: &copier, draft: &draft, engine, listener, budget, pool };
    let objects = walk::copy_objects(&transfer, &planner)?;
    transfer.copy_all(&objects.jobs)?;
    foreign::copy_user_block(original, &draft)?;

    copier.finish()?;
    foreign::copy_trailer(original, &draft)?;
    let after = draft.complete()?;

    if original.vfds().has_met_outage() {
        return Err(Error::io("its disk failed while it was being copied"));
    }
    if original.vfds().have_changed(None) {
        return Err(Error::io("it changed while it was being copied"));
    }
    replaced.as_ref().map_or(Ok(()), Lock::check).and_then(|()| draft.publish()).map_err(about_out)?;
    if objects.nulled > 0 {
        listener.warn(&format!("references that led to no object are null in the copy: {}", objects.nulled));
    }
    if objects.nameless > 0 {
        listener.warn(&format!("objects that only references lead to are kept: {}; if they were removed, --null-dangling leaves them out", objects.nameless));
    }
    let has_moved = out.is_some_and(|out| real_folder(out) != real_folder(original.path()));
    if let Some(name) = objects.neighbour.filter(|_| has_moved) {
        listener.warn(&format!(
            "it names other files by relative paths, such as {name}; the copy looks for them beside itself"
        ));
    }
    Ok(Sizes { before: original.vfd().map(|vfd| vfd.len()), after })
}

fn is_same_name(a: &Path, b: &Path) -> bool {
    a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}

fn real_folder(file: &Path) -> Option<PathBuf> {
    Some(file.canonicalize().ok()?.parent()?.to_owned())
}

/// Locks the file at `out`, if there is one. An empty one, as `mktemp` leaves, is replaced even without
/// `--replace`.
fn replaced_out(out: &Path, may_replace: bool, locking: Locking) -> Result<Option<Lock>> {
    if out.symlink_metadata().is_err() {
        return Ok(None);
    }
    let check = || match out.metadata() {
        Ok(file) if file.is_file() && file.len() > 0 && !may_replace => {
            Err(Error::new(ErrorKind::AlreadyExists, "it exists; --replace overwrites it"))
        }
        _ => Ok(()),
    };
    // Another program may fill an empty file until the lock is taken.
    let lock = check().and_then(|()| Lock::take(out, locking))?;
    check().map(|()| Some(lock))
}

fn check_state(original: &CatalogFile, in_place: bool, listener: &dyn RepackListener) -> Result<()> {
    if in_place && original.vfd().is_none() {
        return Err(Error::refused("it is stored as several files; give OUT to make one file of them"));
    }
    if original.first_vfd().superblock().is_some_and(|superblock| superblock.is_flagged()) {
        const FLAGGED: &str = "it is flagged as open for write, so its writer is at work or has crashed";
        if in_place {
            return Err(Error::new(ErrorKind::Busy, format!("{FLAGGED}; give OUT to copy what it holds")));
        }
        listener.warn(&format!("{FLAGGED}; its data may be incomplete"));
    }
    Ok(())
}

//! Getting a file ready for writing: making it, locking it and finishing an interrupted commit.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use parking_lot::RwLock;

use super::{Access, NewFile, OpenSpec};
use crate::Runtime;
use crate::catalog::{self, ExternalPolicy, SharedJournal};
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::platform;
use h5fs_base::read_access::ReadAccess;
use h5fs_store::journal::{self, Journal, Storage, Superblock};
use h5fs_store::locking::{self, Locking};
use h5fs_store::source::remote;

/// Takes HDF5's exclusive lock, which lasts until the file is closed. On SMB that lock is mandatory, so
/// from here on the file can be read only through this descriptor and its duplicates.
fn open_locked(path: &Path, locking: Locking) -> Result<fs::File> {
    let file = fs::File::options().read(true).write(true).open(path)?;
    locking.take(|| file.try_lock())?;
    Ok(file)
}

/// Finishes a commit that had passed its commit point, and says whether there was one. Otherwise cuts off what a crash
/// has left uncommitted, as whatever is appended after that would be taken for more of it.
pub fn recover(path: &Path, locking: Locking) -> Result<bool> {
    if finish_commit(path, locking)? {
        return Ok(true);
    }
    if committed_len(&fs::File::open(path)?)?.is_some() {
        let file = fs::File::options().read(true).write(true).open(path)?;
        // A shared lock keeps writers out. Readers never look past the end that the superblock claims.
        locking.take(|| file.try_lock_shared())?;
        // Locks may be turned off, here or for the writer.
        if locking::is_write_locked(&file) || platform::tmpfile::writer_of(&path.canonicalize()?).is_some() {
            return Err(Error::new(ErrorKind::Busy, "another program or mount is writing it"));
        }
        committed_len(&file)?.map_or(Ok(()), |len| file.set_len(len).and_then(|()| file.sync_all()))?;
    }
    Ok(false)
}

/// Where h5fs's uncommitted bytes start, if the file has any.
fn committed_len(file: &fs::File) -> Result<Option<u64>> {
    let Some(superblock) = Superblock::find(file)?.filter(|it| !it.is_flagged()) else { return Ok(None) };
    let size = file.size()?;
    let end = superblock.trailer(size, |offset, out| Ok(file.load(offset, out)?))?.end;
    Ok((end < size).then_some(end))
}

/// Finishes an interrupted commit, and says whether there was one.
fn finish_commit(path: &Path, locking: Locking) -> Result<bool> {
    remote::refuse_writing(path)?;
    // Check read-only first: a file that needs no recovery may be unwritable, or locked by another program.
    match Superblock::find(&fs::File::open(path)?)? {
        Some(superblock) if superblock.interrupted => journal::recover(&open_locked(path, locking)?),
        Some(_) => Ok(false),
        None => Err(Error::invalid("not an HDF5 file")),
    }
}

/// Atomically makes an empty HDF5 file, unless the path has a file. One of 0 bytes, as `mktemp` leaves, is replaced.
fn create_if_absent(path: &Path, runtime: &Runtime) -> Result<()> {
    let Some(new) = NewFile::begin(path, ".h5fs", ReadAccess::Everyone, runtime.store().locking)? else {
        return Ok(());
    };
    catalog::create_file(runtime.catalog(), new.draft()).and_then(|()| new.publish())
}

pub(super) fn open(settings: &OpenSpec, runtime: &Runtime) -> Result<SharedJournal> {
    let (path, locking) = (&settings.path, runtime.store().locking);
    remote::refuse_writing(path)?;
    // Opening the file for reading gives a precise error if it is damaged or is not HDF5.
    // Another writer is found by its lock, below.
    let policy = ExternalPolicy { peek: true, ..settings.policy.clone() };
    let check =
        || catalog::CatalogFile::open_main(runtime.catalog(), path, policy.clone(), settings.driver, None);
    let refuse_sets = |file: Arc<catalog::CatalogFile>| match file.vfd() {
        Some(_) => Ok(file),
        None => Err(Error::refused("it is stored as several files, which h5fs only reads")),
    };
    if settings.access == Access::Create {
        check().map_or(Ok(()), |file| refuse_sets(file).map(drop))?;
        create_if_absent(path, runtime)?;
    }
    if finish_commit(path, locking)
        .or_else(|error| if error.kind() == ErrorKind::Busy { Err(error) } else { check().map(|_| false) })?
    {
        log::warn!("finished an interrupted commit");
    }
    let file = check().and_then(refuse_sets).and_then(|_| open_locked(path, locking))?;
    if Superblock::find(&file)?.is_some_and(|superblock| superblock.open_for_write || superblock.swmr) {
        return Err(Error::refused(
            "it is flagged as open for write; if its writer has crashed, copy it and run `h5clear -s` on the copy",
        ));
    }
    Ok(Arc::new(RwLock::new(Journal::open(file, path.parent().unwrap_or(path))?)))
}

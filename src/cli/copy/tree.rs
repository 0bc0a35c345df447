//! Copying a directory. Threads share one stack of entries, so that both a million small files and a few
//! large ones keep all cores busy.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use parking_lot::{Condvar, Mutex};

use super::dest::{Dest, NewFolder};
use super::fill::{LARGE, least_stored};
use super::format;
use crate::cli::progress::Progress;
use crate::cli::report::report;
use h5fs_base::cancel;
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_core::{DirEntry, FileKind, Node, Reader, dead_end_target};

/// A directory whose entries are being copied.
struct CopiedDir {
    node: Node,
    source: PathBuf,
    dest: Dest,
    /// How far it is below the top of the copy.
    depth: usize,
    is_zarr: bool,
    /// Set once the HDF5 file that contains it has changed. `None` outside such files.
    has_changed: Option<Arc<AtomicBool>>,
}

#[derive(Default)]
struct Work {
    waiting: Vec<(Arc<CopiedDir>, Vec<u8>)>,
    /// Entries that a thread is copying. Each may add more.
    running: usize,
}

struct Copier<'a> {
    work: Mutex<Work>,
    more_work: Condvar,
    new_folders: Mutex<Vec<(Arc<CopiedDir>, NewFolder)>>,
    has_failed: AtomicBool,
    /// Why no more can be copied.
    fatal: Mutex<Option<Error>>,
    ends_all: &'a (dyn Fn(&Error) -> bool + Sync),
    progress: &'a Progress,
}

/// Returns whether all was copied. An entry that fails is reported, and the rest go on. After an interruption,
/// on a full disk or after an error that `ends_all`, no new folder is left, and none is left for an HDF5 file that
/// changes meanwhile.
pub fn copy(
    top: Node,
    source: &Path,
    dest: &Dest,
    threads: usize,
    ends_all: &(dyn Fn(&Error) -> bool + Sync),
    progress: &Progress,
) -> Result<bool> {
    check_free_space(&top, dest)?;
    let copier = Copier {
        work: Mutex::default(),
        more_work: Condvar::new(),
        new_folders: Mutex::default(),
        has_failed: false.into(),
        fatal: Mutex::default(),
        ends_all,
        progress,
    };
    copier.enter(top, source.into(), dest, None)?;
    let token = cancel::current();
    thread::scope(|scope| {
        for _ in 1..threads {
            // If a thread cannot be started, the others do its share.
            let _ = thread::Builder::new()
                .spawn_scoped(scope, || cancel::within(token.clone(), || copier.serve()));
        }
        copier.serve();
    });
    cancel::check()?;
    copier.fatal.into_inner().map_or(Ok(()), Err)?;
    // Inner folders come first, as their temporary paths lead through the outer ones.
    let new_folders = copier.new_folders.into_inner().into_iter().rev();
    new_folders.filter(|new| !new.0.is_abandoned()).try_for_each(|new| new.1.finish())?;
    Ok(!copier.has_failed.into_inner())
}

impl CopiedDir {
    fn is_abandoned(&self) -> bool {
        self.has_changed.as_ref().is_some_and(|has_changed| has_changed.load(Relaxed))
    }
}

/// Fails if the copy cannot fit. What cannot be read counts as empty, and is reported when it is copied.
fn check_free_space(top: &Node, dest: &Dest) -> Result<()> {
    let mut free_space = dest.free_space();
    let mut pending = vec![(top.clone(), dest.clone())];
    while let Some((directory, dest)) = pending.pop() {
        if let Ok(Some(bytes)) = directory.least_size() {
            // The files of an older copy may make room for these.
            let bytes = if dest.stored_size().is_none() { bytes } else { 0 };
            free_space.take(bytes).map_err(|error| dest.failure(error))?;
            continue;
        }
        let is_new = dest.stored_size().is_none();
        for DirEntry { name, .. } in directory.list().into_iter().flatten().map_while(Result::ok) {
            cancel::check()?;
            let (Ok(entry), Ok(dest)) = (directory.child(&name), dest.join(&name)) else { continue };
            let bytes = match entry.known_size().unwrap_or(0) {
                _ if entry.kind() == FileKind::Directory => {
                    pending.push((entry, dest.clone()));
                    name.len() as u64
                }
                LARGE.. => {
                    let stored =
                        |it: Reader| Ok(least_stored(&it, it.extents(free_space.left())?.as_deref()));
                    entry.reader().and_then(stored).unwrap_or(0)
                }
                size => size,
            };
            let freed = if is_new { 0 } else { dest.stored_size().unwrap_or(0) };
            free_space.take(bytes.saturating_sub(freed)).map_err(|error| dest.failure(error))?;
        }
    }
    Ok(())
}

impl Copier<'_> {
    fn serve(&self) {
        while let Some((directory, name)) = self.next() {
            // The other threads would wait for ever for one that has panicked.
            let outcome = catch_unwind(AssertUnwindSafe(|| self.copy_entry(&directory, &name)));
            match outcome.unwrap_or_else(|_| Err(Error::io("internal error"))) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
                        || (self.ends_all)(&error) =>
                {
                    self.fatal.lock().get_or_insert(error);
                }
                Err(error) if !cancel::caused(&error) => self.leave_out(&directory, &name, &error),
                _ => {}
            }
            let mut work = self.work.lock();
            work.running -= 1;
            if work.running == 0 {
                self.more_work.notify_all();
            }
        }
    }

    fn next(&self) -> Option<(Arc<CopiedDir>, Vec<u8>)> {
        let mut work = self.work.lock();
        self.more_work.wait_while(&mut work, |work| work.waiting.is_empty() && work.running > 0);
        let is_over = cancel::check().is_err() || self.fatal.lock().is_some();
        let next = work.waiting.pop().filter(|_| !is_over)?;
        work.running += 1;
        Some(next)
    }

    fn report(&self, error: &Error) {
        self.has_failed.store(true, Relaxed);
        self.progress.suspend(|| report(error));
    }

    fn leave_out(&self, directory: &CopiedDir, name: &[u8], error: &Error) {
        match &directory.has_changed {
            Some(has_changed) if error.kind() == ErrorKind::Stale => {
                if !has_changed.swap(true, Relaxed) {
                    self.report(error);
                }
            }
            _ => self.report(error),
        }
        // A Zarr reader would take the gap for fill values. It fails at a symlink that leads to itself.
        if directory.is_zarr
            && !directory.is_abandoned()
            && let Err(error) = directory.dest.join(name).and_then(|dest| dest.make_symlink(name))
        {
            self.fatal.lock().get_or_insert(error);
        }
    }

    fn enter(&self, node: Node, source: PathBuf, dest: &Dest, parent: Option<&CopiedDir>) -> Result<()> {
        let about = |error: Error| error.about(source.display());
        let info = node.directory_info().map_err(about)?;
        let mut entries = node.list().and_then(Iterator::collect::<Result<Vec<_>>>).map_err(about)?;
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        if info.is_zarr && parent.is_none() && dest.join(b"zarr.json")?.stored_size().is_some() {
            let cause =
                "it holds a Zarr store, whose old chunks would show through the new one; remove it first";
            return Err(dest.failure(Error::new(ErrorKind::AlreadyExists, cause)));
        }
        let inherited = parent.and_then(|parent| parent.has_changed.clone());
        let (dest, new_folder) = match info.is_zarr && parent.is_none() {
            // Its metadata without its chunks would read as fill values.
            true => dest.make_whole_folder(info.access)?,
            false => dest.make_folder(info.access, info.is_in_hdf5 && inherited.is_none())?,
        };
        let directory = Arc::new(CopiedDir {
            node,
            source,
            dest,
            depth: parent.map_or(0, |parent| parent.depth + 1),
            is_zarr: info.is_zarr,
            has_changed: info.is_in_hdf5.then(|| inherited.unwrap_or_default()),
        });
        self.new_folders.lock().extend(new_folder.map(|folder| (directory.clone(), folder)));
        let entries = entries.into_iter().rev().map(|entry| (directory.clone(), entry.name));
        self.work.lock().waiting.extend(entries);
        self.more_work.notify_all();
        Ok(())
    }

    fn copy_entry(&self, directory: &CopiedDir, name: &[u8]) -> Result<()> {
        if directory.is_abandoned() {
            return Ok(());
        }
        let dest = directory.dest.join(name)?;
        let source = directory.source.join(OsStr::from_bytes(name));
        let about = |error: Error| error.about(source.display());
        let entry = directory.node.child(name).map_err(about)?;
        match entry.kind() {
            FileKind::Directory => return self.enter(entry, source, &dest, Some(directory)),
            FileKind::File => {}
            FileKind::Symlink => {
                let text = entry.link_text().map_err(about)?;
                let is_kept = stays_within(&text, directory.depth) && !format::is_misnamed_link(&entry);
                if is_kept {
                    dest.make_symlink(&[&text[..], &added_to_target(&entry, &text)].concat())?;
                }
                let left_out = |target, why| {
                    about(Error::io(format!("left out: it is a link to {}, {why}", lossy(target))))
                };
                if let Some(target) = dead_end_target(&text) {
                    return Err(left_out(target, "which cannot be reached"));
                }
                if is_kept {
                    return Ok(());
                }
                // This link leads out of the copy. Kept as a symlink, it would lead to whatever is there. Or its suffix
                // names another format than its target's.
                match entry.follow() {
                    Ok(file) if file.kind() == FileKind::File => {}
                    Err(error)
                        if !matches!(
                            error.kind(),
                            ErrorKind::NotFound | ErrorKind::Unsupported | ErrorKind::LinkLoop
                        ) =>
                    {
                        return Err(about(error));
                    }
                    _ => return Err(left_out(&text, "outside what is copied")),
                }
            }
        }
        let (file, added) = format::for_own_name(&entry).map_err(about)?;
        let dest = if added.is_empty() { dest } else { directory.dest.join(&[name, &added].concat())? };
        dest.copy_file(&file, &source, self.progress)?.inspect(|omission| self.report(omission));
        Ok(())
    }
}

/// What the copy adds to the name of the entry that a symlink's text names.
fn added_to_target(link: &Node, text: &[u8]) -> Vec<u8> {
    let added = || {
        let start = link.parent()?.clone();
        let next =
            text.split(|&byte| byte == b'/').try_fold(start, |at, name| at.follow()?.child(name)).ok()?;
        let is_copied = next.kind() == FileKind::File || format::is_misnamed_link(&next);
        is_copied.then(|| Some(format::for_own_name(&next).ok()?.1))?
    };
    text.contains(&b'.').then(added).flatten().unwrap_or_default()
}

/// Whether a symlink that is `depth` folders below the top leads to nothing above the top. A `..` after a
/// name could lead anywhere, as that name may be a symlink too.
fn stays_within(text: &[u8], depth: usize) -> bool {
    let names = || text.split(|&byte| byte == b'/');
    let up = names().take_while(|name| name == b"..").count();
    !text.starts_with(b"/") && up <= depth && names().skip(up).all(|name| name != b"..")
}

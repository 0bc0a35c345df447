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

use super::place::{NewFolder, Place};
use crate::cancel;
use crate::cli::progress::Progress;
use crate::cli::visit::Visit;
use crate::cli::{FAILURE, fail};
use crate::error::{Error, Result, lossy};
use crate::vfs::FileKind;

/// A directory whose entries are being copied.
struct Directory {
    visit: Arc<Visit>,
    source: PathBuf,
    place: Place,
    /// How far it lies below the top of the copy.
    depth: usize,
}

#[derive(Default)]
struct Work {
    waiting: Vec<(Arc<Directory>, Vec<u8>)>,
    /// Entries that a thread is copying. Each may add more.
    running: usize,
}

struct Copier<'a> {
    work: Mutex<Work>,
    more_work: Condvar,
    new_folders: Mutex<Vec<NewFolder>>,
    has_failed: AtomicBool,
    /// Why no more can be copied.
    fatal: Mutex<Option<Error>>,
    progress: &'a Progress,
}

/// Returns whether all was copied. An entry that fails is reported, and the rest go on. After an interruption
/// or on a full disk, no new folder is left.
pub fn copy(
    top: Arc<Visit>,
    source: &Path,
    place: &Place,
    threads: usize,
    progress: &Progress,
) -> Result<bool> {
    let copier = Copier {
        work: Mutex::default(),
        more_work: Condvar::new(),
        new_folders: Mutex::default(),
        has_failed: false.into(),
        fatal: Mutex::default(),
        progress,
    };
    copier.enter(top, source.into(), place, 0)?;
    let token = cancel::current();
    thread::scope(|scope| {
        for _ in 1..threads {
            // Without a helper, this thread does its share.
            let _ = thread::Builder::new()
                .spawn_scoped(scope, || cancel::within(token.clone(), || copier.serve()));
        }
        copier.serve();
    });
    cancel::check()?;
    copier.fatal.into_inner().map_or(Ok(()), Err)?;
    copier.new_folders.into_inner().into_iter().try_for_each(NewFolder::finish)?;
    Ok(!copier.has_failed.into_inner())
}

impl Copier<'_> {
    fn serve(&self) {
        while let Some((directory, name)) = self.next() {
            // The other threads would wait for ever for one that has panicked.
            let outcome = catch_unwind(AssertUnwindSafe(|| self.copy_entry(&directory, &name)));
            match outcome.unwrap_or_else(|_| Err(Error::io("internal error"))) {
                Err(error) if matches!(error.errno(), libc::ENOSPC | libc::EDQUOT) => {
                    self.fatal.lock().get_or_insert(error);
                }
                Err(error) if !cancel::caused(&error) => {
                    self.has_failed.store(true, Relaxed);
                    self.progress.suspend(|| fail(&error, FAILURE));
                }
                _ => {}
            }
            let mut work = self.work.lock();
            work.running -= 1;
            if work.running == 0 {
                self.more_work.notify_all();
            }
        }
    }

    fn next(&self) -> Option<(Arc<Directory>, Vec<u8>)> {
        let mut work = self.work.lock();
        self.more_work.wait_while(&mut work, |work| work.waiting.is_empty() && work.running > 0);
        let is_over = cancel::check().is_err() || self.fatal.lock().is_some();
        let next = work.waiting.pop().filter(|_| !is_over)?;
        work.running += 1;
        Some(next)
    }

    fn enter(&self, visit: Arc<Visit>, source: PathBuf, place: &Place, depth: usize) -> Result<()> {
        let batches = visit.list().and_then(Iterator::collect::<Result<Vec<_>>>);
        let batches = batches.map_err(|error| error.about(source.display()))?;
        let (place, new_folder) = place.make_folder()?;
        self.new_folders.lock().extend(new_folder);
        let directory = Arc::new(Directory { visit, source, place, depth });
        let entries = batches.into_iter().flatten().rev().map(|(name, _)| (directory.clone(), name));
        self.work.lock().waiting.extend(entries);
        self.more_work.notify_all();
        Ok(())
    }

    fn copy_entry(&self, directory: &Directory, name: &[u8]) -> Result<()> {
        let place = directory.place.join(name)?;
        let source = directory.source.join(OsStr::from_bytes(name));
        let about = |error: Error| error.about(source.display());
        let entry = directory.visit.step(name).map_err(about)?;
        match entry.kind() {
            FileKind::Directory => self.enter(entry, source, &place, directory.depth + 1),
            FileKind::File => place.copy_file(&entry, &source, self.progress),
            FileKind::Symlink => {
                let text = entry.link_text().map_err(about)?;
                if stays_within(&text, directory.depth) {
                    return place.make_symlink(&text);
                }
                // This link leads out of the copy. Kept as a symlink, it would lead to whatever happens to
                // lie there.
                match entry.follow() {
                    Ok(file) if file.kind() == FileKind::File => {
                        place.copy_file(&file, &source, self.progress)
                    }
                    Err(error) if error.errno() == libc::EIO => Err(about(error)),
                    _ => {
                        let (source, text) = (source.display(), lossy(&text));
                        self.progress.suspend(|| {
                            log::warn!(
                                "{source}: left out, as it is a link to {text}, outside what is copied"
                            );
                        });
                        Ok(())
                    }
                }
            }
        }
    }
}

/// Whether a symlink that lies `depth` folders below the top leads to nothing above the top. A `..` after a
/// name could lead anywhere, as that name may be a symlink too.
fn stays_within(text: &[u8], depth: usize) -> bool {
    let names = || text.split(|&byte| byte == b'/');
    let up = names().take_while(|name| name == b"..").count();
    !text.starts_with(b"/") && up <= depth && names().skip(up).all(|name| name != b"..")
}

//! Detects a scan, in which a program looks up the same path in one file of a folder after another, as
//! `grep x */entry/name` does. If those files need a worker, a thread prefetches from the others.
//!
//! Failures are ignored here. The program's own requests will meet them and report them.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::{fs, thread};

use super::nodes::Vnode;
use super::{Inode, Vfs};
use crate::catalog::Kind;
use crate::volume::{Access, OpenSpec, Snapshot};
use h5fs_base::error::Result;
use h5fs_base::sync::Mutex;
use h5fs_store::source::remote::is_url;

/// A scan is at least this many files in a row.
const MIN_FILES: usize = 32;
/// A larger folder is not prefetched, as its metadata would be evicted before it is used.
const MAX_FILES: usize = 8192;
/// The most files that are prefetched for each one that the program visits. This bounds wasted work.
const BATCH: usize = 8;

#[derive(Default)]
pub struct ScanDetector(Mutex<State>);

#[derive(Default)]
struct State {
    /// The latest name that was used in any HDF5 file: the volume's root, the name's directory, and the name.
    latest: Option<(Inode, Arc<Vnode>, Vec<u8>)>,
    scan: Option<Scan>,
}

struct Scan {
    /// The folder, and the last path that was used in each of its files.
    target: (Inode, Vec<u8>),
    files: usize,
    /// How many calls workers had been given when the scan began.
    calls_before: u64,
    /// Each message allows the prefetching thread one more batch. It ends once this is dropped.
    prefetcher: Option<SyncSender<()>>,
}

impl Vfs {
    /// Call this when a name is looked up or opened.
    pub(super) fn detect_scan(&self, parent: &Arc<Vnode>, name: &[u8]) {
        let Some(home) = parent.home.as_ref().filter(|home| home.root != Inode::ROOT) else { return };
        let State { latest, scan } = &mut *self.scans.0.lock();
        let in_previous_file =
            latest.replace((home.root, parent.clone(), name.to_vec())).filter(|it| it.0 != home.root);
        let Some(target) = in_previous_file.and_then(|it| folder_and_path(it.1, it.2)) else { return };
        let calls = self.volumes.runtime.catalog().calls();
        let Some(scan) = scan.as_mut().filter(|scan| scan.target == target) else {
            *scan = Some(Scan { target, files: 0, calls_before: calls, prefetcher: None });
            return;
        };
        scan.files += 1;
        if scan.files == MIN_FILES && calls - scan.calls_before >= MIN_FILES as u64 / 2 && self.may_prefetch()
        {
            scan.prefetcher = self.start_prefetcher(home.volume.path().to_owned(), &target.1).ok();
        }
        // Sending fails while the thread has a batch waiting, and once it has done the whole folder.
        let _ = scan.prefetcher.as_ref().map(|batches| batches.try_send(()));
    }

    /// Whether there is a spare core, and opening a file would neither lock it nor fetch it from a server.
    fn may_prefetch(&self) -> bool {
        self.source.access == Access::Read
            && self.style.views.engine.threads.count() > 1
            && !is_url(&self.source.path)
    }

    fn start_prefetcher(&self, visited: PathBuf, path: &[u8]) -> Result<SyncSender<()>> {
        let object = [&self.style.root[..], path].join(&b'/');
        let (spec, runtime) = (self.source.clone(), self.volumes.runtime.clone());
        let prefetch = move |path| {
            // Opening it apart from the mount's volumes leaves the files that the program uses open.
            let snapshot = Snapshot::open(&OpenSpec { path, ..spec.clone() }, &runtime)?;
            let object = snapshot.resolve(&snapshot.root()?, &object)?.object;
            if object.kind == Kind::Dataset { snapshot.dataset(object.id).map(drop) } else { Ok(()) }
        };
        let (sender, batches) = sync_channel(1);
        thread::Builder::new().name("prefetch".into()).spawn(move || {
            let allowed = batches.iter().flat_map(|()| 0..BATCH);
            let files = files_like(&visited).unwrap_or_default();
            files.into_iter().zip(allowed).for_each(|(file, _)| drop(prefetch(file)));
        })?;
        Ok(sender)
    }
}

/// The folder of the HDF5 file that `name` of `directory` is in, and its path in that file.
fn folder_and_path(mut directory: Arc<Vnode>, name: Vec<u8>) -> Option<(Inode, Vec<u8>)> {
    let mut names = vec![name];
    while !directory.is_volume_root() {
        names.push(directory.name().into());
        directory = directory.parent()?;
    }
    names.reverse();
    Some((directory.parent()?.inode, names.join(&b'/')))
}

/// The regular files beside `visited` that have its suffix, by name. They start at the end that is further from it, so
/// that the thread and the program do not work on the same file.
fn files_like(visited: &Path) -> Option<Vec<PathBuf>> {
    let entries = fs::read_dir(visited.parent()?).ok()?.flatten();
    let regular = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
    let alike = regular.map(|entry| entry.path()).filter(|path| path.extension() == visited.extension());
    let mut files: Vec<_> = alike.take(MAX_FILES + 1).collect();
    files.sort_unstable();
    if visited < files.get(files.len() / 2)?.as_path() {
        files.reverse();
    }
    (files.len() <= MAX_FILES).then_some(files)
}

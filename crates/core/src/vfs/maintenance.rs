//! Background maintenance: committing, noticing that files have changed, and evicting old views.

use super::nodes::Dentry;
use super::{Inode, Vfs};
use crate::tree::Scope;
use crate::volume::Volume;
use h5fs_base::error::{Error, Result};

/// The kernel forgets inodes only when memory is short. Past this many views it is asked to.
const MAX_VIEWS: usize = 8192;

/// Something that the kernel has cached and should drop.
#[derive(Debug, PartialEq, Eq)]
pub enum Invalidation {
    Data(Inode),
    Entry(Inode, Box<[u8]>),
}

impl Vfs {
    /// Commits each volume whose commit is due, and unlocks a folder's files that are no longer being changed.
    pub fn commit_if_due(&self) {
        let volumes = self.volumes.in_use();
        for volume in &volumes {
            if let Err(error) = volume.commit_if_due() {
                log::error!("{error}");
            }
            if volume.is_idle() {
                self.recent.drop_where(|of, _| of.number == volume.number);
                volume.rest();
            }
        }
        let mut edits = self.edits.lock();
        edits.retain(|number, (_, edits)| {
            volumes.iter().any(|volume| volume.number == *number)
                || edits.try_lock().is_none_or(|edits| edits.are_pending())
        });
    }

    /// Reopens each file that has changed, or one of whose linked files has.
    pub fn watch(&self) {
        for volume in self.volumes.in_use() {
            // Only the mounted file's failure is logged. A folder's files may come and go, and report theirs on use.
            if let (Err(error), true) = (volume.watch(), volume.path() == self.source.path) {
                log::warn!("{error}");
            }
        }
        // Contents keep the files of their generation open.
        let is_past =
            |volume: &Volume, generation| volume.latest().map_or(true, |now| now.generation() != generation);
        self.recent.drop_where(is_past);
        self.style.derivations.drop_idle();
        for (_, file) in self.files.all() {
            if file.node.home.as_ref().is_some_and(|home| !home.volume.is_open()) {
                let _closed_outside_the_lock = file.current.lock().take();
            }
        }
    }

    /// What the kernel should drop now: outdated pages of open files, revoked leases and surplus views. Other names and
    /// attributes expire by themselves. The caller must tell the kernel of one list before it asks for the next.
    pub fn invalidations(&self) -> Vec<Invalidation> {
        let mut files: Vec<_> = self.files.all().into_iter().map(|(_, file)| file).collect();
        files.sort_by_key(|file| file.node.inode.0);
        files.dedup_by_key(|file| file.node.inode);
        let is_outdated = |file: &super::file::OpenFile| {
            let snapshot = file.node.home.as_ref()?.volume.latest().ok()?;
            let entry = file.node.dentry.lock().entry.clone();
            let now = entry.version(Scope { style: &self.style, snapshot: Some(&snapshot) })?;
            file.tracking.as_ref()?.pages.are_outdated(now).then_some(Invalidation::Data(file.node.inode))
        };
        let mut invalidations: Vec<_> = files.iter().filter_map(|file| is_outdated(file)).collect();
        invalidations
            .extend(self.leases.revoke().into_iter().map(|(parent, name)| Invalidation::Entry(parent, name)));
        let mut nodes = self.nodes.lock();
        while nodes.views.len() > MAX_VIEWS {
            if let Some(node) = nodes.views.pop_front().and_then(|inode| nodes.get(inode)) {
                let Dentry { parent, name, .. } = &*node.dentry.lock();
                invalidations.extend(parent.as_ref().map(|it| Invalidation::Entry(it.inode, name.clone())));
            }
        }
        invalidations
    }

    /// Makes sure that no replacement that is still open will be applied. Called when a signal ends the mount.
    pub fn cut_off_writers(&self) {
        for (_, file) in self.files.all() {
            file.writer.iter().for_each(|writer| writer.cut_off());
        }
    }

    /// Commits and closes all files. The error names everything that was written but did not reach them.
    pub fn close(&self) -> Result<()> {
        for (handle, file) in self.files.all() {
            // An unmount can drop the release of a file that was just closed, so only unclosed writers are cut off.
            file.writer.iter().filter(|writer| !writer.is_closed()).for_each(|writer| writer.cut_off());
            self.release(handle);
        }
        self.recent.drop_where(|_, _| true);
        self.style.derivations.clear();
        let lacking: Vec<_> =
            self.edits.lock().values().flat_map(|(_, edits)| edits.lock().losses()).collect();
        let mut losses: Vec<_> =
            self.volumes.close().err().iter().chain(&lacking).map(Error::to_string).collect();
        losses.extend(
            self.empty_imports.lock().iter().map(|path| format!("{path}: nothing was written to it")),
        );
        losses.sort();
        if losses.is_empty() { Ok(()) } else { Err(Error::io(losses.join("; "))) }
    }
}

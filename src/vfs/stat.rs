//! Sizes, link counts and times.

use std::time::SystemTime;

use super::content::version;
use super::nodes::Node;
use super::tree::Target;
use super::{Inode, Vfs};
use crate::error::Result;
use crate::view::Format;
use crate::volume::Snapshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileKind {
    Directory,
    File,
    Symlink,
}

#[derive(Clone, Copy, Debug)]
pub struct Stat {
    pub inode: Inode,
    pub kind: FileKind,
    pub measures: Measures,
    /// Whether the kernel may rely on this for a moment.
    pub cacheable: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Measures {
    pub size: u64,
    /// The bytes that it takes up in the file.
    pub stored: u64,
    /// 1 for a directory, which tells `find` that its subdirectories are not counted.
    pub links: u32,
    pub modified: SystemTime,
}

impl Measures {
    fn empty(modified: SystemTime) -> Self {
        Self { size: 0, stored: 0, links: 1, modified }
    }
}

impl Stat {
    /// For a listing that asks only for the number and the kind.
    pub(super) fn bare(inode: Inode, kind: FileKind) -> Self {
        Self { inode, kind, measures: Measures::empty(SystemTime::UNIX_EPOCH), cacheable: false }
    }
}

impl Vfs {
    pub fn stat(&self, inode: Inode) -> Result<Stat> {
        let node = self.node(inode)?;
        if let Some(target) = node.control_target() {
            return self.describe(None, &node, &target, true);
        }
        match self
            .reading(|snapshot| self.describe(Some(snapshot), &node, &self.target(snapshot, &node)?, true))
        {
            // With the file gone, the root still leads to the log that says so.
            Err(_) if inode == Inode::ROOT => Ok(Stat::bare(inode, FileKind::Directory)),
            stat => stat,
        }
    }

    /// The bytes that the file takes up, and the bytes free to add to it.
    pub fn space(&self) -> Result<(u64, u64)> {
        let path = &self.options.source.path;
        let used = self.volume.snapshot().map_or(0, |snapshot| snapshot.main().first_disk().len());
        if !self.is_writable() {
            return Ok((used, 0));
        }
        let disk = nix::sys::statvfs::statvfs(path.parent().unwrap_or(path))?;
        Ok((used, disk.blocks_available().saturating_mul(disk.fragment_size())))
    }

    /// There is no snapshot for the control files.
    pub(super) fn describe(
        &self,
        snapshot: Option<&Snapshot>,
        node: &Node,
        target: &Target,
        exact: bool,
    ) -> Result<Stat> {
        let stat = |measures, cacheable| Stat { inode: node.inode, kind: target.kind(), measures, cacheable };
        let Some(snapshot) = snapshot else {
            let size = self.control_bytes(target).len() as u64;
            return Ok(stat(Measures { size, ..Measures::empty(SystemTime::now()) }, false));
        };
        let (version, cacheable) = (version(snapshot, target), !self.is_writable());
        if let Some((_, measures)) = node.measures.lock().filter(|known| known.0 == version) {
            return Ok(stat(measures, cacheable));
        }
        let modified = target.object().map_or(Ok(snapshot.main().modified()), |id| snapshot.modified(id))?;
        let mut measures = Measures::empty(modified);
        match self.measure(snapshot, node, target, exact, &mut measures) {
            Ok(Settled::Yes) => *node.measures.lock() = Some((version, measures)),
            Ok(Settled::No) => return Ok(stat(measures, false)),
            Err(error)
                if error.errno() == libc::ENOENT
                    && (error.is_quiet() || !matches!(target, Target::Dataset(_))) =>
            {
                return Err(error);
            }
            // It is listed as empty, and opening it gives the error. So `ls -l` works beside damage.
            Err(_) => return Ok(stat(Measures::empty(modified), false)),
        }
        Ok(stat(measures, cacheable))
    }

    fn measure(
        &self,
        snapshot: &Snapshot,
        node: &Node,
        target: &Target,
        exact: bool,
        measures: &mut Measures,
    ) -> Result<Settled> {
        measures.size = match (target, target.array()) {
            (Target::Symlink(text), _) => text.len() as u64,
            (Target::Import(..), _) => {
                measures.size = self.staged_size(node);
                return Ok(Settled::No);
            }
            _ if target.kind() == FileKind::Directory => 0,
            (_, Some((recipe, format))) => {
                let array = recipe.array(snapshot)?;
                match format.is_costly(&*array) {
                    true if !exact => return Ok(Settled::No),
                    true => self.content(snapshot, node, target)?.size(),
                    false => format.render(array, &self.context)?.size(),
                }
            }
            (Target::Info(_), _) if !exact => return Ok(Settled::No),
            _ => self.content(snapshot, node, target)?.size(),
        };
        measures.stored = measures.size;
        if let Target::Dataset(object) | Target::Datatype(object) = target {
            measures.links =
                if self.is_writable() { snapshot.object(object.id)?.header()?.links } else { object.links };
        }
        let Some((recipe, format)) = target.array().filter(|(recipe, _)| recipe.attribute.is_none()) else {
            return Ok(Settled::Yes);
        };
        let dataset = snapshot.dataset(recipe.object)?;
        measures.modified =
            dataset.sources_modified().map_or(measures.modified, |other| other.max(measures.modified));
        if measures.size == i64::MAX as u64 {
            log::warn!(
                "{}: its size is past what Linux can express, and is cut to 2^63 - 1",
                self.path(node.inode, None)
            );
        }
        if recipe.is_whole_dataset() && matches!(format, Format::Raw | Format::Npy) {
            let dirty = dataset.dirty_bytes();
            measures.stored = dataset.handle().stored_size().saturating_add(dirty.min(measures.size));
            return Ok(if dirty > 0 { Settled::No } else { Settled::Yes });
        }
        Ok(Settled::Yes)
    }
}

/// Whether measures hold until their object changes.
enum Settled {
    Yes,
    No,
}

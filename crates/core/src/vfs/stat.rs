//! Sizes, link counts and times.

use std::time::SystemTime;

use super::nodes::Vnode;
use super::{Inode, Vfs};
use crate::array::MAX_FILE_SIZE;
use crate::tree::{Details, Entry, FileKind, Role, Scope};
use h5fs_base::cancel;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::read_access::ReadAccess;

#[derive(Clone, Copy, Debug)]
pub struct Stat {
    pub inode: Inode,
    pub kind: FileKind,
    pub measures: Measures,
    pub trust: Trust,
}

/// What the kernel may rely on without asking again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    Nothing,
    /// For a short time, that the name represents this inode.
    Name,
    /// For a short time, the name and the measures.
    Measures,
    /// Both, for as long as a [lease](super::leases) lasts.
    Leased,
}

#[derive(Clone, Copy, Debug)]
pub struct Measures {
    pub size: u64,
    /// The bytes that it takes up in the file.
    pub stored: u64,
    pub links: u32,
    /// The permission bits, if it has its own.
    pub mode: Option<u16>,
    /// Who may read the files that it is made from.
    pub access: ReadAccess,
    pub modified: SystemTime,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    Exact,
    /// A size that would take reading the data is left for `stat` to ask for. The kernel keeps the directory
    /// locked against new names during a lookup, so that must be quick.
    Lookup,
    /// As for a lookup, and damage is no error.
    Listing,
}

impl Measures {
    pub(super) fn new(size: u64, details: Details) -> Self {
        let Details { stored, links, mode, access, modified, .. } = details;
        Self { size, stored: stored.unwrap_or(size), links, mode, access, modified }
    }
}

impl Stat {
    /// A `Stat` with only the inode number and the kind, for when the measures are not wanted or not known.
    pub(super) fn bare(inode: Inode, kind: FileKind) -> Self {
        let measures = Measures::new(0, Details::at(SystemTime::UNIX_EPOCH));
        Self { inode, kind, measures, trust: Trust::Nothing }
    }
}

/// For a file that a transaction is changing: its measures from before, so that `ls -l` need not wait for a long
/// change. `None` if it is not being changed, or has to be remeasured.
fn describe_during_change(scope: Scope, node: &Vnode, entry: &Entry, precision: Precision) -> Option<Stat> {
    let [id] = entry.depends_on()[..] else { return None };
    let before = scope.snapshot?.version_before_change(id)?;
    let bare = Stat::bare(node.inode, entry.kind());
    match node.known.lock().measures {
        Some((version, measures)) if version == before || precision == Precision::Listing => {
            Some(Stat { measures, ..bare })
        }
        None if precision == Precision::Listing => Some(bare),
        _ => None,
    }
}

impl Vfs {
    pub fn stat(&self, inode: Inode) -> Result<Stat> {
        let node = self.node(inode)?;
        let describe =
            |scope: Scope| self.describe(scope, &node, &self.entry(scope, &node)?, Precision::Exact);
        match if node.is_volume_root() { describe(self.outside()) } else { self.reading(&node, describe) } {
            // The root stays usable when the source is gone, so that the log in `.h5fs` can still be read.
            Err(_) if inode == Inode::ROOT => Ok(Stat::bare(inode, FileKind::Directory)),
            stat => stat,
        }
    }

    /// The bytes that the open files take up, and the bytes free to add to them.
    pub fn space(&self) -> Result<(u64, u64)> {
        let volumes = self.volumes.in_use();
        let used =
            volumes.iter().filter_map(|volume| Some(volume.latest().ok()?.main().first_vfd().len())).sum();
        if !self.is_writable() {
            return Ok((used, 0));
        }
        let path = &self.source.path;
        let folder = path.parent().filter(|_| !path.is_dir()).unwrap_or(path);
        let space = nix::sys::statvfs::statvfs(folder)?;
        Ok((used, space.blocks_available().saturating_mul(space.fragment_size())))
    }

    pub(super) fn describe(
        &self,
        scope: Scope,
        node: &Vnode,
        entry: &Entry,
        precision: Precision,
    ) -> Result<Stat> {
        if let Some(stat) = describe_during_change(scope, node, entry, precision) {
            return Ok(stat);
        }
        let version = entry.version(scope);
        let known = node.known.lock().measures.filter(|known| Some(known.0) == version);
        let mut is_damaged = false;
        let measure =
            || known.map_or_else(|| self.measure(scope, node, entry, precision), |it| Ok((it.1, true)));
        let (mut measures, mut is_settled) = match cancel::completed(measure) {
            Ok(measured) => measured,
            Err(error) if cancel::caused(&error) => return Err(error),
            Err(error) => {
                let role = if node.is_volume_root() { Role::View(None) } else { entry.role(scope)? };
                if !role.exists_despite(scope, &error, precision == Precision::Listing) {
                    return Err(error);
                }
                is_damaged = true;
                // It shows as empty, and opening it gives the error. So `ls -l` works beside damage.
                (Measures::new(0, Details::of_objects(scope, &entry.depends_on())?), false)
            }
        };
        if let (Some(version), true) = (version, is_settled) {
            node.known.lock().measures = Some((version, measures));
        }
        if let Some(size) = self.size_for_descriptors(scope, node, measures.size, precision)? {
            measures.size = size;
            is_settled = false;
        }
        let trust = match is_settled {
            // Even the kind of a damaged entry is a guess, so the kernel must look it up again and get the error.
            _ if is_damaged || self.is_writable() => Trust::Nothing,
            true => Trust::Measures,
            false => Trust::Name,
        };
        node.sent_size.lock().note(measures.size, trust == Trust::Measures);
        Ok(Stat { inode: node.inode, kind: entry.kind(), measures, trust })
    }

    /// The size that the kernel has to be told in place of the present one, for the sake of open descriptors. A smaller
    /// one would end their reads early, with no request that could fail. So they keep this inode, and the name gets
    /// another when the kernel looks it up again after ESTALE.
    fn size_for_descriptors(
        &self,
        scope: Scope,
        node: &Vnode,
        size: u64,
        precision: Precision,
    ) -> Result<Option<u64>> {
        let has_writers = !node.writers.lock().is_empty();
        let pages = node.pages.lock();
        let Some((pages, snapshot)) = pages.as_ref().zip(scope.snapshot) else { return Ok(None) };
        let is_in_the_way = match self.is_writable() {
            true => pages.are_cut_from_outside(snapshot, size) && !has_writers,
            false => pages.are_in_the_way(size),
        };
        if is_in_the_way {
            self.retire(node.inode);
            match precision {
                Precision::Listing => return Ok(Some(pages.size())),
                // The descriptors may follow a file that has only grown.
                Precision::Exact if size > pages.size() => {}
                _ => return Err(Error::quiet(ErrorKind::Stale)),
            }
        }
        Ok(if self.is_writable() { None } else { pages.hold_back(size) })
    }

    /// Measures an entry. The flag says whether the measures hold until the entry's version changes.
    fn measure(
        &self,
        scope: Scope,
        node: &Vnode,
        entry: &Entry,
        precision: Precision,
    ) -> Result<(Measures, bool)> {
        let size = match entry {
            Entry::Directory(_) => Some(0),
            Entry::Symlink(text) => Some(text.len() as u64),
            Entry::File(file) => match file.size(scope)? {
                None if precision == Precision::Exact || file.is_quick_to_open(scope) => {
                    Some(self.content(scope, node, entry)?.size())
                }
                size => size,
            },
        };
        if size == Some(MAX_FILE_SIZE) {
            let path = self.path(node.inode, None);
            log::warn!("{path}: its size is past what Linux can express, and is cut to 2^63 - 1");
        }
        let mut details = entry.details(scope)?;
        details.access = details.access.and(match (scope.snapshot, entry) {
            (Some(snapshot), _) => snapshot.main().vfds().access(),
            // A local folder's overview has values from all files below it, which only reading it would find.
            (None, Entry::File(file)) if file.may_rest_on_anything() && self.source.path.is_absolute() => {
                ReadAccess::Owner
            }
            (None, _) => ReadAccess::Everyone,
        });
        // Told of a smaller size, the kernel would take pages away from those who have the file mapped.
        let last_known = || {
            let told = node.pages.lock().as_ref().map(|pages| pages.size());
            let measured = node.known.lock().measures.map(|known| known.1.size);
            if self.is_writable() { measured.or(told) } else { told.or(measured) }.unwrap_or(0)
        };
        Ok((Measures::new(size.unwrap_or_else(last_known), details), size.is_some() && details.is_settled))
    }
}

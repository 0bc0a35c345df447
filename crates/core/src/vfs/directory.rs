//! Open directories, and the offsets by which the kernel goes through their listings.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use super::lookup::Entered;
use super::nodes::Vnode;
use super::stat::Precision;
use super::{Handle, Inode, Stat, Trust, Vfs};
use crate::tree::{FileKind, Listing, Scope};
use h5fs_base::cancel;
use h5fs_base::error::Result;
use h5fs_base::sync::Mutex;

/// `.` and `..` come first.
const DOTS: u64 = 2;
/// The fewest entries for which a listing is leased. In a shorter one, a program gets to each entry before the usual
/// time to live is over.
const MIN_LEASED: u64 = 4096;
/// Each entry that is described takes a vnode, here and in the kernel. So only this many are described speculatively.
const MAX_SPECULATIVE: u64 = 1 << 17;

pub struct Dirent<'a> {
    pub name: &'a [u8],
    pub stat: Stat,
    /// Where a listing goes on after this entry.
    pub next: u64,
}

pub struct OpenDirectory {
    node: Arc<Vnode>,
    listing: Mutex<Option<Box<dyn Listing>>>,
    /// The vnode's `searches` when the directory was opened.
    searches: u32,
    is_cheap_to_describe: OnceLock<bool>,
}

/// An entry's name and attributes, and its counted lookup if lookups were asked for.
type Described<'a> = (Vec<u8>, Stat, Option<Entered<'a>>);

impl Vfs {
    pub fn open_directory(&self, inode: Inode) -> Result<Handle> {
        let node = self.node(inode)?;
        let searches = node.searches.load(Relaxed);
        let (listing, is_cheap_to_describe) = Default::default();
        Ok(self.directories.insert(OpenDirectory { node, listing, searches, is_cheap_to_describe }))
    }

    /// Whether the entries from `offset` on should come with their attributes, though the program may want only names.
    /// True for the first batch, once a name in the directory has been looked up, or if attributes are cheap. Always
    /// true on a writable mount, where the kernel makes that choice.
    pub fn is_worth_describing(&self, handle: Handle, offset: u64) -> Result<bool> {
        let directory = self.directories.get(handle)?;
        if self.is_writable() || offset == 0 || directory.node.searches.load(Relaxed) != directory.searches {
            return Ok(true);
        }
        let listing = cancel::lock(&directory.listing)?;
        let Some(listing) = listing.as_deref().filter(|_| offset < MAX_SPECULATIVE) else { return Ok(false) };
        let ask = || self.reading(&directory.node, |scope| Ok(listing.is_cheap_to_describe(scope)));
        Ok(*directory.is_cheap_to_describe.get_or_init(|| ask().unwrap_or(false)))
    }

    pub fn release_directory(&self, handle: Handle) {
        self.directories.remove(handle);
    }

    /// Gives entries to `add` until it returns false. With `lookups`, each entry that it accepts counts as a lookup.
    /// After the first accepted entry, an error only ends the batch, and the next call reports it.
    pub fn read_directory(
        &self,
        handle: Handle,
        offset: u64,
        lookups: bool,
        mut add: impl FnMut(Dirent) -> bool,
    ) -> Result<()> {
        let directory = self.directories.get(handle)?;
        let node = &directory.node;
        let mut listing = cancel::lock(&directory.listing)?;
        if offset == 0 || listing.is_none() {
            let list = |scope: Scope| self.entry(scope, node)?.as_directory()?.clone().list(scope);
            *listing = Some(self.reading(node, list)?);
        }
        let Some(listing) = listing.as_deref() else { return Ok(()) };
        let mut has_added = false;
        let dots =
            [(&b"."[..], node.inode), (b"..", node.parent().map_or(node.inode, |parent| parent.inode))];
        for ((name, inode), next) in dots.into_iter().zip(1..).skip(offset.min(DOTS) as usize) {
            if !add(Dirent { name, stat: Stat::bare(inode, FileKind::Directory), next }) {
                return Ok(());
            }
            has_added = true;
        }
        // Each name has a run of offsets, one for each form that it may be listed in.
        let position = offset.saturating_sub(DOTS);
        let width = listing.width();
        for n in position / width..listing.count().min(i64::MAX as u64 / width - DOTS) {
            let describe =
                |scope: Scope| cancel::completed(|| self.describe_entries(scope, node, listing, n, lookups));
            let entries = match self.reading(node, describe) {
                Err(_) if has_added => return Ok(()),
                entries => entries?,
            };
            for ((name, stat, entered), at) in
                entries.into_iter().zip(n * width..).filter(|(_, at)| *at >= position)
            {
                if !add(Dirent { name: &name, stat, next: DOTS + at + 1 }) {
                    return Ok(());
                }
                entered.map(Entered::keep);
                has_added = true;
            }
        }
        Ok(())
    }

    /// Tries to lease a file of a local volume without a SWMR writer, and returns whether it did. A directory is never
    /// leased, as invalidating it would cut off a program whose working directory it is.
    fn lease(&self, scope: Scope, parent: &Vnode, name: &[u8], stat: &Stat) -> bool {
        let Some((home, snapshot)) = parent.home.as_ref().zip(scope.snapshot) else { return false };
        let vfds = snapshot.main().vfds();
        (stat.kind, stat.trust) == (FileKind::File, Trust::Measures)
            && !(vfds.are_remote() || vfds.has_swmr_writer())
            && self.leases.grant(&home.volume, snapshot.generation(), (parent.inode, name.into()))
    }

    fn describe_entries(
        &self,
        scope: Scope,
        node: &Arc<Vnode>,
        listing: &dyn Listing,
        n: u64,
        lookups: bool,
    ) -> Result<Vec<Described<'_>>> {
        let since = scope.snapshot.map(|snapshot| snapshot.links_version());
        let mut described = Vec::new();
        for (name, entry) in listing.entries(scope, n)? {
            if !lookups {
                let key = self.key(scope, node, &name, &entry)?;
                described.push((name, Stat::bare(self.nodes.lock().number(&key), entry.kind()), None));
                continue;
            }
            match self.enter(scope, node, &name, entry, since)?.described(scope, Precision::Listing) {
                Ok(entered) => {
                    let mut stat = entered.stat;
                    if listing.count() >= MIN_LEASED && self.lease(scope, node, &name, &stat) {
                        stat.trust = Trust::Leased;
                    }
                    described.push((name, stat, Some(entered)));
                }
                Err(error) if error.is_absent() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(described)
    }
}

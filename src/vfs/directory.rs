//! Listings. The names are fixed when a listing starts; what they stand for is found as it goes.

use std::sync::Arc;

use parking_lot::Mutex;

use super::nodes::Node;
use super::tree::{self, Aliases, LONGEST_NAME, Lineage, Listed, Target};
use super::{FileKind, Handle, Inode, Stat, Vfs, control};
use crate::catalog::Link;
use crate::error::{Error, Result};
use crate::view;
use crate::volume::{Snapshot, Version};

/// `.` and `..` come first.
const DOTS: u64 = 2;

pub struct Entry<'a> {
    pub name: &'a [u8],
    pub stat: Stat,
    /// Where a listing goes on after this entry.
    pub next: u64,
}

pub struct OpenDirectory {
    node: Arc<Node>,
    listing: Mutex<Option<Listing>>,
}

enum Listing {
    Links(Vec<Link>, Aliases, Version),
    Names(Vec<Vec<u8>>),
    Frames { count: u64, suffix: &'static str },
}

impl Listing {
    fn of(snapshot: &Snapshot, directory: &Target) -> Result<Self> {
        let names = |names: Vec<Vec<u8>>| {
            let aliases = Aliases::of_files(names.iter().map(Vec::as_slice));
            Self::Names(names.iter().map(|name| aliases.shown(name).to_vec()).collect())
        };
        Ok(match directory {
            Target::Group(group) => {
                let links = snapshot.links(group.id())?;
                let aliases = Aliases::of_files(links.iter().map(|link| &link.name[..]));
                Self::Links(links, aliases, snapshot.links_version())
            }
            Target::Attributes(id) => names(snapshot.object(*id)?.attribute_names()?),
            Target::Fields(recipe) => names(view::field_names(&*recipe.array(snapshot)?).unwrap_or_default()),
            Target::Frames(recipe) => {
                let array = recipe.array(snapshot)?;
                let count = view::frame_count(&*array).unwrap_or(0);
                let images = count > 0 && view::is_image(&*view::frame(array, 0)?);
                Self::Frames { count, suffix: if images { ".tiff" } else { "" } }
            }
            _ => return Err(Error::quiet(libc::ENOTDIR)),
        })
    }

    fn count(&self) -> u64 {
        match self {
            Self::Links(links, ..) => links.len() as u64,
            Self::Names(names) => names.len() as u64,
            Self::Frames { count, .. } => *count,
        }
    }

    /// The entries for the `n`th name: none if it has gone, and several for a dataset in several forms.
    fn entries(
        &self,
        snapshot: &Snapshot,
        directory: &Target,
        n: u64,
        forms: &[Listed],
    ) -> Result<Vec<(Vec<u8>, Target)>> {
        let name = match (self, directory) {
            (Self::Links(links, aliases, version), Target::Group(group)) => {
                let listed = &links[n as usize];
                let link = if *version == snapshot.links_version() {
                    Some(listed.clone())
                } else {
                    snapshot.link(group.id(), &listed.name)?
                };
                return Ok(link.map_or(Vec::new(), |link| {
                    forms_of(snapshot, group, &link, aliases.shown(&link.name), forms)
                }));
            }
            (Self::Names(names), _) => names[n as usize].clone(),
            (Self::Frames { count, suffix }, _) => {
                format!("{n:00$}{suffix}", (count - 1).to_string().len()).into()
            }
            _ => return Ok(Vec::new()),
        };
        Ok(tree::child(snapshot, directory, &name).map(|target| (name, target)).into_iter().collect())
    }
}

/// A dataset whose listed form is shadowed or impossible is listed raw.
fn forms_of(
    snapshot: &Snapshot,
    group: &Arc<Lineage>,
    link: &Link,
    shown: &[u8],
    forms: &[Listed],
) -> Vec<(Vec<u8>, Target)> {
    let target = tree::of_link(snapshot, group, link);
    let Target::Dataset(_) = target else { return vec![(shown.to_vec(), target)] };
    let view = |form: &Listed| {
        let name = [shown, form.ending()].concat();
        let free = *form != Listed::RAW
            && name.len() <= LONGEST_NAME
            && matches!(snapshot.link(group.id(), &name), Ok(None));
        free.then(|| {
            tree::child(snapshot, &Target::Group(group.clone()), &name).ok().map(|view| (name, view))
        })?
    };
    let mut entries: Vec<_> = forms.iter().filter_map(view).collect();
    if entries.len() < forms.len() {
        entries.insert(0, (shown.to_vec(), target));
    }
    entries
}

impl Vfs {
    pub fn open_directory(&self, inode: Inode) -> Result<Handle> {
        Ok(self.directories.insert(OpenDirectory { node: self.node(inode)?, listing: Mutex::default() }))
    }

    pub fn release_directory(&self, handle: Handle) {
        self.directories.remove(handle);
    }

    /// Gives entries to `add` until it returns false. With `lookups`, each that it takes counts as one.
    pub fn read_directory(
        &self,
        handle: Handle,
        offset: u64,
        lookups: bool,
        mut add: impl FnMut(Entry) -> bool,
    ) -> Result<()> {
        let directory = self.directories.get(handle)?;
        let (node, mut listing) = (&directory.node, directory.listing.lock());
        let is_control = node.control_target().is_some();
        if offset == 0 || listing.is_none() {
            *listing = Some(match is_control {
                true => Listing::Names(control::ENTRIES.map(|entry| entry.0.to_vec()).into()),
                false => self.reading(|snapshot| Listing::of(snapshot, &self.target(snapshot, node)?))?,
            });
        }
        let Some(listing) = &*listing else { return Ok(()) };
        let dots =
            [(&b"."[..], node.inode), (b"..", node.parent().map_or(node.inode, |parent| parent.inode))];
        for ((name, inode), next) in dots.into_iter().zip(1..).skip(offset.min(DOTS) as usize) {
            if !add(Entry { name, stat: Stat::bare(inode, FileKind::Directory), next }) {
                return Ok(());
            }
        }
        // Each name has a run of offsets, one for each form that it may be listed in.
        let (forms, position) = (&self.options.list, offset.saturating_sub(DOTS));
        let slots = forms.len() as u64;
        for n in position / slots..listing.count().min(i64::MAX as u64 / slots - DOTS) {
            let describe = |snapshot: Option<&Snapshot>, (name, target): (Vec<u8>, Target)| {
                let kind = target.kind();
                let stat = match lookups {
                    true => self.enter(snapshot, node, &name, target, false),
                    false => Ok(Stat::bare(
                        self.nodes.lock().number(&self.key(snapshot, node.inode, &name, &target)),
                        kind,
                    )),
                };
                stat.ok().map(|stat| (name, stat))
            };
            let entries: Vec<_> = match control::ENTRIES.get(n as usize).filter(|_| is_control) {
                Some((name, target)) => describe(None, (name.to_vec(), target.clone())).into_iter().collect(),
                None => self.reading(|snapshot| {
                    let entries = listing.entries(snapshot, &self.target(snapshot, node)?, n, forms)?;
                    Ok(entries.into_iter().filter_map(|entry| describe(Some(snapshot), entry)).collect())
                })?,
            };
            let mut full = false;
            for ((name, stat), at) in entries.into_iter().zip(n * slots..) {
                let wanted = at >= position && !full;
                let taken = wanted && add(Entry { name: &name, stat, next: DOTS + at + 1 });
                full |= wanted && !taken;
                if lookups && !taken {
                    self.forget(stat.inode, 1);
                }
            }
            if full {
                break;
            }
        }
        Ok(())
    }
}

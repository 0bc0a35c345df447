//! Lookups: finding or making the vnode for an entry, and keeping its dentry valid.
//!
//! A vnode remembers the name under which it was found, and looks that up again when its volume has changed.
//! So open files and working directories follow their paths, never an address that something else now has.

use std::sync::Arc;

use super::nodes::{Dentry, EpochObject, InodeKey, Valid, Vnode};
use super::stat::Precision;
use super::{Inode, Stat, Vfs};
use crate::tree::{CONTROL, Entry, FileKind, Role, Scope};
use crate::volume::Version;
use h5fs_base::error::{Error, ErrorKind, Result};

/// A lookup that has been added to its vnode's count. Call `keep` if the kernel will be told of it. Otherwise dropping
/// this takes the lookup back.
pub struct Entered<'a> {
    vfs: &'a Vfs,
    pub node: Arc<Vnode>,
    entry: Entry,
    pub stat: Stat,
    is_kept: bool,
}

impl Entered<'_> {
    pub fn described(mut self, scope: Scope, precision: Precision) -> Result<Self> {
        self.stat = self.vfs.describe(scope, &self.node, &self.entry, precision)?;
        Ok(self)
    }

    pub fn keep(mut self) -> Stat {
        self.is_kept = true;
        self.stat
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        if !self.is_kept {
            self.vfs.forget(self.node.inode, 1);
        }
    }
}

/// The role of an entry that was found in `scope`. A volume's root counts as a view, as its real role cannot be read in
/// its parent's scope.
fn role_in(scope: Scope, entry: &Entry) -> Result<Role> {
    if entry.volume().is_some() { Ok(Role::View(None)) } else { entry.role(scope) }
}

impl Vfs {
    /// The id and epoch of the entry's object, if it is in the main file of a writable mount. Only there is an id a
    /// reliable identity, as nothing but h5fs changes the file.
    fn identity(&self, scope: Scope, role: &Role) -> Option<EpochObject> {
        let id = role.object().filter(|id| self.is_writable() && id.is_in_main_file())?;
        Some((id, scope.snapshot?.epoch()))
    }

    pub(super) fn key(&self, scope: Scope, parent: &Vnode, name: &[u8], entry: &Entry) -> Result<InodeKey> {
        if entry.volume().is_some() {
            return Ok(InodeKey::Volume(parent.inode, name.into()));
        }
        if let Some(identity) = entry.local_identity() {
            return Ok(InodeKey::Passthrough(parent.inode, name.into(), identity));
        }
        let role = entry.role(scope)?;
        let identity = self.identity(scope, &role);
        Ok(match (role, &parent.home, scope.snapshot) {
            (Role::Dataset(object) | Role::Datatype(object), Some(home), Some(snapshot))
                if identity.is_some() || object.links > 1 =>
            {
                let age = if object.id.is_in_main_file() { snapshot.epoch() } else { snapshot.generation() };
                InodeKey::Object { volume_root: home.root, id: object.id, age }
            }
            _ => InodeKey::Name { parent: parent.inode, name: name.into(), kind: entry.kind(), identity },
        })
    }

    /// `since` is the version of the links from before the entry was looked up.
    fn dentry(
        &self,
        scope: Scope,
        parent: &Arc<Vnode>,
        name: &[u8],
        entry: Entry,
        since: Option<Version>,
    ) -> Result<Dentry> {
        let role = role_in(scope, &entry)?;
        let identity = self.identity(scope, &role);
        let for_links = since.map_or(Valid::No, Valid::ForLinks);
        let valid = match (role, identity) {
            // Outside any volume, only a symlink needs a new lookup. Other entries there read the disk at each use.
            _ if scope.snapshot.is_none() && entry.kind() == FileKind::Symlink => Valid::No,
            _ if scope.snapshot.is_none() => Valid::Always,
            (Role::Import(..), _) => Valid::Always,
            // These entries depend on paths, as a group's does on its ancestors, so any link change invalidates them.
            (Role::Array(recipe, _), _) if recipe.is_derived() => for_links,
            (Role::Group(_) | Role::Derived(_) | Role::View(_), _) | (_, None) => for_links,
            (_, Some((_, epoch))) => Valid::ForEpoch(epoch),
        };
        Ok(Dentry { parent: Some(parent.clone()), name: name.into(), entry, identity, valid })
    }

    /// Counts one lookup of an entry of `parent`.
    pub(super) fn enter(
        &self,
        scope: Scope,
        parent: &Arc<Vnode>,
        name: &[u8],
        entry: Entry,
        since: Option<Version>,
    ) -> Result<Entered<'_>> {
        let key = self.key(scope, parent, name, &entry)?;
        let is_view = entry.is_one_of_many() || matches!(role_in(scope, &entry)?, Role::Array(..));
        Ok(self.count_lookup(key, self.dentry(scope, parent, name, entry, since)?, is_view))
    }

    pub(super) fn enter_control(&self, parent: &Arc<Vnode>) -> Entered<'_> {
        let entry = self.control.inside(&parent.dentry.lock().entry);
        let dentry = Dentry::permanent(Some(parent.clone()), CONTROL, entry);
        self.count_lookup(InodeKey::Control(parent.inode), dentry, false)
    }

    fn count_lookup(&self, key: InodeKey, dentry: Dentry, is_view: bool) -> Entered<'_> {
        let entry = dentry.entry.clone();
        let node = self.nodes.lock().enter(key, dentry, is_view);
        Entered { vfs: self, stat: Stat::bare(node.inode, entry.kind()), node, entry, is_kept: false }
    }

    /// Gives a vnode another name or entry.
    pub(super) fn reseat(
        &self,
        scope: Scope,
        node: &Vnode,
        parent: &Arc<Vnode>,
        name: &[u8],
        entry: Entry,
    ) -> Result<()> {
        let key = self.key(scope, parent, name, &entry)?;
        *node.dentry.lock() = self.dentry(scope, parent, name, entry, None)?;
        *node.known.lock() = Default::default();
        self.nodes.lock().rekey(node.inode, Some(key));
        Ok(())
    }

    /// Hides a vnode from later lookups, so that its name gets a new inode.
    pub(super) fn retire(&self, inode: Inode) {
        self.nodes.lock().rekey(inode, None);
    }

    pub fn forget(&self, inode: Inode, lookups: u64) {
        if self.nodes.lock().forget(inode, lookups) {
            self.recent.remove(inode);
        }
    }

    /// The vnode's present entry. Its name and its ancestors' are looked up again if they are outdated. Fails with
    /// ESTALE if one of them now represents another object or kind of entry.
    pub(super) fn entry(&self, scope: Scope, node: &Arc<Vnode>) -> Result<Entry> {
        let since = scope.snapshot.map(|snapshot| snapshot.links_version());
        let holds = |valid| match valid {
            Valid::Always => true,
            Valid::ForEpoch(epoch) => scope.snapshot.is_some_and(|snapshot| snapshot.epoch() == epoch),
            Valid::ForLinks(version) => since == Some(version),
            Valid::No => false,
        };
        // The vnode and those of its ancestors that are out of date, the outermost last.
        let mut outdated = Vec::new();
        let mut at = node.clone();
        let mut entry = loop {
            let dentry = at.dentry.lock();
            let Some(parent) = dentry.parent.clone().filter(|_| !holds(dentry.valid)) else {
                break dentry.entry.clone();
            };
            let old = dentry.clone();
            drop(dentry);
            outdated.push((std::mem::replace(&mut at, parent.clone()), parent, old));
        };
        for (node, parent, old) in outdated.into_iter().rev() {
            entry = entry.lookup_again(scope, &old.name, old.entry.kind())?;
            let new = self.dentry(scope, &parent, &old.name, entry.clone(), since)?;
            // Ids of different epochs cannot be compared.
            let is_comparable = old.identity.is_none_or(|(_, epoch)| holds(Valid::ForEpoch(epoch)));
            if is_comparable && old.identity != new.identity {
                // The kernel then looks the path up again.
                return Err(Error::quiet(ErrorKind::Stale));
            }
            let mut dentry = node.dentry.lock();
            // A rename may have moved the vnode meanwhile, and that newer dentry must stay.
            if dentry.name == old.name && dentry.parent.as_ref().is_some_and(|now| Arc::ptr_eq(now, &parent))
            {
                *dentry = new;
            }
        }
        Ok(entry)
    }
}

//! Renaming, which is also how `sed -i`, `rsync` and editors save.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::namespace::{check_unshared, editable_group};
use super::{Manner, Session, Vfs, attributes, manner, plain};
use crate::catalog::{Link, LinkTarget};
use crate::error::{Error, Result};
use crate::vfs::nodes::Node;
use crate::vfs::tree::{self, Lineage, Target};
use crate::vfs::xattr::attribute_bytes;
use crate::vfs::{FileKind, Inode};
use crate::view::{self, Format};
use crate::volume::{ObjectId, Snapshot};

/// An editor makes the new file straight after moving the old one aside.
const BACKUP_PATIENCE: Duration = Duration::from_secs(10);
const MOST_DISPLACED: usize = 64;

/// A dataset or attribute that was renamed within its directory, to a name that contains its old one.
pub struct Displaced {
    /// The group, or the attribute's owner.
    owner: ObjectId,
    name: Vec<u8>,
    backup: Vec<u8>,
    /// `None` for an attribute.
    dataset: Option<ObjectId>,
    process: u32,
    at: Instant,
}

impl Session {
    fn displace(
        &mut self,
        owner: ObjectId,
        name: &[u8],
        backup: &[u8],
        dataset: Option<ObjectId>,
        process: u32,
    ) {
        if memchr::memmem::find(backup, name).is_some() {
            self.displaced.push_front(Displaced {
                owner,
                name: name.into(),
                backup: backup.into(),
                dataset,
                process,
                at: Instant::now(),
            });
            self.displaced.truncate(MOST_DISPLACED);
        }
    }
}

impl Displaced {
    fn is_backup(&self, process: u32) -> bool {
        let looks_so = self.backup.ends_with(b"~")
            || self.backup.strip_prefix(&self.name[..]).is_some_and(|rest| rest.starts_with(b"."));
        (looks_so || self.process == process) && self.at.elapsed() < BACKUP_PATIENCE
    }
}

/// One end of a rename.
struct End<'a> {
    parent: Arc<Node>,
    directory: Target,
    name: &'a [u8],
}

impl End<'_> {
    fn target(&self, snapshot: &Snapshot) -> Result<Option<Target>> {
        match tree::child(snapshot, &self.directory, self.name) {
            Err(error) if error.errno() == libc::ENOENT => Ok(None),
            found => found.map(Some),
        }
    }

    /// What a rename to this name would replace.
    fn occupant(&self, snapshot: &Snapshot) -> Result<Option<Target>> {
        Ok(self.target(snapshot)?.filter(|target| !plain::gives_way(snapshot, target)))
    }
}

impl Vfs {
    /// If `name` has just been moved aside as a backup, leaves a copy there and brings the original back,
    /// with its type, attributes and links, for the new content to replace.
    pub(super) fn restore_displaced(
        &self,
        snapshot: &Snapshot,
        session: &mut Session,
        directory: &Target,
        name: &[u8],
        process: u32,
    ) -> Result<Option<Target>> {
        let matches =
            |it: &Displaced| Some(it.owner) == directory.object() && it.name == name && it.is_backup(process);
        let Some(moved) =
            session.displaced.iter().position(matches).and_then(|at| session.displaced.remove(at))
        else {
            return Ok(None);
        };
        match (tree::child(snapshot, directory, &moved.backup), moved.dataset) {
            (Ok(Target::Attribute(id, backup)), None) => {
                snapshot.edit(id)?;
                let object = snapshot.object(id)?;
                object.copy_attribute(&backup, &object, name)?;
            }
            (Ok(target @ Target::Dataset(object)), Some(id))
                if object.id == id && manner(snapshot, &target).is_ok() =>
            {
                self.volume.atomically(|| {
                    snapshot.edit_data(id)?.flush()?;
                    let group = snapshot.edit_links(moved.owner)?;
                    group.move_link(&moved.backup, &group, name)?;
                    snapshot.copy_dataset(id, moved.owner, &moved.backup)
                })?;
            }
            _ => return Ok(None),
        }
        tree::child(snapshot, directory, name).map(Some)
    }

    pub fn rename(
        &self,
        from: (Inode, &[u8]),
        to: (Inode, &[u8]),
        replace: bool,
        process: u32,
    ) -> Result<()> {
        let (from_parent, to_parent) = (self.node(from.0)?, self.node(to.0)?);
        self.writing(|snapshot, session| {
            let from =
                End { directory: self.target(snapshot, &from_parent)?, parent: from_parent, name: from.1 };
            let to = End { directory: self.target(snapshot, &to_parent)?, parent: to_parent, name: to.1 };
            let source = from.target(snapshot)?.ok_or(Error::quiet(libc::ENOENT))?;
            if !replace && to.target(snapshot)?.is_some() {
                return Err(Error::quiet(libc::EEXIST));
            }
            let node =
                self.nodes.lock().find(&self.key(Some(snapshot), from.parent.inode, from.name, &source));
            if !self.save(snapshot, session, &from, &source, &to, process)? {
                match &source {
                    Target::Attribute(id, name) => {
                        rename_attribute(snapshot, session, *id, name, &to, process)?
                    }
                    _ => self.move_link(snapshot, session, &from, &source, &to, process)?,
                }
            }
            // The kernel now has the source's inode under the new name.
            match (node, to.target(snapshot)?) {
                (Some(node), Some(target))
                    if target.object() == source.object() && target.kind() == source.kind() =>
                {
                    self.reseat(snapshot, &node, &to.parent, to.name, target);
                }
                _ => {}
            }
            Ok(())
        })
    }

    /// If the source is a file of new content for the destination, applies and removes it.
    fn save(
        &self,
        snapshot: &Snapshot,
        session: &mut Session,
        from: &End,
        source: &Target,
        to: &End,
        process: u32,
    ) -> Result<bool> {
        let (is_plain, was_plain) = match source {
            Target::Dataset(object) => (
                snapshot.dataset(object.id).is_ok_and(|it| plain::is_plain(&it)),
                session.described.contains_key(&object.id),
            ),
            _ => (false, false),
        };
        let same_owner = matches!((source, &to.directory), (Target::Attribute(id, _), Target::Attributes(owner)) if id == owner);
        if !(is_plain || was_plain || same_owner) {
            return Ok(false);
        }
        let present = match to.occupant(snapshot)? {
            None => self.restore_displaced(snapshot, session, &to.directory, to.name, process)?,
            present => present,
        };
        let goal = match (present, &to.directory, tree::split_npy(to.name)) {
            (Some(goal @ Target::Attribute(..)), ..) => goal,
            _ if same_owner => return Ok(false),
            (Some(goal @ Target::Dataset(_)), ..)
                if is_plain && manner(snapshot, &goal)? != Manner::Plain =>
            {
                goal
            }
            // `rsync -X` gives its temporary file a type before renaming it.
            (Some(goal @ Target::Dataset(_)), ..)
                if !is_plain && self.same_kind(snapshot, source, &goal)? =>
            {
                goal
            }
            (Some(Target::View(recipe, Format::Npy)), _, Some(stem))
                if is_plain && recipe.is_whole_dataset() =>
            {
                self.import_goal(snapshot, &to.parent, stem)?
            }
            (Some(goal @ Target::View(..)), ..) if is_plain => manner(snapshot, &goal).map(|_| goal)?,
            (None, Target::Attributes(id), _) => Target::Attribute(*id, to.name.to_vec()),
            (None, _, Some(stem)) if is_plain => self.import_goal(snapshot, &to.parent, stem)?,
            _ => return Ok(false),
        };
        let mut stage = self.new_stage(snapshot, goal)?;
        stage.fill_from(&*self.render(snapshot, source)?, u64::MAX)?;
        if let Target::Attribute(id, name) = source {
            return self
                .apply_to_goal(snapshot, &stage)
                .and_then(|()| attributes::remove(snapshot, *id, name))
                .map(|()| true);
        }
        let group = editable_group(from.directory.clone())?;
        let link = tree::link_named(snapshot, &group, from.name)?.ok_or(Error::quiet(libc::ENOENT))?;
        if let (Target::Import(..), Some(id)) = (&stage.goal, source.object()) {
            for name in snapshot.object(id)?.attribute_names()? {
                let value = attribute_bytes(snapshot, id, &name)?.unwrap_or_default();
                stage.xattrs.push((crate::vfs::xattr::xattr_name(&name), value));
            }
        }
        self.apply_to_goal(snapshot, &stage)?;
        self.remove_link(snapshot, &group, &link.name).map(|()| true)
    }

    fn same_kind(&self, snapshot: &Snapshot, a: &Target, b: &Target) -> Result<bool> {
        let array = |target: &Target| {
            snapshot.dataset(target.object().ok_or(Error::quiet(libc::ENOENT))?).map(|it| it.array())
        };
        let (a, b) = (array(a)?, array(b)?);
        Ok(super::import::same_type(&*a, &*b) && view::full_shape(&*a) == view::full_shape(&*b))
    }

    fn move_link(
        &self,
        snapshot: &Snapshot,
        session: &mut Session,
        from: &End,
        source: &Target,
        to: &End,
        process: u32,
    ) -> Result<()> {
        let (from_group, to_group) =
            (editable_group(from.directory.clone())?, editable_group(to.directory.clone())?);
        let link = self
            .link_behind(snapshot, &from_group, from.name)?
            .ok_or_else(|| Error::refused("a view cannot be renamed"))?;
        // A listed form is renamed to a name with the same ending.
        let is_form = matches!(source, Target::View(..) | Target::Info(_));
        let ending = &from.name
            [if is_form { memchr::memrchr(b'.', from.name).unwrap_or(0) } else { from.name.len() }..];
        let name =
            to.name.strip_suffix(ending).filter(|stem| !matches!(*stem, b"" | b".")).unwrap_or(to.name);
        if from_group.id() != to_group.id() {
            check_unshared(&from_group)?;
        }
        if source.kind() == FileKind::Directory
            && to_group.ancestry().any(|ancestor| Some(ancestor.id()) == source.object())
        {
            return Err(Error::quiet(libc::EINVAL));
        }
        let occupant = tree::link_named(snapshot, &to_group, name)?;
        match &occupant {
            Some(occupant) if from_group.id() == to_group.id() && occupant.name == link.name => return Ok(()),
            Some(occupant) => self.evict(snapshot, &to_group, occupant, source.kind())?,
            None if name == to.name && to.occupant(snapshot)?.is_some() => {
                return Err(Error::refused("the new name is a view"));
            }
            None => {}
        }
        let name = occupant.as_ref().map_or(name, |occupant| &occupant.name);
        snapshot.edit_links(from_group.id())?.move_link(
            &link.name,
            &*snapshot.edit_links(to_group.id())?,
            name,
        )?;
        if let (Target::Dataset(object), LinkTarget::Hard(_)) = (source, &link.target)
            && from_group.id() == to_group.id()
            && manner(snapshot, source).is_ok_and(|manner| manner != Manner::Plain)
        {
            session.displace(from_group.id(), &link.name, name, Some(object.id), process);
        }
        Ok(())
    }

    /// Removes what a rename replaces.
    fn evict(
        &self,
        snapshot: &Snapshot,
        group: &Arc<Lineage>,
        occupant: &Link,
        incoming: FileKind,
    ) -> Result<()> {
        check_unshared(group)?;
        match (tree::of_link(snapshot, group, occupant), incoming) {
            (Target::Group(child), FileKind::Directory) if snapshot.group(child.id())?.link_count()? > 0 => {
                Err(Error::quiet(libc::ENOTEMPTY))
            }
            (Target::Group(_), FileKind::File | FileKind::Symlink) => Err(Error::quiet(libc::EISDIR)),
            _ => self.remove_link(snapshot, group, &occupant.name),
        }
    }
}

fn rename_attribute(
    snapshot: &Snapshot,
    session: &mut Session,
    id: ObjectId,
    name: &[u8],
    to: &End,
    process: u32,
) -> Result<()> {
    // `mv` then copies the value, and removes the original.
    if !matches!(to.directory, Target::Attributes(owner) if owner == id) {
        return Err(Error::quiet(libc::EXDEV));
    }
    snapshot.edit(id)?;
    let object = snapshot.object(id)?;
    object.copy_attribute(name, &object, to.name)?;
    object.remove_attribute(name)?;
    session.displace(id, name, to.name, None, process);
    Ok(())
}

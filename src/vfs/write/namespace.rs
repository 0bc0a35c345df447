//! Making and removing files, directories and links.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use super::{Vfs, attributes};
use crate::catalog::{Kind, Link};
use crate::error::{Error, Result};
use crate::vfs::nodes::Node;
use crate::vfs::tree::{self, Lineage, Target};
use crate::vfs::{Inode, Opened, Opening, Stat};
use crate::volume::{Snapshot, components};

pub fn editable_group(directory: Target) -> Result<Arc<Lineage>> {
    match directory {
        Target::Group(group) => Snapshot::check_editable(group.id()).map(|()| group),
        _ => Err(Error::refused("this directory is a view")),
    }
}

/// Refuses to take an entry from a group that has other names, under which it would vanish too.
pub fn check_unshared(group: &Lineage) -> Result<()> {
    match group.ancestry().any(|ancestor| ancestor.is_alias) {
        true => {
            Err(Error::refused("it is below a group that has other names too; rmdir removes one such name"))
        }
        false => Ok(()),
    }
}

/// Checks that a name is free, and is not a slip in a slice of an existing dataset.
fn check_free(snapshot: &Snapshot, directory: &Target, name: &[u8]) -> Result<()> {
    let slice = name.rsplit(|&byte| byte == b'@').next().filter(|slice| slice.len() < name.len());
    let is_slice = |slice: &[u8]| {
        tree::split_npy(slice).unwrap_or(slice).iter().all(|byte| b"0123456789:,.- ".contains(byte))
    };
    match tree::child(snapshot, directory, name) {
        Ok(_) => Err(Error::quiet(libc::EEXIST)),
        Err(error) if error.errno() != libc::ENOENT || (!error.is_quiet() && slice.is_some_and(is_slice)) => {
            Err(error)
        }
        Err(_) => Ok(()),
    }
}

impl Vfs {
    /// Runs `make` in a group in which `name` is free, and looks up what it has made.
    fn make(
        &self,
        parent: Inode,
        name: &[u8],
        make: impl FnOnce(&Snapshot, &Arc<Lineage>) -> Result<()>,
    ) -> Result<Stat> {
        let parent = self.node(parent)?;
        self.writing(|snapshot, _| {
            let group = editable_group(self.target(snapshot, &parent)?)?;
            check_free(snapshot, &Target::Group(group.clone()), name)?;
            make(snapshot, &group)?;
            self.enter(
                Some(snapshot),
                &parent,
                name,
                tree::child(snapshot, &Target::Group(group), name)?,
                true,
            )
        })
    }

    pub fn make_directory(&self, parent: Inode, name: &[u8]) -> Result<Stat> {
        self.make(parent, name, |snapshot, group| snapshot.create_group(group.id(), name))
    }

    pub fn make_file(&self, parent: Inode, name: &[u8]) -> Result<Stat> {
        self.make(parent, name, |snapshot, group| self.create_plain(snapshot, group, name).map(drop))
    }

    pub fn link(&self, inode: Inode, parent: Inode, name: &[u8]) -> Result<Stat> {
        let node = self.node(inode)?;
        self.make(parent, name, |snapshot, group| match self.target(snapshot, &node)? {
            Target::Dataset(object) | Target::Datatype(object) if object.id.is_in_main_file() => {
                snapshot.edit(object.id)?;
                snapshot.edit_links(group.id())?.link_hard(name, &snapshot.object(object.id)?)
            }
            Target::Dataset(_) | Target::Datatype(_) => Err(Error::quiet(libc::EXDEV)),
            _ => Err(Error::refused("HDF5 has hard links to objects only, not to views or symlinks")),
        })
    }

    pub fn symlink(&self, parent: Inode, name: &[u8], text: &[u8]) -> Result<Stat> {
        self.make(parent, name, |snapshot, group| {
            let path = self
                .link_path(group, text)
                .ok_or_else(|| Error::refused("the symlink would lead out of the mount"))?;
            snapshot.edit_links(group.id())?.link_soft(name, &path)
        })
    }

    /// The HDF5 path for a symlink's text. HDF5 has no `..`, so such a path is made absolute.
    fn link_path(&self, group: &Lineage, text: &[u8]) -> Option<Vec<u8>> {
        let (mut start, mut rest) = (group, text);
        if text.starts_with(b"/") {
            let mount_point = self.options.source.reaches.mount_point.as_ref()?;
            rest = std::path::Path::new(std::ffi::OsStr::from_bytes(text))
                .strip_prefix(mount_point)
                .ok()?
                .as_os_str()
                .as_bytes();
            start = group.ancestry().last()?;
        } else if components(text).all(|name| name != b"..") {
            return Some(text.to_vec());
        }
        let mut names = Vec::new();
        for name in components(rest) {
            match name {
                b".." if names.pop().is_none() => start = start.parent.as_deref()?,
                b".." => {}
                _ => names.push(name.to_vec()),
            }
        }
        start
            .id()
            .is_in_main_file()
            .then(|| [&b"/"[..], &[&start.found.path[..], &names].concat().join(&b'/')].concat())
    }

    /// `process` tells an editor's backup from other renames.
    pub fn create(
        &self,
        parent: Inode,
        name: &[u8],
        opening: Opening,
        process: u32,
    ) -> Result<(Stat, Opened)> {
        let parent = self.node(parent)?;
        self.writing(|snapshot, session| {
            let directory = self.target(snapshot, &parent)?;
            check_free(snapshot, &directory, name)?;
            let (mut stage, restored) =
                (None, self.restore_displaced(snapshot, session, &directory, name, process)?);
            let target = match (restored, &directory, tree::split_npy(name)) {
                (Some(target), ..) => stage.insert(self.new_stage(snapshot, target)?).goal.clone(),
                (None, Target::Attributes(id), _) => {
                    attributes::set(snapshot, *id, name, b"", true)?;
                    let stage =
                        stage.insert(self.new_stage(snapshot, Target::Attribute(*id, name.to_vec()))?);
                    stage.is_new_attribute = true;
                    stage.goal.clone()
                }
                (None, _, Some(stem)) => stage
                    .insert(self.new_stage(snapshot, self.import_goal(snapshot, &parent, stem)?)?)
                    .goal
                    .clone(),
                (None, _, None) => {
                    Target::Dataset(self.create_plain(snapshot, &*editable_group(directory)?, name)?)
                }
            };
            let stat = self.enter(Some(snapshot), &parent, name, target.clone(), true)?;
            let node: Arc<Node> = self.node(stat.inode)?;
            Ok((stat, self.add_writer(snapshot, &node, &target, opening, stage)?))
        })
    }

    /// The link that an entry stands for: its own, or for a form that `list=` shows, its dataset's.
    pub(super) fn link_behind(
        &self,
        snapshot: &Snapshot,
        group: &Lineage,
        name: &[u8],
    ) -> Result<Option<Link>> {
        if let Some(link) = tree::link_named(snapshot, group, name)? {
            return Ok(Some(link));
        }
        for stem in self.options.list.iter().filter_map(|form| name.strip_suffix(form.ending())) {
            if let Some(link) = tree::link_named(snapshot, group, stem)?
                && snapshot.follow(&group.found, &link).is_ok_and(|found| found.object.kind == Kind::Dataset)
            {
                return Ok(Some(link));
            }
        }
        Ok(None)
    }

    pub fn unlink(&self, parent: Inode, name: &[u8]) -> Result<()> {
        let parent = self.node(parent)?;
        self.alone(|snapshot, _| {
            let directory = self.target(snapshot, &parent)?;
            if let Target::Attribute(id, name) = tree::child(snapshot, &directory, name)? {
                return attributes::remove(snapshot, id, &name);
            }
            let group = editable_group(directory)?;
            let link = self
                .link_behind(snapshot, &group, name)?
                .ok_or_else(|| Error::refused("a view cannot be removed"))?;
            check_unshared(&group)?;
            self.remove_link(snapshot, &group, &link.name)
        })
    }

    pub fn remove_directory(&self, parent: Inode, name: &[u8]) -> Result<()> {
        let parent = self.node(parent)?;
        self.alone(|snapshot, _| {
            let group = editable_group(self.target(snapshot, &parent)?)?;
            let link = tree::link_named(snapshot, &group, name)?
                .ok_or_else(|| Error::refused("a view cannot be removed"))?;
            let Target::Group(child) = tree::of_link(snapshot, &group, &link) else {
                return Err(Error::quiet(libc::ENOTDIR));
            };
            check_unshared(&group)?;
            if !child.is_alias && snapshot.group(child.id())?.link_count()? > 0 {
                return Err(Error::quiet(libc::ENOTEMPTY));
            }
            self.remove_link(snapshot, &group, &link.name)
        })
    }

    pub(super) fn remove_link(&self, snapshot: &Snapshot, group: &Lineage, name: &[u8]) -> Result<()> {
        // They would keep a removed dataset's space from being freed.
        self.recent.clear();
        snapshot.unlink(group.id(), name)
    }
}

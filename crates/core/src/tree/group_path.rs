//! HDF5's links as directory entries. A graph becomes a tree, and no symlink leads out of it.

use std::iter;
use std::sync::Arc;

use super::hidden::may_be_hidden;
use super::names::{is_holdable, looks_like_alias};
use super::objects::{Broken, DatasetFile, NamedType};
use super::view_names::may_be_view;
use super::{CONTROL, Entry, Group, Role, Scope};
use crate::volume::{Found, ObjectId, Snapshot, components};
use h5fs_base::cancel;
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_base::model::{Kind, Link, LinkTarget};

/// Each level takes a little stack, and a path this deep is far past `PATH_MAX`.
const MAX_DEPTH: usize = 2048;
/// Linux's limit on a symlink's text.
const MAX_TEXT: usize = 4095;

/// A group, and the chain of directories through which it was reached from the root.
#[derive(Debug)]
pub struct GroupPath {
    pub found: Found,
    pub parent: Option<Arc<GroupPath>>,
    /// Whether this directory's name is only one of several for its group.
    pub is_alias: bool,
    /// The name of its link in the parent.
    name: Vec<u8>,
    depth: usize,
}

pub fn root(snapshot: &Snapshot, path: &[u8]) -> Result<Arc<GroupPath>> {
    let found = snapshot.resolve(&snapshot.root()?, path).and_then(|found| match found.object.kind {
        Kind::Group => Ok(found),
        _ => Err(Error::new(ErrorKind::NotADirectory, "it is not a group")),
    });
    let found = found.map_err(|error| error.about(format_args!("root group {}", lossy(path))))?;
    Ok(Arc::new(GroupPath { found, parent: None, is_alias: false, name: Vec::new(), depth: 0 }))
}

fn relative<'a>(up: usize, down: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let parts: Vec<&[u8]> = iter::repeat_n(&b".."[..], up).chain(down).collect();
    if parts.is_empty() { b".".to_vec() } else { parts.join(&b'/') }
}

/// If a symlink's text was made by [`GroupPath::dead_end`], the target that it shows.
pub fn dead_end_target(mut text: &[u8]) -> Option<&[u8]> {
    while let Some(rest) = text.strip_prefix(b"../") {
        text = rest;
    }
    let rest = text.strip_prefix(CONTROL)?;
    rest[rest.iter().take_while(|&&byte| byte == b'~').count()..].strip_prefix(b"/dangling/")
}

impl GroupPath {
    /// The names from the file's root to an entry of this group.
    pub fn path_to(&self, name: &[u8]) -> Vec<Vec<u8>> {
        [&self.found.path[..], &[name.to_vec()]].concat()
    }

    pub fn id(&self) -> ObjectId {
        self.found.object.id
    }

    /// This directory, its parent, and so on to the mount's root.
    pub fn ancestry(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |group_path| group_path.parent.as_deref())
    }

    /// The group that the same names lead to now.
    pub fn find_again(&self, scope: Scope) -> Result<Arc<Self>> {
        let snapshot = scope.snapshot()?;
        let ancestors: Vec<&Self> = self.ancestry().collect();
        ancestors.iter().rev().skip(1).try_fold(root(snapshot, &scope.style.root)?, |parent, old| {
            let link = snapshot.link(parent.id(), &old.name)?.ok_or(Error::not_found())?;
            match of_link(snapshot, &parent, &link).role(scope)? {
                Role::Group(group) => Ok(group),
                _ => Err(Error::quiet(ErrorKind::Stale)),
            }
        })
    }

    /// The text of a symlink that goes where the HDF5 path does, if that is inside the mount.
    fn symlink_for(&self, path: &[u8]) -> Option<Vec<u8>> {
        let names: Vec<&[u8]> = components(path).collect();
        let start = |(up, ancestor): (usize, &Self)| {
            let own = &ancestor.found.path;
            let leads_there =
                own.len() <= names.len() && own.iter().zip(&names).all(|(own, name)| own == name);
            (leads_there && ancestor.id().shares_file_with(self.id())).then_some((up, own.len()))
        };
        let (up, skip) =
            if path.starts_with(b"/") { self.ancestry().enumerate().find_map(start)? } else { (0, 0) };
        let text = relative(up, names[skip..].iter().copied());
        (names[skip..].iter().all(|name| is_holdable(name)) && text.len() <= MAX_TEXT).then_some(text)
    }

    /// The text for a symlink that must dangle: `target` below `.h5fs/dangling/`, which never exists. The
    /// plain path might name a view, or a file outside the mount.
    fn dead_end(&self, snapshot: &Snapshot, target: &[u8]) -> Vec<u8> {
        let mut control = CONTROL.to_vec();
        let root = self.ancestry().last().unwrap_or(self);
        while let Ok(Some(_)) = snapshot.link(root.id(), &control) {
            control.push(b'~');
        }
        let mut text =
            relative(self.depth, [&control[..], b"dangling", target.strip_prefix(b"/").unwrap_or(target)]);
        text.truncate(MAX_TEXT);
        text
    }

    fn dangling(&self, snapshot: &Snapshot, link: &Link, cause: &Error) -> Vec<u8> {
        let inert = |name: &[u8]| {
            name != CONTROL && !may_be_view(name) && !may_be_hidden(name) && !looks_like_alias(name)
        };
        let target = match &link.target {
            LinkTarget::Soft(path) if cause.is_absent() => {
                let plain = self.symlink_for(path).filter(|_| components(path).all(inert));
                return plain.unwrap_or_else(|| self.dead_end(snapshot, path));
            }
            LinkTarget::Soft(path) => path.clone(),
            LinkTarget::External { file, path } => [&file[..], b":", path].concat(),
            LinkTarget::UserDefined(kind) => format!("user-defined-link-{kind}").into(),
            LinkTarget::Hard(_) => Vec::new(),
        };
        let group = self.found.path_text();
        log::warn!("{}/{}: the link dangles: {cause}", group.trim_end_matches('/'), lossy(&link.name));
        self.dead_end(snapshot, &target)
    }
}

pub fn of_link(snapshot: &Snapshot, directory: &Arc<GroupPath>, link: &Link) -> Entry {
    let symlink = |text: Vec<u8>| Entry::Symlink(text.into());
    let is_hard = matches!(link.target, LinkTarget::Hard(_));
    let plain_text = match &link.target {
        LinkTarget::Soft(path) => directory.symlink_for(path),
        _ => None,
    };
    let followed = match cancel::until_outage(|| Ok(snapshot.follow(&directory.found, link))) {
        Ok(followed) => followed,
        // A linked file that is being written fails only this entry, and not the listing that has it.
        Err(busy) if busy.kind() == ErrorKind::Busy => return Entry::file(Broken(busy)),
        Err(outage) => {
            cancel::note_outage(&outage);
            Err(outage)
        }
    };
    let found = match (followed, plain_text) {
        (Ok(found), None) => found,
        (Ok(_), Some(text)) => return symlink(text),
        // A damaged target must not look absent, so the symlink leads to it as usual.
        (Err(error), Some(text)) if error.kind() == ErrorKind::Io => return symlink(text),
        (Err(error), _) if is_hard || error.kind() == ErrorKind::Io => return Entry::file(Broken(error)),
        (Err(error), _) => return symlink(directory.dangling(snapshot, link, &error)),
    };
    of_found(directory, link, found)
}

/// The entry for a link that is shown as its object rather than as a symlink. Only a link back to an ancestor
/// becomes a symlink, to break the cycle.
pub fn of_found(directory: &Arc<GroupPath>, link: &Link, found: Found) -> Entry {
    match found.object.kind {
        Kind::Dataset => Entry::file(DatasetFile(found.object)),
        Kind::Datatype => Entry::file(NamedType(found.object)),
        Kind::Group => match directory.ancestry().position(|ancestor| ancestor.id() == found.object.id) {
            Some(up) => Entry::Symlink(relative(up, []).into()),
            None if directory.depth >= MAX_DEPTH => {
                Entry::file(Broken(Error::io(format!("groups are nested more than {MAX_DEPTH} deep"))))
            }
            None => Entry::directory(Group(Arc::new(GroupPath {
                is_alias: !matches!(link.target, LinkTarget::Hard(_)) || found.object.links > 1,
                found,
                parent: Some(directory.clone()),
                name: link.name.clone(),
                depth: directory.depth + 1,
            }))),
        },
    }
}

//! Going through a file by its hard links. These never leave the file, so no other is opened.

use std::collections::HashSet;
use std::vec;

use super::{ObjectId, ObjectStat, Snapshot};
use crate::catalog::{Kind, Link, LinkTarget, ObjectHandle};
use h5fs_base::cancel;
use h5fs_base::error::Result;

/// Visits every link below a group, depth first. It enters a group only under its first name, which ends cycles and
/// keeps the time linear. It does not recurse, so any depth will do.
///
/// A group that cannot be listed gives an error, and the walk can go on. Cancelling gives an error and ends it.
pub struct Walk<'a> {
    snapshot: &'a Snapshot,
    max_depth: usize,
    /// The group that is entered next.
    entering: Option<ObjectId>,
    /// The open groups, each with the links that are still to come.
    levels: Vec<(ObjectId, ObjectHandle, vec::IntoIter<Link>)>,
    path: Vec<Vec<u8>>,
    /// All groups so far, and the other objects that have several names.
    seen: HashSet<ObjectId>,
}

/// A link that a [`Walk`] has reached.
pub struct Visit {
    pub group: ObjectId,
    pub link: Link,
    /// 1 for a link of the group at which the walk began.
    pub depth: usize,
    /// `None` unless the link is a hard one.
    pub object: Result<Option<ObjectStat>>,
    is_first: bool,
}

impl Visit {
    /// The object, if it is of this kind, can be opened, and has not been reached before.
    pub fn first_of(&self, kind: Kind) -> Option<ObjectId> {
        let object = (*self.object.as_ref().ok()?)?;
        (self.is_first && object.kind == kind).then_some(object.id)
    }
}

impl Snapshot {
    pub fn walk(&self, top: ObjectId) -> Walk<'_> {
        let (levels, path) = Default::default();
        Walk { snapshot: self, max_depth: usize::MAX, entering: Some(top), levels, path, seen: [top].into() }
    }

    /// The objects on a path of hard links: first the one at its end, and last `start`. `None` if a link is missing
    /// or is not a hard one.
    pub fn ancestry(&self, start: ObjectId, names: &[impl AsRef<[u8]>]) -> Result<Option<Vec<ObjectId>>> {
        let (mut objects, mut at) = (vec![start], start);
        for name in names {
            let group = self.object(at)?;
            let target = if group.header()?.kind == Kind::Group { group.link(name.as_ref())? } else { None };
            let Some(LinkTarget::Hard(address)) = target else { return Ok(None) };
            at = self.id_in(at.file, address);
            objects.push(at);
        }
        objects.reverse();
        Ok(Some(objects))
    }
}

impl Walk<'_> {
    pub fn max_depth(self, max_depth: usize) -> Self {
        Self { max_depth, ..self }
    }

    /// Leaves out all below the link that was visited last.
    pub fn skip_below(&mut self) {
        self.entering = None;
    }

    /// The names from the top group to the link that was visited last.
    pub fn path(&self) -> &[Vec<u8>] {
        &self.path
    }

    fn advance(&mut self) -> Result<Option<Visit>> {
        if let Some(id) = self.entering.take().filter(|_| self.levels.len() < self.max_depth) {
            let group = self.snapshot.object(id)?;
            let links = group.links()?.into_iter();
            self.levels.push((id, group, links));
        }
        while let Some((group, handle, links)) = self.levels.last_mut() {
            let (group, Some(link)) = (*group, links.next()) else {
                self.levels.pop();
                continue;
            };
            let header = matches!(link.target, LinkTarget::Hard(_)).then(|| handle.child(&link.name));
            let object = header.transpose().map(|it| it.map(|it| self.snapshot.identify(group.file, it)));
            // Checked after the read, so that a cancelled one is not taken for damage.
            cancel::check().inspect_err(|_| self.levels.clear())?;
            let mut is_first = false;
            if let Ok(Some(ObjectStat { id, kind, links })) = object {
                is_first = (kind != Kind::Group && links == 1) || self.seen.insert(id);
                self.entering = (is_first && kind == Kind::Group).then_some(id);
            }
            let depth = self.levels.len();
            self.path.truncate(depth - 1);
            self.path.push(link.name.clone());
            return Ok(Some(Visit { group, link, depth, object, is_first }));
        }
        Ok(None)
    }
}

impl Iterator for Walk<'_> {
    type Item = Result<Visit>;

    fn next(&mut self) -> Option<Result<Visit>> {
        self.advance().transpose()
    }
}

#[cfg(test)]
mod tests {
    use crate::Runtime;
    use crate::fixture::{Fixture, H5PY};
    use crate::volume::{Access, OpenSpec, Snapshot};
    use h5fs_base::error::lossy;

    #[test]
    fn every_link_is_visited_and_a_group_is_entered_once() {
        let script = "file['a/b/d'], file['soft'] = 1, h5py.SoftLink('/a')
            file['a/up'], file['same'] = file['/'], file['a/b']";
        let file = Fixture::new(H5PY, Access::Read, script);
        let settings = OpenSpec { path: file.beside("file.h5"), ..OpenSpec::default() };
        let snapshot = Snapshot::open(&settings, &Runtime::new(Default::default())).unwrap();
        let paths = |max_depth, skipped: &[u8]| {
            let mut walk = snapshot.walk(snapshot.root().unwrap().object.id).max_depth(max_depth);
            let mut paths = Vec::new();
            while let Some(visit) = walk.next() {
                paths.push(lossy(&walk.path().join(&b'/')).into_owned());
                if visit.unwrap().link.name == skipped {
                    walk.skip_below();
                }
            }
            paths
        };
        assert_eq!(paths(9, b""), ["a", "a/b", "a/b/d", "a/up", "same", "soft"]);
        assert_eq!(paths(1, b""), ["a", "same", "soft"]);
        assert_eq!(paths(9, b"a"), ["a", "same", "same/d", "soft"]);
    }
}

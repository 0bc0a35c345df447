//! `.zarr/` in any group, and each directory and file in it. [`crate::zarr`] says what they hold.

use std::sync::Arc;

use super::base_dir::BaseDir;
use super::listing::looked_up;
use super::{
    Details, Directory, Entry, EntryOps, File, GroupPath, Listing, ObjectIds, Provenance, Role, Scope,
    read_access,
};
use crate::view::Content;
use crate::zarr::{ChildNames, ZarrNode, ZarrStore};
use h5fs_base::error::{Error, ErrorKind, Result};

pub fn find(scope: Scope, dir: &BaseDir, ending: &[u8]) -> Result<Option<Entry>> {
    match (dir, ending) {
        (BaseDir::Group(group), b"") => Ok(Some(Part::root(scope, group.clone())?.entry())),
        _ => Ok(None),
    }
}

/// A node of a Zarr store, with its path. An edit makes a new store, in which the path finds the node again.
#[derive(Clone)]
struct Part {
    group: Arc<GroupPath>,
    /// From the store's root, with a `/` after each name.
    path: String,
    store: Arc<ZarrStore>,
    node: ZarrNode,
}

impl Part {
    fn root(scope: Scope, group: Arc<GroupPath>) -> Result<Self> {
        let store = scope.style.derivations.stores.open(scope.snapshot()?, &group.found);
        Ok(Self { group, path: String::new(), node: store.root(), store })
    }

    fn entry(self) -> Entry {
        if self.node.is_directory() { Entry::directory(self) } else { Entry::file(self) }
    }

    fn child(self, scope: Scope, name: &str) -> Result<Self> {
        let node = self.node.child(&scope.reader()?, name).map_err(never_absent)?.ok_or(Error::not_found())?;
        Ok(Self { path: format!("{}{name}/", self.path), node, ..self })
    }

    fn now(&self, scope: Scope) -> Result<Self> {
        if self.store.version == scope.snapshot()?.version_of_everything() {
            return Ok(self.clone());
        }
        let root = Self::root(scope, self.group.find_again(scope)?)?;
        self.path.split_terminator('/').try_fold(root, |part, name| part.child(scope, name))
    }
}

/// A Zarr reader takes a file that it is told does not exist for fill values.
fn never_absent(error: Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::Unsupported | ErrorKind::NotADirectory | ErrorKind::IsADirectory => {
            error.with_kind(ErrorKind::Io)
        }
        _ => error,
    }
}

impl EntryOps for Part {
    fn depends_on(&self) -> ObjectIds {
        [self.node.object()].into()
    }

    /// An array's shape and the names of its axes depend on its neighbours.
    fn may_rest_on_anything(&self) -> bool {
        true
    }

    fn is_one_of_many(&self) -> bool {
        match &self.node {
            ZarrNode::Chunks(_, indices) => !indices.is_empty(),
            node => matches!(node, ZarrNode::Chunk(..)),
        }
    }

    fn role(&self, _: Scope) -> Result<Role> {
        let id = self.node.object();
        Ok(if self.path.is_empty() { Role::Derived(id) } else { Role::View(Some(id)) })
    }

    /// Not cached on a writable mount: a written chunk changes size when the next commit stores it, and that
    /// changes no version.
    fn details(&self, scope: Scope) -> Result<Details> {
        let details = match self.node {
            ZarrNode::Chunk(..) => Details::of_values(scope, &self.depends_on())?,
            _ => Details::of_objects(scope, &self.depends_on())?,
        };
        Ok(Details { is_settled: !scope.style.is_writable, ..details })
    }
}

impl Directory for Part {
    fn lookup(&self, scope: Scope, name: &[u8]) -> Result<Entry> {
        let name = str::from_utf8(name).map_err(|_| Error::not_found())?;
        Ok(self.now(scope)?.child(scope, name)?.entry())
    }

    fn list(self: Arc<Self>, scope: Scope) -> Result<Box<dyn Listing>> {
        let directory = self.now(scope)?;
        let names = directory.node.names(&scope.reader()?).map_err(never_absent)?;
        Ok(Box::new(Children { directory, names }))
    }

    fn least_size(&self, scope: Scope) -> Result<Option<u64>> {
        self.now(scope)?.node.least_size(&scope.reader()?)
    }

    fn is_zarr(&self) -> bool {
        true
    }
}

impl File for Part {
    /// On a writable mount the caller has to take the size from the content, so that the two agree across a
    /// commit.
    fn size(&self, scope: Scope) -> Result<Option<u64>> {
        Ok(self.now(scope)?.node.size().filter(|_| !scope.style.is_writable))
    }

    fn open(&self, scope: Scope) -> Result<Arc<dyn Content>> {
        self.now(scope)?.node.open(&scope.reader()?, &mut None).map_err(never_absent)
    }

    fn export(&self, scope: Scope) -> Result<(Arc<dyn Content>, Provenance)> {
        let (reader, mut omission) = (scope.reader()?, None);
        let content = self.now(scope)?.node.open(&reader, &mut omission).map_err(never_absent)?;
        Ok((content, Provenance { access: read_access(scope, &reader.used())?, omission }))
    }

    fn is_held_whole(&self) -> bool {
        self.node.size().is_none()
    }
}

struct Children {
    directory: Part,
    names: ChildNames,
}

impl Listing for Children {
    fn count(&self) -> u64 {
        self.names.count()
    }

    fn entries(&self, scope: Scope, n: u64) -> Result<Vec<(Vec<u8>, Entry)>> {
        looked_up(&self.directory, scope, self.names.get(n).into())
    }
}

//! Following links and paths. h5fs does this itself, so that it decides which files are opened.

use super::{ObjectId, ObjectStat, Snapshot};
use crate::catalog::{Kind, Link, LinkTarget};
use h5fs_base::error::{Error, ErrorKind, Result, lossy};

/// As many soft and external links as libhdf5 follows in one path.
const MAX_HOPS: u32 = 16;

/// An object, and a path to it in its own file.
#[derive(Clone, Debug, PartialEq)]
pub struct Found {
    pub object: ObjectStat,
    pub path: Vec<Vec<u8>>,
}

impl Found {
    pub fn path_text(&self) -> String {
        format!("/{}", lossy(&self.path.join(&b'/')))
    }
}

/// The names in an HDF5 path, in which `..` is a name like any other.
pub fn components(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."))
}

impl Snapshot {
    pub fn root(&self) -> Result<Found> {
        self.root_of(0)
    }

    pub(super) fn root_of(&self, file: u32) -> Result<Found> {
        Ok(Found { object: self.identify(file, self.generation.file(file)?.root()?), path: Vec::new() })
    }

    pub fn links(&self, group: ObjectId) -> Result<Vec<Link>> {
        self.group(group)?.links()
    }

    pub fn link(&self, group: ObjectId, name: &[u8]) -> Result<Option<Link>> {
        Ok(self.group(group)?.link(name)?.map(|target| Link { name: name.to_vec(), target }))
    }

    /// The object that a link of `group` leads to.
    pub fn follow(&self, group: &Found, link: &Link) -> Result<Found> {
        self.follow_counting(group, link, &mut 0)
    }

    /// The object at a path, which is absolute or starts at `group`. ENOENT if there is none.
    pub fn resolve(&self, group: &Found, path: &[u8]) -> Result<Found> {
        self.resolve_counting(group, path, &mut 0)
    }

    fn follow_counting(&self, group: &Found, link: &Link, hops: &mut u32) -> Result<Found> {
        let id = group.object.id;
        *hops += u32::from(!matches!(link.target, LinkTarget::Hard(_)));
        if *hops > MAX_HOPS {
            return Err(Error::new(ErrorKind::LinkLoop, "its links form a loop"));
        }
        match &link.target {
            LinkTarget::Hard(_) => Ok(Found {
                object: self.identify(id.file, self.group(id)?.child(&link.name)?),
                path: [&group.path[..], std::slice::from_ref(&link.name)].concat(),
            }),
            LinkTarget::Soft(path) => self.resolve_counting(group, path, hops),
            LinkTarget::External { file, path } => {
                let file = self.generation.linked_file(&*self.generation.file(id.file)?, file)?;
                self.resolve_counting(&self.root_of(file)?, path, hops)
            }
            LinkTarget::UserDefined(kind) => {
                Err(Error::unsupported(format!("it is a user-defined link of kind {kind}")))
            }
        }
    }

    fn resolve_counting(&self, group: &Found, path: &[u8], hops: &mut u32) -> Result<Found> {
        let start = if path.starts_with(b"/") { self.root_of(group.object.id.file)? } else { group.clone() };
        components(path).try_fold(start, |at, name| {
            let link = if at.object.kind == Kind::Group { self.link(at.object.id, name)? } else { None };
            let link = link.ok_or_else(|| {
                Error::new(ErrorKind::NotFound, format!("there is no object {}", lossy(path)))
            })?;
            self.follow_counting(&at, &link, hops)
        })
    }
}

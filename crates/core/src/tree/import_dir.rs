//! `.import/`: a file that is copied into it becomes a dataset or group in the group that holds it.
//!
//! It lists nothing. A file with no importer is an ordinary plain file of the group, and a subdirectory is a
//! group. Those can be looked up here, as `cp -r` and `rsync` look for what they have just made.

use std::sync::Arc;

use super::base_dir::BaseDir;
use super::listing::Names;
use super::{
    Directory, Entry, EntryOps, Existing, GroupPath, Listing, ObjectIds, Role, Scope, link_named, of_link,
};
use crate::array::is_plain;
use crate::import;
use h5fs_base::error::{Error, ErrorKind, Result, lossy};

struct ImportDir {
    group: Arc<GroupPath>,
    existing: Existing,
}

pub fn find(scope: Scope, dir: &BaseDir, ending: &[u8]) -> Result<Option<Entry>> {
    let existing = match ending {
        b"" => Existing::Refuse,
        b".append" => Existing::Append,
        b".replace" => Existing::Replace,
        _ => return Ok(None),
    };
    Ok(match dir {
        BaseDir::Group(group) if scope.style.is_writable => {
            Some(Entry::directory(ImportDir { group: group.clone(), existing }))
        }
        _ => None,
    })
}

impl EntryOps for ImportDir {
    fn depends_on(&self) -> ObjectIds {
        [self.group.id()].into()
    }

    fn role(&self, _: Scope) -> Result<Role> {
        Ok(Role::ImportDir(self.group.clone(), self.existing))
    }
}

impl Directory for ImportDir {
    fn lookup(&self, scope: Scope, name: &[u8]) -> Result<Entry> {
        let snapshot = scope.snapshot()?;
        let link = link_named(snapshot, &self.group, name)?.ok_or(Error::not_found())?;
        let entry = of_link(snapshot, &self.group, &link);
        match entry.role(scope)? {
            Role::Group(group) => Ok(Entry::directory(Self { group, existing: self.existing })),
            _ if import::stem(name).is_some() => Err(Error::not_found()),
            Role::Dataset(object) if is_plain(&*snapshot.dataset(object.id)?) => Ok(entry),
            Role::Link => Ok(entry),
            _ => Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("{} exists, and is no plain file", lossy(name)),
            )),
        }
    }

    fn list(self: Arc<Self>, _: Scope) -> Result<Box<dyn Listing>> {
        Ok(Names::of(self, Vec::new()))
    }
}

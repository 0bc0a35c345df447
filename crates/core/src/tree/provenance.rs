//! What a command has to know of a file beside its bytes: who may read them, and whether they are whole.

use super::Scope;
use crate::volume::ObjectId;
use h5fs_base::error::{Error, Result};
use h5fs_base::model::Kind;
use h5fs_base::read_access::ReadAccess;

#[derive(Default)]
pub struct Provenance {
    /// Who may read all the files that the content was made from.
    pub access: ReadAccess,
    /// Why the content has a mark of an error in the place of some part.
    pub omission: Option<Error>,
}

/// Who may read all the files that hold these objects and their data.
pub fn read_access(scope: Scope, objects: &[ObjectId]) -> Result<ReadAccess> {
    let Some(snapshot) = scope.snapshot else { return Ok(ReadAccess::Everyone) };
    let mut access = ReadAccess::of(snapshot.main().path()).and(snapshot.main().disks().access());
    for &id in objects {
        let object = snapshot.object(id)?;
        if !id.is_in_main_file() {
            access = access.and(ReadAccess::of(object.file().path()));
            scope.style.versions.as_ref().map_or(Ok(()), |versions| versions.admit_file(object.file()))?;
        }
        // A plain file or a directory may have a mode of its own.
        if snapshot
            .status(id)
            .is_ok_and(|status| status.and_then(|it| it.mode).is_some_and(|mode| mode & 0o004 == 0))
        {
            access = ReadAccess::Owner;
        }
        // A dataset that does not open has given no data.
        if object.header().is_ok_and(|header| header.kind == Kind::Dataset)
            && let Ok(dataset) = snapshot.dataset(id)
        {
            access = access.and(dataset.sources_access());
        }
    }
    Ok(access)
}

//! What a command has to know of a file beside its bytes: who may read them, and whether they are whole.

use super::Scope;
use crate::volume::{ObjectId, Snapshot};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::Kind;
use h5fs_base::read_access::ReadAccess;

#[derive(Default)]
pub struct Provenance {
    /// Who may read all the files that the content was made from.
    pub access: ReadAccess,
    /// Why the content has an error marker in place of some part.
    pub omission: Option<Error>,
}

/// Who may read the files that hold these objects and their values. Mounts and commands both go by this.
pub(super) fn access_to_values(snapshot: &Snapshot, objects: &[ObjectId]) -> Result<ReadAccess> {
    let of_object = |&id: &ObjectId| {
        let header = snapshot.object(id).and_then(|object| object.header());
        let is_dataset = header.is_ok_and(|header| header.kind == Kind::Dataset);
        // A dataset that does not open has given no data.
        let sources = is_dataset.then(|| snapshot.dataset(id).ok()).flatten().map(|it| it.sources_access());
        Ok(snapshot.access(id)?.and(sources.unwrap_or_default()))
    };
    objects.iter().map(of_object).collect()
}

/// Who may read a copy of these objects. A mount follows a later `chmod` and a copy does not, so this also looks at
/// the modes that the files and the objects have now.
pub fn read_access(scope: Scope, objects: &[ObjectId]) -> Result<ReadAccess> {
    let Some(snapshot) = scope.snapshot else { return Ok(ReadAccess::Everyone) };
    let mut access = ReadAccess::of(snapshot.main().path()).and(snapshot.main().vfds().access());
    for &id in objects {
        if !id.is_in_main_file() {
            let object = snapshot.object(id)?;
            access = access.and(ReadAccess::of(object.file().path()));
            scope.style.versions.as_ref().map_or(Ok(()), |versions| versions.admit_file(object.file()))?;
        }
        // A plain file or a directory may have a mode of its own.
        if snapshot.status(id).ok().flatten().and_then(|it| it.mode).is_some_and(|mode| mode & 0o004 == 0) {
            access = ReadAccess::Owner;
        }
    }
    Ok(access.and(access_to_values(snapshot, objects)?))
}

#[cfg(test)]
mod tests {
    use crate::fixture::{Fixture, H5PY};
    use crate::volume::Access;

    #[test]
    fn every_view_of_values_is_as_private_as_their_source() {
        let script = "file['own'] = [1, 2]
            file.create_dataset('d', data=[1, 2], external=[(os.path.abspath('raw'), 0, 16)])
            os.chmod('file.h5', 0o644); os.chmod('raw', 0o600)";
        let file = Fixture::new(H5PY, Access::Read, script);
        for view in ["d", "d.csv", "d.decoded.npy", "d.parquet", "d.viridis.png", ".zarr/d/c/0"] {
            assert_eq!(file.mode_mask(view), 0o700, "{view}");
        }
        assert_eq!(file.mode_mask("own.decoded.npy"), 0o777);
    }
}

//! What a node is: its summary and attributes, and what a program has to know to copy or print it.

use super::walk::Node;
use crate::array::{Shared, is_plain};
use crate::tree::{self, Entry, FileKind, Role, Scope, Summary};
use crate::view::{self, Format};
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::model::{Attribute, Class};
use h5fs_base::read_access::ReadAccess;

/// What a file's bytes are, as far as its name does not say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileForm {
    /// A file of a folder, or a plain file inside HDF5.
    Ordinary,
    /// One string, one opaque value or a list of bytes, which may well be the content of a file.
    Blob,
    /// Any other array, in this format.
    Array(Format),
    /// A view that is no array, such as `.info`.
    Other,
}

/// What a program needs to know to copy a directory.
#[derive(Debug)]
pub struct DirectoryInfo {
    /// Who may read the files that it is made from.
    pub access: ReadAccess,
    /// Whether it is an HDF5 file, or is in one.
    pub is_in_hdf5: bool,
    /// Whether it is part of a Zarr store, whose readers take an absent file for fill values.
    pub is_zarr: bool,
}

pub(super) fn access_of(scope: Scope, entry: &Entry) -> Result<ReadAccess> {
    let local = entry.local_path().map(ReadAccess::of).unwrap_or_default();
    Ok(local.and(tree::read_access(scope, &entry.depends_on())?))
}

/// The array that a file shows, and its format. `None` also for a dataset that represents a plain file.
fn shown_array(scope: Scope, role: &Role) -> Result<Option<(Shared, Format)>> {
    match role {
        Role::Dataset(object) if is_plain(&*scope.snapshot()?.dataset(object.id)?) => Ok(None),
        _ => role.array().map(|(recipe, format)| Ok((recipe.array(scope)?, format))).transpose(),
    }
}

impl Node {
    /// An array's type and shape in words, as `h5fs ls -l` shows them. For any other node, `dtype` says what it is.
    pub fn summary(&self) -> Result<Summary> {
        let word = |word: &str| Summary { dtype: word.into(), ..Summary::default() };
        // Asking for its role would open the file.
        if self.0.get()?.is_volume_root {
            return Ok(word("HDF5 file"));
        }
        self.with_entry(|scope, entry| {
            Ok(match (entry.role(scope)?, entry.kind()) {
                (Role::Dataset(object), _) => {
                    let dataset = scope.snapshot()?.dataset(object.id)?;
                    let (handle, shape) = (dataset.handle(), dataset.space().map(|space| space.shape));
                    Summary::new(handle.datatype(), shape.as_deref(), handle.layout().filters())
                }
                (Role::Datatype(object), _) => {
                    word(&tree::type_name(&scope.snapshot()?.object(object.id)?.named_type()?.0))
                }
                (Role::Array(recipe, _), _) => {
                    let array = recipe.array(scope)?;
                    Summary::new(array.datatype(), Some(array.shape()), &[])
                }
                (Role::Group(_), _) => word("group"),
                (Role::Attribute(..), _) => word("attribute"),
                (_, FileKind::Directory) => word("folder"),
                (_, FileKind::Symlink) => word("link"),
                (_, FileKind::File) => word("file"),
            })
        })
    }

    /// The HDF5 attributes, by name. A slice of stored values has its dataset's, and a folder has none.
    pub fn attrs(&self) -> Result<Vec<(Vec<u8>, Attribute)>> {
        self.attr_names()?.into_iter().map(|name| self.attr(&name).map(|value| (name, value))).collect()
    }

    /// The names in [`attrs`](Self::attrs), without reading any value.
    pub fn attr_names(&self) -> Result<Vec<Vec<u8>>> {
        self.with_entry(|scope, entry| match entry.role(scope)?.attribute_source() {
            Some(id) => scope.snapshot()?.object(id)?.attribute_names(),
            None => Ok(Vec::new()),
        })
    }

    /// One of the [`attrs`](Self::attrs), or `NoSuchAttribute`.
    pub fn attr(&self, name: impl AsRef<[u8]>) -> Result<Attribute> {
        let name = name.as_ref();
        let value = self.with_entry(|scope, entry| match entry.role(scope)?.attribute_source() {
            Some(id) if !name.is_empty() && !name.contains(&0) => {
                scope.snapshot()?.object(id)?.attribute(name)
            }
            _ => Ok(None),
        })?;
        value.ok_or(Error::quiet(ErrorKind::NoSuchAttribute))
    }

    /// Whether it is a link of a group, and no view.
    pub fn is_object(&self) -> Result<bool> {
        let role = self.with_entry(|scope, entry| entry.role(scope))?;
        Ok(matches!(role, Role::Group(_) | Role::Dataset(_) | Role::Datatype(_) | Role::Link))
    }

    /// What a file's bytes are.
    pub fn form(&self) -> Result<FileForm> {
        self.with_entry(|scope, entry| {
            let role = entry.role(scope)?;
            let Some((array, format)) = shown_array(scope, &role)? else {
                return Ok(match role {
                    Role::Dataset(_) => FileForm::Ordinary,
                    Role::Attribute(..) => FileForm::Blob,
                    _ if scope.snapshot.is_none() && !entry.as_file()?.may_rest_on_anything() => {
                        FileForm::Ordinary
                    }
                    _ => FileForm::Other,
                });
            };
            let is_blob = match (&array.datatype().class, array.shape()) {
                (Class::Text { .. } | Class::VarText | Class::Opaque { .. }, [] | [1]) => true,
                (Class::Sequence(base), []) => base.size == 1,
                (_, shape) => shape.len() == 1 && array.datatype().size == 1,
            };
            Ok(if is_blob && format == Format::Raw { FileForm::Blob } else { FileForm::Array(format) })
        })
    }

    /// Whether a file's bytes are the binary form of numbers, which mean nothing as text.
    pub fn is_raw_numbers(&self) -> Result<bool> {
        let is_raw = |(array, format): (Shared, _)| format == Format::Raw && view::is_raw_numbers(&*array);
        self.with_entry(|scope, entry| Ok(shown_array(scope, &entry.role(scope)?)?.is_some_and(is_raw)))
    }

    /// See [`DirectoryInfo`].
    pub fn directory_info(&self) -> Result<DirectoryInfo> {
        self.with_entry(|scope, entry| {
            let (is_in_hdf5, is_zarr) = (scope.snapshot.is_some(), entry.as_directory()?.is_zarr());
            Ok(DirectoryInfo { access: access_of(scope, entry)?, is_in_hdf5, is_zarr })
        })
    }

    /// The fewest bytes in all files below a directory, if that is known without a walk.
    pub fn least_size(&self) -> Result<Option<u64>> {
        self.with_entry(|scope, entry| entry.as_directory()?.least_size(scope))
    }
}

//! What an entry is in HDF5's terms, which decides its xattrs and what an edit of it means.

use std::sync::Arc;

use super::{GroupPath, Recipe, Scope};
use crate::view::Format;
use crate::volume::{ObjectId, ObjectStat};
use h5fs_base::error::Error;

/// A kind of entry that is only read needs no role of its own: it is a [`View`](Self::View).
#[derive(Clone, Debug)]
pub enum Role {
    Group(Arc<GroupPath>),
    Dataset(ObjectStat),
    Datatype(ObjectStat),
    /// A link that shows as a symlink, or whose object cannot be opened.
    Link,
    /// An array in a format, under any name but its dataset's own.
    Array(Recipe, Format),
    /// The directory of an object's attributes.
    Attributes(ObjectId),
    Attribute(ObjectId, Vec<u8>),
    /// A file that is being written, and is to become an object of this group. The name is `NAME` for
    /// `NAME.npy`, and the whole file name in `.import/`.
    Import(Arc<GroupPath>, Vec<u8>, ImportKind),
    /// A group's `.import/`.
    ImportDir(Arc<GroupPath>, Existing),
    /// A view that is made from the object as a whole, such as a picture, a `.decoded.json` or a `.tree`.
    Derived(ObjectId),
    /// Anything else, and the object that it is a view of.
    View(Option<ObjectId>),
}

impl Role {
    /// The object that this is, or is a view of.
    pub fn object(&self) -> Option<ObjectId> {
        match self {
            Self::Group(group_path) => Some(group_path.id()),
            Self::Dataset(object) | Self::Datatype(object) => Some(object.id),
            Self::Array(recipe, _) => Some(recipe.object),
            Self::Attributes(id) | Self::Attribute(id, _) | Self::Derived(id) => Some(*id),
            Self::View(of) => *of,
            Self::Link | Self::Import(..) | Self::ImportDir(..) => None,
        }
    }

    /// The array that this file shows, and how.
    pub fn array(&self) -> Option<(Recipe, Format)> {
        match self {
            Self::Dataset(object) => Some((Recipe::dataset(object.id), Format::Raw)),
            Self::Array(recipe, format) => Some((recipe.clone(), *format)),
            _ => None,
        }
    }

    /// Whether this view gives up its name to a new file or directory. It does if people also give such names
    /// to files, as with `data.csv` beside the group `data`, or `w.parquet` beside the dataset `w`.
    pub fn yields(&self) -> bool {
        use Format::*;
        match self {
            Self::Array(recipe, format) if recipe.is_beside_its_dataset() => {
                recipe.is_derived() || !matches!(format, Raw | Npy | Json | Csv | Tsv | Tiff | Png)
            }
            _ => matches!(self, Self::Derived(_) | Self::ImportDir(..)),
        }
    }

    /// Whether an entry still exists though measuring it gave `error`. A damaged dataset does, so that its attributes
    /// can be read, and an impossible view does not. An entry of unknown kind exists only in a listing.
    pub fn exists_despite(&self, scope: Scope, error: &Error, in_listing: bool) -> bool {
        let is_absent = error.is_absent() && (error.is_quiet() || !matches!(self, Self::Dataset(_)));
        !is_absent && (in_listing || (scope.snapshot.is_some() && !matches!(self, Self::Link)))
    }

    /// The object whose attributes are this entry's xattrs. A whole dataset has them in any format.
    pub fn attribute_owner(&self) -> Option<ObjectId> {
        match self {
            Self::Group(_) | Self::Dataset(_) | Self::Datatype(_) => self.object(),
            Self::Array(recipe, _) if recipe.is_whole_dataset() => self.object(),
            _ => None,
        }
    }

    /// The object whose attributes this entry shows as xattrs. A slice of stored values shows those of its dataset,
    /// which say what the values mean.
    pub fn attribute_source(&self) -> Option<ObjectId> {
        match self {
            Self::Array(recipe, Format::Raw | Format::Npy) if recipe.is_stored_slice() => self.object(),
            _ => self.attribute_owner(),
        }
    }
}

/// What an import does if its name is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Existing {
    Refuse,
    Append,
    Replace,
}

/// How a file that is being written becomes an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImportKind {
    /// As `NAME.npy` in a group.
    Npy,
    /// In `.import/`, by its suffix.
    Imported(Existing),
}

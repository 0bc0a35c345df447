//! What each name in the mount stands for. Nothing here has state: a name and its directory give a target.

mod links;
mod names;
mod views;

use std::sync::Arc;

pub use links::{Lineage, of_link, root};
pub use names::{Aliases, LONGEST_NAME, find_real};
pub use views::{Listed, Recipe, child, link_named, split_npy};

use super::FileKind;
use crate::error::Error;
use crate::view::Format;
use crate::volume::{Found, Object, ObjectId};

/// The name, in the root, of the directory with the log and the statistics.
pub const CONTROL: &[u8] = b".h5fs";

#[derive(Clone, Debug)]
pub enum Target {
    Group(Arc<Lineage>),
    Dataset(Object),
    Datatype(Object),
    /// A hard link whose object cannot be opened.
    Broken(Error),
    Symlink(Vec<u8>),
    /// An array in a format.
    View(Recipe, Format),
    Fields(Recipe),
    Frames(Recipe),
    Attributes(ObjectId),
    Attribute(ObjectId, Vec<u8>),
    Info(Found),
    /// `NAME.npy` while it is written: the dataset `NAME` of this group to be.
    Import(Arc<Lineage>, Vec<u8>),
    Control,
    Log,
    Stats,
}

impl Target {
    pub fn kind(&self) -> FileKind {
        match self {
            Self::Group(_) | Self::Fields(_) | Self::Frames(_) | Self::Attributes(_) | Self::Control => {
                FileKind::Directory
            }
            Self::Symlink(_) => FileKind::Symlink,
            _ => FileKind::File,
        }
    }

    /// The object that this is, or is a view of.
    pub fn object(&self) -> Option<ObjectId> {
        match self {
            Self::Group(lineage) => Some(lineage.id()),
            Self::Dataset(object) | Self::Datatype(object) | Self::Info(Found { object, .. }) => {
                Some(object.id)
            }
            Self::View(recipe, _) | Self::Fields(recipe) | Self::Frames(recipe) => Some(recipe.object),
            Self::Attributes(id) | Self::Attribute(id, _) => Some(*id),
            _ => None,
        }
    }

    /// The array that this file shows, and how.
    pub fn array(&self) -> Option<(Recipe, Format)> {
        match self {
            Self::Dataset(object) => Some((Recipe::dataset(object.id), Format::Raw)),
            Self::View(recipe, format) => Some((recipe.clone(), *format)),
            _ => None,
        }
    }

    /// The object whose attributes are this file's xattrs. A whole dataset has them in any format.
    pub fn attribute_owner(&self) -> Option<ObjectId> {
        match self {
            Self::Group(_) | Self::Dataset(_) | Self::Datatype(_) => self.object(),
            Self::View(recipe, _) if recipe.is_whole_dataset() => self.object(),
            _ => None,
        }
    }
}

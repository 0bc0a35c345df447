//! What stored data means, by the conventions of the software that wrote it.
//!
//! Each convention is one file that implements [`Convention`]: it recognises an object, and gives an array. A
//! table is an array of records. Nothing here knows of names in the mount or of formats.

mod anndata;
mod cf;
mod coded;
mod columns;
mod dates;
mod document;
mod labels;
mod long_form;
mod mapped;
mod matlab;
mod nexus;
mod numpy;
mod nwb;
mod object;
mod pandas;
mod pickle;
mod ragged;
pub mod scales;
mod sparse;
mod tenx;
mod whole;

use std::sync::Arc;

pub use cf::{Packer, padded, padding};
pub use labels::{has_labels, select_by_labels};
pub use long_form::long_form;
pub use mapped::{mapped, mapped_in_parallel, retyped};
pub use object::{Object, Reader, each, held, integer, texts};
pub use sparse::sparse_matrix;
pub use whole::{needs_whole, whole_json};

use crate::array::Array;
use crate::error::Result;

pub type Shared = Arc<dyn Array>;

/// In the order in which they are asked. One that fits many files comes after those that fit few.
const CONVENTIONS: &[&dyn Convention] = &[
    // MATLAB
    &matlab::Matlab,
    // pandas
    &pandas::Pandas,
    // AnnData and 10x
    &anndata::AnnData,
    &tenx::TenX,
    // NWB, NeXus and CF
    &nwb::Nwb,
    &nexus::Nexus,
    &cf::Cf,
    // Any dataset with times that h5py or an import has stored
    &numpy::NumpyTimes,
];

/// One axis of an array.
#[derive(Clone, Default)]
pub struct Axis {
    pub name: Option<Vec<u8>>,
    /// Decoded arrays of one axis and of this one's length. The first is its coordinate. Any others are
    /// further labels to select by, as a gene has a name beside its id.
    pub labels: Vec<Shared>,
}

/// Each method gives `None` for an object that does not follow the convention. One that claims to follow it
/// and breaks it gives an error that names the cause: ENOENT where h5fs declines, and EIO for damage.
pub trait Convention: Sync {
    /// For `.info`.
    fn name(&self) -> &'static str;

    /// A dataset as the convention reads it, or the one array or table that a group encodes.
    ///
    /// This reads attributes and small datasets such as labels. The values are read when the array is.
    fn decode(&self, object: &Object) -> Result<Option<Shared>>;

    /// The axes of what [`decode`](Self::decode) gives or, where that is `None`, of the stored dataset.
    fn axes(&self, _object: &Object) -> Result<Option<Vec<Axis>>> {
        Ok(None)
    }

    /// A group's table, where that is not what it decodes to: NXdata decodes to its signal.
    fn table(&self, _group: &Object) -> Result<Option<Shared>> {
        Ok(None)
    }

    /// Appends an object's whole value and returns true, where that is not simply what it decodes to or its members.
    fn write_whole(
        &self,
        _object: &Object,
        _walk: &mut whole::Walk,
        _out: &mut document::Document,
    ) -> Result<bool> {
        Ok(false)
    }
}

/// An object as its convention reads it.
#[derive(Clone)]
pub struct Meaning {
    pub convention: &'static str,
    pub array: Shared,
}

pub fn decode(object: &Object) -> Result<Option<Meaning>> {
    first(|convention| {
        Ok(convention.decode(object)?.map(|array| Meaning { convention: convention.name(), array }))
    })
}

impl Meaning {
    /// Whether a [`Packer`] can store its values again.
    pub fn can_be_packed(&self) -> bool {
        self.convention == cf::Cf.name()
    }
}

pub fn axes(object: &Object) -> Result<Option<Vec<Axis>>> {
    first(|convention| convention.axes(object))
}

/// A group's table where a convention gives it one apart from what it decodes to.
pub fn own_table(group: &Object) -> Result<Option<Meaning>> {
    first(|convention| {
        Ok(convention.table(group)?.map(|array| Meaning { convention: convention.name(), array }))
    })
}

/// The array or table that a group stands for, by a convention or else as columns of one length.
pub fn of_group(group: &Object) -> Result<Meaning> {
    decode(group)?.map_or_else(|| Ok(Meaning { convention: "columns", array: columns::table(group)? }), Ok)
}

/// Whether it has one axis, of records.
pub fn is_table(array: &dyn Array) -> bool {
    array.shape().len() == 1 && matches!(array.datatype().class, crate::model::Class::Compound(_))
}

fn first<T>(ask: impl Fn(&dyn Convention) -> Result<Option<T>>) -> Result<Option<T>> {
    CONVENTIONS
        .iter()
        .find_map(|convention| ask(*convention).map_err(|error| error.about(convention.name())).transpose())
        .transpose()
}

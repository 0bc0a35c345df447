//! What stored data means, by the conventions of the software that wrote it.
//!
//! Each convention is one file that implements [`Decoder`]: it recognises an object, and gives an array. A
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
mod node;
mod nwb;
mod pandas;
mod pickle;
mod ragged;
mod scales;
mod sparse;
mod tenx;
mod whole;

use std::sync::Arc;

pub use labels::{has_labels, select_by_labels};
pub use long_form::long_form;
pub use mapped::mapped;
pub use node::{Node, Reader, each, held, integer, texts};
pub use sparse::sparse_matrix;
pub use whole::{needs_whole, whole_json};

use crate::array::Array;
use crate::error::Result;

pub type Shared = Arc<dyn Array>;

/// In the order in which they are asked. One that fits many files comes after those that fit few.
const DECODERS: &[&dyn Decoder] = &[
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
pub trait Decoder: Sync {
    /// For `.info`.
    fn name(&self) -> &'static str;

    /// A dataset as the convention reads it, or the one array or table that a group encodes.
    ///
    /// This reads attributes and small datasets such as labels. The values are read when the array is.
    fn decode(&self, object: &Node) -> Result<Option<Shared>>;

    /// The axes of what [`decode`](Self::decode) gives or, where that is `None`, of the stored dataset.
    fn axes(&self, _object: &Node) -> Result<Option<Vec<Axis>>> {
        Ok(None)
    }

    /// A group's table, where that is not what it decodes to: NXdata decodes to its signal.
    fn table(&self, _group: &Node) -> Result<Option<Shared>> {
        Ok(None)
    }

    /// Appends an object's whole value and returns true, where that is not simply what it decodes to or its members.
    fn write_whole(
        &self,
        _object: &Node,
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

pub fn decode(object: &Node) -> Result<Option<Meaning>> {
    first(|decoder| Ok(decoder.decode(object)?.map(|array| Meaning { convention: decoder.name(), array })))
}

pub fn axes(object: &Node) -> Result<Option<Vec<Axis>>> {
    first(|decoder| decoder.axes(object))
}

/// A group's table where a convention gives it one apart from what it decodes to.
pub fn own_table(group: &Node) -> Result<Option<Meaning>> {
    first(|decoder| Ok(decoder.table(group)?.map(|array| Meaning { convention: decoder.name(), array })))
}

/// The array or table that a group stands for, by a convention or else as columns of one length.
pub fn of_group(group: &Node) -> Result<Meaning> {
    decode(group)?.map_or_else(|| Ok(Meaning { convention: "columns", array: columns::table(group)? }), Ok)
}

/// Whether it has one axis, of records.
pub fn is_table(array: &dyn Array) -> bool {
    array.shape().len() == 1 && matches!(array.datatype().class, crate::model::Class::Compound(_))
}

fn first<T>(ask: impl Fn(&dyn Decoder) -> Result<Option<T>>) -> Result<Option<T>> {
    DECODERS
        .iter()
        .find_map(|decoder| ask(*decoder).map_err(|error| error.about(decoder.name())).transpose())
        .transpose()
}

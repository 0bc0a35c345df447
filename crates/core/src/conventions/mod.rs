//! What stored data means, by the conventions of the software that wrote it.
//!
//! Each convention is a file or folder here that implements [`Convention`]: it recognises an object, and
//! gives an array. A table is an array of records. Nothing here knows of names in the mount or of formats.
//!
//! A `.decoded` view calls [`decode`], which asks the conventions in turn. Most wrap the stored array in a
//! [`Mapped`](crate::array::Mapped) one, which converts elements as they are read.

mod anndata;
mod cf;
mod coded;
mod columns;
mod dangling;
mod dates;
mod document;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod labels;
mod linear;
mod long_form;
mod matlab;
mod nexus;
mod numpy;
mod nwb;
mod object;
mod odim;
mod pandas;
mod pickle;
mod ragged;
pub mod scales;
mod sparse;
mod tenx;
mod whole_value;

pub use cf::{Packer, padded, padding};
pub use dangling::leads_nowhere;
pub use labels::{has_labels, select_by_labels};
pub use long_form::long_form;
pub use object::{NameInGroup, ObjReader, Object, each, held, integer, real, texts};
pub use sparse::sparse_matrix;
pub use whole_value::whole_json;

use crate::array::Array;
pub use crate::array::Shared;
use document::Document;
use h5fs_base::error::{Error, Result};
use linear::Linear;
use object::{counts, in_column};
use whole_value::ValueWalk;

/// Named arrays of one shape.
pub type Columns = Vec<(Vec<u8>, Shared)>;

/// In the order in which they are tried: the specific ones before the general ones.
const CONVENTIONS: &[&dyn Convention] = &[
    &matlab::Matlab,
    &pandas::Pandas,
    &anndata::AnnData,
    &tenx::TenX,
    &nwb::Nwb,
    &nexus::Nexus,
    &odim::Odim,
    &cf::Cf,
    &numpy::NumpyTimes,
];

/// One axis of an array.
#[derive(Clone, Default)]
pub struct Axis {
    pub name: Option<Vec<u8>>,
    /// Decoded 1-D arrays that are as long as this axis. The first is its coordinate. Any others are further
    /// labels to select by, such as a gene's name beside its id.
    pub labels: Vec<Shared>,
    /// The names of those others, where they are coordinates in their own right.
    pub further_names: Vec<Vec<u8>>,
    pub numbers: AxisTraits,
    /// Whether the array is a table that has the coordinate among its own columns.
    pub is_column: bool,
    /// Why the coordinate that the file gives the axis cannot be used. That fails only what needs it.
    pub fault: Option<Error>,
}

/// What is known of an axis's coordinate, beyond its values.
#[derive(Clone, Copy, Default)]
pub struct AxisTraits {
    /// They are stored as integers, even if a fill value has made them floats.
    pub are_integers: bool,
    /// They are degrees east, so that 360 is 0.
    pub are_longitudes: bool,
    /// They are floats, each above the one before.
    pub are_ascending: bool,
}

/// A coordinate that is not an axis's own, such as the latitude of each pixel of a swath.
#[derive(Clone)]
pub struct Coordinate {
    pub name: Vec<u8>,
    pub values: Shared,
    /// For each axis of `values`, the axis of the array that it lies along.
    pub axes: Vec<usize>,
}

/// Each method gives `None` for an object that does not follow the convention. For one that claims to follow
/// it and cannot be decoded, it gives an error: `Unsupported` for a form that h5fs lacks, and `Io` for damage.
pub trait Convention: Sync {
    /// The convention's name, as `.info` and errors show it.
    fn name(&self) -> &'static str;

    /// A dataset as the convention reads it, or the one array or table that a group encodes.
    ///
    /// This reads attributes and small datasets such as labels. The values are read when the array is.
    fn decode(&self, _object: &Object) -> Result<Option<Shared>> {
        Ok(None)
    }

    /// How the convention scales a dataset's numbers, which is then all that it decodes of them.
    fn scaling(&self, _dataset: &Object) -> Result<Option<Linear>> {
        Ok(None)
    }

    /// The axes of what [`decode`](Self::decode) gives or, where that is `None`, of the stored dataset.
    fn axes(&self, _object: &Object) -> Result<Option<Vec<Axis>>> {
        Ok(None)
    }

    /// Whether a group holds more than what it decodes to, so that its whole value is all its members.
    fn holds_more(&self, _group: &Object) -> Result<bool> {
        Ok(false)
    }

    /// A group's table, where that is not what it decodes to: NXdata decodes to its signal.
    fn table(&self, _group: &Object) -> Result<Option<Shared>> {
        Ok(None)
    }

    /// Appends the object's value for `.decoded.json` and returns true. The default, false, leaves it to
    /// [`ValueWalk`], which writes what the object decodes to, or else a group's members.
    fn write_whole(&self, _object: &Object, _walk: &mut ValueWalk, _out: &mut Document) -> Result<bool> {
        Ok(false)
    }
}

/// A decoded object: its array, and the convention that gave it.
#[derive(Clone)]
pub struct Meaning {
    pub convention: &'static str,
    pub array: Shared,
    scaling: Option<Linear>,
}

pub fn decode(object: &Object) -> Result<Option<Meaning>> {
    first(|convention| {
        let scaling = if object.is_dataset() { convention.scaling(object)? } else { None };
        let array = match &scaling {
            Some(scaling) => Some(scaling.apply(object)?),
            None => convention.decode(object)?,
        };
        Ok(array.map(|array| Meaning { convention: convention.name(), array, scaling }))
    })
}

impl Meaning {
    /// Whether a [`Packer`] can store its values again.
    pub fn can_be_packed(&self) -> bool {
        self.convention == cf::Cf.name() || self.scaling.as_ref().is_some_and(Linear::is_reversible)
    }

    /// The packer for the dataset that has this meaning.
    pub fn packer(&self, dataset: &Object) -> Result<Packer> {
        match &self.scaling {
            _ if !self.can_be_packed() => Err(Error::refused(format!(
                "these values, which {} decodes, cannot be written; write the stored ones, with .stored",
                self.convention
            ))),
            Some(scaling) => Ok(Packer::of_numbers(dataset.array()?, scaling.packing(dataset)?)),
            None => Packer::of(dataset, self.array.datatype()),
        }
    }
}

/// Whether a dataset's stored numbers need unpacking. An invalid scale counts as yes.
pub fn is_packed(dataset: &Object) -> Result<bool> {
    Ok(cf::is_packed(dataset)?
        || cf::has_other_sign(dataset)?
        || scaling(dataset).map_or(true, |it| it.is_some_and(|it| it.is_packed())))
}

fn scaling(dataset: &Object) -> Result<Option<Linear>> {
    first(|convention| convention.scaling(dataset))
}

/// The further coordinates of a dataset, which its table has after its values.
pub fn coordinates(dataset: &Object) -> Result<Vec<Coordinate>> {
    cf::auxiliary(dataset).map_err(|error| named(error, &cf::Cf))
}

/// Fails for a group that has no [stored form](ObjReader::keeps_stored), as its values are put together from several datasets.
pub fn check_stored(group: &Object) -> Result<()> {
    match decode(group)? {
        Some(Meaning { convention, array, .. }) if array.sparse().is_none() && !holds_more(group)? => {
            Err(Error::unsupported(format!(
                "{convention} does not store these values as one array; give .stored to one of the group's datasets"
            )))
        }
        _ => Ok(()),
    }
}

/// See [`Convention::holds_more`].
pub fn holds_more(group: &Object) -> Result<bool> {
    Ok(first(|convention| Ok(convention.holds_more(group)?.then_some(())))?.is_some())
}

pub fn axes(object: &Object) -> Result<Option<Vec<Axis>>> {
    first(|convention| convention.axes(object))
}

/// A group's table, if its convention gives one that is not what it decodes to. See [`Convention::table`].
pub fn own_table(group: &Object) -> Result<Option<Meaning>> {
    first(|convention| {
        let array = convention.table(group)?;
        Ok(array.map(|array| Meaning { convention: convention.name(), array, scaling: None }))
    })
}

/// Where [`own_table`] is a [`long_form`] over the group's [`axes`]: the arrays that it lays out.
pub fn own_columns(group: &Object) -> Result<Option<Columns>> {
    nexus::columns(group).map_err(|error| named(error, &nexus::Nexus))
}

/// The array or table that a group represents, by a convention or else as columns of one length.
pub fn of_group(group: &Object) -> Result<Shared> {
    decode(group)?.map_or_else(|| columns::table(group), |meaning| Ok(meaning.array))
}

/// Whether the array has one axis, and its elements are records.
pub fn is_table(array: &dyn Array) -> bool {
    array.shape().len() == 1 && matches!(array.datatype().class, h5fs_base::model::Class::Compound(_))
}

fn first<T>(ask: impl Fn(&dyn Convention) -> Result<Option<T>>) -> Result<Option<T>> {
    CONVENTIONS
        .iter()
        .find_map(|convention| ask(*convention).map_err(|error| named(error, *convention)).transpose())
        .transpose()
}

/// Prefixes the convention's name, but only once: decoding a group may decode its datasets by the same convention.
fn named(error: Error, convention: &dyn Convention) -> Error {
    let is_named = error.to_string().starts_with(&format!("{}: ", convention.name()));
    if is_named { error } else { error.about(convention.name()) }
}

//! MATLAB 7.3, in which every value has its class in the attribute `MATLAB_class`.
//!
//! Arrays of numbers keep all of MATLAB's axes. A row or column of anything else has one axis, so that a struct
//! array is a table and a cell array of names is a list of them.

mod categories;
mod containers;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod metadata;
mod numbers;
mod objects;
mod tables;
mod text;
mod times;
mod value;

use self::value::{MatKind, MatValue};
use super::document::Document;
use super::whole_value::ValueWalk;
use super::{Convention, Object, Shared, is_table};
use crate::array::InMemory;
use crate::view::{self, Indexer};
use h5fs_base::error::Result;
use h5fs_base::geometry::{Hyperslab, Span};
use h5fs_base::model::{Datatype, Elements};

/// The groups that hold what cells and objects refer to.
const BOOKKEEPING: [&[u8]; 2] = [b"#refs#", b"#subsystem#"];

pub struct Matlab;

impl Convention for Matlab {
    fn name(&self) -> &'static str {
        "MATLAB"
    }

    fn decode(&self, object: &Object) -> Result<Option<Shared>> {
        let Some(value) = MatValue::of(object)? else { return Ok(None) };
        if value.is_one_struct()? {
            return Ok(None);
        }
        let array = array(&value, &mut ValueWalk::default())?;
        Ok(Some(match value.kind {
            MatKind::Numbers | MatKind::Sparse { .. } | MatKind::Char => array,
            MatKind::Cell | MatKind::Struct => as_list(array),
            MatKind::Object if is_table(&*array) => array,
            MatKind::Object | MatKind::Enumeration => squeezed(array),
        }))
    }

    fn table(&self, group: &Object) -> Result<Option<Shared>> {
        match MatValue::of(group)? {
            Some(value) if value.is_one_struct()? => {
                tables::of_one_struct(&value, &mut ValueWalk::default()).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn write_whole(&self, object: &Object, walk: &mut ValueWalk, out: &mut Document) -> Result<bool> {
        if let Some(value) = MatValue::of(object)? {
            return write(&value, walk, out).map(|()| true);
        }
        if !object.found.path.is_empty() {
            return Ok(false);
        }
        let (hidden, variables): (Vec<_>, _) =
            object.names()?.into_iter().partition(|name| BOOKKEEPING.contains(&&name[..]));
        if hidden.is_empty() { Ok(false) } else { walk.write_members(object, variables, out).map(|()| true) }
    }
}

/// The value on MATLAB's axes, without the one along which a string's characters or a table's columns lie.
fn array(value: &MatValue, walk: &mut ValueWalk) -> Result<Shared> {
    match value.kind {
        MatKind::Numbers => numbers::dense(value),
        MatKind::Sparse { rows } => numbers::sparse(value, rows),
        MatKind::Char => text::chars(value),
        MatKind::Enumeration => categories::enumeration(value, walk),
        MatKind::Cell => walk.inside(&value.node, |walk| containers::cells(value, walk)),
        MatKind::Struct => walk.inside(&value.node, |walk| containers::structs(value, walk)),
        MatKind::Object => walk.inside(&value.node, |walk| value.object()?.array(walk)),
    }
}

/// As in MATLAB's `jsonencode`, a 1×1 value other than a cell is bare, and a row or a column is one list.
fn write(value: &MatValue, walk: &mut ValueWalk, out: &mut Document) -> Result<()> {
    let array = match value.kind {
        MatKind::Cell => return containers::write_cells(value, walk, out),
        MatKind::Struct => return containers::write_structs(value, walk, out),
        MatKind::Object => match value.object()? {
            map if map.class == objects::MAP => return tables::write_map(&map, walk, out),
            object => object.array(walk)?,
        },
        _ => array(value, walk)?,
    };
    let shape = match array.shape() {
        [1, 1] => Vec::new(),
        shape => list_shape(shape),
    };
    out.push_values(&array, Hyperslab::whole(array.shape()), &shape)
}

/// One axis for a row, a column or `[]`. Any other shape stays.
fn list_shape(shape: &[u64]) -> Vec<u64> {
    match *shape {
        [1, length] | [length, 1] => vec![length],
        [0, 0] => vec![0],
        _ => shape.to_vec(),
    }
}

/// The array in its [`list_shape`].
fn as_list(array: Shared) -> Shared {
    match *array.shape() {
        [length, 1] => view::select(array, vec![Indexer::Range(Span::dense(0, length)), Indexer::Index(0)]),
        [1, length] => view::select(array, vec![Indexer::Index(0), Indexer::Range(Span::dense(0, length))]),
        [0, 0] => empty(array.datatype().clone(), vec![0]),
        _ => array,
    }
}

/// As [`as_list`], but a 1×1 array becomes a scalar.
fn squeezed(array: Shared) -> Shared {
    match array.shape() {
        [1, 1] => view::select(array, vec![Indexer::Index(0); 2]),
        _ => as_list(array),
    }
}

/// An array with no elements. `shape` has a 0.
fn empty(datatype: Datatype, shape: Vec<u64>) -> Shared {
    InMemory::shared(datatype, &shape, Elements::default())
}

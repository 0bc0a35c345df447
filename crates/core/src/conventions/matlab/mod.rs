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

use self::value::{Kind, Value};
use super::document::Document;
use super::whole::Walk;
use super::{Convention, Object, Shared, is_table};
use crate::array::Memory;
use crate::view::{self, Pick};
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
        let Some(value) = Value::of(object)? else { return Ok(None) };
        if value.is_one_struct()? {
            return Ok(None);
        }
        let array = array(&value, &mut Walk::default())?;
        Ok(Some(match value.kind {
            Kind::Numbers | Kind::Sparse { .. } | Kind::Char => array,
            Kind::Cell | Kind::Struct => as_list(array),
            Kind::Object if is_table(&*array) => array,
            Kind::Object | Kind::Enumeration => squeezed(array),
        }))
    }

    fn table(&self, group: &Object) -> Result<Option<Shared>> {
        match Value::of(group)? {
            Some(value) if value.is_one_struct()? => {
                tables::of_one_struct(&value, &mut Walk::default()).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn write_whole(&self, object: &Object, walk: &mut Walk, out: &mut Document) -> Result<bool> {
        if let Some(value) = Value::of(object)? {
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
fn array(value: &Value, walk: &mut Walk) -> Result<Shared> {
    match value.kind {
        Kind::Numbers => numbers::dense(value),
        Kind::Sparse { rows } => numbers::sparse(value, rows),
        Kind::Char => text::chars(value),
        Kind::Enumeration => categories::enumeration(value, walk),
        Kind::Cell => walk.inside(&value.node, |walk| containers::cells(value, walk)),
        Kind::Struct => walk.inside(&value.node, |walk| containers::structs(value, walk)),
        Kind::Object => walk.inside(&value.node, |walk| value.object()?.array(walk)),
    }
}

/// As in MATLAB's `jsonencode`, a 1×1 value other than a cell is bare, and a row or a column is one list.
fn write(value: &Value, walk: &mut Walk, out: &mut Document) -> Result<()> {
    let array = match value.kind {
        Kind::Cell => return containers::write_cells(value, walk, out),
        Kind::Struct => return containers::write_structs(value, walk, out),
        Kind::Object => match value.object()? {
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
        [length, 1] => view::select(array, vec![Pick::Range(Span::dense(0, length)), Pick::Index(0)]),
        [1, length] => view::select(array, vec![Pick::Index(0), Pick::Range(Span::dense(0, length))]),
        [0, 0] => empty(array.datatype().clone(), vec![0]),
        _ => array,
    }
}

/// As [`as_list`], but a 1×1 array becomes a scalar.
fn squeezed(array: Shared) -> Shared {
    match array.shape() {
        [1, 1] => view::select(array, vec![Pick::Index(0); 2]),
        _ => as_list(array),
    }
}

/// An array with no elements. `shape` has a 0.
fn empty(datatype: Datatype, shape: Vec<u64>) -> Shared {
    Memory::shared(datatype, &shape, Elements::default())
}

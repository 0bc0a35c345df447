//! Storing one value in one element, with errors that name the type.

use super::type_name;
use crate::view::cell::Notation;
use crate::view::{self, excerpt};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::{Class, Datatype, Heap, relocate};

pub fn does_not_fit(value: &[u8], datatype: &Datatype) -> Error {
    Error::invalid(format!("`{}` does not fit {}", excerpt(lossy(value)), type_name(datatype)))
}

/// `out` is one element of zeros.
#[inline]
pub fn store(
    notation: &Notation,
    cell: &[u8],
    datatype: &Datatype,
    out: &mut [u8],
    heap: &mut Heap,
) -> Result<()> {
    notation.store(cell, datatype, out, heap).map_err(|cause| {
        match notation.is_missing(cell.trim_ascii()) && !view::is_string(datatype) {
            true => Error::invalid(format!("{} has no missing value", type_name(datatype))),
            false => cause.about(does_not_fit(cell, datatype)),
        }
    })
}

/// Returns whether the type holds it exactly.
#[inline]
pub fn store_integer(value: i128, datatype: &Datatype, out: &mut [u8]) -> bool {
    let bits = 8 * datatype.size;
    let range = match datatype.class {
        Class::Integer { signed: true, .. } => -(1 << (bits - 1))..1 << (bits - 1),
        Class::Integer { .. } => 0..1 << bits,
        Class::Bool => 0..2,
        Class::Float { .. } => {
            return value as f64 as i128 == value && store_float(value as f64, datatype, out);
        }
        _ => return false,
    };
    match out.len() {
        8 => out.copy_from_slice(&(value as u64).to_ne_bytes()),
        4 => out.copy_from_slice(&(value as u32).to_ne_bytes()),
        2 => out.copy_from_slice(&(value as u16).to_ne_bytes()),
        _ => out.fill(value as u8),
    }
    range.contains(&value)
}

/// Returns whether the type holds it exactly.
pub fn store_float(value: f64, datatype: &Datatype, out: &mut [u8]) -> bool {
    match (&datatype.class, datatype.size) {
        (Class::Float { .. }, 8) => out.copy_from_slice(&value.to_ne_bytes()),
        (Class::Float { .. }, 4) => out.copy_from_slice(&(value as f32).to_ne_bytes()),
        (Class::Integer { .. }, _) => {
            return value.fract() == 0.0 && store_integer(value as i128, datatype, out);
        }
        _ => return false,
    }
    value.is_nan() || view::to_f64(out) == value
}

/// The slow path for any type: parses the value as an attribute's would be.
pub fn store_json(json: &[u8], datatype: &Datatype, out: &mut [u8], heap: &mut Heap) -> Result<()> {
    let mut value = view::parse_attribute(json, datatype, &[])?.elements;
    if value.bytes.len() != out.len() {
        return Err(does_not_fit(json, datatype));
    }
    relocate(datatype, &mut value.bytes, &value.heap, heap);
    out.copy_from_slice(&value.bytes);
    Ok(())
}

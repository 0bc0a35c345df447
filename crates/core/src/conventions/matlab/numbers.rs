//! Numbers and logicals, dense or sparse.

use super::empty;
use super::value::{MatKind, MatValue};
use crate::array::{Sparse, mapped, retyped};
pub use crate::conventions::coded::DOUBLE;
use crate::conventions::coded::booleans;
use crate::conventions::{Shared, real, sparse_matrix};
use crate::view::transposed;
use h5fs_base::error::Result;
use h5fs_base::model::{Class, Datatype, Endian};

/// `None` for a class that is not one of numbers.
pub fn datatype(class: &str) -> Option<Datatype> {
    let whole = |size, signed| Datatype { size, class: Class::Integer { signed, stored: Endian::HOST } };
    Some(match class {
        // "canonical empty" is the `[]` that all unset cells share.
        "double" | "canonical empty" => DOUBLE,
        "single" => Datatype { size: 4, ..DOUBLE },
        "logical" => Datatype { size: 1, class: Class::Bool },
        "int8" | "uint8" => whole(1, class == "int8"),
        "int16" | "uint16" => whole(2, class == "int16"),
        "int32" | "uint32" => whole(4, class == "int32"),
        "int64" | "uint64" => whole(8, class == "int64"),
        _ => return None,
    })
}

pub fn dense(value: &MatValue) -> Result<Shared> {
    let datatype = datatype(&value.class).filter(|_| value.kind == MatKind::Numbers);
    let datatype = datatype.ok_or_else(|| value.damaged("should be numbers"))?;
    match &value.empty_shape {
        Some(shape) => Ok(empty(datatype, shape.clone())),
        None => typed(value, transposed(value.node.array()?)),
    }
}

/// MATLAB's form is SciPy's CSC. A matrix of zeros has only `jc`.
pub fn sparse(value: &MatValue, rows: u64) -> Result<Shared> {
    let part = |name, class| match value.node.get(name)? {
        Some(dataset) => dataset.array(),
        None => Ok(empty(datatype(class).unwrap_or(DOUBLE), vec![0])),
    };
    let starts = value.node.require("jc")?.array()?;
    let columns = starts.shape().first().map_or(0, |length| length.saturating_sub(1));
    let values = typed(value, part("data", &value.class)?)?;
    let stored = Sparse { is_by_rows: false, starts, indices: part("ir", "uint64")?, values };
    sparse_matrix([rows, columns], stored, value.node.reader.engine)
}

/// A logical is stored as a byte, and a complex number as a record.
fn typed(value: &MatValue, stored: Shared) -> Result<Shared> {
    match stored.datatype().class {
        Class::Integer { .. } | Class::Float { .. } if value.class == "logical" => Ok(booleans(stored)),
        Class::Integer { .. } | Class::Float { .. } | Class::Complex { .. } | Class::Bool => Ok(stored),
        _ => complex(stored).ok_or_else(|| value.damaged("holds something other than numbers")),
    }
}

/// NumPy has no complex integers. Those that doubles can hold become doubles, and the others stay records.
fn complex(stored: Shared) -> Option<Shared> {
    let Datatype { size, class: Class::Compound(members) } = stored.datatype().clone() else { return None };
    let part = |name: &[u8]| members.iter().find(|member| member.name == name).cloned();
    let parts = [part(b"real")?, part(b"imag")?];
    let base = parts[0].datatype.clone();
    if members.len() != 2 || parts[1].datatype != base {
        return None;
    }
    let (is_float, part_size, order) = match (&base.class, base.size) {
        (&Class::Float { stored }, 4..) => (true, base.size, stored),
        (&Class::Integer { stored, .. }, ..=4) => (false, DOUBLE.size, stored),
        (Class::Integer { .. }, _) => return Some(stored),
        _ => return None,
    };
    let is_laid_out = is_float && size == 2 * part_size && parts[0].offset == 0;
    let datatype = Datatype { size: 2 * part_size, class: Class::Complex { stored: order } };
    if is_laid_out {
        return Some(retyped(stored, datatype));
    }
    Some(mapped(stored, datatype, move |record, out, _| {
        for (part, out) in parts.iter().zip(out.chunks_exact_mut(part_size)) {
            match part.of(record.bytes) {
                number if is_float => out.copy_from_slice(number),
                number => out.copy_from_slice(&real(&base, number).unwrap_or_default().to_ne_bytes()),
            }
        }
        Ok(())
    }))
}

//! A stored type in words, with what the NumPy type leaves out.

use hdf5_sys::h5t::H5T_class_t::*;
use hdf5_sys::h5t::*;

use super::mapping::{array_shape, base_of, map, member_names, padding};
use super::numbers::float_bits;
use super::{MAX_DEPTH, class_of, size_of};
use crate::hdf5::api;
use crate::hdf5::call::{Id, take_string};
use h5fs_base::error::{Result, lossy};
use h5fs_base::model::{Class, Padding};

pub fn describe(id: &Id) -> Result<String> {
    at_depth(id, 0)
}

fn at_depth(id: &Id, depth: usize) -> Result<String> {
    if depth > MAX_DEPTH {
        return Ok("...".into());
    }
    let (size, base) = (size_of(id), || at_depth(&base_of(id)?, depth + 1));
    Ok(match class_of(id) {
        H5T_INTEGER if api::H5Tget_sign(id.raw()) == H5T_sign_t::H5T_SGN_NONE => {
            number(id, "unsigned integer")?
        }
        H5T_INTEGER => number(id, "integer")?,
        H5T_BITFIELD => number(id, "bitfield")?,
        H5T_TIME => number(id, "time")?,
        H5T_FLOAT => match (size, float_bits(id)?) {
            (2, (5, 10)) | (4, (8, 23)) | (8, (11, 52)) => number(id, "float")?,
            (_, (exponent, fraction)) => {
                format!("{} ({exponent}-bit exponent, {fraction}-bit fraction)", number(id, "float")?)
            }
        },
        H5T_COMPLEX => format!("complex number of {}", base()?),
        H5T_STRING => {
            let variable = api::H5Tis_variable_str(id.raw())? > 0;
            let length = if variable { "variable-length".into() } else { format!("{size}-byte") };
            let padding = match padding(id) {
                Padding::Terminated => "null-terminated",
                Padding::Nuls => "null-padded",
                Padding::Spaces => "space-padded",
            };
            let utf8 = api::H5Tget_cset(id.raw()) == H5T_cset_t::H5T_CSET_UTF8;
            format!("{length} {padding} {} string", if utf8 { "UTF-8" } else { "ASCII" })
        }
        // SAFETY: the library allocates the string for the caller.
        H5T_OPAQUE => match h5_value!(unsafe { take_string(H5Tget_tag(id.raw())) }) {
            tag if tag.is_empty() => format!("{size}-byte opaque"),
            tag => format!("{size}-byte opaque, tagged {}", lossy(&tag)),
        },
        H5T_ENUM => {
            let names = match map(id, depth)?.datatype.class {
                Class::Enum { names, .. } => {
                    names.iter().map(|(name, value)| format!("{} = {value}", lossy(name))).collect()
                }
                Class::Bool => vec!["FALSE = 0".into(), "TRUE = 1".into()],
                _ => member_names(id)?.iter().map(|name| lossy(name).into_owned()).collect(),
            };
            format!("enum of {} {{{}}}", base()?, names.join(", "))
        }
        H5T_COMPOUND => {
            let mut members = Vec::new();
            for (name, n) in member_names(id)?.iter().zip(0..) {
                let (member, offset) =
                    (api::H5Tget_member_type(id.raw(), n)?, api::H5Tget_member_offset(id.raw(), n));
                members.push(format!("{} at {offset}: {}", lossy(name), at_depth(&member, depth + 1)?));
            }
            format!("{size}-byte compound {{{}}}", members.join("; "))
        }
        H5T_ARRAY => format!("array {:?} of {}", array_shape(id)?, base()?),
        H5T_VLEN => format!("sequence of {}", base()?),
        H5T_REFERENCE => match map(id, depth)?.datatype.size {
            super::references::OBJECT => "object reference".into(),
            super::references::REGION => "region reference".into(),
            _ => "reference".into(),
        },
        H5T_NO_CLASS | H5T_NCLASSES => "unknown".into(),
    })
}

fn number(id: &Id, noun: &str) -> Result<String> {
    let (bits, precision) = (8 * size_of(id), api::H5Tget_precision(id.raw()));
    let order = match api::H5Tget_order(id.raw()) {
        _ if bits == 8 => "",
        H5T_order_t::H5T_ORDER_BE => "big-endian ",
        H5T_order_t::H5T_ORDER_VAX => "VAX ",
        _ => "little-endian ",
    };
    if precision == bits {
        return Ok(format!("{bits}-bit {order}{noun}"));
    }
    Ok(format!("{precision}-bit {order}{noun} at bit {} of {bits}", api::H5Tget_offset(id.raw())?))
}

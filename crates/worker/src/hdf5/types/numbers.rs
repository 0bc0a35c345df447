//! Integers and floats: the usual ones as they are, odd ones as the smallest NumPy type that holds them.

use hdf5::globals::*;
use hdf5_sys::h5t::{H5T_class_t, H5T_norm_t, H5T_order_t, H5T_sign_t};

use super::mapping::Part;
use super::{class_of, size_of};
use crate::hdf5::api;
use crate::hdf5::call::Id;
use h5fs_base::error::Result;
use h5fs_base::model::{Class, Datatype, Endian};

/// The floats that NumPy has: bytes, and bits of exponent and of fraction.
const FLOATS: &[(usize, usize, usize)] = &[
    (2, 5, 10),
    (4, 8, 23),
    (8, 11, 52),
    #[cfg(target_arch = "x86_64")]
    (16, 15, 63),
    // Here C's `long double` is IEEE's quadruple precision.
    #[cfg(all(target_os = "linux", any(target_arch = "aarch64", target_arch = "riscv64")))]
    (16, 15, 112),
];

pub fn endian(id: &Id) -> Endian {
    if api::H5Tget_order(id.raw()) == H5T_order_t::H5T_ORDER_BE { Endian::Big } else { Endian::Little }
}

fn in_order(id: Id, endian: Endian) -> Result<Id> {
    let order = if endian == Endian::Big { H5T_order_t::H5T_ORDER_BE } else { H5T_order_t::H5T_ORDER_LE };
    api::H5Tset_order(id.raw(), order)?;
    Ok(id)
}

/// `size` is 1, 2, 4 or 8.
pub fn standard_integer(size: usize, signed: bool, endian: Endian) -> Result<Id> {
    let types = match signed {
        true => [*H5T_STD_I8LE, *H5T_STD_I16LE, *H5T_STD_I32LE, *H5T_STD_I64LE],
        false => [*H5T_STD_U8LE, *H5T_STD_U16LE, *H5T_STD_U32LE, *H5T_STD_U64LE],
    };
    in_order(api::H5Tcopy(types[size.ilog2().min(3) as usize])?, endian)
}

/// `size` is 2, 4, 8 or 16.
pub fn standard_float(size: usize, endian: Endian) -> Result<Id> {
    let id = api::H5Tcopy(match size {
        2 | 4 => *H5T_IEEE_F32LE,
        8 => *H5T_IEEE_F64LE,
        _ => *H5T_NATIVE_LDOUBLE,
    })?;
    if size == 2 {
        api::H5Tset_fields(id.raw(), 15, 10, 5, 0, 10)?;
        api::H5Tset_size(id.raw(), 2)?;
        api::H5Tset_ebias(id.raw(), 15)?;
    }
    in_order(id, endian)
}

/// An integer, a bitfield or a time.
pub fn integer(id: &Id) -> Result<Part> {
    let (class, size, stored) = (class_of(id), size_of(id), endian(id));
    let width = size.next_power_of_two();
    let whole = width == size && api::H5Tget_precision(id.raw()) == 8 * size;
    if width > 8 || (class == H5T_class_t::H5T_TIME && !whole) {
        return Part::opaque(id);
    }
    let signed = match class {
        H5T_class_t::H5T_INTEGER => api::H5Tget_sign(id.raw()) == H5T_sign_t::H5T_SGN_2,
        _ => class == H5T_class_t::H5T_TIME,
    };
    let datatype = Datatype { size: width, class: Class::Integer { signed, stored } };
    if whole {
        return Part::verbatim(id, datatype.class);
    }
    let memory = if class == H5T_class_t::H5T_BITFIELD {
        let types = [*H5T_STD_B8LE, *H5T_STD_B16LE, *H5T_STD_B32LE, *H5T_STD_B64LE];
        in_order(api::H5Tcopy(types[width.ilog2() as usize])?, stored)?
    } else {
        standard_integer(width, signed, stored)?
    };
    Ok(Part { datatype, memory, verbatim: false })
}

/// The bits of a float's exponent and of its fraction, without any explicit leading one.
pub fn float_bits(id: &Id) -> Result<(usize, usize)> {
    let [mut sign, mut exponent_at, mut exponent, mut mantissa_at, mut mantissa] = [0; 5];
    api::H5Tget_fields(
        id.raw(),
        &mut sign,
        &mut exponent_at,
        &mut exponent,
        &mut mantissa_at,
        &mut mantissa,
    )?;
    let implied = api::H5Tget_norm(id.raw()) == H5T_norm_t::H5T_NORM_IMPLIED;
    Ok((exponent, mantissa.saturating_sub(usize::from(!implied))))
}

/// A float of at least `narrowest` bytes.
pub fn float(id: &Id, narrowest: usize) -> Result<Part> {
    let ((exponent, fraction), stored) = (float_bits(id)?, endian(id));
    let bias = api::H5Tget_ebias(id.raw()) as i128;
    let holds = |&&(size, their_exponent, their_fraction): &&(usize, usize, usize)| {
        let their_bias = (1i128 << (their_exponent - 1)) - 1;
        size >= size_of(id).max(narrowest)
            && their_fraction >= fraction
            && exponent <= their_exponent
            && bias <= their_bias
            && (1 << exponent) - 2 - bias <= their_bias
    };
    let Some(&(size, ..)) = FLOATS.iter().find(holds) else { return Part::opaque(id) };
    let memory = standard_float(size, stored)?;
    let verbatim = api::H5Tequal(id.raw(), memory.raw())? > 0;
    Ok(Part { datatype: Datatype { size, class: Class::Float { stored } }, memory, verbatim })
}

//! From a stored type to the model's. An element keeps its size, offsets and padding unless a part of it
//! has to change its width; `H5Tget_native_type` would pad every compound again.

use hdf5::globals::{H5T_STD_REF, H5T_STD_REF_DSETREG, H5T_STD_REF_OBJ};
use hdf5_sys::h5t::H5T_class_t::*;
use hdf5_sys::h5t::*;

use super::{MAX_DEPTH, MAX_SIZE, class_of, numbers, size_of};
use crate::hdf5::api;
use crate::hdf5::call::{Id, c_string, take_string};
use crate::hdf5::space::MAX_AXES;
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{Class, Datatype, Endian, Member, Padding};

/// The fields of [`MappedType`](super::MappedType), for a type or a part of one.
pub struct Part {
    pub datatype: Datatype,
    pub memory: Id,
    pub verbatim: bool,
}

impl Part {
    pub fn verbatim(id: &Id, class: Class) -> Result<Self> {
        Ok(Self { verbatim: true, ..Self::converted(api::H5Tcopy(id.raw())?, class) })
    }

    pub fn opaque(id: &Id) -> Result<Self> {
        Self::verbatim(id, Class::Opaque { numpy: None })
    }

    fn converted(memory: Id, class: Class) -> Self {
        Self { datatype: Datatype { size: size_of(&memory), class }, memory, verbatim: false }
    }
}

pub fn base_of(id: &Id) -> Result<Id> {
    api::H5Tget_super(id.raw())
}

pub fn member_names(id: &Id) -> Result<Vec<Vec<u8>>> {
    let count = api::H5Tget_nmembers(id.raw())? as u32;
    // SAFETY: the library allocates the string for the caller.
    Ok((0..count).map(|n| h5_value!(unsafe { take_string(H5Tget_member_name(id.raw(), n)) })).collect())
}

pub fn array_shape(id: &Id) -> Result<Vec<u64>> {
    let mut shape = [0; MAX_AXES];
    let rank = api::H5Tget_array_dims2(id.raw(), &mut shape)?;
    Ok(shape[..rank as usize].to_vec())
}

pub fn padding(id: &Id) -> Padding {
    match api::H5Tget_strpad(id.raw()) {
        H5T_str_t::H5T_STR_NULLTERM => Padding::Terminated,
        H5T_str_t::H5T_STR_SPACEPAD => Padding::Spaces,
        _ => Padding::Nuls,
    }
}

pub fn map(id: &Id, depth: usize) -> Result<Part> {
    if depth > MAX_DEPTH {
        return Err(Error::io(format!("the datatype is nested more than {MAX_DEPTH} deep")));
    }
    check_size(size_of(id))?;
    let part = match class_of(id) {
        H5T_INTEGER | H5T_BITFIELD | H5T_TIME => numbers::integer(id),
        H5T_FLOAT => numbers::float(id, 2),
        H5T_COMPLEX => complex(id),
        H5T_ENUM => enumeration(id),
        H5T_STRING if api::H5Tis_variable_str(id.raw())? > 0 => {
            Ok(Part::converted(api::H5Tcopy(id.raw())?, Class::VarText))
        }
        H5T_STRING => Part::verbatim(id, Class::Text { stored: padding(id) }),
        H5T_OPAQUE => Part::verbatim(id, Class::Opaque { numpy: numpy_tag(id) }),
        H5T_COMPOUND => compound(id, depth),
        H5T_ARRAY => array(id, depth),
        H5T_VLEN => {
            let base = map(&base_of(id)?, depth + 1)?;
            Ok(Part::converted(
                api::H5Tvlen_create(base.memory.raw())?,
                Class::Sequence(base.datatype.into()),
            ))
        }
        H5T_REFERENCE => {
            let older = [*H5T_STD_REF_OBJ, *H5T_STD_REF_DSETREG];
            let kind = older.into_iter().find(|&kind| api::H5Tequal(id.raw(), kind) == Ok(1));
            Ok(Part::converted(api::H5Tcopy(kind.unwrap_or(*H5T_STD_REF))?, Class::Reference))
        }
        H5T_NO_CLASS | H5T_NCLASSES => Err(Error::io("the datatype is of no known class")),
    }?;
    check_size(part.datatype.size).map(|()| part)
}

fn check_size(size: usize) -> Result<()> {
    match size {
        1..=MAX_SIZE => Ok(()),
        _ => Err(Error::io(format!("the datatype claims {size} bytes; the limit is {MAX_SIZE}"))),
    }
}

/// h5py stores NumPy's dates and durations, and on request any simple type, as opaque data with such a tag.
fn numpy_tag(id: &Id) -> Option<String> {
    // SAFETY: the library allocates the string for the caller.
    let tag = String::from_utf8(h5_value!(unsafe { take_string(H5Tget_tag(id.raw())) })).ok()?;
    let descr = tag.strip_prefix("NUMPY:")?;
    let (kind, rest) = descr.strip_prefix(['<', '>', '|'])?.split_at_checked(1)?;
    let (digits, unit) = rest.split_at(rest.find('[').unwrap_or(rest.len()));
    let width = match kind {
        "M" | "m" if unit.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"[]".contains(&byte)) => 1,
        "S" | "b" | "i" | "u" | "f" | "c" if unit.is_empty() => 1,
        "U" if unit.is_empty() => 4,
        _ => return None,
    };
    (digits.parse::<usize>().ok()?.checked_mul(width)? == size_of(id)).then(|| descr.to_owned())
}

fn complex(id: &Id) -> Result<Part> {
    let base = base_of(id)?;
    let mut half = numbers::float(&base, 4)?;
    // h5py's type for a complex of quadruple floats is `clongdouble`, though it refuses such a float alone.
    if matches!(half.datatype.class, Class::Opaque { .. }) && half.datatype.size == 16 {
        half = Part {
            verbatim: false,
            ..numbers::float(&numbers::standard_float(16, numbers::endian(&base))?, 4)?
        };
    }
    match half.datatype.class {
        Class::Float { stored } if half.verbatim => Part::verbatim(id, Class::Complex { stored }),
        Class::Float { stored } => {
            Ok(Part::converted(api::H5Tcomplex_create(half.memory.raw())?, Class::Complex { stored }))
        }
        _ => Part::opaque(id),
    }
}

fn enumeration(id: &Id) -> Result<Part> {
    let base_id = base_of(id)?;
    let base = numbers::integer(&base_id)?;
    let Class::Integer { signed, stored } = base.datatype.class else { return Part::opaque(id) };
    let wide = numbers::standard_integer(8, signed, Endian::HOST)?;
    let mut names = Vec::new();
    for (n, name) in member_names(id)?.into_iter().enumerate() {
        let mut value = [0u8; 8];
        // SAFETY: the base type has at most 8 bytes.
        h5!(unsafe { H5Tget_member_value(id.raw(), n as u32, value.as_mut_ptr().cast()) })?;
        // SAFETY: the buffers have room for the elements in the wider of the two types.
        h5!(unsafe {
            H5Tconvert(base_id.raw(), wide.raw(), 1, value.as_mut_ptr().cast(), std::ptr::null_mut(), 0)
        })?;
        names.push((
            name,
            if signed { i64::from_ne_bytes(value).into() } else { u64::from_ne_bytes(value).into() },
        ));
    }
    let boolean = names.len() == 2
        && [(b"FALSE".to_vec(), 0), (b"TRUE".to_vec(), 1)].iter().all(|pair| names.contains(pair));
    match (boolean, base.verbatim) {
        (true, true) if base.datatype.size == 1 => Part::verbatim(id, Class::Bool),
        (true, _) => Ok(Part::converted(super::build::boolean()?, Class::Bool)),
        (false, true) => Part::verbatim(id, Class::Enum { signed, stored, names }),
        (false, false) => Ok(Part::converted(base.memory, Class::Enum { signed, stored, names })),
    }
}

fn array(id: &Id, depth: usize) -> Result<Part> {
    let (shape, base) = (array_shape(id)?, map(&base_of(id)?, depth + 1)?);
    let size = (base.datatype.size as u64).saturating_mul(h5fs_base::geometry::element_count(&shape));
    check_size(size as usize)?;
    // SAFETY: the rank is the length of `shape`.
    let memory = h5_id!(unsafe { H5Tarray_create2(base.memory.raw(), shape.len() as u32, shape.as_ptr()) })?;
    let verbatim = base.verbatim && size_of(id) as u64 == size;
    Ok(Part { verbatim, ..Part::converted(memory, Class::Array { shape, base: base.datatype.into() }) })
}

fn compound(id: &Id, depth: usize) -> Result<Part> {
    let (mut members, mut parts) = (Vec::new(), Vec::new());
    for (n, name) in member_names(id)?.into_iter().enumerate() {
        let member = api::H5Tget_member_type(id.raw(), n as u32)?;
        let Part { datatype, memory, verbatim } = map(&member, depth + 1)?;
        members.push(Member { name, offset: api::H5Tget_member_offset(id.raw(), n as u32), datatype });
        parts.push((memory, verbatim, size_of(&member)));
    }
    // Members after one that changes its width move by as much.
    let mut by_offset: Vec<usize> = (0..members.len()).collect();
    by_offset.sort_by_key(|&n| members[n].offset);
    let (mut stored_end, mut end) = (0, 0);
    for n in by_offset {
        let member = &mut members[n];
        let gap = member
            .offset
            .checked_sub(stored_end)
            .filter(|_| member.offset.saturating_add(parts[n].2) <= size_of(id));
        let gap = gap.ok_or_else(|| Error::io("the members of a compound overlap, or lie outside it"))?;
        (stored_end, member.offset) = (member.offset + parts[n].2, end + gap);
        end = member.offset + member.datatype.size;
    }
    let mut size = end + size_of(id) - stored_end;
    let mut verbatim = parts.iter().all(|part| part.1);
    let complex = complex_order(&members);
    if complex.is_some() {
        let half = members[0].datatype.size;
        verbatim &= (members[0].offset, members[1].offset, size) == (0, half, 2 * half);
        (members[0].offset, members[1].offset, size) = (0, half, 2 * half);
    }
    let memory = if verbatim { api::H5Tcopy(id.raw())? } else { api::H5Tcreate(H5T_COMPOUND, size)? };
    for (member, (part, ..)) in members.iter().zip(&parts).filter(|_| !verbatim) {
        let name = c_string(&member.name)?;
        api::H5Tinsert(memory.raw(), &name, member.offset, part.raw())?;
    }
    let class = complex.map_or(Class::Compound(members), |stored| Class::Complex { stored });
    Ok(Part { verbatim, ..Part::converted(memory, class) })
}

/// h5py stores a complex number as a compound of `r` and `i`.
fn complex_order(members: &[Member]) -> Option<Endian> {
    let [real, imaginary] = members else { return None };
    let Class::Float { stored } = real.datatype.class else { return None };
    (real.name == b"r"
        && imaginary.name == b"i"
        && real.datatype == imaginary.datatype
        && real.datatype.size >= 4)
        .then_some(stored)
}

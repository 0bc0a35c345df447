//! Single elements and their types as text: JSON, decimal numbers and NumPy's `descr`.

mod decoded;
mod descr;
mod float;
mod json;
mod numpy_time;
mod time;

pub use crate::array::ElemRef;
pub use decoded::present;
pub use descr::{descr, descr_literal, order_mark, tuple};
pub use float::{Binary, Float, non_finite, to_f64, write_float};
pub use json::{Nesting, attribute_bytes, empty_lists, stored_attribute_bytes, write_json};
pub use numpy_time::NumpyTime;
pub use time::write_time;

use h5fs_base::geometry::element_count;
use h5fs_base::model::{Class, Datatype, Decoded, Endian, Heap};

/// An integer of 1, 2, 4 or 8 bytes.
#[inline]
pub fn integer(bytes: &[u8], signed: bool) -> i128 {
    let bits = bits(bytes) as u64;
    let unused = 64 - 8 * bytes.len() as u32;
    if signed { ((bits << unused) as i64 >> unused).into() } else { bits.into() }
}

/// A number of 1, 2, 4, 8 or 16 bytes.
#[inline]
fn bits(bytes: &[u8]) -> u128 {
    match bytes.len() {
        1 => bytes[0].into(),
        2 => bytemuck::pod_read_unaligned::<u16>(bytes).into(),
        4 => bytemuck::pod_read_unaligned::<u32>(bytes).into(),
        8 => bytemuck::pod_read_unaligned::<u64>(bytes).into(),
        _ => bytemuck::pod_read_unaligned(bytes),
    }
}

/// The inverse of [`bits`].
pub fn store_bits(bits: u128, out: &mut [u8]) {
    out.copy_from_slice(&bits.to_le_bytes()[..out.len()]);
    if Endian::HOST == Endian::Big {
        out.reverse();
    }
}

/// h5py can store fixed strings as opaque data with a tag, and reads those back as strings.
#[inline]
pub fn is_string(datatype: &Datatype) -> bool {
    match &datatype.class {
        Class::Opaque { numpy: Some(tag) } => tag.starts_with("|S"),
        class => matches!(class, Class::Text { .. } | Class::VarText),
    }
}

/// The bytes of a string, fixed or variable, without padding; `None` for any other type.
#[inline]
pub fn string<'a>(datatype: &Datatype, element: &'a [u8], heap: &'a Heap) -> Option<&'a [u8]> {
    is_string(datatype).then(|| match datatype.class {
        Class::VarText => heap.get(element),
        _ => &element[..element.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)],
    })
}

/// The name of an enum's value, if it has one.
pub fn enum_name<'a>(datatype: &'a Datatype, element: &[u8]) -> Option<&'a [u8]> {
    let Class::Enum { signed, names, .. } = &datatype.class else { return None };
    let value = integer(element, *signed);
    names.iter().find(|(_, named)| *named == value).map(|(name, _)| &name[..])
}

/// The offset and type of each leaf of an element.
pub fn leaves(datatype: &Datatype) -> Vec<(usize, &Datatype)> {
    let mut leaves = Vec::new();
    datatype.for_each_leaf(0, &mut |offset, leaf| leaves.push((offset, leaf)));
    leaves
}

/// The number of leaves in an element: parts that are neither compounds nor arrays.
pub fn leaf_count(datatype: &Datatype) -> u64 {
    match &datatype.class {
        Class::Compound(members) => members.iter().map(|member| leaf_count(&member.datatype)).sum(),
        Class::Array { shape, base } => element_count(shape).saturating_mul(leaf_count(base)),
        _ => 1,
    }
}

/// Whether the type, or any type inside it, passes a test.
pub fn contains(datatype: &Datatype, test: fn(&Class) -> bool) -> bool {
    test(&datatype.class)
        || match &datatype.class {
            Class::Compound(members) => members.iter().any(|member| contains(&member.datatype, test)),
            Class::Array { base, .. } | Class::Sequence(base) | Class::Decoded(Decoded::Nullable(base)) => {
                contains(base, test)
            }
            _ => false,
        }
}

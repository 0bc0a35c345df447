//! Decoded values in the types that NumPy has, on their way to raw bytes, `.npy` and pictures.
//!
//! A category becomes its label. A missing value becomes NaN, NaT or an empty string, so integers and booleans
//! that may be missing become floats. Times stay as they are, since they are NumPy's already.

use crate::array::{Array, InMemory, Mapped, retyped};
use crate::view::Shared;
use crate::view::value::{Binary, ElemRef, Float, contains, integer, present, store_bits};
use h5fs_base::geometry::element_count;
use h5fs_base::model::{Class, Datatype, Decoded, Elements, Endian, Heap, Member, NOT_A_TIME, relocate};

pub fn lowered(array: Shared) -> Shared {
    let (from, to) = (array.datatype().clone(), lowered_type(array.datatype()));
    if !converts(&from) {
        return if from == to { array } else { retyped(array, to) };
    }
    Mapped::by_run(array, to.clone(), move |run, heap, out, new_heap| {
        out.fill(0);
        lower_each(&from, run, heap, &to, out, new_heap);
        Ok(())
    })
    .shared()
}

/// The type and shape of [`lowered`], for checks on a borrowed array. It has no elements to read.
pub fn lowered_outline(array: &dyn Array) -> InMemory {
    InMemory {
        datatype: lowered_type(array.datatype()),
        shape: array.shape().to_vec(),
        elements: Elements::default(),
    }
}

/// Whether lowering changes the bytes, and not only the type.
fn converts(datatype: &Datatype) -> bool {
    contains(datatype, |class| match class {
        Class::Decoded(Decoded::Nullable(base)) => !matches!(base.class, Class::Float { .. }),
        other => matches!(other, Class::Decoded(Decoded::Category(_))),
    })
}

pub fn lowered_type(datatype: &Datatype) -> Datatype {
    let nullable = |base: &Datatype| match base.class {
        // As xarray reads netCDF's enums.
        Class::Enum { .. } if base.size <= 2 => {
            Datatype { size: size_of::<f32>(), class: Class::Float { stored: Endian::HOST } }
        }
        Class::Integer { .. } | Class::Enum { .. } | Class::Bool => {
            Datatype { size: size_of::<f64>(), class: Class::Float { stored: Endian::HOST } }
        }
        _ => lowered_type(base),
    };
    match &datatype.class {
        Class::Decoded(Decoded::Category(labels)) => nullable(&labels.datatype),
        Class::Decoded(Decoded::Nullable(base)) => nullable(base),
        Class::Sequence(base) => {
            Datatype { size: datatype.size, class: Class::Sequence(lowered_type(base).into()) }
        }
        _ => map_parts(datatype, converts(datatype), lowered_type),
    }
}

/// Converts the members of a compound, or the base of an array type. `is_repacked` leaves no padding.
pub fn map_parts(datatype: &Datatype, is_repacked: bool, map: impl Fn(&Datatype) -> Datatype) -> Datatype {
    match &datatype.class {
        Class::Compound(members) => {
            let mut end = 0usize;
            let members = members.iter().map(|member| {
                let datatype = map(&member.datatype);
                let offset = if is_repacked { end } else { member.offset };
                end = end.saturating_add(datatype.size);
                Member { name: member.name.clone(), offset, datatype }
            });
            let class = Class::Compound(members.collect());
            Datatype { size: if is_repacked { end } else { datatype.size }, class }
        }
        Class::Array { shape, base } => {
            let base = Box::new(map(base));
            let size = base.size.saturating_mul(element_count(shape) as usize);
            Datatype { size, class: Class::Array { shape: shape.clone(), base } }
        }
        _ => datatype.clone(),
    }
}

/// `out` is zeroed, and has room for as many elements of the type `to` as `bytes` has of `from`.
fn lower_each(
    from: &Datatype,
    bytes: &[u8],
    heap: &Heap,
    to: &Datatype,
    out: &mut [u8],
    new_heap: &mut Heap,
) {
    for (element, out) in bytes.chunks_exact(from.size).zip(out.chunks_exact_mut(to.size)) {
        match present(from, element, heap) {
            Some(value) => lower(value, to, out, new_heap),
            None => write_missing(to, out),
        }
    }
}

fn lower(ElemRef { datatype, bytes, heap }: ElemRef, to: &Datatype, out: &mut [u8], new_heap: &mut Heap) {
    match (&datatype.class, &to.class) {
        (Class::Compound(members), Class::Compound(targets)) => {
            for (member, Member { offset, datatype: to, .. }) in members.iter().zip(targets) {
                let out = &mut out[*offset..][..to.size];
                lower_each(&member.datatype, member.of(bytes), heap, to, out, new_heap);
            }
        }
        (Class::Array { base, .. }, Class::Array { base: to, .. }) => {
            lower_each(base, bytes, heap, to, out, new_heap);
        }
        (Class::Sequence(base), Class::Sequence(to)) => {
            let items = heap.get(bytes);
            let mut lowered = vec![0; items.len() / base.size * to.size];
            lower_each(base, items, heap, to, &mut lowered, new_heap);
            out[..Heap::SLOT].copy_from_slice(&new_heap.push(&lowered));
        }
        (Class::Integer { signed, .. } | Class::Enum { signed, .. }, Class::Float { .. }) => {
            let number = integer(bytes, *signed);
            let number = if *signed { number as i64 as f64 } else { number as u64 as f64 };
            match to.size {
                4 => out.copy_from_slice(&(number as f32).to_ne_bytes()),
                _ => out.copy_from_slice(&number.to_ne_bytes()),
            }
        }
        (Class::Bool, Class::Float { .. }) => out.copy_from_slice(&f64::from(bytes[0] != 0).to_ne_bytes()),
        _ => {
            out.copy_from_slice(bytes);
            if to.is_variable() {
                relocate(to, out, heap, new_heap);
            }
        }
    }
}

/// Writes the NaN or NaT of a missing value. `out` is zeroed, which is already an empty string.
fn write_missing(datatype: &Datatype, out: &mut [u8]) {
    let nan = |size| Binary::of_size(size).encode(false, Float::NaN).unwrap_or_default();
    let write_nan = |float: &mut [u8]| store_bits(nan(float.len()), float);
    datatype.for_each_leaf(0, &mut |offset, leaf| {
        let out = &mut out[offset..][..leaf.size];
        match leaf.class {
            Class::Float { .. } => write_nan(out),
            Class::Complex { .. } => out.chunks_exact_mut(leaf.size / 2).for_each(write_nan),
            Class::Decoded(_) => out.copy_from_slice(&NOT_A_TIME.to_ne_bytes()),
            _ => {}
        }
    });
}

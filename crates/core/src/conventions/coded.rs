//! Values that are stored as codes (categories, booleans, masked and fill values), and the types they decode to.

use std::sync::Arc;

use super::{Shared, held, real};
use crate::array::{Array, ElemRef, Keep, Mapped, mapped, read_fixed, zeroed_elements};
use crate::view;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::Hyperslab;
use h5fs_base::model::{Class, Datatype, Decoded, Elements, Endian, Heap, Labels};

pub const DOUBLE: Datatype = Datatype { size: 8, class: Class::Float { stored: Endian::HOST } };

pub fn nullable(base: Datatype) -> Datatype {
    Decoded::Nullable(base.into()).into()
}

pub fn text_type(may_miss: bool) -> Datatype {
    if may_miss { nullable(Datatype::VAR_TEXT) } else { Datatype::VAR_TEXT }
}

/// As in pandas, the code -1 is missing. Reading any other that is outside the categories fails.
pub fn categorical(codes: Shared, categories: &Shared, is_ordered: bool) -> Result<Shared> {
    let code_type = codes.datatype().clone();
    if !matches!(code_type.class, Class::Integer { .. }) || categories.shape().len() != 1 {
        return Err(Error::io("a categorical needs integer codes, and categories on one axis"));
    }
    let (labels, renumbered) = present_labels(categories, is_ordered)?;
    let signed = matches!(code_type.class, Class::Integer { signed: true, .. });
    let renumber = match code_type.size {
        1 => renumber::<1>,
        2 => renumber::<2>,
        4 => renumber::<4>,
        _ => renumber::<8>,
    };
    let datatype = Decoded::Category(labels.into()).into();
    Ok(Mapped::by_run(codes, datatype, move |codes, _, out, _| renumber(codes, signed, &renumbered, out))
        .shared())
}

/// With the size of a code known to the compiler, this takes a few instructions for each.
fn renumber<const N: usize>(codes: &[u8], signed: bool, numbers: &[i32], out: &mut [u8]) -> Result<()> {
    for (code, out) in codes.as_chunks::<N>().0.iter().zip(out.as_chunks_mut().0) {
        let number = match view::integer(code, signed) {
            -1 => -1,
            code => *usize::try_from(code).ok().and_then(|code| numbers.get(code)).ok_or_else(|| {
                Error::io(format!("the code {code} is outside the {} categories", numbers.len()))
            })?,
        };
        *out = i32::to_ne_bytes(number);
    }
    Ok(())
}

/// The categories that are not missing themselves, and each stored category's number among those, or -1.
fn present_labels(categories: &Shared, is_ordered: bool) -> Result<(Labels, Vec<i32>)> {
    let stored = held(categories)?;
    let datatype = match &stored.datatype.class {
        Class::Decoded(Decoded::Nullable(base)) => (**base).clone(),
        _ => stored.datatype.clone(),
    };
    let mut bytes = Vec::new();
    let mut renumbered = Vec::new();
    for category in stored.iter() {
        let (value, mask) = category.split_at(datatype.size);
        let is_nan = matches!(datatype.class, Class::Float { .. }) && view::to_f64(value).is_nan();
        if is_nan || mask == [1] {
            renumbered.push(-1);
        } else {
            renumbered.push((bytes.len() / datatype.size) as i32);
            bytes.extend_from_slice(value);
        }
    }
    let elements = Elements { bytes, heap: stored.elements.heap };
    Ok((Labels { datatype, elements, is_ordered }, renumbered))
}

/// Numbers as booleans, which are true unless they are 0.
pub fn booleans(stored: Shared) -> Shared {
    mapped(stored, Datatype { size: 1, class: Class::Bool }, |number, out, _| {
        out[0] = real(number.datatype, number.bytes).is_some_and(|number| number != 0.0).into();
        Ok(())
    })
}

/// Strings that are missing where they equal one of `fills`.
pub fn masked_strings(strings: Shared, fills: Vec<Vec<u8>>) -> Shared {
    let datatype = nullable(strings.datatype().clone());
    mapped(strings, datatype, move |ElemRef { datatype, bytes, heap }, out, new_heap| {
        match view::string(datatype, bytes, heap).unwrap_or_default() {
            text if fills.iter().any(|fill| fill == text) => out[datatype.size] = 1,
            text if datatype.is_variable() => out[..Heap::SLOT].copy_from_slice(&new_heap.push(text)),
            _ => out[..datatype.size].copy_from_slice(bytes),
        }
        Ok(())
    })
}

/// Integers, booleans or strings that are missing where `mask` is true.
pub fn masked(values: Shared, mask: Shared) -> Result<Shared> {
    let base = values.datatype().clone();
    if !matches!(base.class, Class::Integer { .. } | Class::Bool | Class::Text { .. } | Class::VarText) {
        return Err(Error::io("values with a mask must be integers, booleans or strings"));
    }
    if !matches!(mask.datatype(), Datatype { size: 1, class: Class::Bool | Class::Integer { .. } }) {
        return Err(Error::io("the mask does not hold booleans"));
    }
    if mask.shape() != values.shape() {
        let (mask, values) = (mask.shape(), values.shape());
        return Err(Error::io(format!("the mask has the shape {mask:?}, and the values {values:?}")));
    }
    Ok(Arc::new(Masked { values, mask, datatype: nullable(base) }))
}

struct Masked {
    values: Shared,
    mask: Shared,
    datatype: Datatype,
}

impl Array for Masked {
    fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    fn shape(&self) -> &[u64] {
        self.values.shape()
    }

    fn tiling(&self) -> Vec<u64> {
        self.values.tiling()
    }

    fn sources(&self, slab: &Hyperslab) -> Vec<(&dyn Array, Hyperslab)> {
        vec![(&*self.values, slab.clone()), (&*self.mask, slab.clone())]
    }

    fn elements(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        let values = self.values.elements(slab, keep)?;
        let mask = read_fixed(&*self.mask, slab, keep)?;
        let size = self.values.datatype().size;
        let mut bytes = zeroed_elements(self, slab)?.bytes;
        let stored = values.bytes.chunks_exact(size).zip(mask.bytes);
        for (element, (value, is_missing)) in bytes.chunks_exact_mut(size + 1).zip(stored) {
            match is_missing {
                0 => element[..size].copy_from_slice(value),
                _ => element[size] = 1,
            }
        }
        Ok(Elements { bytes, heap: values.heap })
    }
}

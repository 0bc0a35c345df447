//! Columns that are stored in two parts: codes with their categories, and values with a mask.

use std::sync::Arc;

use super::{Shared, held, mapped};
use crate::array::{Array, Keep, read_fixed};
use crate::view;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::Hyperslab;
use h5fs_base::memory::zeroed;
use h5fs_base::model::{Class, Datatype, Decoded, Elements, Labels};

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
    Ok(mapped(codes, Decoded::Category(labels.into()).into(), move |codes, out, _| {
        renumber(&codes.bytes, signed, &renumbered, out)
    }))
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
    for category in stored.elements.bytes.chunks_exact(stored.datatype.size) {
        let (value, mask) = category.split_at(datatype.size);
        let is_nan = matches!(datatype.class, Class::Float { .. }) && view::to_f64(value).is_nan();
        if is_nan || mask == [1] {
            renumbered.push(-1);
        } else {
            renumbered.push((bytes.len() / datatype.size) as i32);
            bytes.extend_from_slice(value);
        }
    }
    Ok((
        Labels { datatype, elements: Elements { bytes, heap: stored.elements.heap }, is_ordered },
        renumbered,
    ))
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
    Ok(Arc::new(Masked { values, mask, datatype: Decoded::Nullable(base.into()).into() }))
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

    fn grain(&self) -> Vec<u64> {
        self.values.grain()
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()> {
        self.elements(slab, keep).map(|elements| out.copy_from_slice(&elements.bytes))
    }

    fn elements(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        let values = self.values.elements(slab, keep)?;
        let mask = read_fixed(&*self.mask, slab, keep)?;
        let size = self.values.datatype().size;
        let mut bytes = zeroed(slab.count().saturating_mul(size as u64 + 1))?;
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

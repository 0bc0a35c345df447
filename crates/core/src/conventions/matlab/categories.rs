//! `categorical` and enumerations, which are both codes for names.

use std::sync::Arc;

use super::numbers;
use super::objects::ClassInstance;
use super::value::MatValue;
use crate::array::mapped;
use crate::conventions::whole_value::ValueWalk;
use crate::conventions::{Shared, counts, held, integer};
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::element_count;
use h5fs_base::model::{Class, Datatype, Decoded, Elements, Labels};

/// Codes count from 1, and 0 is `<undefined>`.
pub fn categorical(object: &ClassInstance, walk: &mut ValueWalk) -> Result<Shared> {
    let names = object.require("categoryNames")?.strings(walk)?;
    labelled(&object.require("codes")?, 1, &names, object.flag("isOrdinal")?)
}

/// An enumeration is stored as a struct, which refers to its members' names by their numbers in the
/// subsystem's metadata.
pub fn enumeration(value: &MatValue, walk: &mut ValueWalk) -> Result<Shared> {
    let numbers = counts(&held(&numbers::dense(&value.required_field("ValueNames")?)?)?);
    let numbers = numbers.ok_or_else(|| value.damaged("has no numbers for its names"))?;
    let metadata = &value.subsystem()?.metadata;
    let name = |number: u64| {
        let name = metadata.name(number.try_into().unwrap_or(u32::MAX))?;
        walk.charge(name.len() as u64).map(|()| name.into())
    };
    let names = numbers.into_iter().map(name).collect::<Result<Vec<_>>>()?;
    labelled(&value.required_field("ValueIndices")?, 0, &names, false)
}

/// `first` is the code of the first name.
fn labelled(stored: &MatValue, first: i128, names: &[Vec<u8>], is_ordered: bool) -> Result<Shared> {
    let mut elements = Elements::default();
    for name in names {
        let slot = elements.heap.push(name);
        elements.bytes.extend(slot);
    }
    let labels = Labels { datatype: Datatype::VAR_TEXT, elements, is_ordered };
    let codes = numbers::dense(stored)?;
    if !matches!(codes.datatype().class, Class::Integer { .. }) && element_count(codes.shape()) > 0 {
        return Err(stored.damaged("should be integer codes"));
    }
    let count = names.len() as i128;
    Ok(mapped(codes, Decoded::Category(Arc::new(labels)).into(), move |code, out, _| {
        let code = integer(code.datatype, code.bytes).unwrap_or_default();
        if !(0..first + count).contains(&code) {
            return Err(Error::io(format!("the code {code} is outside the {count} categories")));
        }
        out.copy_from_slice(&((code - first) as i32).to_ne_bytes());
        Ok(())
    }))
}

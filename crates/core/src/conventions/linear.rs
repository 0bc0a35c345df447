//! Numbers that a convention scales: `(stored + shift) * scale + offset`, as doubles.

use super::cf::{Packing, numbers_in};
use super::coded::nullable;
use super::{Object, Shared, held};
use crate::array::{InMemory, Keep, Mapped};
use crate::view;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Hyperslab, element_count};
use h5fs_base::model::{Class, Datatype};

#[derive(Clone)]
pub struct Linear {
    /// The stored values that mark a missing one.
    pub fills: Vec<f64>,
    /// Marks further missing values. It may be a detector's pixel mask, whose upper 16 bits are only tags.
    pub mask: Option<Term>,
    pub shift: Term,
    pub scale: Term,
    pub offset: Term,
}

/// A number, which is multiplied by an array if it differs from element to element.
#[derive(Clone)]
pub struct Term {
    pub number: f64,
    /// Doubles, in the shape of the scaled dataset.
    pub each: Option<Shared>,
}

impl From<f64> for Term {
    fn from(number: f64) -> Self {
        Self { number, each: None }
    }
}

impl Term {
    /// The values of the dataset `terms`, for an array of this shape. They are one for all, or lie along the axes
    /// from `first_axis` on.
    pub fn of(terms: &Object, first_axis: usize, shape: &[u64]) -> Result<Self> {
        let (path, values) = (terms.found.path_text(), terms.array()?);
        if element_count(values.shape()) == 1 {
            return one_number(&held(&values)?, &path).map(Self::from);
        }
        let axes: Vec<usize> = (first_axis..).take(values.shape().len()).collect();
        if !shape.get(first_axis..).is_some_and(|rest| rest.starts_with(values.shape())) {
            let own = values.shape();
            return Err(
                terms.damaged(format!("has the shape {own:?}, which does not fit the values' {shape:?}"))
            );
        }
        let doubles = Packing::linear(terms, 1.0, -0.0, &[])?.unpack(values);
        Ok(Self { number: 1.0, each: Some(view::broadcast(doubles, &axes, shape)) })
    }

    fn is(&self, number: f64) -> bool {
        self.each.is_none() && self.number == number
    }
}

/// An attribute that has to be one finite number, which may be written as text.
pub fn number(object: &Object, name: &str) -> Result<Option<f64>> {
    let subject = || format!("the attribute {name} of {}", object.found.path_text());
    object.attribute(name)?.map(|value| one_number(&value, &subject())).transpose()
}

pub fn one_number(value: &InMemory, subject: &str) -> Result<f64> {
    match numbers_in(value).as_deref() {
        Some([number]) if number.as_f64().is_finite() => Ok(number.as_f64()),
        _ => Err(Error::io(format!("{subject} is not one finite number"))),
    }
}

impl Default for Linear {
    fn default() -> Self {
        Self { fills: Vec::new(), mask: None, shift: 0.0.into(), scale: 1.0.into(), offset: 0.0.into() }
    }
}

impl Linear {
    /// `None` if it changes no value, so that the dataset keeps its type.
    pub fn if_needed(self) -> Option<Self> {
        (self.is_packed() || !self.fills.is_empty() || self.mask.is_some()).then_some(self)
    }

    pub fn is_packed(&self) -> bool {
        !(self.shift.is(0.0) && self.scale.is(1.0) && self.offset.is(0.0))
    }

    /// Whether one [`Packing`] can express it, so that values can be packed again.
    pub fn is_reversible(&self) -> bool {
        [&self.shift, &self.scale, &self.offset].iter().all(|term| term.each.is_none()) && self.mask.is_none()
    }

    /// Only if it [is reversible](Self::is_reversible).
    pub fn packing(&self, dataset: &Object) -> Result<Packing> {
        let mut packing = Packing::linear(dataset, self.scale.number, self.offset.number, &self.fills)?;
        packing.shift = if self.shift.is(0.0) { -0.0 } else { self.shift.number };
        Ok(packing)
    }

    pub fn apply(&self, dataset: &Object) -> Result<Shared> {
        if super::cf::is_packed(dataset)? {
            return Err(Error::io(
                "the dataset also has scale_factor or add_offset, so its scale is in doubt",
            ));
        }
        if self.is_reversible() && self.shift.is(0.0) {
            return Ok(self.packing(dataset)?.unpack(dataset.array()?));
        }
        let doubles = Packing::linear(dataset, 1.0, -0.0, &self.fills)?.unpack(dataset.array()?);
        let datatype = match doubles.datatype().clone() {
            plain @ Datatype { class: Class::Float { .. }, .. } if self.mask.is_some() => nullable(plain),
            datatype => datatype,
        };
        let Self { mask, shift, scale, offset, .. } = self.clone();
        let operands =
            mask.iter().chain([&shift, &scale, &offset]).filter_map(|term| term.each.clone()).collect();
        let scaled = Mapped::in_place(doubles, datatype, move |slab, out| {
            if let Some(mask) = &mask {
                let masked = |value, bits: f64| if bits as i64 & 0xffff == 0 { value } else { f64::NAN };
                combine(mask, slab, out, masked)?;
            }
            combine(&shift, slab, out, |value, shift| value + shift)?;
            combine(&scale, slab, out, |value, scale| value * scale)?;
            combine(&offset, slab, out, |value, offset| value + offset)
        });
        Ok(scaled.with_operands(operands).shared())
    }
}

/// Whether numbers of this type can be scaled.
pub fn is_real(datatype: &Datatype) -> bool {
    matches!(datatype.class, Class::Integer { .. } | Class::Enum { .. } | Class::Float { .. } | Class::Bool)
}

fn combine(term: &Term, slab: &Hyperslab, out: &mut [u8], by: impl Fn(f64, f64) -> f64) -> Result<()> {
    let values = out.as_chunks_mut().0.iter_mut();
    let update = |value: &mut [u8; 8], term| *value = by(f64::from_ne_bytes(*value), term).to_ne_bytes();
    match &term.each {
        None => values.for_each(|value| update(value, term.number)),
        Some(each) => {
            let each = each.elements(slab, Keep::All)?.bytes;
            let terms = each.as_chunks().0.iter().map(|&each| term.number * f64::from_ne_bytes(each));
            values.zip(terms).for_each(|(value, term)| update(value, term));
        }
    }
    Ok(())
}

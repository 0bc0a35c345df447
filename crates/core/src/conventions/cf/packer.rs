//! The reverse of decoding: from a value as CF reads it to the element that is stored.
//!
//! Decoding may round, and shows several stored values as missing, so packing cannot always restore an
//! element. One that already decodes to the new value is therefore kept as it is.

use super::number::Number;
use super::packing::Packing;
use super::strings::StringCoding;
use super::times::Timing;
use super::{Sense, padded, sense};
use crate::conventions::coded::{DOUBLE, nullable};
use crate::conventions::{Object, Shared};
use crate::view::{self, ElemRef};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{Class, Datatype, Elements};

pub struct Packer {
    /// The stored elements, in the shape of the decoded array.
    pub stored: Shared,
    /// The type of the values that it takes. Times are text, as only the calendar can tell what a date means.
    pub datatype: Datatype,
    kind: Kind,
}

enum Kind {
    Same,
    Strings(StringCoding),
    Booleans,
    Numbers(Packing),
    Times(Timing),
}

impl Packer {
    /// For a dataset that CF decodes as the type `decoded`.
    pub fn of(variable: &Object, decoded: &Datatype) -> Result<Self> {
        let mut stored = padded::pad(variable, variable.array()?)?;
        let kind = match stored.datatype().class {
            Class::Text { .. } | Class::VarText => {
                stored = super::strings::joined(variable, stored)?;
                Kind::Strings(StringCoding::of(variable, stored.datatype())?)
            }
            Class::Integer { .. } | Class::Enum { .. } | Class::Float { .. } => {
                let packing = Packing::of(variable, stored.datatype())?;
                match sense(variable, &stored)? {
                    Sense::Dates(time_units) => {
                        Kind::Times(Timing::of_dates(packing.for_times(), time_units))
                    }
                    Sense::Durations(step, _) => Kind::Times(Timing::of_durations(packing.for_times(), step)),
                    Sense::Booleans => Kind::Booleans,
                    Sense::Numbers if stored.datatype() == decoded && !packing.is_packed() => Kind::Same,
                    Sense::Numbers => Kind::Numbers(packing),
                }
            }
            _ => Kind::Same,
        };
        let datatype = match (&kind, &decoded.class) {
            (Kind::Times(_), _) => nullable(Datatype::VAR_TEXT),
            // A float of 32 bits would round a value before it is packed.
            (Kind::Numbers(packing), _) if packing.is_packed() => nullable(DOUBLE),
            _ => decoded.clone(),
        };
        Ok(Self { stored, datatype, kind })
    }

    /// For numbers that another convention scales.
    pub fn of_numbers(stored: Shared, packing: Packing) -> Self {
        Self { stored, datatype: nullable(DOUBLE), kind: Kind::Numbers(packing) }
    }

    /// Appends the stored element for the value `new`. `old` is the element that it replaces, if any.
    pub fn pack(&self, new: ElemRef, old: Option<ElemRef>, out: &mut Elements) -> Result<()> {
        let value = view::present(new.datatype, new.bytes, new.heap);
        let text = value.and_then(|value| view::string(value.datatype, value.bytes, value.heap));
        let datatype = self.stored.datatype();
        let number = |value: ElemRef| Number::of(value.datatype, value.bytes);
        let packed = match &self.kind {
            Kind::Same => {
                new.append_to(out);
                return Ok(());
            }
            Kind::Strings(coding) => return coding.pack(text, old, datatype, out),
            Kind::Booleans => {
                let is_true = new.bytes != [0];
                let is_same = old.and_then(number).is_some_and(|old| (old.as_f64() != 0.0) == is_true);
                (!is_same).then(|| Number::Integer(is_true.into()).element(datatype)).transpose()?
            }
            Kind::Numbers(packing) => {
                let value = value.and_then(number);
                let is_same = old.is_some_and(|old| packing.shows(old.bytes, value));
                (!is_same).then(|| packing.pack(value)).transpose()?
            }
            Kind::Times(timing) => timing.pack(text, old.map(|old| old.bytes))?,
        };
        match (packed, old) {
            (Some(element), _) => out.bytes.extend(element),
            (None, Some(old)) => old.append_to(out),
            (None, None) => return Err(Error::io("internal error: an element that does not exist was kept")),
        }
        Ok(())
    }
}

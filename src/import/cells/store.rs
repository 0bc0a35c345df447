//! One value into one element. What does not fit is an error, and is never cut or wrapped.

use std::borrow::Cow;

use super::notation::{is_missing, with_point};
use super::{Notation, type_name};
use crate::error::{Error, Result, lossy};
use crate::model::{Class, Datatype, Heap, rehome};
use crate::view::{self, excerpt, parse_time, store_time, tick_of};

pub fn does_not_fit(value: &[u8], datatype: &Datatype) -> Error {
    Error::invalid(format!("`{}` does not fit {}", excerpt(lossy(value)), type_name(datatype)))
}

impl Notation {
    /// `out` is one element of zeros. Decimal digits are rounded to the nearest float.
    #[inline]
    pub fn store(&self, cell: &[u8], datatype: &Datatype, out: &mut [u8], heap: &mut Heap) -> Result<()> {
        if let Class::Text { .. } | Class::VarText = datatype.class {
            return store_text(cell, datatype, out, heap);
        }
        let cell = cell.trim_ascii();
        let cell = if self.is_named_missing(cell) { b"" } else { cell };
        let plain = self.plain(cell).unwrap_or_default();
        let is_stored = match datatype.class {
            Class::Integer { .. } => integer(&plain).is_some_and(|value| store_integer(value, datatype, out)),
            Class::Float { .. } => store_decimal(&plain, datatype, out),
            _ => false,
        };
        if is_stored { Ok(()) } else { self.store_rare(cell, &plain, datatype, out, heap) }
    }

    fn store_rare(
        &self,
        cell: &[u8],
        plain: &[u8],
        datatype: &Datatype,
        out: &mut [u8],
        heap: &mut Heap,
    ) -> Result<()> {
        let truth = [&b"false"[..], b"true"].iter().position(|word| cell.eq_ignore_ascii_case(word));
        let plain = if self.has_decimal_commas { with_point(plain).into() } else { Cow::from(plain) };
        let is_stored = match (&datatype.class, truth) {
            (Class::Bool | Class::Integer { .. } | Class::Float { .. }, Some(truth)) => {
                store_integer(truth as i128, datatype, out)
            }
            (Class::Float { .. }, _) if is_missing(cell) => {
                store_float(f64::NAN, datatype, out) || store_json(b"NaN", datatype, out, heap).is_ok()
            }
            (Class::Float { .. }, _) if matches!(datatype.size, 4 | 8) => {
                store_decimal(&plain, datatype, out)
            }
            (Class::Complex { .. }, _) if is_missing(cell) => {
                store_json(b"[NaN,NaN]", datatype, out, heap).is_ok()
            }
            (Class::Integer { .. } | Class::Float { .. }, _) => {
                store_json(&plain, datatype, out, heap).is_ok()
            }
            (Class::Opaque { .. }, _) if tick_of(datatype).is_some() => match parse_time(cell) {
                Some(time) => store_time(Some(time.nanoseconds), datatype, out),
                None => is_missing(cell) && store_time(None, datatype, out),
            },
            (Class::Opaque { .. }, _) => hex::decode_to_slice(cell, out).is_ok(),
            _ => store_json(cell, datatype, out, heap).is_ok(),
        };
        match is_stored {
            true => Ok(()),
            false if is_missing(cell) => {
                Err(Error::invalid(format!("{} has no missing value", type_name(datatype))))
            }
            false => Err(does_not_fit(cell, datatype)),
        }
    }
}

#[inline]
fn integer(text: &[u8]) -> Option<i128> {
    let (sign, digits) = match text {
        [b'-', digits @ ..] => (-1, digits),
        [b'+', digits @ ..] | digits => (1, digits),
    };
    if !(1..=19).contains(&digits.len()) {
        return str::from_utf8(text).ok()?.parse().ok();
    }
    let magnitude = digits
        .iter()
        .try_fold(0u64, |number, byte| byte.is_ascii_digit().then(|| number * 10 + u64::from(byte - b'0')))?;
    Some(sign * i128::from(magnitude))
}

/// Returns false for an integer that the float cannot hold exactly, and for a number that overflows.
#[inline]
fn store_decimal(text: &[u8], datatype: &Datatype, out: &mut [u8]) -> bool {
    let (value, precision) = match datatype.size {
        _ if text.is_empty() => return false,
        8 => {
            let Ok(value) = fast_float2::parse::<f64, _>(text) else { return false };
            out.copy_from_slice(&value.to_ne_bytes());
            (value, f64::MANTISSA_DIGITS)
        }
        4 => {
            let Ok(value) = fast_float2::parse::<f32, _>(text) else { return false };
            out.copy_from_slice(&value.to_ne_bytes());
            (value.into(), f32::MANTISSA_DIGITS)
        }
        _ => return false,
    };
    value.abs() < (1u64 << precision) as f64
        || (value.is_finite() && integer(text).is_none_or(|exact| exact == value as i128))
        || (!value.is_finite() && !text.iter().any(u8::is_ascii_digit))
}

/// Returns whether the type holds it exactly.
#[inline]
pub fn store_integer(value: i128, datatype: &Datatype, out: &mut [u8]) -> bool {
    let bits = 8 * datatype.size;
    let range = match datatype.class {
        Class::Integer { signed: true, .. } => -(1 << (bits - 1))..1 << (bits - 1),
        Class::Integer { .. } => 0..1 << bits,
        Class::Bool => 0..2,
        Class::Float { .. } => {
            return value as f64 as i128 == value && store_float(value as f64, datatype, out);
        }
        _ => return false,
    };
    match out.len() {
        8 => out.copy_from_slice(&(value as u64).to_ne_bytes()),
        4 => out.copy_from_slice(&(value as u32).to_ne_bytes()),
        2 => out.copy_from_slice(&(value as u16).to_ne_bytes()),
        _ => out.fill(value as u8),
    }
    range.contains(&value)
}

/// Returns whether the type holds it exactly.
pub fn store_float(value: f64, datatype: &Datatype, out: &mut [u8]) -> bool {
    match (&datatype.class, datatype.size) {
        (Class::Float { .. }, 8) => out.copy_from_slice(&value.to_ne_bytes()),
        (Class::Float { .. }, 4) => out.copy_from_slice(&(value as f32).to_ne_bytes()),
        (Class::Integer { .. }, _) => {
            return value.fract() == 0.0 && store_integer(value as i128, datatype, out);
        }
        _ => return false,
    }
    value.is_nan() || view::to_f64(out) == value
}

/// `out` is one element of zeros.
#[inline]
pub fn store_text(text: &[u8], datatype: &Datatype, out: &mut [u8], heap: &mut Heap) -> Result<()> {
    match datatype.class {
        Class::VarText => out[..Heap::SLOT].copy_from_slice(&heap.push(text)),
        _ if text.len() <= out.len() => out[..text.len()].copy_from_slice(text),
        _ => return Err(does_not_fit(text, datatype)),
    }
    Ok(())
}

/// The slow path for any type: parses the value as an attribute's would be.
pub fn store_json(json: &[u8], datatype: &Datatype, out: &mut [u8], heap: &mut Heap) -> Result<()> {
    let mut value = view::parse_attribute(json, datatype, &[])?.elements;
    if value.bytes.len() != out.len() {
        return Err(does_not_fit(json, datatype));
    }
    rehome(datatype, &mut value.bytes, &value.heap, heap);
    out.copy_from_slice(&value.bytes);
    Ok(())
}

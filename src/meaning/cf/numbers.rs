//! Masking and unpacking: `_Unsigned`, `_FillValue`, `missing_value`, `scale_factor` and `add_offset`.

use std::ops::{Add, Mul};
use std::sync::Arc;

use bytemuck::{Pod, bytes_of, pod_read_unaligned};

use super::leave_out;
use crate::array::Engine;
use crate::error::{Error, Result};
use crate::meaning::{Object, Shared, each, integer, mapped, mapped_in_parallel, retyped};
use crate::model::{Class, Datatype, Decoded, Elements, Endian};
use crate::view::{parse_rounded_float, store_integer, to_f64};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Integer(i128),
    Float(f64),
}

impl Number {
    /// `None` unless the element is an integer or a float.
    pub fn of(datatype: &Datatype, element: &[u8]) -> Option<Self> {
        match datatype.class {
            Class::Float { .. } => Some(Self::Float(to_f64(element))),
            _ => integer(datatype, element).map(Self::Integer),
        }
    }

    pub fn as_f64(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    fn as_integer(self) -> Option<i128> {
        match self {
            Self::Integer(value) => Some(value),
            Self::Float(value) => (value.fract() == 0.0).then_some(value as i128),
        }
    }

    /// The number as an element of a type. A float type rounds it, and an integer type refuses a fraction.
    pub fn element(self, datatype: &Datatype) -> Result<Element> {
        let mut element = Element::from_elem(0, datatype.size);
        let value = self.as_f64();
        match (&datatype.class, datatype.size) {
            (Class::Float { .. }, 8) => element.copy_from_slice(&value.to_ne_bytes()),
            (Class::Float { .. }, 4) if (value as f32).is_normal() => {
                element.copy_from_slice(&(value as f32).to_ne_bytes());
            }
            (Class::Float { .. }, _) => parse_rounded_float(&format!("{value:e}"), &mut element)?,
            _ => {
                let whole =
                    self.as_integer().ok_or_else(|| Error::invalid(format!("{value} is not a whole number")));
                store_integer(whole?, is_signed(datatype), &mut element)?;
            }
        }
        Ok(element)
    }
}

/// One stored number.
pub type Element = smallvec::SmallVec<[u8; 16]>;

/// `scale_factor` or `add_offset`.
#[derive(Clone, Copy)]
struct Factor {
    value: f64,
    is_single: bool,
}

/// What a variable's attributes say of its numbers.
pub struct Packing {
    /// The stored type, with the sign that `_Unsigned` gives it.
    datatype: Datatype,
    /// The values that stand for a missing one.
    fills: Vec<Number>,
    scale: Option<Factor>,
    offset: Option<Factor>,
    engine: Arc<Engine>,
}

/// The counts of a time variable, before they are made dates or durations. NaN and `fills` are missing.
pub struct Counts {
    pub array: Shared,
    pub fills: Vec<Number>,
}

impl Packing {
    pub fn of(variable: &Object, stored: &Datatype) -> Result<Self> {
        let mut datatype = stored.clone();
        let mut fills = fills_in(variable, "_FillValue")?;
        if let Class::Integer { signed, .. } = &mut datatype.class
            && let Some(unsigned) = variable.text("_Unsigned")?
        {
            let was_signed = *signed;
            match &unsigned.to_ascii_lowercase()[..] {
                b"true" => *signed = false,
                b"false" => *signed = true,
                _ => leave_out(variable, "_Unsigned is neither true nor false"),
            }
            if *signed != was_signed {
                fills.iter_mut().for_each(|fill| *fill = with_sign(*fill, *signed, stored.size));
            }
        }
        fills.extend(fills_in(variable, "missing_value")?);
        if !matches!(stored.class, Class::Float { .. }) {
            fills.retain(|fill| !fill.as_f64().is_nan());
        }
        fills.dedup();
        // If either is unusable, both are dropped, as applying only one would give wrong values.
        let (scale, offset) = match (factor(variable, "scale_factor")?, factor(variable, "add_offset")?) {
            (Ok(scale), Ok(offset)) => (scale, offset),
            (Err(name), _) | (_, Err(name)) => {
                leave_out(
                    variable,
                    format_args!("it cannot be unpacked, as {name} is not one finite number"),
                );
                (None, None)
            }
        };
        Ok(Self { datatype, fills, scale, offset, engine: variable.reader.engine.clone() })
    }

    pub fn is_packed(&self) -> bool {
        self.scale.is_some() || self.offset.is_some()
    }

    fn signed(&self, stored: Shared) -> Shared {
        if *stored.datatype() == self.datatype { stored } else { retyped(stored, self.datatype.clone()) }
    }

    /// Whether xarray gives `float32`, rather than `float64`.
    fn is_single(&self) -> bool {
        let is_float = matches!(self.datatype.class, Class::Float { .. });
        match (self.scale, self.offset) {
            (Some(scale), Some(offset)) => {
                scale.is_single && offset.is_single && (is_float || self.datatype.size != 4)
            }
            (None, Some(_)) => false,
            (Some(scale), None) => scale.is_single,
            (None, None) => self.datatype.size <= if is_float { 4 } else { 2 },
        }
    }

    /// The values as counts of time. Integers stay whole unless they are packed, as a double cannot hold
    /// every count of nanoseconds.
    pub fn counts(self, stored: Shared) -> Counts {
        match self.is_packed() {
            true => Counts { array: self.floats(stored, float(self.is_single())), fills: Vec::new() },
            false => Counts { array: self.signed(stored), fills: self.fills },
        }
    }

    /// The array masked and unpacked, or `stored` itself if there is nothing to do.
    pub fn unpack(self, stored: Shared) -> Shared {
        let plain = float(self.is_single());
        let nullable = Decoded::Nullable(plain.clone().into()).into();
        let is_float = matches!(self.datatype.class, Class::Float { .. });
        match (self.is_packed(), self.fills.is_empty()) {
            (false, true) => self.signed(stored),
            (true, true) => self.floats(stored, plain),
            (false, false) if !is_float && self.datatype.size == 8 => self.long_integers(stored),
            (false, false)
                if plain.size == self.datatype.size && self.fills.iter().all(|it| it.as_f64().is_nan()) =>
            {
                retyped(stored, nullable)
            }
            (_, false) => self.floats(stored, nullable),
        }
    }

    /// Masks 64-bit integers with a flag rather than making them floats, which would lose digits.
    fn long_integers(self, stored: Shared) -> Shared {
        let signed = is_signed(&self.datatype);
        let base = Datatype { size: 8, class: Class::Integer { signed, stored: Endian::HOST } };
        let fills: Vec<i128> = self.fills.iter().filter_map(|fill| fill.as_integer()).collect();
        mapped(
            stored,
            Decoded::Nullable(base.into()).into(),
            move |Elements { bytes: source, .. }, out, _| {
                for (source, out) in source.as_chunks::<8>().0.iter().zip(out.as_chunks_mut::<9>().0) {
                    out[..8].copy_from_slice(source);
                    out[8] = fills.contains(&crate::view::integer(source, signed)).into();
                }
                Ok(())
            },
        )
    }

    /// Unpacks to floats, with a loop that is compiled for the stored type.
    fn floats(&self, stored: Shared, datatype: Datatype) -> Shared {
        let is_float = matches!(self.datatype.class, Class::Float { .. });
        match (is_float, is_signed(&self.datatype), self.datatype.size) {
            (true, _, 4) => self.floats_from::<f32>(stored, datatype),
            (true, _, 8) => self.floats_from::<f64>(stored, datatype),
            (true, ..) => self.floats_from::<f64>(doubles(stored), datatype),
            (_, true, 1) => self.floats_from::<i8>(stored, datatype),
            (_, true, 2) => self.floats_from::<i16>(stored, datatype),
            (_, true, 4) => self.floats_from::<i32>(stored, datatype),
            (_, true, _) => self.floats_from::<i64>(stored, datatype),
            (_, false, 1) => self.floats_from::<u8>(stored, datatype),
            (_, false, 2) => self.floats_from::<u16>(stored, datatype),
            (_, false, 4) => self.floats_from::<u32>(stored, datatype),
            (_, false, _) => self.floats_from::<u64>(stored, datatype),
        }
    }

    fn floats_from<S: Stored>(&self, stored: Shared, datatype: Datatype) -> Shared {
        match datatype.size {
            4 => self.floats_as(stored, datatype, S::to_f32, |factor| factor as f32),
            _ => self.floats_as(stored, datatype, S::to_f64, |factor| factor),
        }
    }

    fn floats_as<S: Stored, F: Pod + Send + Sync + Add<Output = F> + Mul<Output = F>>(
        &self,
        stored: Shared,
        datatype: Datatype,
        widen: impl Fn(S) -> F + Send + Sync + 'static,
        narrow: fn(f64) -> F,
    ) -> Shared {
        let scale = narrow(self.scale.map_or(1.0, |scale| scale.value));
        // Adding a negative zero changes no value, where a positive one would change `-0.0`.
        let offset = narrow(self.offset.map_or(-0.0, |offset| offset.value));
        let nan = narrow(f64::NAN);
        let fills: Vec<S> = self.fills.iter().filter_map(|&fill| S::exactly(fill)).collect();
        mapped_in_parallel(stored, datatype, &self.engine, move |Elements { bytes: source, .. }, out, _| {
            match fills[..] {
                [] => update(source, out, |value, _| widen(value) * scale + offset),
                [fill, ref others @ ..] => {
                    update(source, out, |value: S, _| {
                        let unpacked = widen(value) * scale + offset;
                        if value == fill { nan } else { unpacked }
                    });
                    for &fill in others {
                        update(source, out, |value: S, old| if value == fill { nan } else { old });
                    }
                }
            }
            Ok(())
        })
    }
}

/// Packing again, one value at a time. `None` is a missing value.
impl Packing {
    fn scale_and_offset(&self) -> (f64, f64) {
        (self.scale.map_or(1.0, |scale| scale.value), self.offset.map_or(-0.0, |offset| offset.value))
    }

    fn is_fill(&self, number: Number) -> bool {
        self.fills.iter().any(|fill| match (fill.as_integer(), number.as_integer()) {
            (Some(fill), Some(number)) => fill == number,
            _ => fill.as_f64() == number.as_f64(),
        })
    }

    /// What a stored element decodes to.
    pub fn unpacked(&self, element: &[u8]) -> Option<Number> {
        let number =
            Number::of(&self.datatype, element).filter(|it| !it.as_f64().is_nan() && !self.is_fill(*it))?;
        let (scale, offset) = self.scale_and_offset();
        Some(match (self.is_packed(), self.is_single()) {
            (false, _) => number,
            (true, true) => Number::Float((number.as_f64() as f32 * scale as f32 + offset as f32).into()),
            (true, false) => Number::Float(number.as_f64() * scale + offset),
        })
    }

    /// Whether a stored element decodes to this value.
    pub fn shows(&self, element: &[u8], value: Option<Number>) -> bool {
        match (self.unpacked(element), value.filter(|value| !value.as_f64().is_nan())) {
            (None, None) => true,
            (Some(Number::Integer(old)), Some(Number::Integer(new))) => old == new,
            (Some(old), Some(new)) if self.is_packed() && self.is_single() => {
                old.as_f64() as f32 == new.as_f64() as f32
            }
            (Some(old), Some(new)) => old.as_f64().to_bits() == new.as_f64().to_bits(),
            _ => false,
        }
    }

    /// The element that decodes to the value, or to the nearest that the scale allows.
    pub fn pack(&self, value: Option<Number>) -> Result<Element> {
        let is_float = matches!(self.datatype.class, Class::Float { .. });
        let Some(value) = value.filter(|value| !value.as_f64().is_nan()) else {
            let candidates = self.fills.iter().copied().chain(is_float.then_some(Number::Float(f64::NAN)));
            let mut elements = candidates.filter_map(|fill| fill.element(&self.datatype).ok());
            return elements.find(|element| self.unpacked(element).is_none()).ok_or_else(no_fill_value);
        };
        let (scale, offset) = self.scale_and_offset();
        let count = (value.as_f64() - offset) / scale;
        let does_not_fit =
            |cause: Error| cause.about(format_args!("{:?} does not fit once it is packed", value.as_f64()));
        let element = match (self.is_packed(), is_float) {
            (false, _) => value.element(&self.datatype),
            (true, true) if count.is_finite() == value.as_f64().is_finite() => {
                Number::Float(count).element(&self.datatype).map_err(does_not_fit)
            }
            (true, false) if count.abs() < 1e30 => {
                Number::Float(count.round_ties_even()).element(&self.datatype).map_err(does_not_fit)
            }
            (true, _) => Err(does_not_fit(Error::invalid("it is out of range"))),
        }?;
        match self.unpacked(&element) {
            Some(_) => Ok(element),
            None => Err(Error::invalid(format!(
                "{:?} would be stored as the fill value, and read as missing",
                value.as_f64()
            ))),
        }
    }

    /// Whether the variable stores its values as integers, with no scale or offset.
    pub fn is_whole(&self) -> bool {
        !self.is_packed() && !matches!(self.datatype.class, Class::Float { .. })
    }

    /// The type of the counts of time that it unpacks to.
    pub fn count_type(&self) -> Datatype {
        if self.is_packed() { float(self.is_single()) } else { self.datatype.clone() }
    }
}

pub fn no_fill_value() -> Error {
    Error::invalid("the value is missing, and the variable has no _FillValue or missing_value")
}

/// Replaces each element of `out` with `new(source's element, out's element)`. With no branch in `new`, this
/// is vectorised.
#[inline]
fn update<S: Pod, F: Pod>(source: &[u8], out: &mut [u8], new: impl Fn(S, F) -> F) {
    for (source, out) in source.chunks_exact(size_of::<S>()).zip(out.chunks_exact_mut(size_of::<F>())) {
        let value = new(pod_read_unaligned(source), pod_read_unaligned(out));
        out.copy_from_slice(bytes_of(&value));
    }
}

trait Stored: Pod + PartialEq + Send + Sync {
    /// `None` if no value of this type equals the number.
    fn exactly(number: Number) -> Option<Self>;
    fn to_f32(self) -> f32;
    fn to_f64(self) -> f64;
}

macro_rules! stored {
    ($($type:ty),* => $exactly:expr) => {$(
        impl Stored for $type {
            fn exactly(number: Number) -> Option<Self> {
                $exactly(number)
            }

            fn to_f32(self) -> f32 {
                self as f32
            }

            fn to_f64(self) -> f64 {
                self as f64
            }
        }
    )*};
}

stored!(i8, i16, i32, i64, u8, u16, u32, u64 => |number: Number| number.as_integer()?.try_into().ok());
stored!(f32, f64 => |number: Number| Some(number.as_f64() as Self).filter(|it| it.to_f64() == number.as_f64()));

pub fn booleans(stored: Shared) -> Shared {
    let datatype = stored.datatype().clone();
    mapped(stored, Datatype { size: 1, class: Class::Bool }, move |Elements { bytes: source, .. }, out, _| {
        for (source, out) in source.chunks_exact(datatype.size).zip(out) {
            *out = Number::of(&datatype, source).is_some_and(|number| number.as_f64() != 0.0).into();
        }
        Ok(())
    })
}

/// Widens or rounds to `f64` the floats that Rust has no type for: half and `long double`.
fn doubles(stored: Shared) -> Shared {
    let size = stored.datatype().size;
    mapped(stored, float(false), move |Elements { bytes: source, .. }, out, _| {
        for (source, out) in source.chunks_exact(size).zip(out.as_chunks_mut().0) {
            *out = to_f64(source).to_ne_bytes();
        }
        Ok(())
    })
}

fn float(is_single: bool) -> Datatype {
    Datatype { size: if is_single { 4 } else { 8 }, class: Class::Float { stored: Endian::HOST } }
}

fn is_signed(datatype: &Datatype) -> bool {
    matches!(datatype.class, Class::Integer { signed: true, .. } | Class::Enum { signed: true, .. })
}

/// Reinterprets an integer of `size` bytes as signed or unsigned, keeping its bits.
fn with_sign(number: Number, signed: bool, size: usize) -> Number {
    let span = 1i128 << (8 * size);
    match number.as_integer() {
        Some(value) if signed && (span / 2..span).contains(&value) => Number::Integer(value - span),
        Some(value) if !signed && (-span / 2..0).contains(&value) => Number::Integer(value + span),
        _ => number,
    }
}

fn fills_in(variable: &Object, name: &str) -> Result<Vec<Number>> {
    let Some(attribute) = variable.attribute(name)? else { return Ok(Vec::new()) };
    Ok(each(&attribute, Number::of).unwrap_or_else(|| {
        leave_out(variable, format_args!("{name} is not a number"));
        Vec::new()
    }))
}

/// The inner error is the name of an attribute that makes no sense.
fn factor<'n>(variable: &Object, name: &'n str) -> Result<std::result::Result<Option<Factor>, &'n str>> {
    let Some(attribute) = variable.attribute(name)? else { return Ok(Ok(None)) };
    let is_single = matches!(attribute.datatype, Datatype { size: 4, class: Class::Float { .. } });
    Ok(match each(&attribute, Number::of).as_deref() {
        Some([number]) if number.as_f64().is_finite() => {
            Ok(Some(Factor { value: number.as_f64(), is_single }))
        }
        _ => Err(name),
    })
}

//! What `_Unsigned`, `_FillValue`, `missing_value`, `scale_factor` and `add_offset` say of a variable, and
//! packing single values by them. Whole arrays are decoded in `unpack`.

use std::sync::Arc;

use super::number::{Element, Number, float, numbers_in};
use crate::array::Engine;
use crate::bookkeeping::default_fill;
use crate::conventions::Object;
use crate::conventions::linear::{is_real, one_number};
use crate::view::{attribute_bytes, is_string};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::{Class, Datatype};

/// `scale_factor` or `add_offset`.
#[derive(Clone, Copy)]
struct Factor {
    value: f64,
    is_single: bool,
}

/// What a variable's attributes say of its numbers.
pub struct Packing {
    /// The stored type, with the sign that `_Unsigned` gives it.
    pub(super) datatype: Datatype,
    /// The values that mark a missing one.
    pub(super) fills: Vec<Number>,
    /// What netCDF leaves where nothing was written, if the variable names no such value of its own.
    unwritten: Option<Number>,
    /// What NeXus adds before it scales. Only single values are unpacked with it.
    pub shift: f64,
    scale: Option<Factor>,
    offset: Option<Factor>,
    pub(super) engine: Arc<Engine>,
}

impl Packing {
    pub fn of(variable: &Object, stored: &Datatype) -> Result<Self> {
        let mut datatype = stored.clone();
        let mut fills = fills_in(variable, "_FillValue", stored)?;
        // Any byte may be data, so netCDF's readers do not mask a byte's default.
        let unwritten = default_fill(stored).filter(|_| fills.is_empty() && stored.size > 1);
        let mut unwritten = unwritten.and_then(|element| Number::of(stored, &element));
        fills.extend(fills_in(variable, "missing_value", stored)?);
        if let Class::Integer { signed, .. } = &mut datatype.class
            && let Some(unsigned) = variable.attribute("_Unsigned")?
        {
            let was_signed = *signed;
            let text = lossy(&attribute_bytes(&unsigned)).to_ascii_lowercase();
            *signed = match text.trim_matches(['[', ']', '"', ' ']) {
                "true" | "1" => false,
                "false" | "0" => true,
                _ => return Err(Error::io("_Unsigned is neither true nor false")),
            };
            if *signed != was_signed {
                for fill in fills.iter_mut().chain(&mut unwritten) {
                    *fill = with_sign(*fill, *signed, stored.size);
                }
            }
        }
        if !matches!(stored.class, Class::Float { .. }) {
            fills.retain(|fill| !fill.as_f64().is_nan());
        }
        fills.dedup();
        unwritten.take_if(|unwritten| fills.contains(unwritten));
        let (scale, offset) = (factor(variable, "scale_factor")?, factor(variable, "add_offset")?);
        let engine = variable.reader.engine.clone();
        Ok(Self { datatype, fills, unwritten, shift: -0.0, scale, offset, engine })
    }

    /// For another convention's scale, offset and codes for missing values. It unpacks to doubles.
    pub fn linear(dataset: &Object, scale: f64, offset: f64, fills: &[f64]) -> Result<Self> {
        let stored = dataset.array()?.datatype().clone();
        if !is_real(&stored) {
            let path = dataset.found.path_text();
            return Err(Error::unsupported(format!("{path} has to be scaled, and holds no real numbers")));
        }
        let [scale, offset] = [scale, offset].map(|value| Some(Factor { value, is_single: false }));
        let mut packing = Self { scale, offset, ..Self::of(dataset, &stored)? };
        packing.fills.splice(..0, fills.iter().map(|&fill| rounded(Number::Float(fill), &stored)));
        Ok(packing)
    }

    /// A time that was never written is missing, though other numbers are left as xarray leaves them.
    pub fn for_times(mut self) -> Self {
        self.fills.extend(self.unwritten);
        self
    }

    pub fn is_packed(&self) -> bool {
        self.scale.is_some() || self.offset.is_some()
    }

    /// Whether xarray gives `float32`, rather than `float64`.
    pub(super) fn is_single(&self) -> bool {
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
}

/// Packing again, one value at a time. `None` is a missing value.
impl Packing {
    /// The default offset is a negative zero, which changes no value. A positive one would change `-0.0`.
    pub(super) fn scale_and_offset(&self) -> (f64, f64) {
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
            (true, false) => Number::Float((number.as_f64() + self.shift) * scale + offset),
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
            // xarray would not take netCDF's default for a missing value.
            let named = self.fills.iter().copied().filter(|fill| Some(*fill) != self.unwritten);
            let candidates = named.chain(is_float.then_some(Number::Float(f64::NAN)));
            let mut elements = candidates.filter_map(|fill| fill.element(&self.datatype).ok());
            return elements.find(|element| self.unpacked(element).is_none()).ok_or_else(no_fill_value);
        };
        let (scale, offset) = self.scale_and_offset();
        let count = (value.as_f64() - offset) / scale - self.shift;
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

/// Reinterprets an integer of `size` bytes as signed or unsigned, keeping its bits.
fn with_sign(number: Number, signed: bool, size: usize) -> Number {
    let span = 1i128 << (8 * size);
    match number.as_integer() {
        Some(value) if signed && (span / 2..span).contains(&value) => Number::Integer(value - span),
        Some(value) if !signed && (-span / 2..0).contains(&value) => Number::Integer(value + span),
        _ => number,
    }
}

/// What a number becomes when it is stored in a float of this type.
fn rounded(number: Number, stored: &Datatype) -> Number {
    let is_float = matches!(stored.class, Class::Float { .. });
    let element = is_float.then(|| number.element(stored).ok()).flatten();
    element.and_then(|element| Number::of(stored, &element)).unwrap_or(number)
}

fn fills_in(variable: &Object, name: &str, stored: &Datatype) -> Result<Vec<Number>> {
    let Some(attribute) = variable.attribute(name)? else { return Ok(Vec::new()) };
    let fills = numbers_in(&attribute).ok_or_else(|| Error::io(format!("{name} is not a number")))?;
    // Text has no type of its own, so it means a value of the variable's.
    let is_text = is_string(&attribute.datatype);
    Ok(fills.into_iter().map(|fill| if is_text { rounded(fill, stored) } else { fill }).collect())
}

fn factor(variable: &Object, name: &str) -> Result<Option<Factor>> {
    let Some(attribute) = variable.attribute(name)? else { return Ok(None) };
    let is_single = matches!(attribute.datatype, Datatype { size: 4, class: Class::Float { .. } });
    Ok(Some(Factor { value: one_number(&attribute, name)?, is_single }))
}

/// Whether a variable has a scale or an offset other than 1 and 0.
pub fn is_packed(variable: &Object) -> Result<bool> {
    let changes = |name, neutral| {
        let attribute = variable.attribute(name)?;
        Ok::<_, Error>(attribute.is_some_and(|it| one_number(&it, name) != Ok(neutral)))
    };
    Ok(changes("scale_factor", 1.0)? || changes("add_offset", 0.0)?)
}

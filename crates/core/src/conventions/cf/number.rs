//! One stored number of any integer or float type.

use crate::array::InMemory;
use crate::conventions::{each, integer, texts};
use crate::view::{parse_rounded_float, store_integer, to_f64};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{Class, Datatype, Endian};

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

    pub fn as_integer(self) -> Option<i128> {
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

/// The numbers that an attribute holds, or spells. `None` if it holds anything else.
pub fn numbers_in(value: &InMemory) -> Option<Vec<Number>> {
    let Some(texts) = texts(value) else { return each(value, Number::of) };
    let parse = |word: &str| {
        // CDL marks a float with an `f`, and that is sometimes left inside the quotes.
        let float =
            || word.parse().or_else(|_| word.trim_end_matches(['f', 'F']).parse()).map(Number::Float).ok();
        let whole = word.parse::<i128>().ok().filter(|whole| whole.unsigned_abs() >> 64 == 0);
        whole.map(Number::Integer).or_else(float)
    };
    str::from_utf8(&texts.join(&b' ')).ok()?.split_ascii_whitespace().map(parse).collect()
}

/// One stored number.
pub type Element = smallvec::SmallVec<[u8; 16]>;

pub fn float(is_single: bool) -> Datatype {
    Datatype { size: if is_single { 4 } else { 8 }, class: Class::Float { stored: Endian::HOST } }
}

pub fn is_signed(datatype: &Datatype) -> bool {
    matches!(datatype.class, Class::Integer { signed: true, .. } | Class::Enum { signed: true, .. })
}

//! One cell into one element. What does not fit is an error, and is never cut or wrapped.

use std::borrow::Cow;

use super::notation::{number, with_point, without_hard_spaces};
use super::{Kinds, Notation};
use crate::view::parse::attribute::{push, quote_non_finite, store_string};
use crate::view::parse::excerpt;
use crate::view::parse::number::{parse_integer, parse_rounded_float, store_integer, store_usual_float};
use crate::view::parse::time::{DateFormat, store_exact_time, tick_of};
use crate::view::value::is_string;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::{Class, Datatype, Elements, Heap, relocate};

impl Notation {
    /// `out` is one element of zeros. A fraction is rounded to the nearest float, and a missing value is NaN or NaT.
    #[inline]
    pub fn store(&self, cell: &[u8], datatype: &Datatype, out: &mut [u8], heap: &mut Heap) -> Result<()> {
        let word = cell.trim_ascii();
        let is_literal = || self.has_plain_points() && !self.is_named_missing(word);
        match datatype.class {
            Class::Float { .. } if is_literal() && store_usual_float(word, out) => Ok(()),
            Class::Float { .. }
                if is_literal() && self.has_plain_commas() && store_usual_float(&with_point(word), out) =>
            {
                Ok(())
            }
            Class::Integer { signed, .. } => match usual_integer(word).filter(|_| is_literal()) {
                Some(value) => store_integer(value, signed, out),
                None => self.store_rare(cell, datatype, out, heap),
            },
            _ if is_string(datatype) => store_string(cell, datatype, out, heap),
            _ => self.store_rare(cell, datatype, out, heap),
        }
    }

    fn store_rare(&self, cell: &[u8], datatype: &Datatype, out: &mut [u8], heap: &mut Heap) -> Result<()> {
        let word = cell.trim_ascii();
        let is_missing = self.is_missing(word);
        let value = match &datatype.class {
            Class::Enum { names, .. } if names.iter().any(|(name, _)| name == cell) => lossy(cell).into(),
            Class::Float { .. } if is_missing => return parse_rounded_float("NaN", out),
            Class::Complex { .. } if is_missing => vec!["NaN", "NaN"].into(),
            Class::Opaque { numpy: Some(_) } if is_missing => "NaT".into(),
            _ if word.is_empty() => return Err(Error::invalid("the cell is empty")),
            _ if self.is_named_missing(word) => return Err(Error::invalid("the value is missing")),
            Class::Float { .. } => return parse_rounded_float(&lossy(&self.as_number(word)?), out),
            &Class::Integer { signed, .. } => {
                return store_integer(parse_integer(&lossy(&self.as_number(word)?))?, signed, out);
            }
            Class::Opaque { .. } if tick_of(datatype).is_some() => match self.time(word)? {
                Some(time) => return store_exact_time(word, Some(time), datatype, out),
                None if self.date_format.as_ref().is_some_and(DateFormat::overrules_usual_order) => {
                    return Err(Error::invalid("it does not have the --date-format"));
                }
                None => lossy(word).into(),
            },
            Class::Complex { .. } | Class::Sequence(_) | Class::Array { .. } | Class::Compound(_) => {
                serde_json::from_slice(&quote_non_finite(word)).map_err(|_| {
                    Error::invalid(format!("expected a list in JSON, not {}", excerpt(lossy(word))))
                })?
            }
            _ => lossy(word).into(),
        };
        let mut element = Elements::default();
        push(&value, datatype, &mut element)?;
        relocate(datatype, &mut element.bytes, &element.heap, heap);
        out.copy_from_slice(&element.bytes);
        Ok(())
    }

    /// The word with a decimal point and no groups. `true` and `false` are 1 and 0, as a column of them with
    /// gaps is stored as floats.
    fn as_number<'a>(&self, word: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        let problem = |problem| Error::invalid(format!("{} {problem}", excerpt(lossy(word))));
        for (truth, digit) in [(&b"false"[..], b"0"), (b"true", b"1")] {
            if word.eq_ignore_ascii_case(truth) {
                return Ok(digit[..].into());
            }
        }
        let plain = self.plain(word).ok_or_else(|| problem("is not a number with that decimal mark"))?;
        let plain = without_hard_spaces(&plain).map_or(plain, Cow::from);
        let kinds = number(&plain).filter(|_| self.decimal.is_none()).unwrap_or_default();
        if kinds.has(self.doubtful_marks) && !kinds.has(Kinds::SURE_POINT | Kinds::SURE_COMMA) {
            return Err(problem(
                "could have a decimal mark or a separator of thousands; write it otherwise, or give h5fs import its --decimal",
            ));
        }
        Ok(if kinds.has(Kinds::COMMA) { with_point(&plain).into() } else { plain })
    }
}

/// A sign and digits, about as many as 64 bits hold.
#[inline]
fn usual_integer(text: &[u8]) -> Option<i128> {
    str::from_utf8(text).ok().filter(|text| text.len() <= 20)?.parse().ok()
}

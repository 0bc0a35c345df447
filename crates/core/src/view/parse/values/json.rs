//! An array's `.json`: lists nested to its shape, of which one element is held at a time.

use std::cell::Cell;
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, SeqAccess, Visitor};
use serde_json::Value;

use super::{Cells, ends_early};
use crate::view::parse::attribute::{expected, for_each_item, quote_non_finite};
use crate::view::parse::encoding::Utf8File;
use crate::view::value::is_string;
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_base::model::{Class, Datatype};

/// The text is held whole.
const MAX_SIZE: u64 = 1 << 30;

pub fn parse(text: &Utf8File, shape: &[u64], cells: &mut Cells) -> Result<()> {
    if text.end > MAX_SIZE {
        return Err(Error::new(ErrorKind::TooLarge, "JSON is limited to 1 GiB; write slices, .csv or .npy"));
    }
    let bytes = text.read(text.start, MAX_SIZE as usize)?;
    // Among strings, a bare `NaN` is a missing value and not that word.
    let bytes = if is_string(cells.datatype) { (&bytes[..]).into() } else { quote_non_finite(&bytes) };
    let mut parser = serde_json::Deserializer::from_slice(&bytes);
    let failure = Cell::new(None);
    let is_growing = cells.can_grow();
    let outcome = Lists { shape, is_growing, cells, failure: &failure }.deserialize(&mut parser);
    outcome.and_then(|()| parser.end()).map_err(|error| match failure.take() {
        Some(cause) => cause.about(format_args!("line {}", error.line().max(1))),
        None if error.is_eof() => ends_early(format!("the JSON is cut off: {error}")),
        None => Error::invalid(format!("the text is not the array's JSON: {error}")),
    })
}

/// The values of a shape, or one element if that has no axes.
struct Lists<'a, 'b, 'c> {
    shape: &'a [u64],
    /// Whether the first axis may be longer.
    is_growing: bool,
    cells: &'a mut Cells<'b, 'c>,
    /// The real error, since serde's own gives the line but has no room for an errno.
    failure: &'a Cell<Option<Error>>,
}

impl Lists<'_, '_, '_> {
    fn fail<E: serde::de::Error>(&self, cause: Error) -> E {
        self.failure.set(Some(cause));
        E::custom("")
    }
}

impl<'de> DeserializeSeed<'de> for Lists<'_, '_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> std::result::Result<(), D::Error> {
        if !self.shape.is_empty() {
            return parser.deserialize_seq(self);
        }
        let value = Value::deserialize(parser)?;
        set_element(&value, self.cells).map_err(|error| self.fail(error))
    }
}

impl<'de> Visitor<'de> for Lists<'_, '_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a list of {}", self.shape[0])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> std::result::Result<(), A::Error> {
        let (extent, inner) = (self.shape[0], &self.shape[1..]);
        let mut count = 0;
        while self.is_growing || count < extent {
            let item = Lists { shape: inner, is_growing: false, cells: self.cells, failure: self.failure };
            match items.next_element_seed(item)? {
                Some(()) => count += 1,
                None if count >= extent => return Ok(()),
                None => {
                    return Err(self.fail(Error::invalid(format!("a list has {count} of {extent} items"))));
                }
            }
        }
        match items.next_element::<serde::de::IgnoredAny>()? {
            Some(_) => Err(self.fail(Error::invalid(format!("a list has more than {extent} items")))),
            None => Ok(()),
        }
    }
}

fn set_element(value: &Value, cells: &mut Cells) -> Result<()> {
    cells.check_room()?;
    set_part(value, cells.datatype, &mut 0, cells)?;
    cells.finish_element()
}

/// Sets the cells of a part of an element, from `column` on.
fn set_part(value: &Value, datatype: &Datatype, column: &mut usize, cells: &mut Cells) -> Result<()> {
    match &datatype.class {
        Class::Compound(members) => {
            let object = value.as_object().filter(|object| object.len() <= members.len());
            let object = object.ok_or_else(|| expected(format_args!("{} members", members.len()), value))?;
            members.iter().try_for_each(|member| {
                let name = lossy(&member.name);
                let value = object.get(&*name).ok_or_else(|| Error::invalid(format!("{name} is missing")))?;
                set_part(value, &member.datatype, column, cells).map_err(|error| error.about(name))
            })
        }
        Class::Array { shape, base } => {
            for_each_item(value, shape, &mut |item| set_part(item, base, column, cells))
        }
        _ => {
            *column += 1;
            cells.set_json(*column - 1, value)
        }
    }
}

//! An xattr's bytes as the value of an attribute whose type is known.

use std::borrow::Cow;

use serde_json::Value;

use super::number::{parse_float, parse_integer, store_integer};
use super::time::{parse_time, store_exact_time, tick_of};
use super::{BYTE_ORDER_MARK, excerpt};
use crate::array::InMemory;
use crate::view::value::{NumpyTime, is_string};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::geometry::element_count;
use h5fs_base::model::{Class, Datatype, Elements, Heap, Padding};

/// Strings are padded to the longest, so a short text can ask for much memory.
const MAX_SIZE: usize = 1 << 30;

/// The inverse of [`attribute_bytes`](crate::view::attribute_bytes). The result's type is `datatype`,
/// unless a fixed string had to grow.
pub fn parse_attribute(bytes: &[u8], datatype: &Datatype, shape: &[u64]) -> Result<InMemory> {
    let mut elements = Elements::default();
    let mut datatype = datatype.clone();
    match (&datatype.class, shape) {
        (_, []) if is_string(&datatype) => {
            grow(&mut datatype, bytes.len());
            push_string(bytes, &datatype, &mut elements)?;
        }
        (Class::Opaque { .. }, []) => {
            // `echo` adds a newline.
            let value = bytes.strip_suffix(b"\n").filter(|value| value.len() == datatype.size);
            push_opaque(value.unwrap_or(bytes), &datatype, &mut elements)?;
        }
        _ => {
            let mut value = parse_json(bytes, &datatype)?;
            if element_count(shape) == 1 && !value.is_array() {
                // netCDF keeps a lone number as a list of one.
                value = shape.iter().fold(value, |value, _| Value::Array(vec![value]));
            }
            grow(&mut datatype, longest_string(&value));
            push_nested(&value, shape, &datatype, &mut elements)?;
        }
    }
    Ok(InMemory { datatype, shape: shape.to_vec(), elements })
}

/// Puts quotes around `NaN`, `Infinity` and `-Infinity`, which Python's json writes without.
pub fn quote_non_finite(json: &[u8]) -> Cow<'_, [u8]> {
    if memchr::memchr2(b'N', b'I', json).is_none() {
        return json.into();
    }
    let mut quoted = Vec::with_capacity(json.len());
    let mut in_string = false;
    let mut rest = json;
    while let Some(&first) = rest.first() {
        let word = [&b"NaN"[..], b"Infinity", b"-Infinity"].into_iter().find(|word| rest.starts_with(word));
        if let Some(word) = word.filter(|_| !in_string) {
            quoted.extend([b"\"", word, b"\""].concat());
            rest = &rest[word.len()..];
            continue;
        }
        in_string ^= first == b'"';
        let (taken, later) = rest.split_at(if first == b'\\' { rest.len().min(2) } else { 1 });
        quoted.extend(taken);
        rest = later;
    }
    quoted.into()
}

/// The values of a JSON list, or a lone one, as an array of one axis.
pub fn parse_list(bytes: &[u8], datatype: &Datatype) -> Result<InMemory> {
    let count = parse_json(bytes, datatype)?.as_array().map_or(1, Vec::len);
    parse_attribute(bytes, datatype, &[count as u64])
}

/// A lone word may go without quotes, which `setfattr` strips: `NaN`, `True`, an enum's name.
fn parse_json(bytes: &[u8], datatype: &Datatype) -> Result<Value> {
    let bytes = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
    // Among strings, a bare `NaN` is a missing value and not that word.
    let json = if is_string(datatype) { bytes.into() } else { quote_non_finite(bytes) };
    serde_json::from_slice(&json).or_else(|error| match (&datatype.class, bytes.trim_ascii()) {
        (Class::Integer { .. } | Class::Float { .. } | Class::Enum { .. } | Class::Bool, word)
            if !word.is_empty() && !word.starts_with(b"[") =>
        {
            Ok(lossy(word).into())
        }
        _ => Err(Error::invalid(format!("the value is not JSON: {error}"))),
    })
}

fn longest_string(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(longest_string).max().unwrap_or(0),
        _ => value.as_str().map_or(0, str::len),
    }
}

/// Makes a fixed string type wide enough for `length` bytes.
fn grow(datatype: &mut Datatype, length: usize) {
    if let Class::Text { .. } = datatype.class {
        datatype.size = datatype.size.max(length);
    }
}

pub fn expected(what: impl std::fmt::Display, value: &Value) -> Error {
    Error::invalid(format!("expected {what}, not {}", excerpt(value)))
}

/// Appends a zeroed element, and returns it.
fn append<'a>(datatype: &Datatype, out: &'a mut Elements) -> Result<&'a mut [u8]> {
    let start = out.bytes.len();
    if start + datatype.size > MAX_SIZE {
        return Err(Error::invalid(format!("the value would take more than {} MiB", MAX_SIZE >> 20)));
    }
    out.bytes.resize(start + datatype.size, 0);
    Ok(&mut out.bytes[start..])
}

/// Appends a string as an element of a string type.
pub fn push_string(text: &[u8], datatype: &Datatype, out: &mut Elements) -> Result<()> {
    let start = out.bytes.len();
    append(datatype, out)?;
    store_string(text, datatype, &mut out.bytes[start..], &mut out.heap)
}

/// `out` is one element of a string type, and is zeros.
#[inline]
pub fn store_string(text: &[u8], datatype: &Datatype, out: &mut [u8], heap: &mut Heap) -> Result<()> {
    let lost = match datatype.class {
        Class::Text { stored: Padding::Nuls } => text.ends_with(b"\0"),
        Class::Text { stored: Padding::Spaces } if text.ends_with(b" ") => {
            return Err(Error::invalid("a string that is padded with spaces cannot end in one"));
        }
        _ => text.contains(&0),
    };
    if lost {
        Err(Error::invalid("a NUL would end the string"))
    } else if datatype.is_variable() {
        out[..Heap::SLOT].copy_from_slice(&heap.push(text));
        Ok(())
    } else if text.len() > datatype.size {
        Err(Error::invalid(format!("a string of {} bytes does not fit in {}", text.len(), datatype.size)))
    } else {
        out[..text.len()].copy_from_slice(text);
        Ok(())
    }
}

/// A `datetime64` prints as hex digits unless it is decoded, but people type it as a date.
fn push_time(text: &str, datatype: &Datatype, out: &mut Elements) -> Result<()> {
    match parse_time(text.as_bytes(), None) {
        None if text != "NaT" => Err(expected("a date such as 2020-01-15T06:00", &text.into())),
        time => store_exact_time(text.as_bytes(), time, datatype, append(datatype, out)?),
    }
}

fn push_opaque(bytes: &[u8], datatype: &Datatype, out: &mut Elements) -> Result<()> {
    if bytes.len() != datatype.size {
        return Err(Error::invalid(format!("expected {} bytes, not {}", datatype.size, bytes.len())));
    }
    append(datatype, out).map(|element| element.copy_from_slice(bytes))
}

pub fn push_nested(value: &Value, shape: &[u64], datatype: &Datatype, out: &mut Elements) -> Result<()> {
    for_each_item(value, shape, &mut |item| push(item, datatype, out))
}

/// Visits in C order the items of lists that have to be nested to this shape.
pub fn for_each_item(
    value: &Value,
    shape: &[u64],
    visit: &mut dyn FnMut(&Value) -> Result<()>,
) -> Result<()> {
    let [extent, inner @ ..] = shape else { return visit(value) };
    let items = value.as_array().filter(|items| items.len() as u64 == *extent);
    let items = items.ok_or_else(|| expected(format_args!("a list of {extent}"), value))?;
    items.iter().try_for_each(|item| for_each_item(item, inner, visit))
}

/// The text of a number, or a string that may hold one.
fn word(value: &Value) -> Result<&str> {
    value
        .as_number()
        .map(|number| number.as_str())
        .or(value.as_str())
        .ok_or_else(|| expected("a number", value))
}

/// Appends one element.
pub fn push(value: &Value, datatype: &Datatype, out: &mut Elements) -> Result<()> {
    match &datatype.class {
        Class::Integer { signed, .. } => {
            store_integer(parse_integer(word(value)?)?, *signed, append(datatype, out)?)
        }
        Class::Float { .. } => parse_float(word(value)?, append(datatype, out)?),
        Class::Complex { stored } => {
            let part = Datatype { size: datatype.size / 2, class: Class::Float { stored: *stored } };
            push_nested(value, &[2], &part, out)
        }
        Class::Bool => {
            let text = word(value).map_or_else(|_| value.to_string(), str::to_ascii_lowercase);
            let found = ["false", "true", "0", "1"].iter().position(|known| *known == text);
            let found = found.ok_or_else(|| expected("true or false", value))?;
            append(datatype, out).map(|element| element[0] = found as u8 % 2)
        }
        Class::Enum { signed, names, .. } => {
            let named = names.iter().find(|(name, _)| value.as_str() == Some(&lossy(name)));
            let number = named.map(|(_, number)| *number).or_else(|| parse_integer(word(value).ok()?).ok());
            let number = number.ok_or_else(|| expected("one of the enum's names", value))?;
            store_integer(number, *signed, append(datatype, out)?)
        }
        Class::Opaque { .. } if !is_string(datatype) => {
            let time = NumpyTime::of(datatype);
            let count = match value.as_str() {
                None if value.is_null() => Some(None),
                Some("NaT") => Some(None),
                _ => time.and_then(|time| time.parse(word(value).ok()?)).map(Some),
            };
            if let Some((time, count)) = time.zip(count) {
                return push_opaque(&time.element(count), datatype, out);
            }
            match value.as_str().map(|text| (text, hex::decode(text))) {
                Some((_, Ok(bytes))) => push_opaque(&bytes, datatype, out),
                Some((text, _)) if tick_of(datatype).is_some() => push_time(text, datatype, out),
                _ if time.is_some() => {
                    Err(expected("a time in ISO 8601, such as PT1H30M, that its unit can hold", value))
                }
                _ => Err(expected("a string of hex digits", value)),
            }
        }
        Class::Text { .. } | Class::VarText | Class::Opaque { .. } => {
            push_string(value.as_str().ok_or_else(|| expected("a string", value))?.as_bytes(), datatype, out)
        }
        Class::Compound(members) => {
            let object = value.as_object().filter(|object| object.len() == members.len());
            let object = object.ok_or_else(|| expected(format_args!("{} members", members.len()), value))?;
            let start = out.bytes.len();
            append(datatype, out)?;
            for member in members {
                let name = lossy(&member.name);
                let value = object.get(&*name).ok_or_else(|| Error::invalid(format!("{name} is missing")))?;
                push(value, &member.datatype, out).map_err(|error| error.about(name))?;
                out.bytes.copy_within(start + datatype.size.., start + member.offset);
                out.bytes.truncate(start + datatype.size);
            }
            Ok(())
        }
        Class::Array { shape, base } => push_nested(value, shape, base, out),
        Class::Sequence(base) => {
            let (start, items) =
                (out.bytes.len(), value.as_array().ok_or_else(|| expected("a list", value))?);
            items.iter().try_for_each(|item| push(item, base, out))?;
            let slot = out.heap.push(&out.bytes.split_off(start));
            append(datatype, out).map(|element| element[..Heap::SLOT].copy_from_slice(&slot))
        }
        Class::Decoded(_) => Err(Error::refused("decoded values cannot be written")),
        Class::Reference => Err(Error::refused("references cannot be written")),
    }
}

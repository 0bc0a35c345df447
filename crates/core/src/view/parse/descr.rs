//! NumPy's `descr` as a datatype.

use std::collections::HashSet;

use super::literal::Literal;
use super::{MAX_AXES, excerpt};
use crate::view::value::order_mark;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::geometry::element_count;
use h5fs_base::model::{Class, Datatype, Endian, Member, Padding, TIME_UNITS};

/// An element is held whole by any read of it.
const MAX_ELEMENT: u64 = 256 << 20;

/// A value of `user.h5fs.dtype`. Numbers are `stored` in the order that it gives.
pub fn parse_descr(text: &[u8]) -> Result<Datatype> {
    let text = str::from_utf8(text).map_err(|_| Error::invalid("a dtype must be UTF-8"))?.trim_ascii();
    let is_literal = text.starts_with(['[', '\'', '"']);
    let datatype = if is_literal { from_literal(&Literal::parse(text)?) } else { simple(text) }?;
    let mut unicode = false;
    datatype.for_each_leaf(0, &mut |_, leaf| unicode |= unicode_order(leaf).is_some());
    if unicode {
        return Err(Error::invalid("HDF5 has no UTF-32 strings; use `text`, `|S` or a .npy file"));
    }
    Ok(datatype)
}

/// The byte order of a `<U` string, which [`from_literal`] gives as tagged opaque data.
pub fn unicode_order(datatype: &Datatype) -> Option<Endian> {
    let Class::Opaque { numpy: Some(tag) } = &datatype.class else { return None };
    (tag.get(1..2)? == "U").then_some(if tag.starts_with('>') { Endian::Big } else { Endian::Little })
}

pub fn from_literal(literal: &Literal) -> Result<Datatype> {
    match literal {
        Literal::Text(text) => simple(&lossy(text)),
        Literal::List(entries) => structure(entries),
        _ => Err(Error::invalid("a dtype is a string or a list of fields")),
    }
}

pub fn shape(literal: &Literal) -> Result<Vec<u64>> {
    let extent = |literal: &Literal| match literal {
        Literal::Number(extent) => Ok(*extent),
        _ => Err(Error::invalid("a shape is a tuple of whole numbers")),
    };
    match literal {
        Literal::Tuple(axes) if axes.len() > MAX_AXES => {
            Err(Error::invalid(format!("HDF5 takes at most {MAX_AXES} axes, not {}", axes.len())))
        }
        Literal::Tuple(axes) => axes.iter().map(extent).collect(),
        _ => Ok(vec![extent(literal)?]),
    }
}

fn sized(size: u64, class: Class) -> Result<Datatype> {
    match size {
        0 => Err(Error::invalid("HDF5 has no type of size 0")),
        1..=MAX_ELEMENT => Ok(Datatype { size: size as usize, class }),
        _ => Err(Error::invalid(format!("an element is limited to {} MiB", MAX_ELEMENT >> 20))),
    }
}

fn structure(entries: &[Literal]) -> Result<Datatype> {
    let malformed = || Error::invalid("a field is (name, dtype) or (name, dtype, shape)");
    let (mut members, mut names, mut size) = (Vec::new(), HashSet::new(), 0);
    for entry in entries {
        let Literal::Tuple(parts) = entry else { return Err(malformed()) };
        let (name, mut datatype, shape) = match &parts[..] {
            [name, descr] => (name, from_literal(descr)?, Vec::new()),
            [name, descr, axes] => (name, from_literal(descr)?, shape(axes)?),
            _ => return Err(malformed()),
        };
        // A field with a title has (title, name).
        let name = if let Literal::Tuple(pair) = name { pair.get(1) } else { Some(name) };
        let Some(Literal::Text(name)) = name else { return Err(malformed()) };
        let is_padding = name.is_empty() && datatype.class == Class::Opaque { numpy: None };
        if !shape.is_empty() {
            let size = element_count(&shape).saturating_mul(datatype.size as u64);
            datatype = sized(size, Class::Array { shape, base: Box::new(datatype) })?;
        }
        let offset = size;
        size += datatype.size;
        if is_padding {
            continue;
        }
        if name.is_empty() || name.contains(&0) || !names.insert(name) {
            let name = excerpt(lossy(name));
            return Err(Error::invalid(format!("the field name `{name}` is empty, repeated or holds a NUL")));
        }
        members.push(Member { name: name.clone(), offset, datatype });
    }
    if members.is_empty() {
        return Err(Error::invalid("a structured dtype needs a field"));
    }
    sized(size as u64, Class::Compound(members))
}

/// A code such as `<f4`, or a name such as `float32`.
fn simple(text: &str) -> Result<Datatype> {
    let unknown = || Error::invalid(format!("`{}` is not a dtype that HDF5 can hold", excerpt(text)));
    let (stored, code) = match text.split_at_checked(1) {
        Some(("<", code)) => (Endian::Little, code),
        Some((">", code)) => (Endian::Big, code),
        Some(("=" | "|", code)) => (Endian::HOST, code),
        _ => (Endian::HOST, text),
    };
    let (kind, rest) = code.split_at(code.bytes().take_while(u8::is_ascii_alphabetic).count());
    let (digits, unit) = rest.split_at(rest.find('[').unwrap_or(rest.len()));
    let tagged = |tag: String| Class::Opaque { numpy: Some(format!("{}{tag}", order_mark(stored))) };
    let (kind, size) = match (kind, digits.parse::<u64>()) {
        ("O" | "object", _) => {
            return Err(Error::invalid("Python objects are stored as a pickle, which is never read"));
        }
        ("bool", _) if rest.is_empty() => ("b", 1),
        ("int" | "uint" | "float" | "complex", Ok(bits)) if bits % 8 == 0 => (&kind[..1], bits / 8),
        ("datetime", Ok(64)) => ("M", 8),
        ("timedelta", Ok(64)) => ("m", 8),
        (_, Ok(size)) => (kind, size),
        _ => return Err(unknown()),
    };
    let class = match (kind, size) {
        ("M" | "m", 8) if is_time_unit(unit) => tagged(format!("{kind}8{unit}")),
        _ if !unit.is_empty() => return Err(unknown()),
        ("i" | "u", 1 | 2 | 4 | 8) => Class::Integer { signed: kind == "i", stored },
        ("f", 2 | 4 | 8 | 16) => Class::Float { stored },
        ("c", 8 | 16 | 32) => Class::Complex { stored },
        ("b", 1) => Class::Bool,
        ("S", _) => Class::Text { stored: Padding::Nuls },
        ("V", _) => Class::Opaque { numpy: None },
        ("U", _) => return sized(size.saturating_mul(4), tagged(format!("U{size}"))),
        _ => return Err(unknown()),
    };
    sized(size, class)
}

/// Nothing, or a unit with an optional multiple, as in `[10ms]`.
fn is_time_unit(text: &str) -> bool {
    let inside = text.strip_prefix('[').and_then(|text| text.strip_suffix(']'));
    let unit = inside.map(|inside| inside.trim_start_matches(|c: char| c.is_ascii_digit()));
    text.is_empty() || (text.len() <= 14 && unit.is_some_and(|unit| TIME_UNITS.contains(&unit)))
}

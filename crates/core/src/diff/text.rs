//! Names, types and indices as text that is safe to show on a terminal.

use std::fmt::Write;

use h5fs_base::geometry::Axes;
use h5fs_base::logging::one_line;
use h5fs_base::model::{Class, Datatype};

/// The text with escapes for control characters and for bytes that are not UTF-8.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for part in bytes.utf8_chunks() {
        text += &one_line(part.valid());
        text.extend(part.invalid().escape_ascii().map(char::from));
    }
    text
}

/// As in `[3,4,5]`.
pub fn index(values: &[u64]) -> String {
    let mut text = String::from("[");
    for (axis, value) in values.iter().enumerate() {
        // Writing to a string cannot fail.
        let _ = write!(text, "{}{value}", if axis > 0 { "," } else { "" });
    }
    text + "]"
}

/// The index of the element at `position` in C order.
pub fn unravel(shape: &[u64], mut position: u64) -> Axes<u64> {
    let mut index = Axes::from(shape);
    for axis in index.iter_mut().rev() {
        (*axis, position) = (position % *axis, position / *axis);
    }
    index
}

/// A type and a shape, which is `None` for a null dataspace.
pub fn array_words(datatype: &Datatype, shape: Option<&[u64]>) -> String {
    let datatype = type_words(datatype);
    match shape {
        None => format!("{datatype} with a null dataspace"),
        Some([]) => format!("scalar {datatype}"),
        Some(shape) => format!("{datatype} of shape {}", index(shape)),
    }
}

fn type_words(datatype: &Datatype) -> String {
    let bits = 8 * datatype.size;
    match &datatype.class {
        Class::Integer { signed: true, .. } => format!("int{bits}"),
        Class::Integer { signed: false, .. } => format!("uint{bits}"),
        Class::Float { .. } => format!("float{bits}"),
        Class::Complex { .. } => format!("complex{bits}"),
        Class::Bool => "bool".into(),
        Class::Enum { .. } => "enum".into(),
        Class::Text { .. } | Class::VarText => "string".into(),
        Class::Opaque { numpy: Some(descr) } => format!("opaque {descr}"),
        Class::Opaque { numpy: None } => format!("{}-byte opaque", datatype.size),
        Class::Compound(members) => {
            let words =
                members.iter().map(|m| format!("{}: {}", printable(&m.name), type_words(&m.datatype)));
            format!("{{{}}}", words.collect::<Vec<_>>().join(", "))
        }
        Class::Array { shape, base } => type_words(base) + &index(shape),
        Class::Sequence(base) => format!("sequence of {}", type_words(base)),
        Class::Reference => "reference".into(),
        Class::Decoded(_) => "decoded value".into(),
    }
}

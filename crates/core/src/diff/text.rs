//! Names, types and indices as text that is safe to show on a terminal.

use std::path::Path;

use crate::tree::type_name;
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

pub fn printable_path(path: &Path) -> String {
    printable(path.as_os_str().as_encoded_bytes())
}

/// As in `[3,4,5]`.
pub fn index(values: &[u64]) -> String {
    format!("{values:?}").replace(' ', "")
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

/// Unlike [`type_name`], this shows all that makes two types unlike, and nothing else.
fn type_words(datatype: &Datatype) -> String {
    match &datatype.class {
        Class::Enum { .. } => "enum".into(),
        Class::Text { .. } => "string".into(),
        Class::Opaque { numpy: Some(descr) } => format!("opaque {descr}"),
        Class::Opaque { numpy: None } => format!("{}-byte opaque", datatype.size),
        Class::Compound(members) => {
            let words =
                members.iter().map(|m| format!("{}: {}", printable(&m.name), type_words(&m.datatype)));
            format!("{{{}}}", words.collect::<Vec<_>>().join(", "))
        }
        Class::Array { shape, base } => type_words(base) + &index(shape),
        Class::Sequence(base) => format!("sequence of {}", type_words(base)),
        Class::Decoded(_) => "decoded value".into(),
        _ => type_name(datatype),
    }
}

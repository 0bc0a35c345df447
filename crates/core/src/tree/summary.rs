//! Types, shapes and names in words for people, as `.tree` and `h5fs ls -l` show them.

use std::fmt::Write;

use h5fs_base::model::{Class, Datatype, Filter};
use h5fs_codec as codec;

/// What a dataset or a named datatype holds. Each text is safe for a terminal.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// Such as `float32`, `string` or `{x, y, energy}`.
    pub dtype: String,
    /// Such as `(100, 512)`, `scalar` or `null`. A named datatype has none.
    pub shape: String,
    /// Such as `shuffle+gzip:4`, or empty.
    pub filters: String,
}

impl Summary {
    /// `shape` is `None` for a null dataspace. The axes of an array type count as the last ones, as in h5py.
    pub(crate) fn new(datatype: &Datatype, shape: Option<&[u64]>, filters: &[Filter]) -> Self {
        let (inner_axes, element) = datatype.unfolded();
        Self {
            dtype: type_name(element),
            shape: shape.map_or("null".into(), |shape| shape_text(&[shape, &inner_axes].concat())),
            filters: if filters.is_empty() { String::new() } else { codec::describe(filters) },
        }
    }
}

fn shape_text(shape: &[u64]) -> String {
    match shape {
        [] => "scalar".into(),
        [length] => format!("({length},)"),
        _ => format!("({})", shape.iter().map(u64::to_string).collect::<Vec<_>>().join(", ")),
    }
}

/// NumPy's name where it has one. A compound or an enum gives the first few of its names.
pub fn type_name(datatype: &Datatype) -> String {
    let bits = datatype.size * 8;
    match &datatype.class {
        Class::Integer { signed: true, .. } => format!("int{bits}"),
        Class::Integer { signed: false, .. } => format!("uint{bits}"),
        Class::Float { .. } => format!("float{bits}"),
        Class::Complex { .. } => format!("complex{bits}"),
        Class::Bool => "bool".into(),
        Class::Enum { names, .. } => format!("enum {}", first_few(names.iter().map(|(name, _)| &name[..]))),
        Class::Text { .. } => format!("string[{}]", datatype.size),
        Class::VarText => "string".into(),
        Class::Opaque { numpy: Some(tag) } => match tag.get(1..).and_then(|tag| tag.split_at_checked(2)) {
            Some(("M8", unit)) => format!("datetime64{unit}"),
            Some(("m8", unit)) => format!("timedelta64{unit}"),
            _ => tag.clone(),
        },
        Class::Opaque { numpy: None } | Class::Decoded(_) => format!("opaque[{}]", datatype.size),
        Class::Compound(members) => first_few(members.iter().map(|member| &member.name[..])),
        Class::Array { shape, base } => format!("{}{shape:?}", type_name(base)),
        Class::Sequence(base) => format!("list of {}", type_name(base)),
        Class::Reference => "reference".into(),
    }
}

fn first_few<'a>(names: impl ExactSizeIterator<Item = &'a [u8]>) -> String {
    const ROOM: usize = 36;
    let count = names.len();
    let mut shown: Vec<String> = Vec::new();
    let mut used = 0;
    for name in names {
        let name = shortened(printable(name), ROOM);
        used += name.chars().count() + 2;
        if used > ROOM && !shown.is_empty() {
            shown.push(format!("+{} more", count - shown.len()));
            break;
        }
        shown.push(name);
    }
    format!("{{{}}}", shown.join(", "))
}

/// Cuts text that has more than `most` characters, and marks the cut.
pub fn shortened(mut text: String, most: usize) -> String {
    if let Some((cut, _)) = text.char_indices().nth(most) {
        text.truncate(cut);
        text.push('…');
    }
    text
}

/// Text from a file, on one line that cannot drive a terminal. Control characters, marks that reorder a line
/// and bytes that are not UTF-8 become escapes such as `\n`, `\x1b` and `\u{202e}`.
pub fn printable(text: &[u8]) -> String {
    let mut out = String::with_capacity(text.len());
    for chunk in text.utf8_chunks() {
        for character in chunk.valid().chars() {
            // Writing to a string cannot fail.
            let _ = match character {
                '\0'..='\x1f' | '\x7f' => write!(out, "{}", (character as u8).escape_ascii()),
                '\u{80}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                    write!(out, "{}", character.escape_unicode())
                }
                _ => out.write_char(character),
            };
        }
        let _ = write!(out, "{}", chunk.invalid().escape_ascii());
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn printable_text_has_no_control_characters() {
        assert_eq!(printable("é\n\x1b[2J\u{9b}\u{202e}".as_bytes()), r"é\n\x1b[2J\u{9b}\u{202e}");
        assert_eq!(printable(b"a\x9b\xff"), r"a\x9b\xff");
    }
}

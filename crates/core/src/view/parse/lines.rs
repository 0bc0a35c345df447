//! An element a line: a string with `\\` and `\n` for backslash and newline, or JSON.

use super::attribute::push;
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{Datatype, Elements};

/// Elements of [`Datatype::VAR_TEXT`](h5fs_base::model::Datatype::VAR_TEXT). The last newline is optional.
/// A backslash that starts neither escape is literal, as in a Windows path.
pub fn parse_lines(text: &[u8]) -> Result<Elements> {
    let (mut elements, mut string) = (Elements::default(), Vec::new());
    for (number, line) in (1u64..).zip(text.split_inclusive(|&byte| byte == b'\n')) {
        if line.contains(&0) {
            return Err(Error::invalid(format!("line {number} holds a NUL, which would end the string")));
        }
        string.clear();
        unescape(line.strip_suffix(b"\n").unwrap_or(line), false, &mut string);
        elements.bytes.extend(elements.heap.push(&string));
    }
    Ok(elements)
}

/// Appends text without its escapes. A backslash that starts none is literal.
pub fn unescape(mut rest: &[u8], has_tabs: bool, out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr(b'\\', rest) {
        out.extend_from_slice(&rest[..at]);
        let (byte, length) = match rest.get(at + 1) {
            Some(b'n') => (b'\n', 2),
            Some(b't') if has_tabs => (b'\t', 2),
            Some(b'\\') => (b'\\', 2),
            _ => (b'\\', 1),
        };
        out.push(byte);
        rest = &rest[at + length..];
    }
    out.extend_from_slice(rest);
}

/// Whether JSON that h5fs has printed may have U+FFFD in place of bytes that were not UTF-8.
pub fn has_replaced_text(json: &[u8]) -> bool {
    memchr::memmem::find(json, "\u{fffd}".as_bytes()).is_some()
}

/// The elements that h5fs has printed as these JSON Lines.
pub fn parse_json_lines(text: &[u8], datatype: &Datatype) -> Result<Elements> {
    if has_replaced_text(text) {
        return Err(Error::invalid("it has strings that were not UTF-8, which JSON cannot carry"));
    }
    let mut elements = Elements::default();
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        let value = serde_json::from_slice(line)
            .map_err(|error| Error::invalid(format!("a line is not JSON: {error}")))?;
        push(&value, datatype, &mut elements)?;
    }
    Ok(elements)
}

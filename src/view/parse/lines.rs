//! One string a line, with `\\` and `\n` for backslash and newline.

use crate::error::{Error, Result};
use crate::model::Elements;

/// Elements of [`Datatype::VAR_TEXT`](crate::model::Datatype::VAR_TEXT). The last newline is optional.
/// A backslash that starts neither escape stands for itself, as in a Windows path.
pub fn parse_lines(text: &[u8]) -> Result<Elements> {
    let (mut elements, mut string) = (Elements::default(), Vec::new());
    for (number, line) in (1u64..).zip(text.split_inclusive(|&byte| byte == b'\n')) {
        if line.contains(&0) {
            return Err(Error::invalid(format!("line {number} holds a NUL, which would end the string")));
        }
        let mut rest = line.strip_suffix(b"\n").unwrap_or(line);
        string.clear();
        while let Some(at) = memchr::memchr(b'\\', rest) {
            string.extend_from_slice(&rest[..at]);
            let (byte, length) = match rest.get(at + 1) {
                Some(b'n') => (b'\n', 2),
                Some(b'\\') => (b'\\', 2),
                _ => (b'\\', 1),
            };
            string.push(byte);
            rest = &rest[at + length..];
        }
        string.extend_from_slice(rest);
        elements.bytes.extend(elements.heap.push(&string));
    }
    Ok(elements)
}

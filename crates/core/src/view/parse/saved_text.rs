//! Text as shells and editors save it: without the line endings and byte-order marks that they add.
//!
//! A value may really have those, so whichever of them the present value has are kept.

use std::borrow::Cow;

pub const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

fn is_one_line(text: &[u8]) -> bool {
    text.strip_suffix(b"\n").is_some_and(|line| !line.contains(&b'\n'))
}

/// The value meant by the text saved in an attribute's file. `present` is empty for a new attribute.
pub fn typed_value<'a>(saved: &'a [u8], present: &[u8]) -> Cow<'a, [u8]> {
    let mut text = saved;
    if !present.starts_with(BYTE_ORDER_MARK) {
        text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    }
    let mut value = Cow::Borrowed(text);
    let has_returns = present.ends_with(b"\r") || memchr::memmem::find(present, b"\r\n").is_some();
    let is_from_windows = memchr::memchr_iter(b'\n', text).all(|at| text[..at].ends_with(b"\r"));
    if is_from_windows && !has_returns {
        let kept = text.iter().enumerate().filter(|(at, _)| !text[*at..].starts_with(b"\r\n"));
        value = kept.map(|(_, &byte)| byte).collect();
    }
    if is_one_line(&value) && !is_one_line(present) {
        value.to_mut().pop();
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_present_value_lacks_is_taken_off() {
        for (saved, present, meant) in [
            ("a\n", "", "a"),
            ("a\r\n", "old", "a"),
            ("\u{feff}a", "old", "a"),
            ("a\nb\n", "", "a\nb\n"),
            ("a\r\nb\r\n", "a\nc\n", "a\nb\n"),
            ("a\r\nb\n", "", "a\r\nb\n"),
            ("a\n", "old\n", "a\n"),
            ("a\r\n", "old\n", "a\n"),
            ("a\r\n", "old\r\n", "a\r\n"),
            ("a\r\n", "old\r", "a\r"),
            ("\u{feff}a", "\u{feff}old", "\u{feff}a"),
        ] {
            assert_eq!(typed_value(saved.as_bytes(), present.as_bytes()), meant.as_bytes(), "{saved:?}");
        }
    }
}

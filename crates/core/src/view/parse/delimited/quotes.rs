//! Finding the quoted cells in text, without splitting the rest. A line break within one ends no row.

use std::ops::Range;

use memchr::{memchr, memrchr};

use super::{Dialect, Quoting};

/// Each quoted cell with its quotes. One that is not closed reaches past the end of the text.
///
/// A quote opens a cell only at its start: `5" disk` is plain text.
pub fn quoted_cells(text: &[u8], dialect: Dialect) -> impl Iterator<Item = Range<usize>> {
    let mut at = if dialect.quoting == Quoting::Quotes { 0 } else { text.len() };
    let next_quote = move |from: usize| Some(from + memchr(b'"', text.get(from..)?)?);
    std::iter::from_fn(move || {
        loop {
            let start = next_quote(at)?;
            at = start + 1;
            let is_padding = |byte: u8| dialect.is_padded && byte == b' ' && byte != dialect.separator;
            let before = text[..start].iter().rfind(|&&byte| !is_padding(byte));
            if before.is_some_and(|&byte| !dialect.ends_cell(byte)) {
                continue;
            }
            loop {
                at = next_quote(at).unwrap_or(text.len()) + 1;
                if text.get(at) != Some(&b'"') {
                    return Some(start..at);
                }
                at += 1;
            }
        }
    })
}

/// The length of the whole rows at the start of `text`, or the offset and the cause of an error.
pub fn whole_rows(text: &[u8], dialect: Dialect, is_last: bool) -> Result<usize, (usize, &'static str)> {
    // A CR at the very end may be half of a CR LF.
    let row_end = |gap: Range<usize>| {
        let lone_return = || memrchr(b'\r', text.get(gap.start..gap.end.min(text.len() - 1))?);
        let end =
            memrchr(b'\n', &text[gap.clone()]).or_else(|| lone_return().filter(|_| dialect.has_returns));
        end.map(|end| gap.start + end + 1)
    };
    let (mut length, mut outside) = (0, 0);
    for cell in quoted_cells(text, dialect) {
        length = row_end(outside..cell.start).unwrap_or(length);
        let Some(after) = text.get(cell.end..) else {
            return if is_last {
                Err((cell.start, "a quote is opened and never closed"))
            } else {
                Ok(length)
            };
        };
        let next = after.iter().find(|&&byte| byte != b' ' || byte == dialect.separator);
        if next.is_some_and(|&byte| !dialect.ends_cell(byte)) {
            let cause = match after.starts_with(b" ") {
                true => {
                    "text follows a closing quote; if spaces separate the cells, give h5fs import --separator space"
                }
                false => "text follows a closing quote; a quote within quotes is written twice",
            };
            return Err((cell.start, cause));
        }
        outside = cell.end;
    }
    Ok(if is_last { text.len() } else { row_end(outside..text.len()).unwrap_or(length) })
}

/// The parts of `text` outside quotes, each with the quoted cell that follows it.
pub fn segments(text: &[u8], dialect: Dialect) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut outside = 0;
    quoted_cells(text, dialect).chain(std::iter::once(text.len()..text.len())).map(move |cell| {
        let end = cell.end.min(text.len());
        (&text[std::mem::replace(&mut outside, end)..cell.start], &text[cell.start..end])
    })
}

/// Takes out the spaces at the start of each cell. Where spaces separate the cells, tabs do too, and those at the
/// end of a line start no cell: that would hide a blank cell further left.
pub fn without_padding(text: &[u8], dialect: Dialect) -> Vec<u8> {
    let is_spaced = dialect.separator == b' ';
    let mut kept = Vec::with_capacity(text.len());
    for (plain, quoted) in segments(text, dialect) {
        for (at, &byte) in plain.iter().enumerate() {
            let byte = if is_spaced && byte == b'\t' { b' ' } else { byte };
            kept.pop_if(|last| is_spaced && *last == b' ' && matches!(byte, b'\n' | b'\r'));
            // A CR and an LF with spaces between them must stay two line ends.
            if byte == b'\n' && dialect.has_returns && kept.ends_with(b"\r") && !plain[..at].ends_with(b"\r")
            {
                kept.push(byte);
            }
            let starts_cell = kept.last().is_none_or(|&last| dialect.ends_cell(last));
            kept.extend((byte != b' ' || !starts_cell).then_some(byte));
        }
        kept.extend_from_slice(quoted);
    }
    kept.pop_if(|last| is_spaced && *last == b' ');
    kept
}

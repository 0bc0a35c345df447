//! How a file separates its cells and quotes their text, and how that is detected.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::HashMap;

use memchr::{memchr, memchr_iter, memrchr};

use super::quotes::{quoted_cells, segments};
use super::{BLOCK, cut, split};
use crate::view::format::needs_guard;
use crate::view::parse::encoding::Utf8File;
use crate::view::parse::lines::unescape;
use h5fs_base::cancel;
use h5fs_base::error::{Result, lossy};

/// The separator is detected from this much of the file's start.
const SAMPLE: usize = 256 << 10;
/// Of two that fit equally well the earlier wins, as the commas in `1,5;2,5` are decimal.
const SEPARATORS: [u8; 4] = *b"\t;,|";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quoting {
    /// As in CSV, and in the TSV of spreadsheets.
    Quotes,
    /// `\t`, `\n` and `\\`, as in the TSV of h5fs and of databases.
    Backslashes,
    None,
}

/// What is known of a file beforehand. The rest is detected from its text.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hints {
    pub is_tsv: bool,
    pub separator: Option<u8>,
    pub quoting: Option<Quoting>,
    /// Whether to pass on NULs and what is not UTF-8, rather than refuse them.
    pub takes_any_bytes: bool,
    /// Whether spaces after the separators belong to the cells, even if every separator has one.
    pub keeps_spaces: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub separator: u8,
    pub quoting: Quoting,
    /// Whether spaces follow the separators, as in `a, b, c`.
    pub(super) is_padded: bool,
    /// Whether a CR ends a line. In h5fs's TSV it is part of a string.
    pub has_returns: bool,
    /// Whether a `'` may guard text that a spreadsheet would run.
    has_guards: bool,
}

impl Dialect {
    /// Also gives the length of Excel's first line `sep=;`, if that is there.
    pub(super) fn find(text: &Utf8File, hints: Hints) -> Result<(Self, usize)> {
        let mut sample = text.read(text.start, SAMPLE)?;
        if sample.len() == SAMPLE {
            sample.truncate(memrchr(b'\n', &sample).unwrap_or(SAMPLE));
        }
        let (named, skipped) = match sample[..] {
            [b's', b'e', b'p', b'=', b'"' | b'\r' | b'\n', ..] => (None, 0),
            [b's', b'e', b'p', b'=', separator, b'\r', b'\n', ..] => (Some(separator), 7),
            [b's', b'e', b'p', b'=', separator, b'\r' | b'\n', ..] => (Some(separator), 6),
            _ => (None, 0),
        };
        let sample = &sample[skipped..];
        let has_returns = memchr(b'\n', sample).is_none_or(|end| sample[..end].ends_with(b"\r"));
        let with = |separator, quoting| {
            let has_returns = has_returns || quoting == Quoting::Quotes;
            let padded = Self { separator, quoting, is_padded: true, has_returns, has_guards: !hints.is_tsv };
            Self { is_padded: !hints.keeps_spaces && padded.suits_padding(sample), ..padded }
        };
        let quoting = hints.quoting.unwrap_or(Quoting::Quotes);
        let best = || {
            let fits = SEPARATORS.map(|separator| (with(separator, quoting).fit(sample), separator));
            let best = fits.into_iter().min_by_key(|&(fit, _)| Reverse(fit));
            let otherwise = if has_quoted_names_between_spaces(sample) { b' ' } else { b',' };
            best.filter(|&(fit, _)| fit > 0).map_or(otherwise, |(_, separator)| separator)
        };
        let separator = hints.separator.or(named).or(hints.is_tsv.then_some(b'\t')).unwrap_or_else(best);
        let quoting = match hints.quoting {
            None if hints.is_tsv => with(separator, Quoting::Quotes).quoting_of_tsv(text, has_returns)?,
            _ => quoting,
        };
        Ok((with(separator, quoting), skipped))
    }

    /// How well this separator fits: the number of rows that have the most common number of cells, or 0 if
    /// those have only one.
    fn fit(self, sample: &[u8]) -> usize {
        let mut rows_by_width = HashMap::new();
        let _ = split(sample, self, 1, |row| {
            *rows_by_width.entry(row.cells().len()).or_insert(0) += usize::from(!row.is_blank);
            Ok(())
        });
        let most = rows_by_width.into_iter().max_by_key(|&(width, rows)| (rows, width));
        most.filter(|&(width, _)| width > 1).map_or(0, |(_, rows)| rows)
    }

    fn suits_padding(self, sample: &[u8]) -> bool {
        let followers = || {
            segments(sample, self).flat_map(move |(plain, quoted)| {
                memchr_iter(self.separator, plain).filter_map(move |at| plain.get(at + 1).or(quoted.first()))
            })
        };
        let is_padded = || {
            followers().any(|&byte| byte == b' ')
                && followers().all(|byte| [self.separator, b' ', b'"', b'\r', b'\n'].contains(byte))
        };
        self.separator == b' ' || (self.separator != b'\t' && is_padded())
    }

    /// TSV has no standard. Backslashes are escapes if all of them can be, and quotes count if they are well
    /// formed and a program had a reason to write them.
    fn quoting_of_tsv(self, text: &Utf8File, is_from_windows: bool) -> Result<Quoting> {
        let (mut has_escapes, mut has_other_backslashes, mut needs_quotes) = (false, false, false);
        let mut offset = text.start;
        while offset < text.end {
            cancel::check()?;
            let mut block = text.read(offset, BLOCK)?;
            block.truncate(memrchr(b'\n', &block).map_or(BLOCK, |end| end + 1));
            let mut at = 0;
            while let Some(found) = block.get(at..).and_then(|rest| memchr(b'\\', rest)) {
                at += found;
                let follows_drive = match block[..at] {
                    [b'A'..=b'Z', b':'] => true,
                    [.., before, b'A'..=b'Z', b':'] => before.is_ascii_whitespace(),
                    _ => false,
                };
                match block.get(at + 1) {
                    Some(b'\\') | None => has_escapes = true,
                    Some(b't' | b'n') if !follows_drive => has_escapes = true,
                    _ => has_other_backslashes = true,
                }
                at += 2;
            }
            needs_quotes |= quoted_cells(&block, self).any(|cell| {
                let inside = block.get(cell.start + 1..cell.end - 1).unwrap_or_default();
                let is_in_first_line = offset == text.start && memchr(b'\n', &block[..cell.start]).is_none();
                let is_special = |byte: &u8| [self.separator, b'\n', b'"'].contains(byte);
                is_from_windows || is_in_first_line || inside.iter().any(is_special)
            });
            offset += block.len() as u64;
        }
        let is_escaped = has_escapes && !has_other_backslashes && !is_from_windows;
        Ok(match is_escaped {
            true => Quoting::Backslashes,
            false if needs_quotes && cut(text, self, 1).is_ok() => Quoting::Quotes,
            false => Quoting::None,
        })
    }

    /// Where runs of spaces separate the cells, tabs do too.
    pub(super) fn ends_cell(self, byte: u8) -> bool {
        [self.separator, b'\n', b'\r'].contains(&byte)
            || (byte == b'\t' && self.separator == b' ' && self.is_padded)
    }

    pub(super) fn count_lines(self, text: &[u8]) -> u64 {
        let lone_returns = || memchr_iter(b'\r', text).filter(|at| text.get(at + 1) != Some(&b'\n')).count();
        (memchr_iter(b'\n', text).count() + if self.has_returns { lone_returns() } else { 0 }) as u64
    }

    /// The string that a cell represents: without escapes, and without the guard against formulas.
    #[inline]
    pub fn text(self, cell: &[u8]) -> Cow<'_, [u8]> {
        match cell {
            [b'\'', rest @ ..] if self.has_guards && needs_guard(&lossy(rest)) => rest.into(),
            _ if self.quoting == Quoting::Backslashes && cell.contains(&b'\\') => {
                let mut text = Vec::with_capacity(cell.len());
                unescape(cell, true, &mut text);
                text.into()
            }
            _ => cell.into(),
        }
    }
}

/// Whether the first line is as R's `write.table` has it, `"a" "b"`, which no other separator could split.
fn has_quoted_names_between_spaces(sample: &[u8]) -> bool {
    let line = sample[..memchr(b'\n', sample).unwrap_or(sample.len())].trim_ascii_end();
    let between: Vec<_> = line.split(|&byte| byte == b'"').step_by(2).collect();
    matches!(&between[..], [b"", gaps @ .., b""] if !gaps.is_empty() && gaps.iter().all(|gap| gap == b" "))
}

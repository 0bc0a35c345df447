//! CSV and TSV as people and programs save them, split into rows of cells.
//!
//! Opening a file finds its [`Dialect`] and cuts it into blocks of whole rows. The blocks can then be split in
//! any order, and on any thread. What the cells mean is for the caller to say.

mod dialect;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod marks;
mod quotes;

use std::borrow::Cow;
use std::io::Read;
use std::ops::Range;

pub use dialect::{Dialect, Hints, Quoting};

use self::marks::Delimiters;
use super::encoding::{Utf8File, check_text};
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result};

const BLOCK: usize = 1 << 20;
/// A row is held whole.
const MAX_ROW: usize = 64 << 20;

pub struct Delimited {
    text: Utf8File,
    pub dialect: Dialect,
    blocks: Vec<Block>,
    takes_any_bytes: bool,
}

struct Block {
    offset: u64,
    length: usize,
    first_line: u64,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    /// The line of the file on which it starts, counted from 1.
    pub line: u64,
    /// Whether it has nothing but separators and white space. A quoted empty cell is something.
    pub is_blank: bool,
    /// As it is written, with its quotes and separators.
    pub raw: &'a [u8],
    text: &'a [u8],
    cells: &'a [Range<usize>],
}

impl<'a> Row<'a> {
    /// Without their quotes. [`Dialect::text`] gives the string that one represents.
    #[inline]
    pub fn cells(self) -> impl ExactSizeIterator<Item = &'a [u8]> {
        self.cells.iter().map(move |cell| &self.text[cell.clone()])
    }

    /// Cell `n`, which is empty past the row's last. With it come the 16 bytes of text that end where it
    /// does, if there are as many, so that a number can be parsed from one load.
    #[inline(always)]
    pub fn cell_and_tail(self, n: usize) -> (&'a [u8], Option<&'a [u8; 16]>) {
        let Range { start, end } = self.cells.get(n).cloned().unwrap_or_default();
        (&self.text[start..end], self.text[..end].last_chunk())
    }
}

impl Delimited {
    pub fn open(mut text: Utf8File, hints: Hints) -> Result<Self> {
        let (dialect, skipped) = Dialect::find(&text, hints)?;
        text.start += skipped as u64;
        let blocks = cut(&text, dialect, 1 + u64::from(skipped > 0))?;
        Ok(Self { text, dialect, blocks, takes_any_bytes: hints.takes_any_bytes })
    }

    /// The number of blocks, which is 0 for an empty file.
    pub fn blocks(&self) -> usize {
        self.blocks.len()
    }

    /// A block's size in bytes.
    pub fn length(&self, block: usize) -> usize {
        self.blocks[block].length
    }

    /// Whether a byte occurs anywhere in the rows.
    pub fn contains(&self, byte: u8) -> Result<bool> {
        for block in &self.blocks {
            cancel::check()?;
            if memchr::memchr(byte, &self.text.read(block.offset, block.length)?).is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Visits a block's rows in order. An empty line is a row of one empty cell.
    pub fn rows(&self, block: usize, visit: impl FnMut(Row) -> Result<()>) -> Result<()> {
        cancel::check()?;
        let Block { offset, length, first_line } = self.blocks[block];
        let text = self.text.read(offset, length)?;
        if !self.takes_any_bytes {
            check_text(&text, first_line)?;
        }
        split(&text, self.dialect, first_line, visit)
    }
}

fn cut(text: &Utf8File, dialect: Dialect, mut first_line: u64) -> Result<Vec<Block>> {
    let (mut blocks, mut offset, mut wanted) = (Vec::new(), text.start, BLOCK);
    while offset < text.end {
        cancel::check()?;
        let bytes = text.read(offset, wanted)?;
        let is_last = offset + bytes.len() as u64 == text.end;
        let length = quotes::whole_rows(&bytes, dialect, is_last).map_err(|(at, cause)| {
            Error::invalid(format!("line {}: {cause}", first_line + dialect.count_lines(&bytes[..at])))
        })?;
        if length > 0 {
            blocks.push(Block { offset, length, first_line });
            first_line += dialect.count_lines(&bytes[..length]);
            offset += length as u64;
            wanted = BLOCK;
        } else if wanted < MAX_ROW {
            wanted *= 4;
        } else {
            return Err(Error::invalid(format!(
                "line {first_line}: a row is limited to {} MiB; is a quote left open?",
                MAX_ROW >> 20
            )));
        }
    }
    Ok(blocks)
}

fn split(text: &[u8], dialect: Dialect, line: u64, visit: impl FnMut(Row) -> Result<()>) -> Result<()> {
    let text =
        if dialect.is_padded { quotes::without_padding(text, dialect).into() } else { Cow::from(text) };
    match dialect.quoting == Quoting::Quotes && memchr::memchr(b'"', &text).is_some() {
        true => split_quoted(&text, dialect, line, visit),
        false => split_plain(&text, dialect, line, visit),
    }
}

#[inline]
fn is_blank(row: &[u8], separator: u8) -> bool {
    row.iter().all(|&byte| byte == separator || byte.is_ascii_whitespace())
}

/// Without quotes the cells can stay where they are, which takes half the time.
fn split_plain(
    text: &[u8],
    dialect: Dialect,
    mut line: u64,
    mut visit: impl FnMut(Row) -> Result<()>,
) -> Result<()> {
    let separator = dialect.separator;
    let other_end = if dialect.has_returns { b'\r' } else { b'\n' };
    let (mut cells, mut start) = (Vec::new(), 0);
    for end in Delimiters::new(text, [separator, b'\n', other_end]) {
        let is_past_last_row = start == text.len() && cells.is_empty();
        // Skip the LF of a CR LF, which the row before has taken.
        if end < start || is_past_last_row {
            continue;
        }
        cells.push(start..end);
        start = end + 1;
        if text.get(end) == Some(&separator) {
            continue;
        }
        start += usize::from(text[end..].starts_with(b"\r\n"));
        let raw = &text[cells[0].start..end];
        visit(Row { line, is_blank: is_blank(raw, separator), raw, text, cells: &cells })?;
        cells.clear();
        line += 1;
    }
    Ok(())
}

fn split_quoted(
    text: &[u8],
    dialect: Dialect,
    mut line: u64,
    mut visit: impl FnMut(Row) -> Result<()>,
) -> Result<()> {
    let mut builder = csv::ReaderBuilder::new();
    // An empty line comes first, or the reader would take a U+FEFF at the block's start for a byte-order mark.
    let input = b"\n".chain(text);
    let mut reader =
        builder.has_headers(false).flexible(true).delimiter(dialect.separator).from_reader(input);
    let (mut record, mut cells) = (csv::ByteRecord::new(), Vec::new());
    let mut start = 0;
    loop {
        // The reader skips empty lines, and its own count of lines is off after CR LF.
        let gap = text[start..].iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
        let empty_lines = dialect.count_lines(&text[start..start + gap]).saturating_sub((start > 0).into());
        line += u64::from(start > 0);
        for _ in 0..empty_lines {
            visit(Row { line, is_blank: true, raw: &[], text, cells: std::slice::from_ref(&(0..0)) })?;
            line += 1;
        }
        if !reader.read_byte_record(&mut record).map_err(|error| Error::invalid(error.to_string()))? {
            return Ok(());
        }
        let mut row = text.get(start + gap..reader.position().byte() as usize - 1).unwrap_or_default();
        while let [rest @ .., b'\r' | b'\n'] = row {
            row = rest;
        }
        cells.clear();
        cells.extend((0..record.len()).filter_map(|n| record.range(n)));
        visit(Row {
            line,
            is_blank: is_blank(row, dialect.separator),
            raw: row,
            text: record.as_slice(),
            cells: &cells,
        })?;
        line += dialect.count_lines(row);
        start += gap + row.len();
    }
}

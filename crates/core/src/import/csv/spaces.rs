//! Distinguishing space-separated columns from one column of text, and from a comma-separated table.

use std::collections::HashSet;

use super::head::SAMPLE_ROWS;
use crate::import::{HeaderRow, Options};
use crate::view::cell::{Kinds, Notation};
use crate::view::delimited::{Delimited, Row};
use h5fs_base::error::{Error, Result};

/// A line, as words between spaces.
struct Line {
    number: u64,
    words: usize,
    cells: usize,
    /// The words that are numbers or dates, and those that are text.
    numbers: usize,
    texts: usize,
    /// Whether the file's separator is absent, or could be a decimal comma wherever it is.
    is_unsplit: bool,
    is_aligned: bool,
    /// Whether each cell is one value, such as `14 Mar 2026`, or the line is quoted as one.
    has_whole_cells: bool,
    /// Whether it could be one number in groups, such as `1 200`.
    is_grouped: bool,
}

impl Line {
    fn of(row: Row, separator: u8, notation: &Notation) -> Self {
        let text = row.raw.trim_ascii();
        let words = text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let kinds: Vec<Kinds> = words.map(|word| notation.kinds(word)).collect();
        let count = |wanted| kinds.iter().filter(|kinds| kinds.has(wanted)).count();
        let is_number_with =
            |mark| Notation { decimal: Some(mark), ..Notation::default() }.kinds(text).has(Kinds::NUMBER);
        Self {
            number: row.line,
            words: kinds.len(),
            cells: row.cells().len(),
            numbers: count(Kinds::NUMBER | Kinds::TIME),
            texts: count(Kinds::TEXT),
            is_unsplit: row.cells().len() == 1
                || (separator == b',' && row.cells().len() == count(Kinds::COMMA) + 1),
            is_aligned: memchr::memmem::find(text, b"  ").is_some(),
            has_whole_cells: row.cells().all(|cell| notation.kinds(cell).has(Kinds::VALUE))
                || (text.starts_with(b"\"") && row.cells().all(|cell| cell.len() + 2 == text.len())),
            is_grouped: is_number_with(b'.') || is_number_with(b','),
        }
    }
}

/// Whether spaces separate the cells of a file that was opened with another separator. Fails if they may.
pub fn separate(file: &Delimited, notation: &Notation, options: &Options) -> Result<bool> {
    let first_line = if let HeaderRow::Line(line) = options.header { line } else { 0 };
    let mut lines = Vec::new();
    if file.blocks() > 0 {
        file.rows(0, |row| {
            let is_wanted = lines.len() < SAMPLE_ROWS && row.line >= first_line && !row.is_blank;
            if is_wanted && !row.raw.starts_with(b"#") && !options.skipped.contains(&row.line) {
                lines.push(Line::of(row, file.dialect.separator, notation));
            }
            Ok(())
        })?;
    }
    let start = lines.iter().position(|line| line.numbers > line.texts);
    let start = start.or_else(|| lines.iter().position(|line| line.numbers > 0)).unwrap_or(0);
    let (header, rows) = (lines[..start].last(), &lines[start..]);
    let matches_header = |line: &Line| header.is_some_and(|header| header.words == line.words);
    // In `14 Mar 2026,1` the last word looks like a decimal, but the header shows what the comma does.
    let widths: HashSet<_> =
        lines[..start].iter().filter(|line| !line.is_unsplit).map(|line| line.cells).collect();
    let is_split_as_header =
        |line: &Line| widths.contains(&line.cells) && (line.texts > 0 || !matches_header(line));
    let lacks_header = header.is_none() && options.header == HeaderRow::Detect;
    let is_spaced = |line: &&Line| {
        let has_columns = match line.numbers {
            0 => line.is_aligned && lines.len() > 1 && lines[0].is_aligned,
            1 => {
                line.is_aligned
                    || matches_header(line)
                    || (lacks_header && line.cells == 1 && line.words == rows[0].words && rows.len() > 1)
            }
            _ => true,
        };
        let is_mixed_with_tabs = file.dialect.separator == b'\t'
            && line.words > line.cells
            && line.texts == 0
            && matches_header(line);
        let is_one_cell = line.is_unsplit && !is_split_as_header(line);
        ((has_columns && line.words > 1 && is_one_cell) || is_mixed_with_tabs) && !line.has_whole_cells
    };
    let spaced: Vec<&Line> = rows.iter().filter(is_spaced).collect();
    if 2 * spaced.len() <= rows.len() {
        return Ok(false);
    }
    let separator = match file.dialect.separator {
        b'\t' => "tab".into(),
        other => format!("{:?}", char::from(other)),
    };
    let is_regular = spaced.iter().all(|line| match header {
        Some(_) => matches_header(line) && (line.numbers > 1 || line.is_aligned || line.texts == 0),
        None => line.texts == 0,
    });
    if is_regular && spaced.iter().all(|line| line.is_unsplit) && !spaced.iter().all(|line| line.is_grouped) {
        return Ok(true);
    }
    Err(Error::invalid(format!(
        "line {} could be columns between spaces; give --separator space, or --separator {separator} if it is not",
        spaced[0].number
    )))
}

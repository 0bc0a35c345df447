//! The top of a table: titles to skip, the header if there is one, and where the rows begin.

use std::collections::{HashMap, HashSet};

use crate::import::{HeaderRow, Options, Unnamed};
use crate::view::cell::{Kinds, Notation};
use crate::view::delimited::Delimited;
use h5fs_base::error::{Error, Result};

/// The header is detected from this many rows, or from fewer that have this many cells.
pub const SAMPLE_ROWS: usize = 500;
const SAMPLE_CELLS: usize = 1 << 18;
/// The most rows above the header that are as wide as the table.
const MAX_TITLES: usize = 40;

pub struct Head {
    /// `None` without a header.
    pub names: Option<Vec<Vec<u8>>>,
    /// The rows are those that start after this line.
    pub line: u64,
    /// The first and the last line of the titles.
    pub titles: Option<(u64, u64)>,
    pub width: usize,
    /// Whether values in the first column start with `#`, so that such a row is no comment.
    pub has_hashes: bool,
}

/// A row that is not blank.
struct Sample {
    line: u64,
    cells: Vec<Vec<u8>>,
    kinds: Vec<Kinds>,
    follows_blank: bool,
    starts_with_quote: bool,
    is_all_quoted: bool,
}

impl Sample {
    fn has(&self, kinds: Kinds) -> bool {
        self.kinds.iter().any(|own| own.has(kinds))
    }

    fn filled(&self) -> usize {
        self.kinds.iter().filter(|kinds| !kinds.has(Kinds::EMPTY)).count()
    }

    /// Its cells up to the last that is not empty.
    fn used(&self) -> usize {
        self.kinds.iter().rposition(|kinds| !kinds.has(Kinds::EMPTY)).map_or(0, |last| last + 1)
    }

    fn is_comment(&self) -> bool {
        self.cells.first().is_some_and(|first| first.starts_with(b"#"))
    }
}

struct Top {
    rows: Vec<Sample>,
    /// The most common number of cells.
    width: usize,
    /// As `width`, not counting the empty cells that all those rows end in.
    used: usize,
    /// Whether the user has said that the header lacks a name.
    expects_unnamed: bool,
}

pub fn find(file: &Delimited, notation: &Notation, options: &Options) -> Result<Head> {
    let top = Top::read(file, notation, options)?;
    let mut start = 0;
    while options.header == HeaderRow::Detect && start + 1 < top.rows.len() && top.is_title(start)? {
        start += 1;
    }
    let first = &top.rows[start];
    let titles = start.checked_sub(1).map(|last| (top.rows[0].line, top.rows[last].line));
    let separator = char::from(file.dialect.separator);
    if options.separator.is_none() && matches!(separator, ';' | '|') && top.could_be_one_column(start) {
        return Err(Error::invalid(format!(
            "line {} has no {separator:?}, so it could name a single column; give --separator {separator:?} or --separator ','",
            top.rows[0].line
        )));
    }
    let has_header = match options.header {
        HeaderRow::Detect => top.lacks_a_name(start) || top.is_header(start)?,
        HeaderRow::None => false,
        HeaderRow::Line(line) if line == first.line => true,
        HeaderRow::Line(line) => {
            return Err(Error::invalid(format!("--header: no row starts on line {line}")));
        }
    };
    let has_hashes = top.rows[start + usize::from(has_header)..]
        .iter()
        .any(|row| row.is_comment() && row.cells.len() == top.width);
    if !has_header {
        // Empty cells below a sheet's title are a gap in its layout. Below a program's comment they are a row.
        let line = titles
            .map_or(0, |(_, last)| if top.rows[start - 1].is_comment() { last } else { first.line - 1 });
        return Ok(Head { names: None, line, titles, width: top.width, has_hashes });
    }
    let mut names: Vec<_> = first.cells.iter().map(|cell| cell.trim_ascii().to_vec()).collect();
    if top.lacks_a_name(start) {
        match options.unnamed.or(top.is_from_r(start).then_some(Unnamed::First)) {
            Some(Unnamed::First) => names.insert(0, b"index".into()),
            Some(Unnamed::Last) => names.push(Vec::new()),
            None => {
                return Err(Error::invalid(format!(
                    "line {} has {} names, and the rows have {} cells; give --unnamed first or --unnamed last, or --skip {0} if it is a title",
                    first.line,
                    names.len(),
                    top.used
                )));
            }
        }
    }
    Ok(Head { width: names.len(), names: Some(names), line: first.line, titles, has_hashes })
}

impl Top {
    fn read(file: &Delimited, notation: &Notation, options: &Options) -> Result<Self> {
        let first_line = if let HeaderRow::Line(line) = options.header { line } else { 0 };
        let (mut rows, mut cells, mut follows_blank) = (Vec::new(), 0, false);
        let is_enough =
            |rows: &[Sample], cells| rows.len() >= SAMPLE_ROWS || (rows.len() > 4 && cells > SAMPLE_CELLS);
        for block in 0..file.blocks() {
            file.rows(block, |row| {
                if is_enough(&rows, cells) || row.line < first_line || options.skipped.contains(&row.line) {
                    return Ok(());
                }
                if !row.is_blank {
                    cells += row.cells().len();
                    rows.push(Sample {
                        line: row.line,
                        cells: row.cells().map(|cell| file.dialect.text(cell).into_owned()).collect(),
                        kinds: row.cells().map(|cell| notation.kinds(cell)).collect(),
                        follows_blank,
                        starts_with_quote: row.raw.starts_with(b"\""),
                        is_all_quoted: memchr::memchr_iter(b'"', row.raw).count() >= 2 * row.cells().len(),
                    });
                }
                follows_blank = row.is_blank;
                Ok(())
            })?;
            if is_enough(&rows, cells) {
                break;
            }
        }
        let mut counts = HashMap::new();
        // An instrument's comments may outnumber its rows.
        for row in &rows {
            *counts.entry(row.cells.len()).or_insert(0) += usize::from(!row.is_comment());
        }
        let (width, _) = (counts.into_iter().max_by_key(|&(width, count)| (count, width)))
            .ok_or_else(|| Error::invalid("it has no rows"))?;
        let used = rows.iter().filter(|row| row.cells.len() == width).map(Sample::used).max().unwrap_or(0);
        Ok(Self { rows, width, used, expects_unnamed: options.unnamed.is_some() })
    }

    /// The columns that hold values, and no text, below a row.
    fn typed_below(&self, row: usize) -> Vec<usize> {
        let mut columns = vec![Kinds::NONE; self.width];
        for row in
            self.rows[row + 1..].iter().filter(|row| row.cells.len() == self.width && !row.is_comment())
        {
            columns.iter_mut().zip(&row.kinds).for_each(|(column, &cell)| *column |= cell);
        }
        (0..self.width).filter(|&n| columns[n].has(Kinds::VALUE) && !columns[n].has(Kinds::TEXT)).collect()
    }

    /// The number of columns in which a row has text while the rows below have values, or a date while they have
    /// no dates. For a row of the table itself it is 0.
    fn labels(&self, row: usize) -> usize {
        let has = |row: &Sample, n: usize, kinds| row.kinds.get(n).is_some_and(|it| it.has(kinds));
        let (own, below) = (&self.rows[row], &self.rows[row + 1..]);
        let is_label = |&n: &usize| {
            has(own, n, Kinds::TEXT)
                || (has(own, n, Kinds::TIME) && !below.iter().any(|row| has(row, n, Kinds::TIME)))
        };
        self.typed_below(row).into_iter().filter(is_label).count()
    }

    /// Whether the row is a header that is one cell short, rather than a title above the real header or the last of
    /// several settings. With only two columns, decimal commas would look the same.
    fn lacks_a_name(&self, row: usize) -> bool {
        let (header, Some(next)) = (&self.rows[row], self.rows.get(row + 1)) else { return false };
        let is_like_those_above =
            self.rows[..row].last().is_some_and(|above| above.cells.len() == header.cells.len());
        let looks_so =
            header.filled() > 1 && header.has(Kinds::TEXT) && !header.is_comment() && !is_like_those_above;
        header.cells.len() + 1 == self.used
            && next.cells.len() >= self.used
            && (next.has(Kinds::VALUE) || self.labels(row + 1) == 0)
            && (self.expects_unnamed || looks_so)
    }

    /// Whether the table that starts at this row could be one column whose strings hold the separator: the first
    /// line lacks it, and nothing else sets that line off.
    fn could_be_one_column(&self, row: usize) -> bool {
        let is_one_cell = |line: &Sample| line.cells.len() == 1 && !line.is_comment();
        let is_set_off = row > 0 && (self.rows[row].follows_blank || self.labels(row) > 0);
        self.width > 1 && self.rows[..row.max(1)].iter().all(is_one_cell) && !is_set_off
    }

    /// Whether a header and its rows are as R writes them: quoted names, none for the first column, and there
    /// distinct, quoted names of rows beside bare numbers.
    fn is_from_r(&self, row: usize) -> bool {
        let (below, mut names) = (&self.rows[row + 1..], HashSet::new());
        self.rows[row].is_all_quoted
            && below.iter().all(|row| row.starts_with_quote && names.insert(&row.cells[0]))
            && below.iter().any(|row| !row.is_all_quoted)
    }

    /// Whether a row is a title or a comment above the table. It must not be the last row.
    fn is_title(&self, number: usize) -> Result<bool> {
        let (row, next) = (&self.rows[number], &self.rows[number + 1]);
        let is_dated = row.has(Kinds::TIME) && self.later_header(number).is_some();
        if !(row.has(Kinds::TEXT) || is_dated) || self.lacks_a_name(number) {
            return Ok(false);
        }
        let is_short = |row: &Sample| row.cells.len() < self.used;
        // A `#` alone does not make a comment, as it also starts names and values such as `#id` and
        // `#ff0000`.
        let is_among_comments = next.is_comment()
            && !(next.cells.len() == self.width && next.has(Kinds::VALUE))
            && self.rows[number..].iter().any(|row| !row.is_comment());
        if row.is_comment() && (is_among_comments || is_short(row) || row.used() > self.width) {
            return Ok(true);
        }
        let is_set_off = || next.follows_blank || self.labels(number + 1) > 0;
        if row.used() > self.width {
            return Ok(self.labels(number + 1) > 0 && (next.follows_blank || !next.has(Kinds::NUMBER)));
        }
        if is_short(row) {
            if is_short(next) || is_set_off() || (row.filled() == 1 && self.used > 2) {
                return Ok(true);
            }
            return Err(Error::invalid(format!(
                "line {} has {} cells, and line {} above it has {}; give --header LINE, or another --separator, such as ';' if its commas are decimal",
                next.line,
                next.cells.len(),
                row.line,
                row.cells.len()
            )));
        }
        // A spreadsheet pads a title with separators, so only a header further down gives it away.
        if row.filled() == 1 && self.used > 1 && row.used() == 1 && next.follows_blank {
            return Ok(true);
        }
        let Some(header) = self.later_header(number) else { return Ok(false) };
        let (above, header) = (&self.rows[number..header], &self.rows[header]);
        let is_sparse =
            |row: &Sample| row.filled() < header.filled() && (row.filled() <= 2 || header.follows_blank);
        if above.iter().all(is_sparse) || row.is_comment() {
            return Ok(true);
        }
        Err(Error::invalid(format!(
            "lines {} and {} both look like a header; give --header {1}, or --header {0} with --skip {1} to leave that out",
            row.line, header.line
        )))
    }

    /// A row further down that has no values, and has text above those of the rows below it.
    fn later_header(&self, number: usize) -> Option<usize> {
        (number + 1..self.rows.len().min(number + MAX_TITLES)).find(|&later| {
            let (row, first) = (&self.rows[later], &self.rows[number]);
            if row.has(Kinds::VALUE) || row.cells.len() < self.used {
                return false;
            }
            // One such cell may just be a stray word in a column of numbers.
            match self.labels(later) {
                0 => false,
                1 => {
                    (row.follows_blank || first.filled() < row.filled()) && self.typed_below(later).len() == 1
                }
                _ => true,
            }
        })
    }

    fn is_header(&self, number: usize) -> Result<bool> {
        let (row, typed) = (&self.rows[number], self.typed_below(number));
        if self.labels(number) > 0 || (row.has(Kinds::TEXT) && !row.has(Kinds::VALUE)) {
            return Ok(true);
        }
        // pandas numbers the columns that have no names, after an empty cell for the index.
        let is_numbered =
            row.cells.iter().skip(1).zip(0..).all(|(cell, n): (_, u64)| *cell == n.to_string().as_bytes());
        if row.cells.len() > 2 && row.cells[0].is_empty() && is_numbered {
            return Ok(true);
        }
        let below = &self.rows[number + 1..];
        let text_below = below.iter().find(|row| row.has(Kinds::TEXT) && !row.is_comment());
        let could_be_data = below.is_empty()
            || typed.iter().any(|&n| row.kinds.get(n).is_some_and(|it| it.has(Kinds::VALUE)));
        let (line, hint) = (row.line, format!("give --header {} or --no-header", row.line));
        match (row.has(Kinds::TEXT), text_below) {
            (false, None) => Ok(false),
            (true, _) if !could_be_data => Ok(true),
            (true, _) => Err(Error::invalid(format!("line {line} could be names or values; {hint}"))),
            (false, Some(text)) => Err(Error::invalid(format!(
                "line {line} has no names, and line {} has text; {hint}",
                text.line
            ))),
        }
    }
}

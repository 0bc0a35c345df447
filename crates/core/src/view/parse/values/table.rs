//! An array's `.csv` and `.tsv`, as h5fs prints them and as spreadsheets and editors then save them.
//!
//! Unlike a table that is imported, this one has a known width and known types, so little has to be detected.

use std::collections::HashMap;

use super::{Cells, InOrder, ends_early};
use crate::array::Array;
use crate::view::format::column_names;
use crate::view::parse::cell::{DecimalMarks, Kinds, Notation};
use crate::view::parse::delimited::{Delimited, Dialect, Hints, Quoting, Row};
use crate::view::parse::encoding::Utf8File;
use crate::view::parse::excerpt;
use crate::view::parse::time::tick_of;
use crate::view::value::{present, string};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::Class;

pub fn parse(text: Utf8File, is_tsv: bool, array: &dyn Array, cells: &mut Cells) -> Result<()> {
    let mut names = Vec::new();
    let mut across = 1;
    if let Class::Compound(_) = cells.datatype.class {
        column_names(cells.datatype, b"", &mut names);
    } else if let [_, .., last] = array.shape() {
        across = *last;
    }
    let width = across.saturating_mul(cells.columns() as u64);
    let has_text = (0..cells.columns()).any(|column| cells.is_text(column));
    let file = if is_tsv { open_tsv(&text, array)? } else { open_csv(&text, width, has_text)? };
    let mut dialect = file.dialect;
    // A spreadsheet adds its quotes, and leaves the escapes of h5fs as they are.
    if is_tsv {
        dialect.quoting = Quoting::Backslashes;
    }
    let may_be_one_line = names.is_empty() && array.shape().len() == 1 && cells.index == 0;
    let mut table = Table {
        file: &file,
        notations: Vec::new(),
        order: (0..cells.columns()).collect(),
        awaits_header: !names.is_empty(),
        cells,
        dialect,
        names,
        across,
        width,
        may_be_one_line,
        empty_rows: 0,
    };
    for block in 0..file.blocks() {
        file.rows(block, |row| {
            table.row(row).map_err(|error| error.about(format_args!("line {}", row.line)))
        })?;
    }
    table.end()
}

fn open(text: &Utf8File, hints: Hints) -> Result<Delimited> {
    Delimited::open(text.clone(), Hints { takes_any_bytes: true, keeps_spaces: true, ..hints })
}

/// Strings may hold any separator, which could mislead the guess. So with strings, commas are taken if they
/// give the right width.
fn open_csv(text: &Utf8File, width: u64, has_text: bool) -> Result<Delimited> {
    let with_commas = || open(text, Hints { separator: Some(b','), ..Hints::default() });
    if width == 1 {
        return with_commas();
    }
    let has_width = |file: &Delimited| {
        let mut first = None;
        let _ = file.rows(0, |row| {
            first = first.or((!row.is_blank).then(|| row.cells().len() as u64));
            Ok(())
        });
        first == Some(width)
    };
    let obvious =
        has_text.then(with_commas).and_then(Result::ok).filter(|it| it.blocks() > 0 && has_width(it));
    obvious.map_or_else(|| open(text, Hints::default()), Ok)
}

/// h5fs writes no quotes in TSV, and spreadsheets do. Quotes are part of the values if some value starts with one.
fn open_tsv(text: &Utf8File, array: &dyn Array) -> Result<Delimited> {
    let hints = Hints { is_tsv: true, ..Hints::default() };
    let file = open(text, hints)?;
    match file.dialect.quoting == Quoting::Quotes && has_quoted_string(array) {
        true => open(text, Hints { quoting: Some(Quoting::Backslashes), ..hints }),
        false => Ok(file),
    }
}

fn has_quoted_string(array: &dyn Array) -> bool {
    let mut elements = InOrder::new(array);
    let mut is_found = false;
    let mut index = 0;
    while !is_found && let Some(element) = elements.get(index) {
        element.datatype.for_each_leaf(0, &mut |offset, leaf| {
            let value = present(leaf, &element.bytes[offset..offset + leaf.size], element.heap);
            let text = value.and_then(|value| string(value.datatype, value.bytes, value.heap));
            is_found |= text.is_some_and(|text| text.starts_with(b"\""));
        });
        index += 1;
    }
    is_found
}

struct Table<'a, 'b, 'c> {
    cells: &'a mut Cells<'b, 'c>,
    file: &'a Delimited,
    dialect: Dialect,
    /// The names of a record's columns. Empty for any other type.
    names: Vec<Vec<u8>>,
    awaits_header: bool,
    /// For each cell of a record in the text, its column.
    order: Vec<usize>,
    /// The number of elements on one line. `width` is the number of their cells.
    across: u64,
    width: u64,
    /// Whether all values may yet come on one line, in place of one a line.
    may_be_one_line: bool,
    /// Rows with nothing in them, which wait until it is known whether they are values or the end of the text.
    empty_rows: u64,
    /// One for each position in an element. Empty until the first row of values.
    notations: Vec<Notation>,
}

impl Table<'_, '_, '_> {
    fn row(&mut self, row: Row) -> Result<()> {
        let filled =
            row.cells().enumerate().filter(|(_, cell)| !cell.is_empty()).last().map_or(0, |it| it.0 + 1);
        let has_text = || (0..self.cells.columns()).any(|column| self.cells.is_text(column));
        let is_quoted_alone = self.width == 1 && row.cells().len() == 1 && !row.is_blank;
        let is_no_row = self.width > 1 && row.cells().len() == 1 && self.dialect.separator != b'\t';
        if (filled == 0 && !is_quoted_alone) || (row.is_blank && (is_no_row || !has_text())) {
            self.empty_rows += u64::from(self.width == 1 || row.cells().len() > 1);
            return Ok(());
        }
        if std::mem::take(&mut self.awaits_header) && self.header(row, filled)? {
            self.empty_rows = 0;
            return Ok(());
        }
        if self.notations.is_empty() {
            self.notations = self.prescan(row.line)?;
        }
        self.take_empty_rows(u64::MAX)?;
        let is_one_line = std::mem::take(&mut self.may_be_one_line)
            && self.cells.index == 0
            && filled > 1
            && row.cells().len() as u64 == self.cells.count;
        if is_one_line {
            return self.values(row.cells(), self.cells.count);
        }
        if filled as u64 > self.width {
            return Err(self.wrong_width(filled));
        }
        self.values(row.cells(), self.across)
    }

    /// Finds the decimal mark and the order of dates as an import does, from the rows that start at this line.
    fn prescan(&self, first_line: u64) -> Result<Vec<Notation>> {
        let (file, separator, usual) = (self.file, self.dialect.separator, Notation::default());
        let mut kinds = vec![Kinds::NONE; self.order.len()];
        let mut has_times = false;
        self.cells.datatype.for_each_leaf(0, &mut |_, leaf| has_times |= tick_of(leaf).is_some());
        // Without times or commas in its cells, a text has one reading and is spared this pass.
        if has_times || separator == b';' || file.contains(if separator == b',' { b'"' } else { b',' })? {
            for block in 0..file.blocks() {
                file.rows(block, |row| {
                    for (cell, position) in row.cells().zip((0..kinds.len()).cycle()) {
                        if row.line >= first_line && !self.cells.is_text(self.order[position]) {
                            kinds[position] |= usual.kinds(cell);
                        }
                    }
                    Ok(())
                })?;
            }
        }
        let marks = DecimalMarks::of(kinds.iter().map(|&kinds| (kinds, false)), separator);
        Ok(kinds.iter().map(|&kinds| usual.of_column(kinds, marks)).collect())
    }

    fn wrong_width(&self, cells: usize) -> Error {
        let noun = if cells == 1 { "cell" } else { "cells" };
        Error::invalid(format!("it has {cells} {noun}, and a row of the array has {}", self.width))
    }

    /// Whether the row is the header, which may be left out and may have the columns in any order.
    fn header(&mut self, row: Row, filled: usize) -> Result<bool> {
        let key = |name: &[u8]| lossy(name).trim().to_owned();
        let wanted: Vec<String> = self.names.iter().map(|name| key(name)).collect();
        let found: Vec<String> = row.cells().take(filled).map(|cell| key(&self.dialect.text(cell))).collect();
        let is_same =
            found.iter().map(|name| name.to_lowercase()).eq(wanted.iter().map(|name| name.to_lowercase()));
        // Columns such as `t` and `T` may have changed places.
        let is_moved = |(name, own): (&String, &String)| name != own && wanted.contains(name);
        if (is_same && !found.iter().zip(&wanted).any(is_moved))
            || row.cells().map(key).eq(wanted.iter().cloned())
        {
            return Ok(true);
        }
        let mut free: HashMap<&String, usize> = wanted.iter().zip(0..).collect();
        if !found.iter().any(|name| free.contains_key(name)) {
            return Ok(false);
        }
        let column = |name| {
            let unknown =
                || format!("the header's {:?} is no column of the array, or comes twice", excerpt(name));
            free.remove(name).ok_or_else(|| Error::invalid(unknown()))
        };
        self.order = found.iter().map(column).collect::<Result<_>>()?;
        match (0..wanted.len()).find(|column| self.order.len() < wanted.len() && !self.order.contains(column))
        {
            Some(absent) => Err(Error::invalid(format!("the header lacks the column {:?}", wanted[absent]))),
            None => Ok(true),
        }
    }

    /// Takes `count` elements from the cells of one row.
    fn values<'t>(&mut self, mut row: impl ExactSizeIterator<Item = &'t [u8]>, count: u64) -> Result<()> {
        let given = row.len();
        for element in 0..count {
            self.cells.check_room()?;
            for position in 0..self.order.len() {
                let column = self.order[position];
                // An editor may trim the tabs of empty cells off the end of a line.
                let mut is_trimmed =
                    || self.dialect.separator == b'\t' && self.cells.is_empty_now(self.cells.index, column);
                let cell = row.next().or_else(|| is_trimmed().then_some(&[]));
                let cell = cell.ok_or_else(|| self.wrong_width(given))?;
                self.cell(position, cell)
                    .map_err(|error| self.locate(error, element, count, Some(column)))?;
            }
            self.cells.finish_element().map_err(|error| self.locate(error, element, count, None))?;
        }
        Ok(())
    }

    /// Names the cell that an error is about.
    fn locate(&self, error: Error, element: u64, count: u64, column: Option<usize>) -> Error {
        match column.and_then(|column| self.names.get(column)) {
            Some(name) => error.about(format_args!("column {}", lossy(name))),
            None if count > 1 => error.about(format_args!("cell {}", element + 1)),
            None => error,
        }
    }

    fn cell(&mut self, position: usize, cell: &[u8]) -> Result<()> {
        let (column, text, usual) = (self.order[position], self.dialect.text(cell), Notation::default());
        let notation = self.notations.get(position).unwrap_or(&usual);
        if !self.cells.is_text(column) {
            return self.cells.set_text(column, &text, notation);
        }
        let is_tsv = self.dialect.quoting == Quoting::Backslashes;
        let is_shown = |old: &[u8]| match is_tsv {
            // A CR at the end of the first line makes the text look like one from Windows.
            true => *old == *text || (self.dialect.has_returns && old.strip_suffix(b"\r") == Some(&text)),
            // A value may itself start with what looks like the guard against formulas.
            false => [&text, cell].contains(&lossy(old).as_bytes()),
        };
        if self.cells.keep_text(column, is_shown) {
            Ok(())
        } else {
            self.cells.set_text(column, &text, notation)
        }
    }

    /// Whether `test` holds for every cell of the row that starts with the element `first`.
    fn all_in_row(&mut self, first: u64, test: impl Fn(&mut Cells, u64, usize) -> bool) -> bool {
        let columns = self.order.len();
        (first..first + self.across).all(|index| (0..columns).all(|column| test(self.cells, index, column)))
    }

    fn take_empty_row(&mut self) -> Result<()> {
        self.values(std::iter::repeat_n(&b""[..], self.width as usize), self.across)
    }

    /// Stores the waiting empty rows as values, up to the element `end`. They are skipped where an empty cell
    /// cannot be a value.
    fn take_empty_rows(&mut self, end: u64) -> Result<()> {
        let may_be_empty =
            |cells: &mut Cells, index, column| cells.may_be_empty(column) || cells.is_nan_now(index, column);
        for _ in 0..std::mem::take(&mut self.empty_rows) {
            if self.cells.index >= end || !self.all_in_row(self.cells.index, may_be_empty) {
                break;
            }
            self.take_empty_row()?;
        }
        Ok(())
    }

    fn end(mut self) -> Result<()> {
        let count = self.cells.count;
        self.take_empty_rows(count)?;
        // A spreadsheet drops the empty rows at a sheet's end, so restore those that are empty now.
        let is_empty = |cells: &mut Cells, index, column| cells.is_empty_now(index, column);
        let last_row = self.cells.index.checked_sub(self.across).filter(|_| self.cells.index < count);
        if last_row.is_some_and(|first| !self.all_in_row(first, is_empty)) {
            while self.cells.index < count && self.all_in_row(self.cells.index, is_empty) {
                self.take_empty_row()?;
            }
        }
        let index = self.cells.index;
        if index < count {
            let [found, wanted] = [index, count].map(|elements| elements / self.across.max(1));
            return Err(ends_early(format!(
                "the text is short: it has values for {found} of {wanted} lines"
            )));
        }
        Ok(())
    }
}

//! `.csv` and `.tsv`: a table, or without a header an array.
//!
//! One pass finds each column's type and counts the rows, and a second stores them. Both run on all cores.

mod head;
mod spaces;

use super::cells::{self, ColumnStats};
use super::incoming::Batcher;
use super::{Context, Form, Incoming, Input, Item, records};
use crate::view::cell::{DecimalMarks, Kinds, Notation, Short};
use crate::view::delimited::{Delimited, Hints, Row};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::{Class, Datatype};
use head::Head;

/// The rows below the head.
struct Body {
    file: Delimited,
    head: Head,
    notation: Notation,
    skipped: Vec<u64>,
    /// The fewest cells that a row may have. It may end before the columns that have no name.
    fewest_cells: usize,
    keeps_blank_rows: bool,
}

#[derive(Default)]
struct Prescan {
    columns: Vec<ColumnStats>,
    rows: u64,
    /// Rows of nothing but separators, whether they are kept or not.
    blank_rows: u64,
    /// The line of the last row, and whether that starts with a word such as `Total`.
    last: (u64, bool),
}

/// Where a cell of each row goes in that row's elements.
struct Column {
    name: Vec<u8>,
    offset: usize,
    datatype: Datatype,
    notation: Notation,
    /// [`Notation::is_usual`], which is asked for every cell.
    is_usual: bool,
}

pub fn open(input: &Input, context: &Context, wanted: Option<&Datatype>, is_tsv: bool) -> Result<Item> {
    let options = context.options;
    let hints = Hints { is_tsv, separator: options.separator, quoting: options.quoting, ..Hints::default() };
    let (text, notation) = (input.text(context)?, options.notation());
    let mut file = Delimited::open(text.clone(), hints)?;
    if options.separator.is_none()
        && file.dialect.separator != b' '
        && spaces::separate(&file, &notation, options)?
    {
        file = Delimited::open(text, Hints { separator: Some(b' '), is_tsv: false, ..hints })?;
    }
    let head = head::find(&file, &notation, options)?;
    if let (Some([name]), None, true) = (head.names.as_deref(), options.separator, is_tsv)
        && let Some(&other) = name.iter().find(|byte| b";,".contains(byte))
    {
        let (line, other) = (head.line, char::from(other));
        return Err(Error::invalid(format!(
            "line {line} has {other:?} and no tab; give --separator {other:?} or tab"
        )));
    }
    match head.titles {
        Some((first, last)) if first < last => {
            context.note(input, format_args!("left out lines {first} to {last} as a title"))
        }
        Some((line, _)) => context.note(input, format_args!("left out line {line} as a title")),
        None => {}
    }
    let last_named = |names: &Vec<Vec<u8>>| names.iter().rposition(|name| !name.is_empty());
    let named = head.names.as_ref().map(|names| last_named(names).map_or(0, |last| last + 1));
    named.map_or(Ok(()), |named| records::check_columns(named.max(1)))?;
    // In an array, a blank row is a row of missing values, and leaving it out would move those below. A TSV
    // of one column has no other way to write an empty cell.
    let keeps_blank_rows = if head.width == 1 { is_tsv } else { named.is_none() };
    let (skipped, fewest_cells) = (options.skipped.clone(), named.unwrap_or(head.width));
    let mut body = Body { file, head, notation, skipped, fewest_cells, keeps_blank_rows };
    context.report.begin(&input.to_string(), input.size());
    let (mut prescan, mut starts) = body.prescan(context)?;
    // pandas writes a row of NaN as empty cells, and a spreadsheet writes a gap in its layout the same way. A
    // column of whole numbers or of words that has no other empty cell tells which it is.
    let may_be_missing = |stats: &ColumnStats| stats.kinds.has(Kinds::FLOAT | Kinds::TIME | Kinds::EMPTY);
    if prescan.blank_rows > 0
        && !body.keeps_blank_rows
        && body.head.width > 1
        && prescan.columns.iter().all(may_be_missing)
    {
        body.keeps_blank_rows = true;
        (prescan, starts) = body.prescan(context)?;
    }
    if prescan.blank_rows > 0 {
        let action = if body.keeps_blank_rows { "kept, as missing values," } else { "left out" };
        context.note(input, format_args!("{action} {} rows of empty cells", prescan.blank_rows));
    }
    if let (line, true) = prescan.last {
        context.note(
            input,
            format_args!("line {line} looks like totals, and is kept as a row; --skip {line} leaves it out"),
        );
    }
    let marks = DecimalMarks::of(
        prescan.columns.iter().map(|it| (it.kinds, it.is_mostly_text())),
        body.file.dialect.separator,
    );
    let plan = Plan { input, context, wanted, body: &body, stats: &prescan.columns, marks };
    let (datatype, columns) = plan.columns()?;
    let (across, is_table) =
        (columns.iter().flatten().count() as u64, matches!(datatype.class, Class::Compound(_)));
    let shape = if is_table || across == 1 { vec![prescan.rows] } else { vec![prescan.rows, across] };
    let per_row = if is_table { 1 } else { across };
    let (whole, size) = (shape.clone(), datatype.size);
    let form = if is_table { Form::Table } else { Form::Array };
    Ok(Item::Dataset(Incoming::new(form, datatype, shape, starts.len() as u64, move |block, sink| {
        let batcher = Batcher::new(&whole, size, starts[block as usize] * per_row, sink);
        body.store(block as usize, &columns, size * per_row as usize, batcher)
    })))
}

#[inline]
fn is_total(cell: &[u8]) -> bool {
    [&b"total"[..], b"totals", b"grand total", b"sum"].iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// A row's cell, and its value if it is a short number in the usual notation.
#[inline(always)]
fn cell(row: Row<'_>, n: usize, is_usual: bool) -> (&[u8], Option<Short>) {
    match row.cell_and_tail(n) {
        (cell, Some(tail)) if is_usual => (cell, Short::parse(cell, tail)),
        (cell, _) => (cell, None),
    }
}

impl Body {
    /// Whether a row is one of the table's. One with the wrong number of cells is an error.
    #[inline]
    fn takes(&self, row: Row) -> Result<bool> {
        let (count, width) = (row.cells().len(), self.head.width);
        if row.line <= self.head.line || self.skipped.contains(&row.line) {
            return Ok(false);
        }
        if row.is_blank {
            return Ok(self.keeps_blank_rows && count == width);
        }
        let is_empty = |cell: &[u8]| cell.trim_ascii().is_empty();
        if count == width || (count >= self.fewest_cells && row.cells().skip(width).all(is_empty)) {
            return Ok(true);
        }
        if !self.head.has_hashes && row.cells().next().is_some_and(|first| first.starts_with(b"#")) {
            return Ok(false);
        }
        let (line, separator) = (row.line, char::from(self.file.dialect.separator));
        Err(Error::invalid(format!(
            "line {line} has {count} cells between {separator:?}, and the table has {width}; --skip {line} leaves it out"
        )))
    }

    /// Also gives the number of rows before each block.
    fn prescan(&self, context: &Context) -> Result<(Prescan, Vec<u64>)> {
        let empty =
            || Prescan { columns: vec![ColumnStats::default(); self.head.width], ..Prescan::default() };
        let is_usual = self.notation.is_usual();
        let of_block = |block: u64| {
            let mut prescan = empty();
            self.file.rows(block as usize, |row| {
                let is_taken = self.takes(row)?;
                let is_of_cells = is_taken || row.cells().len() > 1;
                prescan.blank_rows += u64::from(row.is_blank && row.line > self.head.line && is_of_cells);
                if is_taken {
                    prescan.rows += 1;
                    prescan.last = (row.line, row.cells().next().is_some_and(is_total));
                    for (n, stats) in prescan.columns.iter_mut().enumerate() {
                        match cell(row, n, is_usual) {
                            (cell, Some(short)) => stats.see(short.kinds(), cell, row.line),
                            (cell, None) => {
                                stats.see(self.notation.kinds(cell), &self.file.dialect.text(cell), row.line)
                            }
                        }
                    }
                }
                Ok(())
            })?;
            Ok((prescan.rows, prescan))
        };
        let mut all = empty();
        let (starts, rows) =
            context.prescan(self.file.blocks() as u64, of_block, |block, prescan: Prescan| {
                context.report.advance(self.file.length(block as usize) as u64);
                all.blank_rows += prescan.blank_rows;
                all.last = all.last.max(prescan.last);
                all.columns.iter_mut().zip(prescan.columns).for_each(|(all, part)| all.merge(part));
                Ok(())
            })?;
        Ok((Prescan { rows, ..all }, starts))
    }

    fn store(
        &self,
        block: usize,
        columns: &[Option<Column>],
        row_size: usize,
        mut batcher: Batcher,
    ) -> Result<()> {
        batcher.elements.bytes.reserve(self.file.length(block));
        self.file.rows(block, |row| {
            if !self.takes(row)? {
                return Ok(());
            }
            let (record, heap) = batcher.extend(row_size);
            for (n, column) in columns.iter().enumerate() {
                let Some(Column { name, offset, datatype, notation, is_usual }) = column else { continue };
                let out = &mut record[*offset..][..datatype.size];
                let (cell, short) = cell(row, n, *is_usual);
                if short.is_some_and(|short| short.store(datatype, out)) {
                    continue;
                }
                let text = self.file.dialect.text(cell);
                let about =
                    |error: Error| error.about(format_args!("line {}, column `{}`", row.line, lossy(name)));
                cells::store(notation, &text, datatype, out, heap).map_err(about)?;
            }
            batcher.pause()
        })?;
        batcher.flush()
    }
}

/// Chooses the columns' names and types from the first pass's statistics.
struct Plan<'a> {
    input: &'a Input,
    context: &'a Context<'a>,
    wanted: Option<&'a Datatype>,
    body: &'a Body,
    stats: &'a [ColumnStats],
    marks: DecimalMarks,
}

impl Plan<'_> {
    /// The type of an element, and the column for each cell of a row, or `None` if it is left out.
    fn columns(&self) -> Result<(Datatype, Vec<Option<Column>>)> {
        let (stats, head) = (self.stats, &self.body.head);
        let is_kept = |n: usize| match &head.names {
            Some(names) => {
                !names[n].is_empty() || stats[n].kinds.has(Kinds::VALUE | Kinds::TEXT | Kinds::MISSING)
            }
            // An empty last column is dropped as a trailing separator, unless other columns have empty cells
            // too.
            None => {
                let is_trailing = n > 0 && n + 1 == stats.len() && stats[n].kinds == Kinds::EMPTY;
                !is_trailing || stats[..n].iter().any(|other| other.kinds.has(Kinds::EMPTY))
            }
        };
        let kept: Vec<usize> = (0..stats.len()).filter(|&n| is_kept(n)).collect();
        let name = |(position, &n): (usize, &usize)| match (&head.names, self.wanted.map(|it| &it.class)) {
            (Some(names), _) => names[n].clone(),
            (None, Some(Class::Compound(members))) if members.len() == kept.len() => {
                members[position].name.clone()
            }
            (None, _) => Vec::new(),
        };
        let names = records::unique_names(&kept.iter().enumerate().map(name).collect::<Vec<_>>());
        let element = self.array_type(&kept);
        let mut columns: Vec<Option<Column>> = stats.iter().map(|_| None).collect();
        let mut offset = 0;
        for (&n, name) in kept.iter().zip(names) {
            let (datatype, notation) = element.clone().unwrap_or_else(|| {
                let (given, joined) =
                    (self.context.options.type_of(Some(&name)), records::member(self.wanted, &name));
                let subject = format!("column `{}`", lossy(&name));
                let datatype = stats[n].imposed(given, joined);
                (datatype.unwrap_or_else(|| self.inferred(&stats[n], &subject)), self.notation(&stats[n]))
            });
            let next = offset + datatype.size;
            columns[n] = Some(Column { name, offset, datatype, is_usual: notation.is_usual(), notation });
            offset = next;
        }
        let members = columns.iter().flatten().map(|column| (column.name.clone(), column.datatype.clone()));
        Ok((element.map_or_else(|| records::compound(members), |(datatype, _)| Ok(datatype))?, columns))
    }

    /// Cells without a header are an array, if one type suits them all.
    fn array_type(&self, kept: &[usize]) -> Option<(Datatype, Notation)> {
        if self.body.head.names.is_some()
            || matches!(self.wanted.map(|it| &it.class), Some(Class::Compound(_)))
        {
            return None;
        }
        let mut all = ColumnStats::default();
        kept.iter().for_each(|&n| all.merge(self.stats[n].clone()));
        let is_text = |stats: &ColumnStats| {
            let (datatype, _) = stats.datatype(&self.notation(stats));
            matches!(datatype.class, Class::Text { .. } | Class::VarText) || !stats.kinds.has(Kinds::VALUE)
        };
        let is_uniform = !is_text(&all) || kept.iter().all(|&n| is_text(&self.stats[n]));
        let imposed = all.imposed(self.context.options.type_of(None), self.wanted);
        Some((imposed.or_else(|| is_uniform.then(|| self.inferred(&all, "it")))?, self.notation(&all)))
    }

    fn notation(&self, stats: &ColumnStats) -> Notation {
        self.body.notation.of_column(stats.kinds, self.marks)
    }

    fn inferred(&self, stats: &ColumnStats, subject: &str) -> Datatype {
        stats.inferred(&self.notation(stats), subject, self.input, self.context)
    }
}

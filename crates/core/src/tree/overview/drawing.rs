//! The text of `.tree`: a line for each name, in columns that line up within each directory.

use std::fmt::Write;

use indicatif::HumanBytes;
use unicode_width::UnicodeWidthStr;

use super::{Row, RowSink, What, size_of_values, value_text};
use crate::bookkeeping::is_essential;
use crate::tree::summary::{Summary, printable, shortened, type_name};
use crate::view;
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::element_count;
use h5fs_base::model::{Class, Datatype, Detail, Heap, Layout, Preview, ValueSummary};

/// A wider cell pushes the rest of its own line along, and leaves its neighbours' alone.
const MAX_COLUMN: usize = 40;
const MAX_VALUE: usize = 60;
const MAX_CAPTION: usize = 48;
/// Compression of less than this is not worth a figure.
const MIN_MEASURED: u64 = 4096;
/// The index of the size among a line's cells. It is aligned to the right.
const SIZE: usize = 3;

struct Line {
    depth: usize,
    /// The name, then perhaps the dtype, the shape and the size, and last any remarks. Tabs separate them.
    cells: Box<str>,
}

#[derive(Default)]
pub struct Lines {
    lines: Vec<Line>,
    weight: usize,
    totals: Totals,
}

#[derive(Default)]
struct Totals {
    files: u64,
    groups: u64,
    datasets: u64,
    bytes: u64,
    errors: u64,
}

impl Lines {
    fn push(&mut self, depth: usize, cells: String) {
        // Allow for the finished text too, which holds the cells again and the indentation.
        self.weight += size_of::<Line>() + 2 * cells.len() + 6 * depth;
        self.lines.push(Line { depth, cells: cells.into() });
    }
}

impl RowSink for Lines {
    const DETAIL: Detail = Detail::ValuesAndStoredSize;
    const EXPLAINS: bool = true;

    fn add(&mut self, row: &Row) {
        let mut cells = vec![printable(row.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default())];
        let mut remarks = Vec::new();
        let mut errors: Vec<&Error> = Vec::new();
        let totals = &mut self.totals;
        match row.what {
            What::Folder => cells[0].push('/'),
            What::Group { .. } => {
                cells[0].push('/');
                remarks.extend(row.labels.matrix.map(|[rows, columns]| format!("({rows}, {columns})")));
                totals.groups += u64::from(row.depth > 0);
            }
            What::File(size) => {
                remarks.extend(size.map(|size| HumanBytes(size).to_string()));
                totals.files += 1;
            }
            What::Dataset { values, layout, stored_size } => {
                describe_dataset(row, values, layout, stored_size, &mut cells, &mut remarks);
                if let Preview::Failed(error) = &values.value {
                    errors.push(error);
                }
                totals.datasets += 1;
                totals.bytes = totals.bytes.saturating_add(size_of_values(values).unwrap_or(0));
            }
            What::Datatype(datatype) => remarks.push(format!("datatype {}", type_name(datatype))),
            What::Symlink(target) => remarks.push(format!("-> {}", printable(target))),
            What::Dangling(target, Some(error)) if !error.is_absent() => {
                remarks.push(format!("-> {}", printable(target)));
                errors.push(error);
            }
            What::Dangling(target, _) => remarks.push(format!("-> {} (missing)", printable(target))),
            What::SameAs(path) => {
                cells[0].push('/');
                remarks.push(format!("same as {}", printable(path)));
            }
            What::Failed(error) => errors.push(error),
        }
        remarks.extend(row.labels.caption.as_deref().map(label));
        if matches!(row.what, What::Group { .. })
            && row.attributes.len() > usize::from(row.labels.caption.is_some())
        {
            remarks.push(format!("({})", counted(row.attributes.len() as u64, "attribute")));
        }
        let mut errors: Vec<String> = errors.into_iter().map(Error::to_string).collect();
        errors.extend(row.attribute_error.map(|error| format!("its attributes: {error}")));
        errors.extend(
            row.failed_attribute().map(|(name, error)| format!("attribute {}: {error}", printable(name))),
        );
        totals.errors += u64::from(!errors.is_empty());
        remarks.extend(errors.iter().map(|error| format!("error: {}", printable(error.as_bytes()))));
        cells.push(remarks.join("  "));
        self.push(row.depth, cells.join("\t"));
        // Attributes are all that some groups are for.
        if matches!(row.what, What::Group { is_empty: true }) {
            for (name, values) in row.attributes.iter().filter(|(name, _)| !is_essential(name)) {
                let Ok(values) = values else { continue };
                self.push(row.depth + 1, format!("@{}\t{}", printable(name), describe_attribute(values)));
            }
        }
    }

    fn weight(&self) -> usize {
        size_of::<Self>() + self.weight
    }
}

fn describe_dataset(
    row: &Row,
    values: &ValueSummary,
    layout: &Layout,
    stored_size: Option<u64>,
    cells: &mut Vec<String>,
    remarks: &mut Vec<String>,
) {
    let mut summary = Summary::new(&values.datatype, values.shape.as_deref(), layout.filters());
    if let Some(shape) = values.shape.as_ref().filter(|_| row.labels.dimensions.iter().any(Option::is_some)) {
        let axis = |(axis, length): (usize, &u64)| match row.labels.dimensions.get(axis) {
            Some(Some(name)) => format!("{}: {length}", label(name)),
            _ => length.to_string(),
        };
        let axes: Vec<_> =
            [&shape[..], &values.datatype.unfolded().0].concat().iter().enumerate().map(axis).collect();
        summary.shape = format!("({})", axes.join(", "));
    }
    let packed = row.labels.is_packed.then(|| "packed".to_owned());
    let units = row.labels.units.as_deref().map(label);
    cells.push(summary.dtype);
    if let Some(value) = short_value(values) {
        let shape = if summary.shape == "scalar" { String::new() } else { summary.shape + " " };
        let units = units.filter(|_| packed.is_none()).map(|units| format!(" {units}")).unwrap_or_default();
        remarks.push(format!("{shape}= {value}{units}"));
        remarks.extend(packed);
        return;
    }
    cells.push(summary.shape);
    cells.push(size_of_values(values).map(|size| HumanBytes(size).to_string()).unwrap_or_default());
    remarks.extend(units.map(|units| format!("[{units}]")));
    remarks.extend(packed);
    match (layout, stored_size) {
        (Layout::Virtual, _) => remarks.push("virtual".into()),
        (Layout::External(_), _) => remarks.push("external".into()),
        (_, Some(stored)) if size_of_values(values) >= Some(MIN_MEASURED) => {
            remarks.push(format!("{} → {}", summary.filters, HumanBytes(stored)))
        }
        _ => remarks.extend((!summary.filters.is_empty()).then_some(summary.filters)),
    }
}

fn describe_attribute(values: &ValueSummary) -> String {
    short_value(values).map(|value| format!("= {value}")).unwrap_or_else(|| {
        let Summary { dtype, shape, .. } = Summary::new(&values.datatype, values.shape.as_deref(), &[]);
        format!("{dtype} {shape}")
    })
}

/// A lone string is cut to fit. Any other value is shown whole or not at all.
fn short_value(values: &ValueSummary) -> Option<String> {
    let ValueSummary { datatype, shape: Some(shape), value: Preview::Short(elements) } = values else {
        return None;
    };
    if element_count(shape) > 1 {
        let list = printable(&value_text(values)?);
        let list = if list.contains('"') { list } else { list.replace(',', ", ") };
        return (list.chars().count() <= MAX_VALUE).then_some(list);
    }
    one_value(datatype, &elements.bytes, &elements.heap)
}

fn one_value(datatype: &Datatype, element: &[u8], heap: &Heap) -> Option<String> {
    if let Some(text) = view::string(datatype, element, heap) {
        return Some(format!("\"{}\"", shortened(printable(text), MAX_VALUE)));
    }
    let mut json = Vec::new();
    view::write_json(datatype, element, heap, &mut json);
    let text = printable(&json);
    // JSON has to quote NaN and the infinities.
    let text = if matches!(datatype.class, Class::Float { .. }) { text.replace('"', "") } else { text };
    (text.chars().count() <= MAX_VALUE).then_some(text)
}

fn label(text: &[u8]) -> String {
    shortened(printable(text), MAX_CAPTION)
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Lays the lines out as a tree, whose first line is `title`.
pub fn draw(title: &[u8], sinks: Vec<Lines>, max_depth: Option<usize>) -> Result<String> {
    let is_shown = |line: &&Line| max_depth.is_none_or(|max| line.depth <= max);
    let lines: Vec<&Line> = sinks.iter().flat_map(|sink| &sink.lines).filter(is_shown).collect();
    let mut out = printable(title);
    let own_remarks = lines.first().and_then(|line| line.cells.rsplit('\t').next()).unwrap_or_default();
    if !own_remarks.is_empty() {
        out.extend(["  ", own_remarks]);
    }
    out.push('\n');
    let (families, family_of) = families(&lines);
    // For each depth above the present line, whether more of its family is to come.
    let mut goes_on: Vec<bool> = Vec::new();
    for (number, line) in lines.iter().enumerate().skip(1) {
        cancel::check()?;
        let family = &families[family_of[number]];
        goes_on.truncate(line.depth.saturating_sub(1));
        out.extend(goes_on.iter().map(|&more| if more { "│   " } else { "    " }));
        out.push_str(if number == family.last { "└── " } else { "├── " });
        goes_on.push(number != family.last);
        write_cells(&line.cells, &family.widths, &mut out);
    }
    Ok(out + "\n" + &footer(&sinks))
}

/// The lines of one directory's members, which share their column widths.
#[derive(Default)]
struct Family {
    widths: [usize; SIZE + 1],
    /// The number of its last line.
    last: usize,
}

/// All families, and for each line the index of its family.
fn families(lines: &[&Line]) -> (Vec<Family>, Vec<usize>) {
    let mut families: Vec<Family> = Vec::new();
    let mut by_depth: Vec<usize> = Vec::new();
    let mut family_of = Vec::with_capacity(lines.len());
    for (number, line) in lines.iter().enumerate() {
        by_depth.truncate(line.depth + 1);
        while by_depth.len() <= line.depth {
            by_depth.push(families.len());
            families.push(Family::default());
        }
        family_of.push(by_depth[line.depth]);
        let family = &mut families[by_depth[line.depth]];
        family.last = number;
        let (columns, remarks) = line.cells.rsplit_once('\t').unwrap_or_default();
        // A name with nothing after it needs no column.
        if !remarks.is_empty() || columns.contains('\t') {
            for (width, cell) in family.widths.iter_mut().zip(columns.split('\t')) {
                *width = (*width).max(Some(cell.width()).filter(|&it| it <= MAX_COLUMN).unwrap_or(0));
            }
        }
    }
    (families, family_of)
}

fn write_cells(cells: &str, widths: &[usize], out: &mut String) {
    let (columns, remarks) = cells.rsplit_once('\t').unwrap_or_default();
    let mut end = out.len();
    for (column, (cell, width)) in columns.split('\t').zip(widths).enumerate() {
        let padding = width.saturating_sub(cell.width());
        let (before, after) = if column == SIZE { (padding, 0) } else { (0, padding) };
        // Writing to a string cannot fail.
        let _ = write!(out, "{:before$}{cell}", "");
        if !cell.is_empty() {
            end = out.len();
        }
        let _ = write!(out, "{:after$}  ", "");
    }
    if remarks.is_empty() {
        out.truncate(end);
    }
    out.push_str(remarks);
    out.push('\n');
}

fn footer(sinks: &[Lines]) -> String {
    let sum =
        |part: fn(&Totals) -> u64| sinks.iter().map(|sink| part(&sink.totals)).fold(0, u64::saturating_add);
    let datasets = counted(sum(|totals| totals.datasets), "dataset");
    let mut parts = vec![format!("{datasets} of {}", HumanBytes(sum(|totals| totals.bytes)))];
    let others = [
        (sum(|totals| totals.groups), "group"),
        (sum(|totals| totals.files), "other file"),
        (sum(|totals| totals.errors), "error"),
    ];
    parts.extend(others.into_iter().filter(|other| other.0 > 0).map(|(count, noun)| counted(count, noun)));
    parts.join(", ") + "\n"
}

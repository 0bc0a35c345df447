//! `.csv` for spreadsheets and `.tsv` for the shell: the same rows and cells, quoted in one and escaped in
//! the other.

use crate::array::Array;
use crate::view::select::unfold;
use crate::view::text::{self, Run};
use crate::view::value::{
    NumpyTime, enum_name, leaf_count, present, string, write_float, write_json, write_time,
};
use crate::view::{Shared, Text, ViewContext};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::{Class, Datatype, Decoded, Heap};

/// The most columns of a compound, as its header line is built in memory.
const MAX_COLUMNS: u64 = 1 << 18;

pub fn check(array: &dyn Array) -> Result<()> {
    if !(1..=MAX_COLUMNS).contains(&leaf_count(array.datatype().unfolded().1)) {
        return Err(Error::unsupported(format!("a table's record must have 1 to {MAX_COLUMNS} values")));
    }
    text::check(array)
}

pub fn text_of(array: Shared, context: &ViewContext, format: TableFormat) -> Text {
    let array = unfold(array);
    let mut table = Table { format, header: Vec::new(), columns: Vec::new(), across: 1 };
    array.datatype().for_each_leaf(0, &mut |offset, leaf| table.columns.push((offset, leaf.clone())));
    if let Class::Compound(_) = array.datatype().class {
        let mut names = Vec::new();
        column_names(array.datatype(), b"", &mut names);
        for (n, name) in names.iter().enumerate() {
            format.write_text(name, names.len() == 1, &mut table.header);
            format.end_cell(n + 1 == names.len(), &mut table.header);
        }
    } else if let [_, .., last] = array.shape() {
        table.across = *last;
    }
    if array.shape().contains(&0) {
        return Text::Whole(table.header);
    }
    Text::new(array, &context.engine, move |run, out| table.print(run, out))
}

/// Appends the name of each column, such as `pos.x` or `rgb[0]`, in the order of [`Datatype::for_each_leaf`].
pub fn column_names(datatype: &Datatype, prefix: &[u8], names: &mut Vec<Vec<u8>>) {
    fn entries(shape: &[u64], base: &Datatype, prefix: &[u8], names: &mut Vec<Vec<u8>>) {
        let [extent, inner @ ..] = shape else { return column_names(base, prefix, names) };
        for index in 0..*extent {
            entries(inner, base, &[prefix, format!("[{index}]").as_bytes()].concat(), names);
        }
    }
    match &datatype.class {
        Class::Compound(members) => {
            let dot: &[u8] = if prefix.is_empty() { b"" } else { b"." };
            for member in members {
                column_names(&member.datatype, &[prefix, dot, &member.name].concat(), names);
            }
        }
        Class::Array { shape, base } => entries(shape, base, prefix, names),
        _ => names.push(prefix.to_vec()),
    }
}

struct Table {
    format: TableFormat,
    header: Vec<u8>,
    /// The offset and type of each cell of an element.
    columns: Vec<(usize, Datatype)>,
    /// The number of elements on one line.
    across: u64,
}

impl Table {
    fn print(&self, run: Run, out: &mut Vec<u8>) {
        if run.first == 0 {
            out.extend_from_slice(&self.header);
        }
        let mut left = self.across - run.first % self.across;
        for element in run.elements() {
            left -= 1;
            for (n, (offset, datatype)) in self.columns.iter().enumerate() {
                self.write_cell(datatype, &element[*offset..offset + datatype.size], run.heap, out);
                self.format.end_cell(left == 0 && n + 1 == self.columns.len(), out);
            }
            if left == 0 {
                left = self.across;
            }
        }
    }

    /// A missing value that is alone on its line is written as empty text, as readers would skip a blank line.
    fn write_missing(&self, out: &mut Vec<u8>) {
        if self.has_one_column() {
            self.write_text(b"", out);
        }
    }

    fn has_one_column(&self) -> bool {
        self.across == 1 && self.columns.len() == 1
    }

    fn write_text(&self, text: &[u8], out: &mut Vec<u8>) {
        self.format.write_text(text, self.has_one_column(), out);
    }

    /// A cell is the value's JSON, but a string goes without JSON's quotes and escapes.
    fn write_cell(&self, datatype: &Datatype, value: &[u8], heap: &Heap, out: &mut Vec<u8>) {
        match datatype.class {
            Class::Float { .. } => write_float(value, out),
            Class::Integer { .. } | Class::Bool => write_json(datatype, value, heap, out),
            Class::Decoded(ref decoded) => match (present(datatype, value, heap), decoded) {
                (None, _) => self.write_missing(out),
                (Some(_), Decoded::Instant { .. } | Decoded::Duration { .. }) => {
                    write_time(decoded, value, out)
                }
                (Some(value), _) => self.write_cell(value.datatype, value.bytes, value.heap, out),
            },
            _ => match (
                string(datatype, value, heap).or_else(|| enum_name(datatype, value)),
                NumpyTime::of(datatype),
            ) {
                (Some(text), _) => self.write_text(text, out),
                (None, Some(time)) => match time.count(value) {
                    Some(count) => time.write(count, out),
                    None => self.write_missing(out),
                },
                (None, None) => {
                    let mut json = Vec::new();
                    write_json(datatype, value, heap, &mut json);
                    let text = serde_json::from_slice(&json).map_or(json, String::into_bytes);
                    self.write_text(&text, out);
                }
            },
        }
    }
}

#[derive(Clone, Copy)]
pub enum TableFormat {
    Csv,
    Tsv,
}

impl TableFormat {
    fn end_cell(self, ends_line: bool, out: &mut Vec<u8>) {
        match (self, ends_line) {
            (Self::Csv, false) => out.push(b','),
            (Self::Csv, true) => out.extend_from_slice(b"\r\n"),
            (Self::Tsv, false) => out.push(b'\t'),
            (Self::Tsv, true) => out.push(b'\n'),
        }
    }

    fn write_text(self, text: &[u8], is_alone: bool, out: &mut Vec<u8>) {
        match self {
            Self::Csv => write_csv_text(&lossy(text), is_alone, out),
            Self::Tsv => text.iter().for_each(|&byte| match byte {
                b'\\' | b'\t' | b'\n' => out.extend(byte.escape_ascii()),
                _ => out.push(byte),
            }),
        }
    }
}

fn write_csv_text(text: &str, is_alone: bool, out: &mut Vec<u8>) {
    // A cell of spaces or of nothing is quoted too. Alone on its line it would look blank, and readers would
    // skip it.
    let quoted = text.trim_ascii().is_empty()
        || text.bytes().any(|byte| b",\"\r\n".contains(&byte))
        || (is_alone && looks_like_columns(text.trim_ascii()));
    out.extend(quoted.then_some(b'"'));
    out.extend(needs_guard(text).then_some(b'\''));
    if quoted {
        out.extend_from_slice(text.replace('"', "\"\"").as_bytes());
        out.push(b'"');
    } else {
        out.extend_from_slice(text.as_bytes());
    }
}

/// Whether a reader that has no comma to go by might split the text.
fn looks_like_columns(text: &str) -> bool {
    let numbers = || text.split(' ').filter(|word| word.parse::<f64>().is_ok());
    text.contains([';', '|', '\t'])
        || (text.contains(' ') && (text.contains("  ") || numbers().nth(1).is_some()))
}

/// Whether the text gets a leading `'`, as a spreadsheet might run it as a formula. Some strip white space from a
/// cell before they look. Text that already looks guarded gets one more, so that taking one off gives it back.
pub fn needs_guard(text: &str) -> bool {
    let text = text.trim_start_matches('\'');
    match text.trim_ascii_start().as_bytes() {
        _ if text.starts_with(['\t', '\r']) => true,
        [b'=' | b'@', ..] => true,
        [b'+' | b'-', b'0'..=b'9' | b'.', ..] => text.trim_ascii().parse::<f64>().is_err(),
        [b'+' | b'-', _, ..] => true,
        _ => false,
    }
}

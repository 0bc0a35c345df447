//! The records of `.index`: one for each object and each attribute.

use super::{Row, RowSink, What, size_of_values, value_text};
use crate::array::InMemory;
use crate::view;
use h5fs_base::error::{Error, lossy};
use h5fs_base::model::{
    ByteOrder, Class, Datatype, Decoded, Detail, Elements, Endian, Heap, Member, Preview, ValueSummary,
    relocate,
};

/// The columns, in the order in which [`IndexRecords::push`] lays them out.
pub fn datatype() -> Datatype {
    let optional = |base: Datatype| Datatype::from(Decoded::Nullable(base.into()));
    let count = Datatype { size: 8, class: Class::Integer { signed: false, stored: Endian::HOST } };
    let columns = [
        ("path", Datatype::VAR_TEXT),
        ("kind", Datatype::VAR_TEXT),
        ("dtype", optional(Datatype::VAR_TEXT)),
        ("shape", optional(Datatype::VAR_TEXT)),
        ("size", optional(count)),
        ("value", optional(Datatype::VAR_TEXT)),
    ];
    let mut size = 0;
    let members = columns.map(|(name, datatype)| {
        size += datatype.size;
        Member { name: name.into(), offset: size - datatype.size, datatype }
    });
    Datatype { size, class: Class::Compound(members.into()) }
}

#[derive(Default)]
pub struct IndexRecords(Elements);

/// A record's cells after its path.
#[derive(Default)]
struct Cells {
    kind: &'static str,
    dtype: Option<String>,
    shape: Option<String>,
    size: Option<u64>,
    value: Option<Vec<u8>>,
}

impl Cells {
    fn plain(kind: &'static str) -> Self {
        Self { kind, ..Self::default() }
    }

    fn link(target: &[u8]) -> Self {
        Self { value: Some(target.to_vec()), ..Self::plain("link") }
    }

    fn failed(self, error: &Error) -> Self {
        Self { kind: "error", value: Some(error.to_string().into()), ..self }
    }

    /// The dtype and the shape are written as in `.info`.
    fn of_array(kind: &'static str, values: &ValueSummary, order: ByteOrder) -> Self {
        let shape = values.shape.clone().unwrap_or(vec![0]);
        let array = InMemory { datatype: values.datatype.clone(), shape, elements: Elements::default() };
        let cells = Self {
            kind,
            dtype: Some(view::dtype_text(&array, order)),
            shape: values.shape.as_ref().and_then(|_| serde_json::to_string(&view::full_shape(&array)).ok()),
            size: size_of_values(values),
            value: value_text(values),
        };
        if let Preview::Failed(error) = &values.value { cells.failed(error) } else { cells }
    }
}

impl IndexRecords {
    fn push(&mut self, path: &[u8], cells: Cells) {
        let Elements { bytes, heap } = &mut self.0;
        // Such paths get `./` in front, or a command would take them for an option and `.csv` would escape
        // them as a formula.
        let path = match path.trim_ascii_start().first() {
            _ if path.is_empty() => heap.push(b"."),
            Some(b'-' | b'+' | b'=' | b'@' | b'"') => heap.push(&[b"./", path].concat()),
            _ if path[0].is_ascii_whitespace() => heap.push(&[b"./", path].concat()),
            _ => heap.push(path),
        };
        bytes.extend(path);
        bytes.extend(heap.push(cells.kind.as_bytes()));
        let mut text = |text: Option<String>| text.map(|text| heap.push(text.as_bytes()));
        // With a NUL or a stray byte in it, `grep` would take the whole table for binary.
        let value = cells.value.map(|value| lossy(&value).replace('\0', "\u{fffd}"));
        for cell in [text(cells.dtype), text(cells.shape), cells.size.map(u64::to_ne_bytes), text(value)] {
            bytes.extend(cell.unwrap_or([0; Heap::SLOT]));
            bytes.push(cell.is_none().into());
        }
    }

    pub fn join(sinks: Vec<Self>) -> InMemory {
        let datatype = datatype();
        let mut sinks = sinks.into_iter().map(|sink| sink.0);
        let mut elements = sinks.next().unwrap_or_default();
        for mut more in sinks {
            relocate(&datatype, &mut more.bytes, &more.heap, &mut elements.heap);
            elements.bytes.extend(more.bytes);
        }
        InMemory { shape: vec![(elements.bytes.len() / datatype.size) as u64], datatype, elements }
    }
}

impl RowSink for IndexRecords {
    const DETAIL: Detail = Detail::Values;

    fn add(&mut self, row: &Row) {
        let cells = match row.what {
            What::Folder => Cells::plain("folder"),
            What::File(size) => Cells { size, ..Cells::plain("file") },
            What::Group { .. } => Cells::plain("group"),
            What::Dataset { values, .. } => Cells::of_array("dataset", values, row.order),
            What::Datatype(datatype) => {
                let values = ValueSummary { datatype: datatype.clone(), shape: None, value: Preview::Unread };
                Cells { size: None, ..Cells::of_array("datatype", &values, row.order) }
            }
            What::Symlink(target) | What::SameAs(target) => Cells::link(target),
            // It is no object, and its path would not open.
            What::Dangling(_, None) => return,
            What::Failed(error) | What::Dangling(_, Some(error)) => Cells::default().failed(error),
        };
        self.push(row.path, cells);
        if let Some(error) = row.attribute_error {
            let path = row.attributes_at.and_then(|start| start.strip_suffix(b"/")).unwrap_or(row.path);
            self.push(path, Cells::default().failed(error));
        }
        for (name, values) in row.attributes {
            let cells = match values {
                Ok(values) => Cells::of_array("attribute", values, row.order),
                Err(error) => Cells::default().failed(error),
            };
            match row.attributes_at {
                Some(start) => self.push(&[start, name].concat(), cells),
                None => {
                    let value = Some([name, &b"="[..], &cells.value.unwrap_or_default()].concat());
                    let kind = if cells.kind == "error" { cells.kind } else { "xattr" };
                    self.push(row.path, Cells { kind, value, ..cells });
                }
            }
        }
    }

    fn weight(&self) -> usize {
        size_of::<Self>() + self.0.bytes.len() + self.0.heap.len()
    }
}

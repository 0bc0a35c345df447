//! One leaf of one row group as Parquet stores it: a data page, after a dictionary page if it has labels.
//!
//! Parquet leaves missing values out and stores strings at their own lengths, so a page's size depends on its
//! data. To have a size in advance, a page is given the most room that it could need. What it leaves unused goes
//! into an extra field of its header, which readers skip, as Thrift has them do with any field they do not know.

use parquet::basic::{Encoding as ValueEncoding, PageType};

use crate::view::format::columnar::{
    Encoding, Field, FieldKind, Leaf, Output, Scalar, Target, Values, narrow, pack_bits, text_room,
};
use h5fs_base::error::Result;
use h5fs_base::model::Heap;

/// The types of Thrift's compact protocol, and the byte that ends a struct.
const INTEGER: u8 = 5;
const BINARY: u8 = 8;
const STRUCT: u8 = 12;
const END: u8 = 0;
/// The tag and length of the extra field. The length always takes four bytes, so that any amount can be filled.
const FILLER_HEADER: usize = 5;
/// The length in front of a string, or of a page's levels.
const LENGTH: usize = size_of::<u32>();

pub struct PageEncoding;

pub struct ColumnChunk {
    /// The number of values, counting missing ones and empty lists.
    pub entries: usize,
    /// 0 if there is no dictionary.
    pub dictionary_size: usize,
    pub page_size: usize,
}

impl Encoding for PageEncoding {
    type Note = ColumnChunk;

    const TARGET: Target = Target::Parquet;

    fn size(chunk: &ColumnChunk) -> u64 {
        (chunk.dictionary_size + chunk.page_size) as u64
    }

    fn predict(column: &Field, rows: usize, chunks: &mut Vec<ColumnChunk>) -> Result<()> {
        predict(column, rows, 0, chunks)
    }

    fn encode(column: &Field, cells: &[u8], heap: &Heap, out: &mut Output<ColumnChunk>) -> Result<()> {
        out.write_field(column, cells, heap, &Levels::default())
    }
}

fn predict(field: &Field, entries: usize, depth: u8, chunks: &mut Vec<ColumnChunk>) -> Result<()> {
    match &field.kind {
        FieldKind::Leaf(leaf) => {
            let dictionary_size = match &leaf.scalar {
                Scalar::Dictionary(dictionary) => {
                    let (header, size) = dictionary_header(dictionary.values()?)?;
                    header.len() + size
                }
                _ => 0,
            };
            let page_size = page_room(leaf, entries, depth)?;
            chunks.push(ColumnChunk { entries, dictionary_size, page_size });
            Ok(())
        }
        FieldKind::Array(length, item) => predict(item, entries * length, depth + 1, chunks),
        _ => field.children().iter().try_for_each(|child| predict(child, entries, depth, chunks)),
    }
}

/// The size of a page inside `depth` lists, header included, if no value is missing and no string is short.
fn page_room(leaf: &Leaf, entries: usize, depth: u8) -> Result<usize> {
    let eights = entries.div_ceil(8);
    let packed = |bits: usize| packed_run_header(entries).len() + eights * bits;
    let levels = |highest: u8| if highest == 0 { 0 } else { LENGTH + packed(bit_width(highest)) };
    let values = match &leaf.scalar {
        Scalar::Bool => eights,
        Scalar::Integer { size, .. } => entries * size.max(&4),
        Scalar::Dictionary(dictionary) => 1 + packed(8 * dictionary.code_size()),
        Scalar::Text { width: Some(width) } => entries * LENGTH + text_room(entries, *width),
        scalar => entries * scalar.size().unwrap_or(0),
    };
    let body = levels(depth) + levels(depth + u8::from(leaf.is_nullable)) + values;
    Ok(data_header(leaf, entries, body)?.len() + if has_filler(leaf) { FILLER_HEADER } else { 0 } + body)
}

fn has_filler(leaf: &Leaf) -> bool {
    leaf.is_nullable || matches!(leaf.scalar, Scalar::Text { .. })
}

/// Where each entry is among the lists around a field. Both vectors are empty outside any list.
#[derive(Default)]
struct Levels {
    /// How many lists there are.
    depth: u8,
    /// The depth of the list in which the entry starts a new item: 0 for a new row.
    repetition: Vec<u8>,
    /// How many of the lists have an item here. An entry below `depth` is an empty list.
    definition: Vec<u8>,
}

impl Levels {
    /// The levels of the items of lists with these lengths.
    fn within(&self, mut lengths: impl ExactSizeIterator<Item = usize>) -> Self {
        let mut inner = Self { depth: self.depth + 1, ..Self::default() };
        let entries = if self.depth == 0 { lengths.len() } else { self.definition.len() };
        for entry in 0..entries {
            let definition = self.definition.get(entry).copied().unwrap_or(0);
            let length = if definition == self.depth { lengths.next().unwrap_or(0) } else { 0 };
            let end = inner.definition.len() + length.max(1);
            inner.repetition.push(self.repetition.get(entry).copied().unwrap_or(0));
            inner.repetition.resize(end, inner.depth);
            inner.definition.resize(end, if length == 0 { definition } else { inner.depth });
        }
        inner
    }

    fn write(&self, leaf: &Leaf, values: &Values, out: &mut Vec<u8>) {
        write_levels(&self.repetition, self.depth, out);
        match (leaf.is_nullable, self.depth, &values.present) {
            (false, ..) => write_levels(&self.definition, self.depth, out),
            (true, 0, Some(present)) => write_levels(present, 1, out),
            // Readers take one run of equal levels faster than bits.
            (true, 0, None) => write_with_length(&[&varint(values.count << 1)[..], &[1]].concat(), out),
            (true, depth, present) => {
                let mut flags = present.iter().flatten();
                let add =
                    |&level: &u8| if level == depth { level + flags.next().unwrap_or(&1) } else { level };
                write_levels(&self.definition.iter().map(add).collect::<Vec<_>>(), depth + 1, out);
            }
        }
    }
}

fn bit_width(highest: u8) -> usize {
    (u8::BITS - highest.leading_zeros()) as usize
}

fn packed_run_header(count: usize) -> Vec<u8> {
    varint(count.div_ceil(8) << 1 | 1)
}

fn write_levels(levels: &[u8], highest: u8, out: &mut Vec<u8>) {
    if highest > 0 {
        let mut run = packed_run_header(levels.len());
        pack_bits(levels, bit_width(highest), &mut run);
        write_with_length(&run, out);
    }
}

#[inline]
fn write_with_length(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

impl Output<ColumnChunk> {
    fn write_field(&mut self, field: &Field, cells: &[u8], heap: &Heap, levels: &Levels) -> Result<()> {
        match &field.kind {
            FieldKind::Leaf(leaf) => {
                self.write_leaf(leaf, &leaf.values(cells, heap, self.is_predicted)?, levels)
            }
            FieldKind::Record(members) => {
                let write = |it: &Field| self.write_field(it, &it.gather(cells, field.size), heap, levels);
                members.iter().try_for_each(write)
            }
            FieldKind::Array(length, item) => {
                let lengths = std::iter::repeat_n(*length, cells.len() / field.size);
                self.write_field(item, cells, heap, &levels.within(lengths))
            }
            FieldKind::List(item) => {
                let (lengths, items) = field.items(item, cells, heap);
                self.write_field(item, &items, heap, &levels.within(lengths.into_iter()))
            }
        }
    }

    fn write_leaf(&mut self, leaf: &Leaf, values: &Values, levels: &Levels) -> Result<()> {
        let start = self.bytes.len();
        if let Scalar::Dictionary(dictionary) = &leaf.scalar {
            self.bytes.extend(dictionary_header(dictionary.values()?)?.0);
            write_strings(dictionary.values()?, &mut self.bytes);
        }
        let dictionary_size = self.bytes.len() - start;

        let entries = if levels.depth == 0 { values.count } else { levels.definition.len() };
        let mut body = Vec::new();
        levels.write(leaf, values, &mut body);
        let unchanged = write_values(&leaf.scalar, values, &mut body);
        let body_size = body.len() + unchanged.len();
        let mut header = data_header(leaf, entries, body_size)?;
        if self.is_predicted && has_filler(leaf) {
            let room = page_room(leaf, entries, levels.depth)?;
            add_filler(&mut header, room.saturating_sub(body_size));
        }
        let page_size = header.len() + body_size;
        self.bytes.reserve(page_size);
        [&header, &body, unchanged].iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.notes.push(ColumnChunk { entries, dictionary_size, page_size });
        Ok(())
    }
}

/// Appends the values that are present. Those that need no change are returned instead, which saves a copy.
fn write_values<'a>(scalar: &Scalar, values: &'a Values, out: &mut Vec<u8>) -> &'a [u8] {
    let Some(size) = scalar.size() else {
        write_strings(values, out);
        return &[];
    };
    let compacted = values.present.as_ref().map(|present| without_missing(&values.data, size, present));
    let data = compacted.as_deref().unwrap_or(&values.data);
    match *scalar {
        Scalar::Bool => pack_bits(data, 1, out),
        Scalar::Integer { size: 1, signed: true } => widen(data, |n| i8::from_ne_bytes(n).into(), out),
        Scalar::Integer { size: 1, signed: false } => widen(data, |n| u8::from_ne_bytes(n).into(), out),
        Scalar::Integer { size: 2, signed: true } => widen(data, |n| i16::from_ne_bytes(n).into(), out),
        Scalar::Integer { size: 2, signed: false } => widen(data, |n| u16::from_ne_bytes(n).into(), out),
        Scalar::Dictionary(_) => {
            out.push(8 * size as u8);
            if !data.is_empty() {
                out.extend(packed_run_header(data.len() / size));
                let end = out.len() + data.len().next_multiple_of(8 * size);
                out.extend_from_slice(data);
                out.resize(end, 0);
            }
        }
        _ if compacted.is_none() => return &values.data,
        _ => out.extend_from_slice(data),
    }
    &[]
}

fn without_missing(data: &[u8], size: usize, present: &[u8]) -> Vec<u8> {
    let mut kept = Vec::with_capacity(data.len());
    let mut at = 0;
    for run in present.chunk_by(u8::eq) {
        if run[0] == 1 {
            kept.extend_from_slice(&data[at..at + run.len() * size]);
        }
        at += run.len() * size;
    }
    kept
}

fn widen<const N: usize>(numbers: &[u8], read: impl Fn([u8; N]) -> i32, out: &mut Vec<u8>) {
    out.extend(numbers.as_chunks().0.iter().flat_map(|&number| read(number).to_le_bytes()));
}

fn write_strings(values: &Values, out: &mut Vec<u8>) {
    out.reserve(values.data.len() + values.count * LENGTH);
    let mut start = 0;
    for (n, &end) in values.ends.iter().enumerate() {
        if values.present.as_ref().is_none_or(|present| present[n] == 1) {
            write_with_length(&values.data[start..end as usize], out);
        }
        start = end as usize;
    }
}

fn varint(mut number: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

/// A `PageHeader`, whose struct for this kind of page is the field `details_field` and holds `details`.
/// The `parquet` crate writes one only together with the page's data.
fn header(kind: PageType, body_size: usize, details_field: u8, details: &[usize]) -> Result<Vec<u8>> {
    // A field's tag has the step from the last field's number, and then the type.
    let write_integers = |numbers: &[usize], out: &mut Vec<u8>| -> Result<()> {
        for &number in numbers {
            out.push(1 << 4 | INTEGER);
            out.extend(varint((narrow(number)? as usize) << 1));
        }
        Ok(())
    };
    let mut out = Vec::new();
    write_integers(&[kind as usize, body_size, body_size], &mut out)?;
    out.push((details_field - 3) << 4 | STRUCT);
    write_integers(details, &mut out)?;
    out.extend([END, END]);
    Ok(out)
}

fn data_header(leaf: &Leaf, entries: usize, body_size: usize) -> Result<Vec<u8>> {
    let has_labels = matches!(leaf.scalar, Scalar::Dictionary(_));
    let encoding = if has_labels { ValueEncoding::RLE_DICTIONARY } else { ValueEncoding::PLAIN };
    let of_levels = ValueEncoding::RLE as usize;
    header(PageType::DATA_PAGE, body_size, 5, &[entries, encoding as usize, of_levels, of_levels])
}

/// The header of a dictionary page, and the size of the page's body.
fn dictionary_header(labels: &Values) -> Result<(Vec<u8>, usize)> {
    let size = labels.data.len() + labels.count * LENGTH;
    Ok((header(PageType::DICTIONARY_PAGE, size, 7, &[labels.count, ValueEncoding::PLAIN as usize])?, size))
}

/// Pads a data page's header to `size` bytes with field 20, which is far past the 8 fields that Parquet
/// defines.
fn add_filler(header: &mut Vec<u8>, size: usize) {
    let length = size.saturating_sub(header.len() + FILLER_HEADER);
    header.pop();
    header.push(15 << 4 | BINARY);
    header.extend([0, 7, 14].map(|shift| (length >> shift) as u8 | 0x80));
    header.push((length >> 21) as u8);
    header.resize(header.len() + length, 0);
    header.push(END);
}

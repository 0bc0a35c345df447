//! Elements as JSON, alone or nested to a shape, and an attribute's bytes.

use super::{NumpyTime, enum_name, integer, non_finite, present, string, write_float, write_time};
use crate::array::InMemory;
use h5fs_base::error::lossy;
use h5fs_base::geometry::element_count;
use h5fs_base::model::{Attribute, Class, Datatype, Decoded, Heap};

/// An array with no elements can still have any number of empty rows, and these are built whole.
const MAX_EMPTY_LISTS: u64 = 1 << 20;

/// Appends one element.
pub fn write_json(datatype: &Datatype, element: &[u8], heap: &Heap, out: &mut Vec<u8>) {
    if let Some(text) = string(datatype, element, heap).or_else(|| enum_name(datatype, element)) {
        return write_string(text, out);
    }
    match &datatype.class {
        Class::Integer { signed, .. } | Class::Enum { signed, .. } => {
            let (value, mut buffer) = (integer(element, *signed), itoa::Buffer::new());
            let text = if *signed { buffer.format(value as i64) } else { buffer.format(value as u64) };
            out.extend_from_slice(text.as_bytes());
        }
        Class::Float { .. } => write_number(element, out),
        Class::Complex { .. } => write_list(element.chunks_exact(element.len() / 2), out, write_number),
        Class::Bool => out.extend_from_slice(if element[0] == 0 { b"false" } else { b"true" }),
        Class::Compound(members) => {
            out.push(b'{');
            for (n, member) in members.iter().enumerate() {
                out.extend((n > 0).then_some(b','));
                write_string(&member.name, out);
                out.push(b':');
                write_json(&member.datatype, member.of(element), heap, out);
            }
            out.push(b'}');
        }
        Class::Array { shape, base } => write_nested(shape, base, element, heap, out),
        Class::Sequence(base) => {
            let items = heap.get(element).chunks_exact(base.size);
            write_list(items, out, |item, out| write_json(base, item, heap, out));
        }
        Class::Reference => match heap.get(element) {
            [] => out.extend_from_slice(b"null"),
            description => out.extend_from_slice(description),
        },
        Class::Decoded(decoded) => match (present(datatype, element, heap), decoded) {
            (None, _) => out.extend_from_slice(b"null"),
            (Some(_), Decoded::Instant { .. } | Decoded::Duration { .. }) => {
                out.push(b'"');
                write_time(decoded, element, out);
                out.push(b'"');
            }
            (Some(value), _) => write_json(value.datatype, value.bytes, value.heap, out),
        },
        _ => match NumpyTime::of(datatype).map(|time| (time, time.count(element))) {
            Some((time, Some(count))) => {
                out.push(b'"');
                time.write(count, out);
                out.push(b'"');
            }
            Some((_, None)) => out.extend_from_slice(b"null"),
            None => write_string(hex::encode(element).as_bytes(), out),
        },
    }
}

fn write_string(text: &[u8], out: &mut Vec<u8>) {
    // Writing to a vector cannot fail.
    let _ = serde_json::to_writer(out, &*lossy(text));
}

fn write_number(float: &[u8], out: &mut Vec<u8>) {
    match non_finite(float) {
        Some(word) => write_string(word.as_bytes(), out),
        None => write_float(float, out),
    }
}

fn write_list<T>(items: impl Iterator<Item = T>, out: &mut Vec<u8>, write: impl Fn(T, &mut Vec<u8>)) {
    out.push(b'[');
    for (n, item) in items.enumerate() {
        out.extend((n > 0).then_some(b','));
        write(item, out);
    }
    out.push(b']');
}

fn write_nested(shape: &[u64], datatype: &Datatype, elements: &[u8], heap: &Heap, out: &mut Vec<u8>) {
    let elements = elements.chunks_exact(datatype.size);
    Nesting::new(shape).write(0, elements, out, |element, out| write_json(datatype, element, heap, out));
}

/// The brackets and commas around the elements of a shape that is not empty.
pub struct Nesting {
    /// The elements in one list of each depth, innermost first.
    lists: Vec<u64>,
}

impl Nesting {
    pub fn new(shape: &[u64]) -> Self {
        Self { lists: (0..shape.len()).rev().map(|axis| element_count(&shape[axis..]).max(1)).collect() }
    }

    /// Appends `items`, the first of which has position `first` in C order, each with what follows it.
    pub fn write<T>(
        &self,
        first: u64,
        items: impl Iterator<Item = T>,
        out: &mut Vec<u8>,
        write: impl Fn(T, &mut Vec<u8>),
    ) {
        let (rank, row) = (self.lists.len(), self.lists.first().copied().unwrap_or(1));
        let repeat = |out: &mut Vec<u8>, byte, count| out.extend(std::iter::repeat_n(byte, count));
        if first == 0 {
            repeat(out, b'[', rank);
        }
        let mut row_end = (first / row + 1) * row;
        for (done, item) in (first + 1..).zip(items) {
            write(item, out);
            if done < row_end {
                out.push(b',');
                continue;
            }
            row_end += row;
            let closed = self.lists.iter().take_while(|&&length| done.is_multiple_of(length)).count();
            repeat(out, b']', closed);
            if closed < rank {
                out.push(b',');
                repeat(out, b'[', closed);
            }
        }
    }
}

/// The JSON of a shape that has an axis of length 0; `None` if that would be too long.
pub fn empty_lists(shape: &[u64]) -> Option<Vec<u8>> {
    let outer = shape.split(|&extent| extent == 0).next()?;
    let count = Some(element_count(outer)).filter(|&count| count <= MAX_EMPTY_LISTS)?;
    let mut out = Vec::new();
    Nesting::new(outer).write(0, 0..count, &mut out, |_, out| out.extend_from_slice(b"[]"));
    Some(out)
}

/// An attribute's value as an xattr: a lone string or opaque value as it is, and anything else as JSON.
pub fn attribute_bytes(value: &InMemory) -> Vec<u8> {
    let InMemory { datatype, shape, elements } = value;
    if shape.contains(&0) {
        return empty_lists(shape).unwrap_or_else(|| b"[]".into());
    }
    if shape.is_empty() {
        let opaque = matches!(datatype.class, Class::Opaque { .. }).then_some(&elements.bytes[..]);
        if let Some(bytes) = string(datatype, &elements.bytes, &elements.heap).or(opaque) {
            return bytes.to_vec();
        }
    }
    let mut out = Vec::new();
    write_nested(shape, datatype, &elements.bytes, &elements.heap, &mut out);
    out
}

/// [`attribute_bytes`] for an attribute as the file has it. One with a null dataspace is empty.
pub fn stored_attribute_bytes(attribute: Attribute) -> Vec<u8> {
    let Attribute { datatype, shape, elements } = attribute;
    shape.map_or(Vec::new(), |shape| attribute_bytes(&InMemory { datatype, shape, elements }))
}

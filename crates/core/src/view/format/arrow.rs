//! `.arrow`: Arrow's IPC file format, also called Feather 2, uncompressed. A group of rows is a record batch.

use std::sync::Arc;

use arrow_ipc as ipc;
use arrow_schema::{DataType, Schema};
use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset};

use super::columnar::{
    Encoding, Field, FieldKind, FileLayout, Leaf, Output, RowGroup, Scalar, Target, Values, narrow,
    pack_bits, text_room,
};
use crate::view::{Content, Shared, ViewContext};
use h5fs_base::error::Result;
use h5fs_base::model::{Heap, TimeUnit};

const MAGIC: &[u8] = b"ARROW1";
/// Messages and buffers start at a multiple of this.
const ALIGNMENT: usize = 8;
/// Precedes each message's length.
const CONTINUATION: [u8; 4] = [0xff; 4];
const VERSION: ipc::MetadataVersion = ipc::MetadataVersion::V5;

pub fn render(table: Shared, context: &ViewContext) -> Result<Arc<dyn Content>> {
    let (layout, block_cache) = FileLayout::<Buffers>::new(table, &context.engine)?;
    let schema = schema(&layout.columns, Target::Arrow);
    let mut head = [MAGIC, &[0, 0], &schema_message(&schema)].concat();

    let mut dictionaries = Vec::new();
    for leaf in layout.columns.iter().flat_map(Field::leaves) {
        let Scalar::Dictionary(dictionary) = &leaf.scalar else { continue };
        let mut body = Vec::new();
        let node = write_values(&dictionary.leaf, dictionary.values()?, false, &mut body);
        // The schema's encoder numbers dictionaries in this same order.
        let header = batch_message(node.length, &[node], Some(dictionaries.len() as i64));
        dictionaries.push(ipc::Block::new(head.len() as i64, narrow(header.len())?, body.len() as i64));
        head.extend(header);
        head.extend(body);
    }

    let mut batches = Vec::new();
    let mut at = head.len() as u64;
    for group in &layout.groups {
        let header = batch_message(rows(group), &group.notes().copied().collect::<Vec<_>>(), None);
        batches.push(ipc::Block::new(at as i64, narrow(header.len())?, group.size() as i64));
        at += header.len() as u64 + group.size();
    }
    let tail = tail(&schema, &dictionaries, &batches)?;
    let header_sizes = batches.iter().map(|batch| batch.metaDataLength() as u64);
    Ok(layout.content(block_cache, [head, tail], header_sizes, |layout, group| {
        let mut nodes = Vec::new();
        layout.visit_exact_notes(group, |node| nodes.push(*node))?;
        Ok(batch_message(rows(group), &nodes, None))
    }))
}

fn rows(group: &RowGroup<Buffers>) -> usize {
    (group.rows.end - group.rows.start) as usize
}

pub fn schema(columns: &[Field], target: Target) -> Schema {
    Schema::new(columns.iter().map(|column| field(column, true, target)).collect::<Vec<_>>())
}

fn field(of: &Field, is_column: bool, target: Target) -> arrow_schema::Field {
    let child = |child| Arc::new(field(child, false, target));
    let whole = |datatype| arrow_schema::Field::new(&of.name, datatype, false);
    match &of.kind {
        FieldKind::Record(fields) => whole(DataType::Struct(fields.iter().map(child).collect())),
        FieldKind::Array(length, item) => whole(DataType::FixedSizeList(child(item), *length as i32)),
        FieldKind::List(item) => whole(DataType::List(child(item))),
        FieldKind::Leaf(leaf) => match &leaf.scalar {
            // pyarrow cannot read a dictionary inside a record or list from several row groups.
            Scalar::Dictionary(_) if target == Target::Parquet && !is_column => whole(DataType::Utf8),
            Scalar::Dictionary(it) => {
                whole(datatype(&leaf.scalar)).with_dict_is_ordered(it.labels.is_ordered)
            }
            scalar => whole(datatype(scalar)),
        }
        .with_nullable(leaf.is_nullable),
    }
}

fn datatype(scalar: &Scalar) -> DataType {
    use DataType::{Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64};
    let integer = |size: usize, signed| {
        let by_size = if signed { [Int8, Int16, Int32, Int64] } else { [UInt8, UInt16, UInt32, UInt64] };
        by_size[size.ilog2() as usize].clone()
    };
    let time_unit = |unit: &TimeUnit| match unit {
        TimeUnit::Seconds => arrow_schema::TimeUnit::Second,
        TimeUnit::Milliseconds => arrow_schema::TimeUnit::Millisecond,
        TimeUnit::Microseconds => arrow_schema::TimeUnit::Microsecond,
        TimeUnit::Nanoseconds => arrow_schema::TimeUnit::Nanosecond,
    };
    match scalar {
        Scalar::Bool => DataType::Boolean,
        Scalar::Integer { size, signed } => integer(*size, *signed),
        Scalar::Float { size: 4, .. } => DataType::Float32,
        Scalar::Float { .. } => DataType::Float64,
        Scalar::Instant { unit, zone, .. } => {
            DataType::Timestamp(time_unit(unit), zone.as_deref().map(Arc::from))
        }
        Scalar::Duration { unit, .. } => DataType::Duration(time_unit(unit)),
        Scalar::Text { .. } | Scalar::Json => DataType::Utf8,
        Scalar::Bytes(size) => DataType::FixedSizeBinary(*size as i32),
        Scalar::Dictionary(it) => {
            DataType::Dictionary(integer(it.code_size(), true).into(), datatype(&it.leaf.scalar).into())
        }
    }
}

fn add_schema<'a>(builder: &mut FlatBufferBuilder<'a>, schema: &Schema) -> WIPOffset<ipc::Schema<'a>> {
    let mut numbers = ipc::writer::DictionaryTracker::new(false);
    ipc::convert::IpcSchemaEncoder::new()
        .with_dictionary_tracker(&mut numbers)
        .schema_to_fb_offset(builder, schema)
}

pub fn schema_message(schema: &Schema) -> Vec<u8> {
    let mut builder = FlatBufferBuilder::new();
    let header = add_schema(&mut builder, schema).as_union_value();
    message(builder, ipc::MessageHeader::Schema, header, 0)
}

/// The header of a record batch, or of the dictionary with this number.
fn batch_message(rows: usize, nodes: &[BatchField], dictionary: Option<i64>) -> Vec<u8> {
    let mut buffers = Vec::new();
    let mut end = 0;
    for size in nodes.iter().flat_map(|node| node.buffers.into_iter().flatten()) {
        buffers.push(ipc::Buffer::new(end as i64, size as i64));
        end += size.next_multiple_of(ALIGNMENT);
    }
    let nodes: Vec<_> =
        nodes.iter().map(|it| ipc::FieldNode::new(it.length as i64, it.missing as i64)).collect();
    let mut builder = FlatBufferBuilder::new();
    let batch = ipc::RecordBatchArgs {
        length: rows as i64,
        nodes: Some(builder.create_vector(&nodes)),
        buffers: Some(builder.create_vector(&buffers)),
        ..Default::default()
    };
    let batch = ipc::RecordBatch::create(&mut builder, &batch);
    let Some(id) = dictionary else {
        return message(builder, ipc::MessageHeader::RecordBatch, batch.as_union_value(), end);
    };
    let labels = ipc::DictionaryBatchArgs { id, data: Some(batch), isDelta: false };
    let labels = ipc::DictionaryBatch::create(&mut builder, &labels);
    message(builder, ipc::MessageHeader::DictionaryBatch, labels.as_union_value(), end)
}

fn message(
    mut builder: FlatBufferBuilder,
    header_type: ipc::MessageHeader,
    header: WIPOffset<UnionWIPOffset>,
    body_size: usize,
) -> Vec<u8> {
    let message = ipc::MessageArgs {
        version: VERSION,
        header_type,
        header: Some(header),
        bodyLength: body_size as i64,
        custom_metadata: None,
    };
    let message = ipc::Message::create(&mut builder, &message);
    builder.finish(message, None);
    let size = builder.finished_data().len().next_multiple_of(ALIGNMENT);
    let mut out = [&CONTINUATION, &(size as u32).to_le_bytes(), builder.finished_data()].concat();
    align(&mut out);
    out
}

/// The mark that ends the stream of messages, and the footer.
fn tail(schema: &Schema, dictionaries: &[ipc::Block], batches: &[ipc::Block]) -> Result<Vec<u8>> {
    let mut builder = FlatBufferBuilder::new();
    let footer = ipc::FooterArgs {
        version: VERSION,
        schema: Some(add_schema(&mut builder, schema)),
        dictionaries: Some(builder.create_vector(dictionaries)),
        recordBatches: Some(builder.create_vector(batches)),
        custom_metadata: None,
    };
    let footer = ipc::Footer::create(&mut builder, &footer);
    builder.finish(footer, None);
    let footer = builder.finished_data();
    Ok([&CONTINUATION, &[0; 4], footer, &narrow(footer.len())?.to_le_bytes(), MAGIC].concat())
}

/// One field of a batch.
#[derive(Clone, Copy)]
struct BatchField {
    length: usize,
    missing: usize,
    /// The sizes of its validity bitmap, its offsets and its data, where its type has them.
    buffers: [Option<usize>; 3],
}

impl BatchField {
    fn of_parent(length: usize, has_offsets: bool) -> Self {
        Self { length, missing: 0, buffers: [Some(0), has_offsets.then(|| offsets_size(length)), None] }
    }

    /// `text_size` is the measured size of the strings. Without it, fixed strings get the most room that they
    /// could need, as a buffer may be larger than its contents.
    fn of_leaf(leaf: &Leaf, length: usize, text_size: Option<usize>) -> Self {
        let data = match (&leaf.scalar, text_size) {
            (Scalar::Bool, _) => length.div_ceil(8),
            (Scalar::Text { width: Some(width) }, None) => text_room(length, *width),
            (scalar, _) => scalar.size().map(|size| length * size).or(text_size).unwrap_or(0),
        };
        let validity = if leaf.is_nullable { length.div_ceil(8) } else { 0 };
        let offsets = leaf.scalar.size().is_none().then(|| offsets_size(length));
        Self { length, missing: 0, buffers: [Some(validity), offsets, Some(data)] }
    }
}

fn offsets_size(length: usize) -> usize {
    (length + 1) * size_of::<i32>()
}

struct Buffers;

impl Encoding for Buffers {
    type Note = BatchField;

    const TARGET: Target = Target::Arrow;

    fn size(node: &BatchField) -> u64 {
        node.buffers.iter().flatten().map(|size| size.next_multiple_of(ALIGNMENT) as u64).sum()
    }

    fn predict(field: &Field, length: usize, nodes: &mut Vec<BatchField>) -> Result<()> {
        nodes.push(match &field.kind {
            FieldKind::Leaf(leaf) => BatchField::of_leaf(leaf, length, None),
            _ => BatchField::of_parent(length, false),
        });
        let items = if let FieldKind::Array(each, _) = field.kind { length * each } else { length };
        field.children().iter().try_for_each(|child| Self::predict(child, items, nodes))
    }

    fn encode(field: &Field, cells: &[u8], heap: &Heap, out: &mut Output<BatchField>) -> Result<()> {
        let node = match &field.kind {
            FieldKind::Leaf(leaf) => {
                let values = leaf.values(cells, heap, out.is_predicted)?;
                write_values(leaf, &values, out.is_predicted, &mut out.bytes)
            }
            kind => BatchField::of_parent(cells.len() / field.size, matches!(kind, FieldKind::List(_))),
        };
        out.notes.push(node);
        match &field.kind {
            FieldKind::Array(_, item) => Self::encode(item, cells, heap, out),
            FieldKind::List(item) => {
                let (lengths, items) = field.items(item, cells, heap);
                let mut end = 0;
                let ends = lengths.into_iter().map(|length| {
                    end += length;
                    narrow(end)
                });
                write_offsets(&ends.collect::<Result<Vec<_>>>()?, &mut out.bytes);
                Self::encode(item, &items, heap, out)
            }
            _ => {
                let encode =
                    |member: &Field| Self::encode(member, &member.gather(cells, field.size), heap, out);
                field.children().iter().try_for_each(encode)
            }
        }
    }
}

fn align(out: &mut Vec<u8>) {
    out.resize(out.len().next_multiple_of(ALIGNMENT), 0);
}

fn write_offsets(ends: &[i32], out: &mut Vec<u8>) {
    out.extend(0i32.to_le_bytes());
    out.extend_from_slice(bytemuck::cast_slice(ends));
    align(out);
}

fn write_values(leaf: &Leaf, values: &Values, is_predicted: bool, out: &mut Vec<u8>) -> BatchField {
    let node = BatchField::of_leaf(leaf, values.count, (!is_predicted).then_some(values.data.len()));
    let size = Buffers::size(&node) as usize;
    let end = out.len() + size;
    out.reserve(size);
    match &values.present {
        Some(present) => pack_bits(present, 1, out),
        None => out.resize(out.len() + node.buffers[0].unwrap_or(0), 0xff),
    }
    align(out);
    if leaf.scalar.size().is_none() {
        write_offsets(&values.ends, out);
    }
    match leaf.scalar {
        Scalar::Bool => pack_bits(&values.data, 1, out),
        _ => out.extend_from_slice(&values.data),
    }
    out.resize(end, 0);
    BatchField { missing: values.missing(), ..node }
}

//! `.parquet`, uncompressed: the schema and the footer. [`page`] writes the columns.
//!
//! The footer has no statistics, since they would take a pass over the data.

mod page;

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parquet::basic::{Encoding, LogicalType, Repetition, TimeUnit as Unit, Type as Physical};
use parquet::errors::Result as Built;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::schema::types::{SchemaDescriptor, Type};

use super::arrow;
use super::columnar::{Field, FieldKind, FileLayout, Leaf, Scalar, Target};
use crate::view::{Content, Shared, ViewContext};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::TimeUnit;
use page::PageEncoding;

const MAGIC: &[u8] = b"PAR1";
/// Readers fetch up to this much of a file's end in the hope of getting the whole footer. A large file has a
/// gap of zeros before the footer, so that this does not decode its last columns.
const MAX_GAP: u64 = 256 << 10;
const LARGE_FILE: u64 = 1 << 20;

pub fn render(table: Shared, context: &ViewContext) -> Result<Arc<dyn Content>> {
    let (layout, block_cache) = FileLayout::<PageEncoding>::new(table, &context.engine)?;
    let tail = tail(&layout).map_err(|error| Error::io(format!("cannot make a Parquet footer: {error}")))?;
    Ok(layout.content(block_cache, [MAGIC.into(), tail], std::iter::repeat(0), |_, _| Ok(Vec::new())))
}

fn tail(layout: &FileLayout<PageEncoding>) -> Built<Vec<u8>> {
    let root = Type::group_type_builder("schema").with_fields(types(&layout.columns)?).build()?;
    let schema = Arc::new(SchemaDescriptor::new(root.into()));
    let mut groups = Vec::new();
    let mut at = MAGIC.len() as i64;
    for group in &layout.groups {
        let start = at;
        let chunks = group.notes().zip(schema.columns()).map(|(chunk, column)| {
            let size = (chunk.dictionary_size + chunk.page_size) as i64;
            let has_dictionary = chunk.dictionary_size > 0;
            let mut encodings = vec![Encoding::PLAIN, Encoding::RLE];
            encodings.extend(has_dictionary.then_some(Encoding::RLE_DICTIONARY));
            let metadata = ColumnChunkMetaData::builder(column.clone())
                .set_encodings(encodings)
                .set_num_values(chunk.entries as i64)
                .set_total_compressed_size(size)
                .set_total_uncompressed_size(size)
                .set_dictionary_page_offset(has_dictionary.then_some(at))
                .set_data_page_offset(at + chunk.dictionary_size as i64);
            at += size;
            metadata.build()
        });
        let metadata = RowGroupMetaData::builder(schema.clone())
            .set_column_metadata(chunks.collect::<Built<_>>()?)
            .set_num_rows((group.rows.end - group.rows.start) as i64)
            .set_total_byte_size(at - start)
            .set_file_offset(start);
        groups.push(metadata.build()?);
    }
    // Arrow's readers take from this what Parquet's types cannot say: zones, durations and categories.
    let arrow_schema =
        STANDARD.encode(arrow::schema_message(&arrow::schema(&layout.columns, Target::Parquet)));
    let file = FileMetaData::new(
        2,
        layout.groups.last().map_or(0, |group| group.rows.end as i64),
        Some(concat!("h5fs version ", env!("CARGO_PKG_VERSION")).into()),
        Some(vec![KeyValue::new("ARROW:schema".into(), arrow_schema)]),
        schema,
        None,
    );
    let gap = if (at as u64) < LARGE_FILE { 0 } else { MAX_GAP.min(at as u64 / 16) };
    let mut tail = vec![0; gap as usize];
    ParquetMetaDataWriter::new(&mut tail, &ParquetMetaData::new(file, groups)).finish()?;
    Ok(tail)
}

fn types(fields: &[Field]) -> Built<Vec<Arc<Type>>> {
    let of_field = |field: &Field| {
        let group = Type::group_type_builder(&field.name).with_repetition(Repetition::REQUIRED);
        match &field.kind {
            FieldKind::Leaf(leaf) => leaf_type(&field.name, leaf),
            FieldKind::Record(members) => group.with_fields(types(members)?).build(),
            FieldKind::Array(..) | FieldKind::List(_) => {
                let items = Type::group_type_builder("list").with_repetition(Repetition::REPEATED);
                let items = items.with_fields(types(field.children())?).build()?;
                group.with_logical_type(Some(LogicalType::List)).with_fields(vec![items.into()]).build()
            }
        }
    };
    fields.iter().map(|field| of_field(field).map(Arc::new)).collect()
}

fn leaf_type(name: &str, leaf: &Leaf) -> Built<Type> {
    let (physical, logical) = match &leaf.scalar {
        Scalar::Bool => (Physical::BOOLEAN, None),
        Scalar::Integer { size, signed } => {
            let physical = if *size == 8 { Physical::INT64 } else { Physical::INT32 };
            (physical, Some(LogicalType::integer(8 * *size as i8, *signed)))
        }
        Scalar::Float { size: 4, .. } => (Physical::FLOAT, None),
        Scalar::Float { .. } => (Physical::DOUBLE, None),
        Scalar::Instant { unit, zone, .. } => {
            let unit = match unit {
                TimeUnit::Nanoseconds => Unit::NANOS,
                TimeUnit::Microseconds => Unit::MICROS,
                TimeUnit::Milliseconds | TimeUnit::Seconds => Unit::MILLIS,
            };
            (Physical::INT64, Some(LogicalType::timestamp(zone.is_some(), unit)))
        }
        Scalar::Duration { .. } => (Physical::INT64, None),
        Scalar::Text { .. } | Scalar::Json | Scalar::Dictionary(_) => {
            (Physical::BYTE_ARRAY, Some(LogicalType::String))
        }
        Scalar::Bytes(_) => (Physical::FIXED_LEN_BYTE_ARRAY, None),
    };
    Type::primitive_type_builder(name, physical)
        .with_logical_type(logical)
        .with_length(if let Scalar::Bytes(size) = leaf.scalar { size as i32 } else { -1 })
        .with_repetition(if leaf.is_nullable { Repetition::OPTIONAL } else { Repetition::REQUIRED })
        .build()
}

//! `.parquet`: a table. Its row groups are read in parallel.

mod int96;

use std::fs::File;
use std::io::BufReader;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow_schema::Schema;
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::reader::{ChunkReader, Length};

use super::columnar::{self, BatchVisitor, Batches};
use super::incoming::PIECE;
use super::{Context, Input, Item, damaged};
use crate::view::PositionedReader;
use h5fs_base::error::{Error, Result};
use h5fs_base::model::Datatype;

const MAX_ROWS_IN_BATCH: u64 = 16 << 10;

struct Parquet {
    input: Input,
    metadata: ArrowReaderMetadata,
}

/// A file that threads can read at once. The parquet crate's own reader of a `File` moves a position that all
/// share.
struct Shared {
    file: Arc<File>,
    size: u64,
}

impl Shared {
    fn of(input: &Input) -> Result<Self> {
        Ok(Self { file: input.file()?, size: input.size() })
    }
}

impl Length for Shared {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Shared {
    type T = BufReader<PositionedReader>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::new(PositionedReader { file: self.file.clone(), at: start }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        if start.saturating_add(length as u64) > self.size {
            return Err(ParquetError::EOF("a page lies past the end of the file".into()));
        }
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, start)?;
        Ok(bytes.into())
    }
}

/// The parquet crate distinguishes unsupported features from damage only in the text of its errors.
fn failure(error: impl std::fmt::Display) -> Error {
    let text = error.to_string();
    let lower = text.to_ascii_lowercase();
    match ["nyi:", "not supported", "unsupported", "encrypt"].iter().any(|word| lower.contains(word)) {
        true => unsupported(text),
        false => damaged(text),
    }
}

fn unsupported(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("it uses what h5fs cannot read: {cause}"))
}

pub fn open(input: &Input, context: &Context, _: Option<&Datatype>) -> Result<Item> {
    let footer =
        Arc::new(ParquetMetaDataReader::new().parse_and_finish(&Shared::of(input)?).map_err(failure)?);
    for column in footer.row_groups().iter().flat_map(|group| group.columns()) {
        if column.compression() == Compression::LZO {
            return Err(Error::invalid("it is compressed with LZO; save it with Snappy or Zstandard"));
        }
        if let Some(path) = column.file_path().filter(|path| !path.is_empty()) {
            return Err(Error::invalid(format!(
                "its values lie in other files, such as `{path}`; import those"
            )));
        }
    }
    // Arrow's own schema, which writers add, only refines the types, and may name one that h5fs lacks.
    let with = |skips| {
        ArrowReaderMetadata::try_new(
            footer.clone(),
            ArrowReaderOptions::new().with_skip_arrow_metadata(skips),
        )
    };
    let refined = with(false).ok().filter(|metadata| columnar::has_types_for(metadata.schema()));
    let metadata =
        int96::with_units(refined.map_or_else(|| with(true), Ok).map_err(unsupported)?, input, context)?;
    columnar::open(Parquet { input: input.clone(), metadata }, input, context)
}

impl Batches for Parquet {
    fn schema(&self) -> &Schema {
        self.metadata.schema()
    }

    fn parts(&self) -> u64 {
        self.metadata.metadata().num_row_groups() as u64
    }

    fn rows(&self, part: u64) -> Option<u64> {
        self.metadata.metadata().row_group(part as usize).num_rows().try_into().ok()
    }

    fn read(&self, part: u64, columns: &[usize], visit: BatchVisitor) -> Result<()> {
        let group = self.metadata.metadata().row_group(part as usize);
        // A dictionary makes a value take far less in the file than in memory.
        let values: u64 = group.columns().iter().map(|column| column.num_values().unsigned_abs()).sum();
        let bytes = group.total_byte_size().unsigned_abs().max(values.saturating_mul(8));
        let row_bytes = (bytes / group.num_rows().unsigned_abs().max(1)).max(1);
        let mask = ProjectionMask::roots(self.metadata.parquet_schema(), columns.iter().copied());
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(
            Shared::of(&self.input)?,
            self.metadata.clone(),
        )
        .with_row_groups(vec![part as usize])
        .with_projection(mask)
        .with_batch_size((PIECE as u64 / row_bytes).clamp(1, MAX_ROWS_IN_BATCH) as usize);
        reader.build().map_err(failure)?.try_for_each(|batch| visit(&batch.map_err(failure)?))
    }
}

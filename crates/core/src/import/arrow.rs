//! `.arrow`: a table, in Arrow's file format (Feather 2) or its stream format. A batch is held whole.

use std::os::unix::fs::FileExt;

use arrow_ipc::reader::{FileReader, StreamReader, read_footer_length};
use arrow_schema::{Schema, SchemaRef};

use super::columnar::{self, BatchVisitor, Batches};
use super::{Context, Input, Item, damaged, too_large};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::Datatype;

const MAGIC: &[u8] = b"ARROW1";
const MAX_BATCH: u64 = 2 << 30;
/// Each part reads the footer and the dictionaries again.
const MAX_PARTS: usize = 256;

struct Arrow {
    input: Input,
    schema: SchemaRef,
    /// `None` for a stream, which is one part.
    batches: Option<usize>,
}

pub fn open(input: &Input, context: &Context, _: Option<&Datatype>) -> Result<Item> {
    let mut start = [0; MAGIC.len()];
    input.file()?.read_exact_at(&mut start, 0).map_err(damaged)?;
    let (schema, batches) = if start == MAGIC {
        check_footer(input)?;
        let reader = FileReader::try_new(input.reader()?, None).map_err(damaged)?;
        (reader.schema(), Some(reader.num_batches()))
    } else if start.starts_with(&[0xff; 4]) {
        (StreamReader::try_new(input.reader()?, None).map_err(damaged)?.schema(), None)
    } else if start.starts_with(b"FEA1") {
        return Err(Error::invalid("it is Feather 1; save it as Feather 2, which is Arrow's file format"));
    } else {
        return Err(damaged("it does not start as Arrow does"));
    };
    columnar::open(Arrow { input: input.clone(), schema, batches }, input, context)
}

/// Checks the sizes in the footer first. The reader allocates whatever they say, and a failed allocation ends
/// the process.
fn check_footer(input: &Input) -> Result<()> {
    let (file, mut end) = (input.file()?, [0; 10]);
    let before = |offset: u64, length: usize| {
        offset.checked_sub(length as u64).ok_or_else(|| damaged("it has no footer"))
    };
    let end_offset = before(input.size(), end.len())?;
    file.read_exact_at(&mut end, end_offset)?;
    let length = read_footer_length(end).map_err(damaged)?;
    let offset = before(end_offset, length)?;
    let mut bytes = vec![0; length];
    file.read_exact_at(&mut bytes, offset)?;
    let footer = arrow_ipc::root_as_footer(&bytes).map_err(damaged)?;
    for block in [footer.dictionaries(), footer.recordBatches()].into_iter().flatten().flatten() {
        let size = (block.bodyLength() as u64).saturating_add(block.metaDataLength() as u64);
        if size.saturating_add(block.offset() as u64) > offset {
            return Err(damaged("a batch lies past its end"));
        }
        if size > MAX_BATCH {
            return Err(too_large("a batch", MAX_BATCH));
        }
    }
    Ok(())
}

impl Batches for Arrow {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn parts(&self) -> u64 {
        self.batches.map_or(1, |batches| batches.min(MAX_PARTS)) as u64
    }

    fn read(&self, part: u64, columns: &[usize], visit: BatchVisitor) -> Result<()> {
        let (bytes, columns) = (self.input.reader()?, Some(columns.to_vec()));
        let take = |batch: std::result::Result<_, _>| visit(&batch.map_err(damaged)?);
        let Some(batches) = self.batches else {
            return StreamReader::try_new(bytes, columns).map_err(damaged)?.try_for_each(take);
        };
        let first_of = |part: u64| (batches as u64 * part / self.parts()) as usize;
        let mut reader = FileReader::try_new(bytes, columns).map_err(damaged)?;
        reader.set_index(first_of(part)).map_err(damaged)?;
        reader.take(first_of(part + 1) - first_of(part)).try_for_each(take)
    }
}

//! Batches of Arrow's columns as a table, which is what `.parquet` and `.arrow` both give.
//!
//! A first pass reads the columns whose type depends on their values, such as strings. A second stores all.

mod buffers;
mod column;
mod values;

use arrow_array::RecordBatch;
use arrow_schema::Schema;

use super::incoming::{Batcher, PIECE};
use super::{Context, Form, Incoming, Input, Item};
use column::Column;
use h5fs_base::error::{Result, lossy};
use h5fs_base::model::Class;

pub type BatchVisitor<'a> = &'a mut dyn FnMut(&RecordBatch) -> Result<()>;

/// A file whose parts can be read in parallel.
pub trait Batches: Send + Sync + 'static {
    fn schema(&self) -> &Schema;

    fn parts(&self) -> u64;

    /// The rows of a part, if that is known without reading it.
    fn rows(&self, _part: u64) -> Option<u64> {
        None
    }

    /// `columns` are positions in the schema, in ascending order.
    fn read(&self, part: u64, columns: &[usize], visit: BatchVisitor) -> Result<()>;
}

pub fn has_types_for(schema: &Schema) -> bool {
    Column::of_fields(schema.fields(), 0).is_ok()
}

pub fn open(file: impl Batches, input: &Input, context: &Context) -> Result<Item> {
    let columns = Column::of_fields(file.schema().fields(), 0)?;
    let prescanned: Vec<usize> = (0..columns.len()).filter(|&n| columns[n].1.needs_prescan()).collect();

    context.report.begin(&input.to_string(), input.size());
    let about = |n: usize| format!("column `{}`", lossy(&columns[n].0));
    let prescan = |part| {
        if let Some(rows) = file.rows(part).filter(|_| prescanned.is_empty()) {
            return Ok((rows, ()));
        }
        let mut count = 0;
        let mut see = |batch: &RecordBatch| {
            let indices: Vec<usize> = (0..batch.num_rows()).collect();
            count += indices.len() as u64;
            for (&n, array) in prescanned.iter().zip(batch.columns()) {
                columns[n].1.prescan(array, &indices).map_err(|error| error.about(about(n)))?;
            }
            h5fs_base::cancel::check()
        };
        file.read(part, if prescanned.is_empty() { &[0] } else { &prescanned }, &mut see)
            .map(|()| (count, ()))
    };
    let (starts, rows) = context.prescan(file.parts(), prescan, |_, ()| {
        context.report.advance(input.size() / file.parts());
        Ok(())
    })?;
    for n in (0..columns.len()).filter(|&n| columns[n].1.is_spelled_out()) {
        context.note(input, format_args!("{} has text for numbers that floats would round", about(n)));
    }
    let record = Column::record_type(&columns)?;
    let (datatype, all): (_, Vec<usize>) = (record.clone(), (0..columns.len()).collect());
    Ok(Item::Dataset(Incoming::new(Form::Table, datatype, vec![rows], file.parts(), move |part, sink| {
        let (shape, Class::Compound(members)) = ([rows], &record.class) else { return Ok(()) };
        let mut batcher = Batcher::new(&shape, record.size, starts[part as usize], sink);
        let step = (PIECE / record.size).max(1);
        file.read(part, &all, &mut |batch| {
            for first in (0..batch.num_rows()).step_by(step) {
                let indices: Vec<usize> = (first..batch.num_rows().min(first + step)).collect();
                let (out, heap) = batcher.extend(indices.len() * record.size);
                for (((_, column), member), array) in columns.iter().zip(members).zip(batch.columns()) {
                    let cells = values::Strided { bytes: &mut out[member.offset..], stride: record.size };
                    column.store(array, &indices, &member.datatype, cells, heap)?;
                }
                batcher.pause()?;
            }
            Ok(())
        })?;
        batcher.flush()
    })))
}

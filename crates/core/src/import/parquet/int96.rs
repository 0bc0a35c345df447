//! The unit for the INT96 times of Spark, Hive and Impala.
//!
//! They hold a day and its nanoseconds, which is more than any 64-bit count does. The parquet crate reads them as
//! nanoseconds unless it is told otherwise, and lets those outside 1677 to 2262 wrap round.

use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{Int96, Int96Type};
use parquet::file::serialized_reader::SerializedPageReader;

use super::{Shared, failure};
use crate::import::{Context, Input};
use h5fs_base::error::{Error, Result};

const UNITS: [(TimeUnit, i128); 4] = [
    (TimeUnit::Nanosecond, 1),
    (TimeUnit::Microsecond, 1000),
    (TimeUnit::Millisecond, 1_000_000),
    (TimeUnit::Second, 1_000_000_000),
];
/// The Julian day of 1970-01-01.
const EPOCH: i128 = 2_440_588;
const BATCH: usize = 8192;

/// Whether each of the [`UNITS`] holds all of a column's times.
type Fits = [bool; UNITS.len()];

/// Sets each INT96 column to a unit that holds all its times exactly.
pub fn with_units(
    metadata: ArrowReaderMetadata,
    input: &Input,
    context: &Context,
) -> Result<ArrowReaderMetadata> {
    let leaves = metadata.parquet_schema().columns();
    if leaves.iter().all(|leaf| leaf.physical_type() != Type::INT96) {
        return Ok(metadata);
    }
    let mut units = Vec::new();
    for (n, leaf) in leaves.iter().enumerate() {
        let fits = (leaf.physical_type() == Type::INT96)
            .then(|| prescan(&metadata, n, input, context))
            .transpose()?;
        if fits.is_some_and(|fits| !fits.contains(&true)) {
            return Err(Error::invalid(format!(
                "column `{}`: no 64-bit time holds both the years and the fractions of its times",
                leaf.path().string()
            )));
        }
        units.push(fits);
    }
    let mut units = units.into_iter();
    let fields: Vec<_> = metadata.schema().fields().iter().map(|field| retyped(field, &mut units)).collect();
    let options = ArrowReaderOptions::new().with_schema(Schema::new(fields).into());
    ArrowReaderMetadata::try_new(metadata.metadata().clone(), options).map_err(failure)
}

fn prescan(metadata: &ArrowReaderMetadata, leaf: usize, input: &Input, context: &Context) -> Result<Fits> {
    let (groups, mut all) = (metadata.metadata().row_groups(), [true; UNITS.len()]);
    let read = |part: u64, send: &mut dyn FnMut(Fits) -> Result<()>| {
        let (group, file) = (&groups[part as usize], Arc::new(Shared::of(input)?));
        let pages = SerializedPageReader::new(file, group.column(leaf), group.num_rows() as usize, None);
        let column = metadata.parquet_schema().column(leaf);
        let mut reader = ColumnReaderImpl::<Int96Type>::new(column, Box::new(pages.map_err(failure)?));
        loop {
            let mut times = Vec::new();
            let counts = reader.read_records(BATCH, Some(&mut Vec::new()), Some(&mut Vec::new()), &mut times);
            if counts.map_err(failure)? == (0, 0, 0) {
                return Ok(());
            }
            send(UNITS.map(|(_, tick)| times.iter().all(|time| fits(time, tick))))?;
        }
    };
    context.in_parallel(groups.len() as u64, read, |fits: Fits| {
        all = std::array::from_fn(|n| all[n] && fits[n]);
        Ok(())
    })?;
    Ok(all)
}

fn fits(time: &Int96, tick: i128) -> bool {
    let &[low, high, day] = time.data() else { return false };
    let within_day = (u64::from(high) << 32 | u64::from(low)) as i64;
    let nanoseconds = (i128::from(day as i32) - EPOCH) * 86_400_000_000_000 + i128::from(within_day);
    // The minimum count is NaT.
    within_day % tick as i64 == 0 && nanoseconds.abs() <= i128::from(i64::MAX) * tick
}

/// `leaves` has an item for each of the field's columns in the file.
fn retyped(field: &FieldRef, leaves: &mut dyn Iterator<Item = Option<Fits>>) -> FieldRef {
    use DataType::*;
    let datatype = match field.data_type() {
        Struct(members) => Struct(members.iter().map(|member| retyped(member, leaves)).collect()),
        List(item) => List(retyped(item, leaves)),
        LargeList(item) => LargeList(retyped(item, leaves)),
        FixedSizeList(item, length) => FixedSizeList(retyped(item, leaves), *length),
        Map(entries, is_sorted) => Map(retyped(entries, leaves), *is_sorted),
        other => match leaves.next().flatten() {
            None => other.clone(),
            Some(fits) => {
                let mut units = UNITS.iter().zip(fits).filter(|(_, fits)| *fits).map(|((unit, _), _)| *unit);
                let own = units.clone().find(|unit| matches!(other, Timestamp(own, _) if own == unit));
                own.or_else(|| units.next()).map_or_else(|| other.clone(), |unit| Timestamp(unit, None))
            }
        },
    };
    field.as_ref().clone().with_data_type(datatype).into()
}

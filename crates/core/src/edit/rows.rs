//! A dataset as rows along its first axis, which is how it grows.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::array::Dataset;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::geometry::element_count;

/// The part of a row that is past the dataset's end. It joins the dataset when the row's end is written.
pub struct Tail {
    /// The dataset's size in bytes when the row was begun.
    pub start: u64,
    file: File,
    /// What has been written, counted from the start of the row.
    parts: Vec<Range<u64>>,
}

impl Tail {
    pub fn new(start: u64, file: File) -> Self {
        Self { start, file, parts: Vec::new() }
    }

    pub fn end(&self) -> u64 {
        self.parts.iter().map(|part| part.end).max().unwrap_or(0)
    }

    pub fn write(&mut self, offset: u64, data: &[u8]) -> Result<()> {
        self.file.write_all_at(data, offset)?;
        match self.parts.last_mut() {
            Some(last) if last.end == offset => last.end += data.len() as u64,
            _ => self.parts.push(offset..offset + data.len() as u64),
        }
        Ok(())
    }

    pub fn replay(&self, mut write: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        const BLOCK: u64 = 4 << 20;
        for part in &self.parts {
            for offset in part.clone().step_by(BLOCK as usize) {
                let mut block = vec![0; BLOCK.min(part.end - offset) as usize];
                self.file.read_exact_at(&mut block, offset)?;
                write(offset, &block)?;
            }
        }
        Ok(())
    }
}

pub fn partial_row() -> Error {
    Error::invalid(
        "what was appended ends in the middle of a row; to append numbers as text, add .csv to the name",
    )
}

/// A dataset as rows along its first axis, of `size` units each: bytes, or lines of text.
pub struct Rows {
    pub shape: Vec<u64>,
    pub size: u64,
    most: u64,
}

impl Rows {
    pub fn of(dataset: &Dataset, units_per_element: u64) -> Self {
        let (shape, most) = dataset.space().map_or((vec![0], 0), |space| {
            let most = space.maxshape.first().map_or(1, |most| most.unwrap_or(u64::MAX));
            (space.shape, most)
        });
        let size = element_count(shape.get(1..).unwrap_or_default()).saturating_mul(units_per_element);
        Self { shape, size, most }
    }

    pub fn in_bytes(dataset: &Dataset) -> Self {
        Self::of(dataset, dataset.handle().datatype().size as u64)
    }

    pub fn total(&self) -> u64 {
        self.shape.first().unwrap_or(&1).saturating_mul(self.size)
    }

    /// The most units that the dataset's `maxshape` has room for.
    pub fn capacity(&self) -> u64 {
        self.most.saturating_mul(self.size).min(i64::MAX as u64)
    }

    pub fn check_room(&self, units: u64) -> Result<()> {
        match units <= self.capacity() {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::TooLarge, "its maxshape leaves no room to grow that far")),
        }
    }

    /// The dataset's shape once its content is `units` long. Fails unless that is its present length or more,
    /// in whole rows.
    pub fn shape_after(&self, units: u64, noun: &str) -> Result<Vec<u64>> {
        let total = self.total();
        if units < total {
            return Err(Error::invalid(format!(
                "the new content is short: it has {units} of {total} {noun}"
            )));
        }
        self.check_room(units)?;
        if !units.is_multiple_of(self.size) {
            return Err(Error::invalid(format!("{units} {noun} are not whole rows of {} {noun}", self.size)));
        }
        Ok(self.shape_for(units))
    }

    /// The shape with as many rows as fit whole in `units`.
    pub fn shape_for(&self, units: u64) -> Vec<u64> {
        let mut shape = self.shape.clone();
        if let (Some(first), Some(rows)) = (shape.first_mut(), units.checked_div(self.size)) {
            *first = rows;
        }
        shape
    }
}

//! Parsed elements, held in a temporary file until the whole text has parsed without an error.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::fill::{TILE, transfer, write_run};
use crate::array::Array;
use crate::view::{self, ElemRef};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{ByteOrder, Datatype, Elements};

pub struct Spool {
    file: Arc<File>,
    datatype: Datatype,
    /// The latest elements, which are not in the file yet.
    batch: Elements,
    /// Where each batch ends in the file. Fixed-size elements are written raw, and others with their heap, by
    /// postcard.
    ends: Vec<u64>,
}

impl Spool {
    pub fn new(file: File, datatype: Datatype) -> Self {
        Self { file: file.into(), datatype, batch: Elements::default(), ends: Vec::new() }
    }

    pub fn push(&mut self, element: ElemRef) -> Result<()> {
        element.append_to(&mut self.batch);
        if (self.batch.bytes.len() + self.batch.heap.len()) as u64 >= TILE {
            self.set_aside()
        } else {
            Ok(())
        }
    }

    fn set_aside(&mut self) -> Result<()> {
        let batch = std::mem::take(&mut self.batch);
        let bytes = match self.datatype.is_variable() {
            true => postcard::to_stdvec(&batch).map_err(internal)?,
            false => batch.bytes,
        };
        let start = self.ends.last().copied().unwrap_or(0);
        self.file.write_all_at(&bytes, start)?;
        self.ends.push(start + bytes.len() as u64);
        Ok(())
    }

    /// Writes the elements in C order, from the array's element `first` to its last.
    pub fn write_to(mut self, array: &dyn Array, mut first: u64) -> Result<()> {
        self.set_aside()?;
        if first == 0 && !self.datatype.is_variable() {
            let source =
                view::raw_file_array(self.file, self.datatype, array.shape().to_vec(), ByteOrder::Native);
            return transfer(&*source, &array.tiling(), |slab, elements| array.write(slab, &elements.bytes));
        }
        let mut start = 0;
        for end in self.ends {
            let mut bytes = vec![0; (end - start) as usize];
            self.file.read_exact_at(&mut bytes, start)?;
            let batch = match self.datatype.is_variable() {
                true => postcard::from_bytes(&bytes).map_err(internal)?,
                false => Elements::from(bytes),
            };
            first = write_run(array, first, batch)?;
            start = end;
        }
        Ok(())
    }
}

fn internal(error: postcard::Error) -> Error {
    Error::io(format!("internal error: {error}"))
}

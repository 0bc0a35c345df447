//! Elements that are stored in an ordinary file, in C order, as an array.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::array::{Array, Keep, read_sieved};
use crate::view::Shared;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::Hyperslab;
use h5fs_base::model::{ByteOrder, Datatype, Swaps};

/// Headerless elements in C order, whose numbers are in `order`.
pub fn raw_file_array(file: Arc<File>, datatype: Datatype, shape: Vec<u64>, order: ByteOrder) -> Shared {
    Arc::new(FileArray::new(file, 0, datatype, shape, order))
}

pub struct FileArray {
    file: Arc<File>,
    datatype: Datatype,
    shape: Vec<u64>,
    swaps: Swaps,
    start: u64,
}

impl FileArray {
    /// The elements begin at the offset `start`.
    pub fn new(file: Arc<File>, start: u64, datatype: Datatype, shape: Vec<u64>, order: ByteOrder) -> Self {
        Self { file, start, swaps: Swaps::new(&datatype, order), datatype, shape }
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(out, self.start + offset).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => Error::invalid("the file ends before the array does"),
            _ => error.into(),
        })
    }
}

impl Array for FileArray {
    fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], _: Keep) -> Result<()> {
        let read_at = |offset, out: &mut [u8]| self.read_at(offset, out);
        read_sieved(read_at, self.datatype.size as u64, &self.shape, slab, out)
            .map(|()| self.swaps.apply(out))
    }
}

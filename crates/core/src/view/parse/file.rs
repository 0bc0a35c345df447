//! Elements that lie in an ordinary file, in C order, as an array.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::array::{Array, Keep, for_each_slab_run};
use crate::view::Shared;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::Hyperslab;
use h5fs_base::model::{ByteOrder, Datatype, Swaps};

/// Reading past a gap of this size costs about as much as another system call.
const GAP: u64 = 4096;
/// What is read at once to be picked from: it stays in the CPU's cache.
const SCRATCH: u64 = 512 << 10;

/// Headerless elements in C order, whose numbers are in `order`.
pub fn raw_file_array(file: Arc<File>, datatype: Datatype, shape: Vec<u64>, order: ByteOrder) -> Shared {
    FileArray::shared(file, 0, datatype, shape, order)
}

pub struct FileArray {
    file: Arc<File>,
    datatype: Datatype,
    shape: Vec<u64>,
    swaps: Swaps,
    start: u64,
}

/// Bytes to copy from the file.
struct Transfer {
    from: u64,
    to: usize,
    len: usize,
}

impl Transfer {
    fn end(&self) -> u64 {
        self.from + self.len as u64
    }
}

impl FileArray {
    /// The elements begin at the offset `start`.
    pub fn shared(
        file: Arc<File>,
        start: u64,
        datatype: Datatype,
        shape: Vec<u64>,
        order: ByteOrder,
    ) -> Shared {
        Arc::new(Self { file, start, swaps: Swaps::new(&datatype, order), datatype, shape })
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(out, self.start + offset).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => Error::invalid("the file ends before the array does"),
            _ => error.into(),
        })
    }

    ///  Runs that lie close together share a read.
    fn read_stored(&self, slab: &Hyperslab, out: &mut [u8]) -> Result<()> {
        let size = self.datatype.size;
        let (mut batch, mut scratch, mut outcome) = (Vec::<Transfer>::new(), Vec::new(), Ok(()));
        for_each_slab_run(&self.shape, slab, |from, to, count| {
            let next =
                Transfer { from: from * size as u64, to: to as usize * size, len: count as usize * size };
            if let (Some(first), Some(last)) = (batch.first(), batch.last())
                && (next.from - last.end() > GAP || next.end() - first.from > SCRATCH)
            {
                if outcome.is_ok() {
                    outcome = self.transfer(&batch, &mut scratch, out);
                }
                batch.clear();
            }
            batch.push(next);
        });
        outcome.and_then(|()| self.transfer(&batch, &mut scratch, out))
    }

    fn transfer(&self, batch: &[Transfer], scratch: &mut Vec<u8>, out: &mut [u8]) -> Result<()> {
        match batch {
            [] => Ok(()),
            [only] => self.read_at(only.from, &mut out[only.to..][..only.len]),
            [first, .., last] => {
                scratch.resize((last.end() - first.from) as usize, 0);
                self.read_at(first.from, scratch)?;
                for Transfer { from, to, len } in batch {
                    out[*to..][..*len].copy_from_slice(&scratch[(from - first.from) as usize..][..*len]);
                }
                Ok(())
            }
        }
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
        self.read_stored(slab, out).map(|()| self.swaps.apply(out))
    }
}

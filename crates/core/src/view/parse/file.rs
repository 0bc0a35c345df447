//! Elements that lie in an ordinary file, in C or Fortran order, as an array.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::array::{Array, Keep};
use crate::view::Shared;
use crate::view::select::for_each_tile;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Hyperslab, Region, element_count, for_each_run};
use h5fs_base::model::{ByteOrder, Datatype, Swaps};

/// Reading past a gap of this size costs about as much as another system call.
const GAP: u64 = 4096;
/// What is read at once to be picked from or transposed: it stays in the CPU's cache.
const SCRATCH: u64 = 512 << 10;
/// A file in Fortran order has a grain that makes each read a run of at least this many bytes.
const RUN: u64 = 1024;

/// Headerless elements in C order, whose numbers are in `order`.
pub fn raw_file_array(file: Arc<File>, datatype: Datatype, shape: Vec<u64>, order: ByteOrder) -> Shared {
    Arc::new(FileArray::new(file, datatype, shape, order))
}

pub struct FileArray {
    file: Arc<File>,
    datatype: Datatype,
    shape: Vec<u64>,
    swaps: Swaps,
    start: u64,
    fortran_order: bool,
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
    pub fn new(file: Arc<File>, datatype: Datatype, shape: Vec<u64>, order: ByteOrder) -> Self {
        Self { file, swaps: Swaps::new(&datatype, order), datatype, shape, start: 0, fortran_order: false }
    }

    pub fn placed(self, start: u64, fortran_order: bool) -> Self {
        Self { start, fortran_order: fortran_order && self.shape.len() > 1, ..self }
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(out, self.start + offset).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => Error::invalid("the file ends before the array does"),
            _ => error.into(),
        })
    }

    /// Reads a region of the file, taken as C order. Runs that lie close together share a read.
    fn read_region(&self, region: Region, out: &mut [u8]) -> Result<()> {
        let (size, packed) = (self.datatype.size, region.slab.shape());
        let (mut batch, mut scratch, mut outcome) = (Vec::<Transfer>::new(), Vec::new(), Ok(()));
        let to = Region { shape: &packed, slab: &Hyperslab::whole(&packed) };
        for_each_run(region, to, |from, to, count| {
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

    /// Fortran order is the C order of the array with its axes reversed.
    fn read_transposed(&self, slab: &Hyperslab, out: &mut [u8]) -> Result<()> {
        let (size, rank) = (self.datatype.size, self.shape.len());
        let shape: Vec<u64> = self.shape.iter().rev().copied().collect();
        let (reversed, packed): (Hyperslab, _) = (slab.0.iter().rev().copied().collect(), slab.shape());
        let stride = |later: &[u64]| element_count(later) as usize * size;
        let mut scratch = Vec::new();
        for_each_tile(&reversed, &vec![1; rank], SCRATCH / size as u64, |tile| {
            scratch.resize(tile.count() as usize * size, 0);
            self.read_region(Region { shape: &shape, slab: &reversed.select(tile) }, &mut scratch)?;
            let (counts, mut corner, mut axes) = (tile.shape(), 0, Vec::new());
            for (axis, span) in tile.0.iter().rev().enumerate() {
                let (from, to) = (stride(&counts[rank - axis..]), stride(&packed[axis + 1..]));
                corner += span.start as usize * to;
                axes.push(Axis { count: span.count as usize, from, to });
            }
            match size {
                // A size known to the compiler makes each copy one instruction.
                4 => transpose(&axes, &scratch, &mut out[corner..], &|| 4),
                8 => transpose(&axes, &scratch, &mut out[corner..], &|| 8),
                _ => transpose(&axes, &scratch, &mut out[corner..], &|| size),
            }
            Ok(())
        })
    }
}

/// A loop of a copy, with its steps in bytes.
struct Axis {
    count: usize,
    from: usize,
    to: usize,
}

fn transpose(axes: &[Axis], source: &[u8], target: &mut [u8], size: &impl Fn() -> usize) {
    let [axis, inner @ ..] = axes else { return };
    for n in 0..axis.count {
        let (source, target) = (&source[n * axis.from..], &mut target[n * axis.to..]);
        if inner.is_empty() {
            target[..size()].copy_from_slice(&source[..size()]);
        } else {
            transpose(inner, source, target, size);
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

    fn grain(&self) -> Vec<u64> {
        let mut wanted = if self.fortran_order { RUN.div_ceil(self.datatype.size as u64) } else { 1 };
        let side = |&extent: &u64| {
            let side = wanted.min(extent).max(1);
            wanted = wanted.div_ceil(side);
            side
        };
        self.shape.iter().map(side).collect()
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], _: Keep) -> Result<()> {
        if self.fortran_order {
            self.read_transposed(slab, out)?;
        } else {
            self.read_region(Region { shape: &self.shape, slab }, out)?;
        }
        self.swaps.apply(out);
        Ok(())
    }
}

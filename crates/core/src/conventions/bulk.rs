//! As [`mapped`](super::mapped), for bulk numbers: a large read is converted on all cores, inside the reader's buffer.

use std::sync::Arc;

use super::Shared;
use crate::array::{Allocation, Array, Engine, Keep};
use h5fs_base::error::Result;
use h5fs_base::geometry::Hyperslab;
use h5fs_base::model::Datatype;
use h5fs_base::sync::Mutex;

/// The bytes of output that are converted at a time, so that several passes over them stay in the nearest cache.
const BLOCK: usize = 16 << 10;
/// The bytes of output that one thread converts in its turn.
const SHARE: usize = 128 * BLOCK;

type Convert = Box<dyn Fn(&[u8], &mut [u8]) + Send + Sync>;

/// `convert` gets a run of the source's numbers, and has to fill the room for as many of `datatype`.
pub fn mapped_in_bulk(
    source: Shared,
    datatype: Datatype,
    engine: &Arc<Engine>,
    convert: impl Fn(&[u8], &mut [u8]) + Send + Sync + 'static,
) -> Shared {
    Arc::new(Bulk { source, datatype, engine: engine.clone(), convert: Box::new(convert) })
}

struct Bulk {
    source: Shared,
    /// Its size is a power of two, and so divides a block.
    datatype: Datatype,
    engine: Arc<Engine>,
    convert: Convert,
}

impl Bulk {
    /// The bytes of the source that become `len` bytes of output.
    fn source_len(&self, len: usize) -> usize {
        len / self.datatype.size * self.source.datatype().size
    }

    /// Runs `work` on all cores for each block of `out`, with the block's offset.
    fn for_each_block(&self, out: &mut [u8], work: impl Fn(usize, &mut [u8]) + Sync) -> Result<()> {
        let shares: Vec<_> = out.chunks_mut(SHARE).map(Mutex::new).collect();
        self.engine.threads.for_each(shares.len() as u64, |n| {
            let offsets = (n as usize * SHARE..).step_by(BLOCK);
            offsets.zip(shares[n as usize].lock().chunks_mut(BLOCK)).for_each(|(at, block)| work(at, block));
            Ok(())
        })
    }

    fn convert_all(&self, source: &[u8], out: &mut [u8]) -> Result<()> {
        self.for_each_block(out, |at, block| {
            (self.convert)(&source[self.source_len(at)..][..self.source_len(block.len())], block);
        })
    }

    /// Converts narrower numbers that lie packed at the end of `out`. Each round fills the room in front of them, and
    /// those that it has used make room for the next.
    fn widen(&self, mut out: &mut [u8]) -> Result<()> {
        loop {
            let start = out.len() - self.source_len(out.len());
            if start < BLOCK {
                let source = out[start..].to_vec();
                return self.convert_all(&source, out);
            }
            let filled = start / BLOCK * BLOCK;
            let (room, source) = out.split_at_mut(start);
            self.convert_all(source, &mut room[..filled])?;
            out = &mut out[filled..];
        }
    }
}

impl Array for Bulk {
    fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    fn shape(&self) -> &[u64] {
        self.source.shape()
    }

    fn grain(&self) -> Vec<u64> {
        self.source.grain()
    }

    fn allocation(&self, slab: &Hyperslab) -> Allocation {
        self.source.allocation(slab)
    }

    fn expect(&self, slab: &Hyperslab, room: &mut u64) {
        self.source.expect(slab, room);
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()> {
        let Some(start) = out.len().checked_sub(self.source_len(out.len())) else {
            return self.convert_all(&self.source.elements(slab, keep)?.bytes, out);
        };
        self.source.read(slab, &mut out[start..], keep)?;
        match start {
            0 => self.for_each_block(out, |_, block| {
                let source = block.to_vec();
                (self.convert)(&source, block);
            }),
            _ => self.widen(out),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::array::Memory;
    use h5fs_base::model::{Class, Endian};

    #[test]
    fn each_number_is_converted_whatever_the_sizes() {
        let integer = |size| Datatype { size, class: Class::Integer { signed: false, stored: Endian::HOST } };
        let engine = Engine::new(1 << 20, 2);
        let mut random = fastrand::Rng::with_seed(1);
        for (from, to) in [(1, 8), (2, 4), (4, 8), (4, 4), (8, 4)] {
            for count in [0, 1, BLOCK / to, BLOCK + 1, random.usize(SHARE / 2..SHARE)] {
                let mut bytes = vec![0; count * from];
                random.fill(&mut bytes);
                let convert = move |source: &[u8], out: &mut [u8]| {
                    assert_eq!(source.len() / from, out.len() / to);
                    source.chunks(from).zip(out.chunks_mut(to)).for_each(|(it, out)| out.fill(it[0]));
                };
                let (mut expected, mut found) = (vec![0; count * to], vec![0; count * to]);
                convert(&bytes, &mut expected);
                let shape = vec![count as u64];
                let slab = Hyperslab::whole(&shape);
                let source = Arc::new(Memory { datatype: integer(from), shape, elements: bytes.into() });
                let array = mapped_in_bulk(source, integer(to), &engine, convert);
                array.read(&slab, &mut found, Keep::All).unwrap();
                assert!(found == expected, "{count} numbers from {from} to {to} bytes");
            }
        }
    }
}

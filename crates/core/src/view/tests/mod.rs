//! Views on arrays in memory, checked against naive indexing and against NumPy.

mod decoded;
mod formats;
mod numbers;
mod parsers;
mod selections;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use super::*;
use crate::array::{Array, Cursor, InMemory, Keep};
use h5fs_base::error::Result;
use h5fs_base::geometry::{Hyperslab, Region, copy, element_count};
use h5fs_base::model::{Class, Datatype, Elements, Member};
use h5fs_base::sync::Mutex;
use h5fs_testing::python;

fn context(budget: u64) -> ViewContext {
    ViewContext { engine: Engine::new(budget, 3), order: ByteOrder::Native }
}

fn dtype(descr: &str) -> Datatype {
    parse_descr(descr.as_bytes()).unwrap()
}

fn compound(members: &[(&str, Datatype)]) -> Datatype {
    let mut size = 0;
    let place = |(name, datatype): &(&str, Datatype)| {
        size += datatype.size;
        Member { name: name.as_bytes().into(), offset: size - datatype.size, datatype: datatype.clone() }
    };
    let class = Class::Compound(members.iter().map(place).collect());
    Datatype { size, class }
}

fn sequence(base: Datatype) -> Datatype {
    Datatype { size: 16, class: Class::Sequence(Box::new(base)) }
}

fn array_of(shape: &[u64], base: Datatype) -> Datatype {
    let size = base.size * element_count(shape) as usize;
    Datatype { size, class: Class::Array { shape: shape.into(), base: Box::new(base) } }
}

fn from_json(datatype: Datatype, shape: &[u64], json: &str) -> Shared {
    Arc::new(parse_attribute(json.as_bytes(), &datatype, shape).unwrap())
}

/// 0, 1, 2, ... as `u4`.
fn counting(shape: &[u64]) -> InMemory {
    let bytes: Vec<u8> = (0..element_count(shape) as u32).flat_map(u32::to_ne_bytes).collect();
    InMemory { datatype: dtype("u4"), shape: shape.into(), elements: bytes.into() }
}

fn read(content: &dyn Content, offset: u64, len: usize, cursor: &Cursor) -> Vec<u8> {
    content.read(offset, len, cursor).unwrap().iter().map(|piece| &piece[..]).collect::<Vec<_>>().concat()
}

fn bytes_in(context: &ViewContext, format: Format, array: &Shared) -> Vec<u8> {
    let content = format.render(array.clone(), context).unwrap();
    let bytes = read(&*content, 0, usize::MAX, &Cursor::default());
    assert_eq!(bytes.len() as u64, content.size());
    bytes
}

fn bytes(format: Format, array: &Shared) -> Vec<u8> {
    bytes_in(&context(64 << 20), format, array)
}

fn text(format: Format, array: &Shared) -> String {
    String::from_utf8(bytes(format, array)).unwrap()
}

/// Runs Python in `folder`, with NumPy imported.
fn numpy(folder: &Path, script: &str) -> String {
    let preamble = "import os, sys, json, numpy as np\nos.chdir(sys.argv[1])\n";
    python(&format!("{preamble}{script}"), &[OsStr::new(folder)])
}

fn load_npy(path: &Path) -> Shared {
    let bytes = fs::read(path).unwrap();
    let header = NpyHeader::parse(&bytes).unwrap().unwrap();
    assert_eq!(header.data_offset + header.data_size, bytes.len() as u64);
    header.array(Arc::new(File::open(path).unwrap()))
}

/// A writable array with a tiling, which notes what is read of it.
struct Spy {
    datatype: Datatype,
    shape: Vec<u64>,
    tiling: Vec<u64>,
    /// `None` reads as zeros.
    values: Option<Mutex<InMemory>>,
    reads: Mutex<Vec<Hyperslab>>,
}

impl Spy {
    fn new(values: InMemory, tiling: &[u64]) -> Arc<Self> {
        let (datatype, shape, tiling) = (values.datatype.clone(), values.shape.clone(), tiling.into());
        Arc::new(Self { datatype, shape, tiling, values: Some(values.into()), reads: Mutex::default() })
    }

    fn zeros(datatype: Datatype, shape: &[u64], tiling: &[u64]) -> Arc<Self> {
        let (shape, tiling) = (shape.into(), tiling.into());
        Arc::new(Self { datatype, shape, tiling, values: None, reads: Mutex::default() })
    }

    fn bytes(&self) -> Vec<u8> {
        self.values.as_ref().unwrap().lock().elements.bytes.clone()
    }

    fn elements_read(&self) -> u64 {
        self.reads.lock().iter().map(Hyperslab::count).sum()
    }
}

impl Array for Spy {
    fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn tiling(&self) -> Vec<u64> {
        self.tiling.clone()
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()> {
        self.elements(slab, keep).map(|elements| out.copy_from_slice(&elements.bytes))
    }

    fn elements(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        assert_eq!(slab.0.len(), self.shape.len());
        assert!(slab.0.iter().zip(&self.shape).all(|(span, &extent)| span.at(span.count - 1) < extent));
        self.reads.lock().push(slab.clone());
        match &self.values {
            Some(values) => values.lock().elements(slab, keep),
            None => Ok(vec![0; slab.count() as usize * self.datatype.size].into()),
        }
    }

    fn write(&self, slab: &Hyperslab, data: &[u8]) -> Result<()> {
        let packed = slab.shape();
        let from = Region { shape: &packed, slab: &Hyperslab::whole(&packed) };
        let target = &mut self.values.as_ref().unwrap().lock().elements.bytes;
        copy(data, from, target, Region { shape: &self.shape, slab }, self.datatype.size);
        Ok(())
    }
}

/// `seed` with a few bytes changed, dropped, repeated or taken from elsewhere in it.
fn mutate(rng: &mut fastrand::Rng, seed: &[u8]) -> Vec<u8> {
    let mut bytes = seed.to_vec();
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..=bytes.len());
        let end = rng.usize(at..=bytes.len().min(at + 3));
        let start = rng.usize(..seed.len());
        let with = match rng.u8(..5) {
            0 => vec![rng.u8(..)],
            1 => Vec::new(),
            2 => vec![b'9'; rng.usize(..45)],
            3 => vec![rng.choice(*b"-:,.()[]{}'\"\\e0").unwrap()],
            _ => seed[start..seed.len().min(start + 8)].to_vec(),
        };
        bytes.splice(at..end, with);
    }
    bytes
}

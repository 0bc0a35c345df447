//! The values of a dataset that is yet to be made.

use std::sync::Arc;

use super::input::changed;
use super::{Context, Input, guarded};
use crate::array::{Array, Keep};
use crate::view::for_each_tile;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::geometry::{Grid, Hyperslab, cover, element_count};
use h5fs_base::model::{Datatype, Elements, Heap};

/// About this many bytes are read at a time.
pub const PIECE: usize = 2 << 20;

/// Takes the elements of a region. A [`SparseBlocks`] input gives none for a region that it omits.
pub type RegionSink<'a> = &'a mut dyn FnMut(Hyperslab, Elements) -> Result<()>;

/// What kind of thing the values are, which decides how they are stored and joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Records on one axis.
    Table,
    Array,
    /// One image, which is a frame of any stack that it joins.
    Image,
    /// Images along the first axis.
    Frames,
    /// One string.
    Text,
    /// The bytes of a plain file.
    Plain,
}

/// How an input omits blocks in which all elements are the same.
#[derive(Clone)]
pub struct SparseBlocks {
    /// The shape of a block.
    pub block: Vec<u64>,
    /// That element.
    pub fill: Vec<u8>,
}

pub struct Incoming {
    pub form: Form,
    pub datatype: Datatype,
    pub shape: Vec<u64>,
    /// Each value is in the form of an xattr.
    pub attributes: Vec<(&'static str, String)>,
    /// The input that it comes from, for messages.
    pub subject: String,
    pub sparse: Option<SparseBlocks>,
    pub(super) parts: u64,
    /// Gives the sink one part. The parts can be read in any order, and together hold each element once.
    pub(super) read: PartReader,
}

type PartReader = Box<dyn Fn(u64, RegionSink) -> Result<()> + Send + Sync>;

impl Incoming {
    pub(super) fn new(
        form: Form,
        datatype: Datatype,
        shape: Vec<u64>,
        parts: u64,
        read: impl Fn(u64, RegionSink) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let (attributes, subject, sparse) = Default::default();
        Self { form, datatype, shape, attributes, subject, sparse, parts, read: Box::new(read) }
    }

    /// `open` gives the same array each time, and is called for each part.
    pub fn from_array(
        form: Form,
        open: impl Fn() -> Result<Arc<dyn Array>> + Send + Sync + 'static,
    ) -> Result<Self> {
        let array = open()?;
        let tiles = Grid::of_tiles(array.shape(), &array.tiling(), (PIECE / array.datatype().size) as u64);
        let tiles = tiles.ok_or_else(|| Error::new(ErrorKind::TooLarge, "the shape is too large"))?;
        Ok(Self::new(
            form,
            array.datatype().clone(),
            array.shape().to_vec(),
            tiles.count(),
            move |part, sink| {
                let slab = tiles.extent(part);
                let elements = open()?.elements(&slab, Keep::Nothing)?;
                sink(slab, elements)
            },
        ))
    }

    /// Names the input in errors, and fails if that changes while it is read.
    pub(super) fn of(self, input: &Input) -> Self {
        let (subject, input, read) = (input.to_string(), input.clone(), self.read);
        let read = move |part, sink: RegionSink| {
            let outcome = guarded(|| read(part, sink));
            input.check_unchanged().and(outcome).map_err(|error| error.about(&input))
        };
        Self { subject, read: Box::new(read), ..self }
    }

    /// Reads everything on all cores, and calls `write` on this thread. With `is_onto_fill`, it is not called for
    /// the blocks that a sparse input omits.
    pub fn pour(
        &self,
        context: &Context,
        is_onto_fill: bool,
        write: impl Fn(Hyperslab, &Elements) -> Result<()>,
    ) -> Result<()> {
        let size = self.datatype.size as u64;
        context.report.begin(&self.subject, element_count(&self.shape).saturating_mul(size));
        let mut written = 0;
        context.in_parallel(
            self.parts,
            |part, send| (self.read)(part, &mut |slab, elements| send((slab, elements))),
            |(slab, elements): (Hyperslab, Elements)| {
                let count = slab.count();
                let bytes = count.saturating_mul(size);
                written = count.saturating_add(written);
                context.report.advance(bytes);
                match (elements.bytes.len() as u64, &self.sparse) {
                    _ if count == 0 => Ok(()),
                    (0, Some(_)) if is_onto_fill => Ok(()),
                    (0, Some(sparse)) => {
                        let most = (PIECE / sparse.fill.len()).max(1) as u64;
                        for_each_tile(&slab, &vec![1; slab.0.len()], most, |tile| {
                            h5fs_base::cancel::check()?;
                            write(slab.select(tile), &sparse.fill.repeat(tile.count() as usize).into())
                        })
                    }
                    (len, _) if len == bytes => write(slab, &elements),
                    _ => Err(changed().about(&self.subject)),
                }
            },
        )?;
        if written == element_count(&self.shape) { Ok(()) } else { Err(changed().about(&self.subject)) }
    }
}

/// Buffers consecutive elements in C order, and gives them to a sink in pieces.
pub struct Batcher<'a> {
    /// Append whole elements here, and then call [`pause`](Self::pause).
    pub elements: Elements,
    shape: &'a [u64],
    size: usize,
    next: u64,
    sink: RegionSink<'a>,
}

impl<'a> Batcher<'a> {
    /// `first` is the position of the first element, and `size` the size of each.
    pub fn new(shape: &'a [u64], size: usize, first: u64, sink: RegionSink<'a>) -> Self {
        Self { elements: Elements::default(), shape, size, next: first, sink }
    }

    /// Appends `len` zero bytes, and returns them with the heap for their variable-length data.
    #[inline]
    pub fn extend(&mut self, len: usize) -> (&mut [u8], &mut Heap) {
        let start = self.elements.bytes.len();
        self.elements.bytes.resize(start + len, 0);
        (&mut self.elements.bytes[start..], &mut self.elements.heap)
    }

    /// Flushes once a piece's worth is buffered.
    #[inline]
    pub fn pause(&mut self) -> Result<()> {
        if self.elements.bytes.len() + self.elements.heap.len() < PIECE { Ok(()) } else { self.flush() }
    }

    /// Sets the position of the next element that is appended.
    pub fn seek(&mut self, position: u64) -> Result<()> {
        if position != self.next + (self.elements.bytes.len() / self.size) as u64 {
            self.flush()?;
            self.next = position;
        }
        Ok(())
    }

    /// Skips the next elements, and returns their regions, for the caller to [`put`](Self::put) in any order.
    pub fn set_aside(&mut self, count: u64) -> Result<Vec<Hyperslab>> {
        self.flush()?;
        let start = self.next;
        self.next = start.saturating_add(count);
        Ok(cover(self.shape, start..self.next))
    }

    pub fn put(&mut self, slab: Hyperslab, bytes: Vec<u8>) -> Result<()> {
        (self.sink)(slab, bytes.into())
    }

    pub fn flush(&mut self) -> Result<()> {
        let mut rest = std::mem::take(&mut self.elements);
        let range = self.next..self.next + (rest.bytes.len() / self.size) as u64;
        if range.end > element_count(self.shape) {
            return Err(changed());
        }
        self.next = range.end;
        let mut slabs = if range.is_empty() { Vec::new() } else { cover(self.shape, range) };
        while let Some(slab) = slabs.pop() {
            if slabs.is_empty() {
                return (self.sink)(slab, rest);
            }
            let bytes = rest.bytes.split_off(rest.bytes.len() - slab.count() as usize * self.size);
            (self.sink)(slab, Elements { bytes, heap: rest.heap.clone() })?;
        }
        Ok(())
    }
}

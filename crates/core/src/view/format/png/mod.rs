//! `.png`: a picture to look at, in 8 bits a channel. It is built whole and kept in the cache.
//!
//! An array of one axis is drawn as a [`line`], and any other as an [`image`].

mod canvas;
mod colours;
mod contrast;
mod image;
mod line;
mod ramp;
mod words;

use std::sync::Arc;

pub use words::Picture;

use crate::array::{Array, Cursor, Flat};
use crate::view::content::{BlockCache, Blocks};
use crate::view::select::{Indexer, broadcast, full_shape, lowered, lowered_outline, select, unfold};
use crate::view::value::{integer, to_f64};
use crate::view::{Content, Shared, ViewContext};
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::element_count;
use h5fs_base::model::{Class, Datatype};

/// The most values in an image. The file is held in memory, and takes up to a byte for each.
const MAX_VALUES: u64 = 1 << 27;
/// The same with a colour map, which makes up to four bytes of a value.
const MAX_COLOURED: u64 = MAX_VALUES / 4;
/// The most values in a line plot. Its memory does not grow with them, but `stat` has to read them all.
const MAX_LINE: u64 = 1 << 34;
/// libpng refuses a longer side.
const MAX_SIDE: u64 = 1_000_000;
/// Bytes read at once: a multiple of every number's size.
const STEP: usize = 1 << 20;

impl Picture {
    /// ENOENT with the reason if the array cannot be drawn this way. No data is read.
    pub fn check(&self, array: &dyn Array) -> Result<()> {
        use Class::{Bool, Enum, Float, Integer};
        let array = &lowered_outline(array);
        let shape = full_shape(array);
        let shape: Vec<u64> = drawn_axes(&shape).into_iter().map(|axis| shape[axis]).collect();
        let most = if self.map.is_some() { MAX_COLOURED } else { MAX_VALUES };
        let is_real =
            matches!(array.datatype().unfolded().1.class, Integer { .. } | Float { .. } | Enum { .. } | Bool);
        Err(Error::unsupported(match shape[..] {
            [] | [_, _, ..=2 | 5..] | [_, _, _, _, ..] => format!(
                "a PNG needs the shape [length] or [height, width], perhaps with 1, 3 or 4 channels first or last, not {shape:?}"
            ),
            _ if !is_real => "a PNG shows only real numbers".into(),
            _ if shape.contains(&0) => "a PNG cannot be empty".into(),
            [..=MAX_LINE] => return Ok(()),
            [_] => format!("a line is limited to {MAX_LINE} values; take a slice, as in @::4"),
            [_, _, _] if self.map.is_some() => {
                "a colour map needs one value a pixel; take a channel, as in @...,0".into()
            }
            _ if element_count(&shape) > most || shape.iter().any(|&side| side > MAX_SIDE) => format!(
                "this PNG is limited to {most} values and {MAX_SIDE} a side; take a slice, as in @::4,::4"
            ),
            _ => return Ok(()),
        }))
    }

    /// Reads the whole array.
    pub fn render(&self, array: Shared, context: &ViewContext) -> Result<Arc<dyn Content>> {
        self.check(&*array)?;
        let is_decoded = matches!(array.datatype().unfolded().1.class, Class::Decoded(_));
        let picture = &if is_decoded { self.clone().of_decoded() } else { self.clone() };
        let array = channels_last(unfold(lowered(array)));
        let values = Values {
            datatype: array.datatype().clone(),
            shape: array.shape().to_vec(),
            flat: Flat::new(array, &context.engine),
        };
        if values.shape.len() == 1 {
            return Ok(Arc::new(line::draw(&values, picture)?));
        }
        let image = image::Image::new(values, picture)?;
        let file = image.encode()?;
        let block_cache = BlockCache::new(&context.engine);
        block_cache.put(0, &file)?;
        Ok(Arc::new(Blocks::new(block_cache, [file.size()], move |_| image.encode())))
    }
}

/// The axes in the order in which they are drawn: height, width, and channels if there are several.
fn drawn_axes(shape: &[u64]) -> Vec<usize> {
    match shape {
        [_, _, 1] => vec![0, 1],
        [_, _, 3 | 4] => vec![0, 1, 2],
        [1, _, _] => vec![1, 2],
        [3 | 4, _, _] => vec![1, 2, 0],
        _ => (0..shape.len()).collect(),
    }
}

fn channels_last(array: Shared) -> Shared {
    let shape = array.shape().to_vec();
    match &drawn_axes(&shape)[..] {
        [1, 2, 0] => broadcast(array, &[2, 0, 1], &[shape[1], shape[2], shape[0]]),
        drawn if drawn.len() < shape.len() => {
            let indexer =
                |axis| if drawn.contains(&axis) { Indexer::whole(shape[axis]) } else { Indexer::Index(0) };
            select(array, (0..shape.len()).map(indexer).collect())
        }
        _ => array,
    }
}

/// An array of real numbers.
struct Values {
    datatype: Datatype,
    shape: Vec<u64>,
    flat: Flat,
}

impl Values {
    fn channels(&self) -> usize {
        self.shape.get(2).map_or(1, |&channels| channels as usize)
    }

    /// Calls `visit` with runs of whole pixels in C order.
    fn read(&self, mut visit: impl FnMut(&[f64]) -> Result<()>) -> Result<()> {
        let cursor = Cursor::default();
        let mut values = Vec::new();
        for offset in (0..self.flat.size()).step_by(STEP) {
            cancel::check()?;
            for piece in self.flat.read(offset, STEP, &cursor)? {
                let numbers = piece.chunks_exact(self.datatype.size);
                values.extend(numbers.map(|number| match self.datatype.class {
                    Class::Integer { signed: true, .. } | Class::Enum { signed: true, .. } => {
                        integer(number, true) as i64 as f64
                    }
                    Class::Float { .. } => to_f64(number),
                    _ => integer(number, false) as u64 as f64,
                }));
                let whole = values.len() - values.len() % self.channels();
                visit(&values[..whole])?;
                values.drain(..whole);
            }
        }
        Ok(())
    }
}

fn failed(error: png::EncodingError) -> Error {
    Error::io(format!("cannot encode a PNG: {error}"))
}

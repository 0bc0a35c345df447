//! Text of an array with an exact size and any offset, never held whole.
//!
//! One pass prints the array block by block and notes each block's size. A reader that needs no size takes
//! the blocks as they are printed. A format only says how to print a run of elements, which may begin and end
//! anywhere in a row.

mod scan;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use scan::{Run, Scan};

use super::content::{BlockCache, Blocks};
use super::{Content, Shared};
use crate::array::pipeline::Producers;
use crate::array::{Array, Engine};
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::element_count;

/// The pass takes minutes at this many values, and a `stat` has to wait for it.
const MAX_VALUES: u64 = 1 << 32;

/// The numbers and strings in one element of the array.
fn values_in_element(array: &dyn Array) -> u64 {
    super::value::leaf_count(array.datatype()).max(1)
}

/// Refuses an array that is too large for the pass.
pub fn check(array: &dyn Array) -> Result<()> {
    if element_count(array.shape()).saturating_mul(values_in_element(array)) > MAX_VALUES {
        return Err(Error::unsupported(format!("text is limited to {MAX_VALUES} values; take a slice")));
    }
    Ok(())
}

/// Takes the bytes of a file, in order.
pub type ByteSink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

type Print = Box<dyn Fn(Run) -> Vec<u8> + Send + Sync>;

/// A text that has not been printed yet.
pub enum Text {
    /// Of an array with no elements.
    Whole(Vec<u8>),
    Printed(Scan, Print),
}

impl Text {
    pub fn new(
        array: Shared,
        engine: &Arc<Engine>,
        print: impl Fn(Run, &mut Vec<u8>) + Send + Sync + 'static,
    ) -> Self {
        let print = move |run: Run| {
            let mut text = Vec::with_capacity(3 * run.bytes.len());
            print(run, &mut text);
            text
        };
        Self::Printed(Scan::new(array, engine), Box::new(print))
    }

    /// Prints the whole text once to find the size of each block, which makes it readable at any offset.
    pub fn measure(self, engine: &Arc<Engine>) -> Result<Arc<dyn Content>> {
        let (scan, print) = match self {
            Self::Whole(text) => return Ok(Arc::new(text)),
            Self::Printed(scan, print) => (scan, print),
        };
        let block_cache = BlockCache::new(engine);
        // Of a text too long for the cache, the start is kept: that is where readers begin.
        let (printed, room) = (AtomicU64::new(0), engine.cache.budget() / 4 * 3);
        let blocks = scan.run(|block, run| {
            let text = print(run);
            let size = text.len() as u64;
            if printed.fetch_add(size, Relaxed) + size <= room {
                block_cache.put(block, &text)?;
            }
            Ok(size)
        })?;
        let (ranges, sizes): (Vec<_>, Vec<_>) = blocks.into_iter().unzip();
        Ok(Arc::new(Blocks::new(block_cache, sizes, move |block| scan.with(ranges[block].clone(), &print))))
    }

    /// Gives `out` the text while the next blocks are being printed. It stops soon after `out` fails.
    pub fn stream(&self, out: ByteSink) -> Result<()> {
        let (scan, print) = match self {
            Self::Whole(text) => return out(text),
            Self::Printed(scan, print) => (scan, print),
        };
        let write = |round: Vec<Vec<u8>>| round.iter().try_for_each(|block| out(block));
        Producers { producers: (!scan.is_short()).into(), capacity: 0 }.run(
            1,
            |_, emit| scan.stream(print, emit),
            write,
        )
    }
}

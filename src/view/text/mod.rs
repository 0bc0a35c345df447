//! Text of an array with an exact size and any offset, never held whole.
//!
//! One pass prints the array block by block and notes each block's size. A format only says how to print
//! a run of elements, which may begin and end anywhere in a row.

mod scan;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use scan::{Run, Scan};

use super::content::{Blocks, Store};
use super::{Content, Shared, impossible};
use crate::array::{Array, Engine};
use crate::error::Result;
use crate::geometry::element_count;

/// The pass takes minutes at this many values, and a `stat` has to wait for it.
const MOST_VALUES: u64 = 1 << 32;

/// The numbers and strings in one element of the array.
fn values_in_element(array: &dyn Array) -> u64 {
    super::value::leaf_count(array.datatype()).max(1)
}

/// Refuses an array that is too large for the pass.
pub fn check(array: &dyn Array) -> Result<()> {
    if element_count(array.shape()).saturating_mul(values_in_element(array)) > MOST_VALUES {
        return Err(impossible(format!("text is limited to {MOST_VALUES} values; take a slice")));
    }
    Ok(())
}

pub fn render(
    array: Shared,
    engine: &Arc<Engine>,
    print: impl Fn(Run, &mut Vec<u8>) + Send + Sync + 'static,
) -> Result<Arc<dyn Content>> {
    let (scan, store) = (Scan::new(array, engine), Store::new(engine));
    let text = move |run: Run| {
        let mut text = Vec::with_capacity(3 * run.bytes.len());
        print(run, &mut text);
        text
    };
    // Of a text too long for the cache, the start is kept: that is where readers begin.
    let (printed, room) = (AtomicU64::new(0), engine.cache.budget() / 4 * 3);
    let blocks = scan.run(|block, run| {
        let text = text(run);
        let size = text.len() as u64;
        if printed.fetch_add(size, Relaxed) + size <= room {
            store.put(block, &text)?;
        }
        Ok(size)
    })?;
    let (ranges, sizes): (Vec<_>, Vec<_>) = blocks.into_iter().unzip();
    Ok(Arc::new(Blocks::new(store, sizes, move |block| scan.with(ranges[block].clone(), &text))))
}

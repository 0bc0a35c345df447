//! Telling the array what a reader will want next, if its file is remote.
//!
//! Windows are assembled by a few threads, which is far too few requests to keep a network busy. So the stored
//! bytes are fetched further ahead than that, though never past the end of this array, which may be a slice.

use std::ops::Range;

use super::{Cursor, Flat, Plan};
use h5fs_base::geometry::cover;

/// A reader is expected to go on for this many times what it has read without a jump.
const GROWTH: u64 = 8;
/// Data may be compressed, so this many times more is announced than may be on its way.
const COMPRESSION: u64 = 4;

impl Flat {
    /// Calls `Array::expect` for `read` and for what is likely to follow. `before` is what the reader has
    /// read without a jump up to `read`.
    pub(super) fn announce(&self, plan: &Plan, before: &Range<u64>, read: Range<u64>, cursor: &Cursor) {
        let mut room = self.0.engine.fetched.max_ahead();
        if room == 0 {
            return;
        }
        let is_random = before.is_empty() && read.start > 0;
        let lead = if is_random { 0 } else { (read.end - before.start).saturating_mul(GROWTH) };
        let mut history = cursor.0.lock();
        if !is_random && history.announced.contains(&read.start) {
            return;
        }
        // The next few reads announce nothing, since announcing at each would make small requests.
        history.announced = before.start..read.start + lead.min(room) / 4;
        drop(history);
        let end = read.end.saturating_add(lead.min(room * COMPRESSION)).min(self.0.size);
        let mut start = read.start;
        while start < end
            && let window = self.window_around(plan, start)
            && self.0.engine.cache.expects(self.key(&window))
        {
            start = window.end;
        }
        if start < end {
            for slab in cover(self.0.array.shape(), self.elements_of(start..end)) {
                self.0.array.expect(&slab, &mut room);
            }
        }
    }
}

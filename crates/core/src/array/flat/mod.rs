//! An array as bytes in C order: offsets become hyperslabs.
//!
//! A random read selects just its own elements. A sequential reader is served from *windows*, long ranges of the bytes
//! that prefetch threads assemble ahead of it (see [`Windows`]).

mod admission;
mod ahead;
mod cursor;
mod extents;

use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

pub(super) use admission::Admission;
use admission::Permit;
pub use cursor::Cursor;
use cursor::PAGE;
pub(super) use cursor::Readers;

use super::buffer::weight;
use super::{Array, Buffer, CacheKey, Engine, Keep, Owner, Piece, read_range, read_range_into};
use h5fs_base::cancel;
use h5fs_base::error::Result;
use h5fs_base::geometry::{Grid, Windows, cover, element_count};
use h5fs_base::sync::Mutex;

/// The largest size that Linux can express. A larger file is cut to it.
pub const MAX_FILE_SIZE: u64 = i64::MAX as u64;
/// The usual size of a window: large enough that handing it to a thread costs little, small enough that a
/// reader soon has the first.
const WINDOW: u64 = 4 << 20;
/// A reader is sequential after this much without a jump. Less is often one frame, picked at random.
const SEQUENTIAL: u64 = 2 << 20;
/// A read of this much from the very start is most likely the first of many. With small windows, a wrong
/// guess costs little.
const BULK: u64 = 512 << 10;
/// Prefetch runs this many windows further ahead, as the thread that shares a core with the reader falls
/// behind.
const LAG: u64 = 8;
/// A window is kept until the reader is this far past it, for requests that come late.
const BEHIND: u64 = 1 << 20;
/// However many readers there are, each may use this much of the cache.
const MIN_SHARE: u64 = 256 << 10;

/// A reader that pauses for longer gives up its share of the cache.
const IDLE: Duration = Duration::from_secs(2);

/// An array as a file of raw bytes. Clones share their cached windows.
#[derive(Clone)]
pub struct Flat(Arc<Inner>);

struct Inner {
    array: Arc<dyn Array>,
    engine: Arc<Engine>,
    tiling: Vec<u64>,
    element: u64,
    size: u64,
    /// The bytes in a row of chunks.
    band: u64,
    owner: Owner,
    /// The offsets of the reads in progress that use no window.
    direct_reads: Mutex<Vec<Weak<u64>>>,
}

/// The windows that suit one reader's present share of the cache.
#[derive(Clone, Copy)]
struct Plan {
    windows: Windows,
    share: u64,
    /// Whether the reader needs a [`Permit`] for each window.
    needs_permit: bool,
    /// Whether the reader's buffer is page-aligned with the file.
    page_aligned: bool,
}

impl Flat {
    /// The array's type must not be variable. Windows are cached, so once the array has been written to by
    /// any path, reads need a new `Flat`.
    pub fn new(array: Arc<dyn Array>, engine: &Arc<Engine>) -> Self {
        let element = array.datatype().size as u64;
        let size = element_count(array.shape()).saturating_mul(element).min(MAX_FILE_SIZE);
        let tiling = array.tiling();
        let band = Windows::new(array.shape(), &tiling, 1, u64::MAX).around(0).end.saturating_mul(element);
        Self(Arc::new(Inner {
            array,
            engine: engine.clone(),
            tiling,
            element,
            size,
            band,
            owner: Owner::unique(),
            direct_reads: Mutex::default(),
        }))
    }

    /// Clamped to [`MAX_FILE_SIZE`].
    pub fn size(&self) -> u64 {
        self.0.size
    }

    /// Returns fewer than `len` bytes only at the end of the array.
    pub fn read(&self, offset: u64, len: usize, cursor: &Cursor) -> Result<Vec<Piece>> {
        let end = offset.saturating_add(len as u64).min(self.0.size);
        let mut pieces = Vec::new();
        if offset >= end {
            return Ok(pieces);
        }
        let before = cursor.advance(offset..end);
        let plan = self.plan(cursor);
        self.announce(&plan, &before, offset..end, cursor);
        let sequential = before.end - before.start >= SEQUENTIAL
            || (before.start == 0 && end - offset >= BULK && self.window_around(&plan, 0).end <= WINDOW);
        if sequential && log::log_enabled!(log::Level::Debug) {
            self.log_plan(&plan, cursor);
        }
        let mut at = offset;
        while at < end {
            let window = self.window_around(&plan, at);
            let part = at..end.min(window.end);
            // A request that arrives out of order must not reload a window that the reader has left.
            let late = cursor.0.lock().run.end > window.end.max(end);
            let worthwhile = !late
                && (sequential || self.reaches_across(before.start.max(window.start)..part.end, &window));
            // If a row of chunks is about one chunk, a small read decodes as much as a window does, and so needs a
            // permit too.
            let is_costly =
                worthwhile || (!late && !before.is_empty() && self.0.band / 2 <= self.chunk_bytes());
            let permit = if plan.needs_permit && is_costly { self.permit(&window, cursor)? } else { None };
            if sequential {
                self.prefetch(&plan, &window, cursor);
            }
            let _direct = (!worthwhile).then(|| self.note_direct_read(at));
            pieces.push(match self.window(&plan, &window, worthwhile, cursor)? {
                Some(buffer) => {
                    let range = (part.start - window.start) as usize..(part.end - window.start) as usize;
                    if part.end < end && buffer.len() as u64 > plan.share / 2 {
                        // Copy, so that the reply does not hold this window while the next one needs its
                        // memory.
                        Piece::Owned(buffer[range].to_vec())
                    } else {
                        Piece::Shared(buffer, range)
                    }
                }
                None => {
                    let buffer = self.load(part.clone(), Keep::All)?;
                    let skip = (part.start % self.0.element) as usize;
                    Piece::Shared(Arc::new(buffer), skip..skip + (part.end - part.start) as usize)
                }
            });
            permit.inspect(|permit| permit.touch());
            if plan.needs_permit && part.end == window.end {
                cursor.0.lock().permit = None;
            }
            at = part.end;
        }
        if sequential {
            self.drop_behind(&plan, offset, cursor);
        }
        Ok(pieces)
    }

    /// Writes within the size, at any byte offset.
    pub fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        let Inner { array, element, .. } = &*self.0;
        let (mut at, mut rest) = (offset, data);
        while !rest.is_empty() {
            let (first, skip, whole) = (at / element, (at % element) as usize, rest.len() as u64 / element);
            let (count, taken) = match (skip, whole) {
                (0, 1..) => (whole, (whole * element) as usize),
                _ => (1, rest.len().min(*element as usize - skip)),
            };
            let mut patched;
            let mut bytes = &rest[..taken];
            if taken < *element as usize {
                patched = self.load(at..at + 1, Keep::All)?;
                patched[skip..skip + taken].copy_from_slice(bytes);
                bytes = &patched;
            }
            for slab in cover(array.shape(), first..first + count) {
                let (these, later) = bytes.split_at((slab.count() * element) as usize);
                array.write(&slab, these)?;
                bytes = later;
            }
            (at, rest) = (at + taken as u64, &rest[taken..]);
        }
        Ok(())
    }

    /// The read counts as in progress until the result is dropped.
    fn note_direct_read(&self, offset: u64) -> Arc<u64> {
        let (read, mut reads) = (Arc::new(offset), self.0.direct_reads.lock());
        reads.retain(|other| other.strong_count() > 0);
        reads.push(Arc::downgrade(&read));
        read
    }

    fn elements_of(&self, bytes: Range<u64>) -> Range<u64> {
        bytes.start / self.0.element..bytes.end.div_ceil(self.0.element)
    }

    /// The whole elements that hold `bytes`.
    fn load(&self, bytes: Range<u64>, keep: Keep) -> Result<Buffer> {
        read_range(&*self.0.array, &self.0.engine, self.elements_of(bytes), keep)
    }

    fn plan(&self, cursor: &Cursor) -> Plan {
        let Inner { array, engine, tiling, element, band, .. } = &*self.0;
        let readers = engine.readers.count_with(cursor);
        // Rounded to a power of two, so that windows do not change with every reader that comes or goes.
        let share = (engine.cache.budget() / readers.next_power_of_two()).max(MIN_SHARE);
        let needs_permit =
            (MIN_SHARE + 1..=engine.cache.budget() / 2).contains(band) && engine.admission.is_active();
        let share = if needs_permit { share.max(*band) } else { share };
        let windows = Windows::new(array.shape(), tiling, WINDOW.min(share / 4) / element, share / element);
        Plan { windows, share, needs_permit, page_aligned: cursor.0.lock().page_aligned }
    }

    /// A plan is made for each read, and is logged only if it has changed.
    fn log_plan(&self, plan: &Plan, cursor: &Cursor) {
        if cursor.0.lock().logged_share.replace(plan.share) != Some(plan.share) {
            let passes = "; each row of chunks is decoded in several passes";
            log::debug!(
                "sequential read of shape {:?}: windows of {} bytes, in {} bytes of the cache{}",
                self.0.array.shape(),
                self.window_around(plan, 0).end,
                plan.share,
                if plan.windows.cuts_bands() { passes } else { "" }
            );
        }
    }

    fn chunk_bytes(&self) -> u64 {
        element_count(&self.0.tiling).saturating_mul(self.0.element)
    }

    /// The reader's permit for `window`, for which it may have to wait.
    fn permit(&self, window: &Range<u64>, cursor: &Cursor) -> Result<Option<Arc<Permit>>> {
        let Inner { engine, owner, band, .. } = &*self.0;
        let key = self.key(window);
        let mut history = cursor.0.lock();
        history.permit.take_if(|permit| permit.window != key);
        if history.permit.is_some() {
            return Ok(history.permit.clone());
        }
        drop(history);
        let bytes = window.end - window.start + self.chunk_bytes().min(*band);
        let take = || engine.admission.take(key, bytes, engine.cache.budget(), || engine.cache.expects(key));
        let permit = engine.readers.during(cursor, *owner, take)?;
        cursor.0.lock().permit = permit.clone();
        Ok(permit)
    }

    fn window_around(&self, plan: &Plan, offset: u64) -> Range<u64> {
        let elements = plan.windows.around(offset / self.0.element);
        elements.start * self.0.element..elements.end.saturating_mul(self.0.element).min(self.0.size)
    }

    fn key(&self, window: &Range<u64>) -> CacheKey {
        CacheKey(self.0.owner, window.start, window.end)
    }

    /// Whether `bytes` need most chunks of a large window, so that loading it costs little more.
    fn reaches_across(&self, bytes: Range<u64>, window: &Range<u64>) -> bool {
        let shape = self.0.array.shape();
        window.end - window.start > WINDOW
            && Grid::new(shape, &self.0.tiling).is_some_and(|grid| {
                let chunks = |bytes| {
                    let slabs = cover(shape, self.elements_of(bytes));
                    slabs.iter().map(|slab| grid.touched(slab).count()).max().unwrap_or(0)
                };
                chunks(bytes) > chunks(window.clone()) / 2
            })
    }

    fn window(
        &self,
        plan: &Plan,
        window: &Range<u64>,
        worthwhile: bool,
        cursor: &Cursor,
    ) -> Result<Option<Arc<Buffer>>> {
        let engine = &self.0.engine;
        if !(worthwhile || engine.cache.expects(self.key(window))) || cursor.0.lock().damaged == *window {
            return Ok(None);
        }
        match engine.readers.during(cursor, self.0.owner, || self.load_window(window, plan)) {
            Err(error) if !cancel::caused(&error) => {
                cursor.0.lock().damaged = window.clone();
                Ok(None)
            }
            loaded => loaded.map(Some),
        }
    }

    fn load_window(&self, window: &Range<u64>, plan: &Plan) -> Result<Arc<Buffer>> {
        let Inner { array, engine, element, direct_reads, .. } = &*self.0;
        let is_inside = |read: &Weak<u64>| read.upgrade().is_some_and(|at| window.contains(&*at));
        engine.cache.get_or_load(self.key(window), || {
            let keep = match plan.windows.cuts_bands() {
                true => Keep::Nothing,
                // A small read in this window is under way. Going through the cache lets both decode each
                // chunk once.
                false if direct_reads.lock().iter().any(is_inside) => Keep::All,
                false => Keep::Unfinished,
            };
            let elements = self.elements_of(window.clone());
            let mut buffer = engine.cache.buffer(((elements.end - elements.start) * element) as usize)?;
            if plan.page_aligned && window.start.is_multiple_of(PAGE) {
                buffer.align_to_page();
            }
            read_range_into(&**array, elements, &mut buffer, keep).map(|()| buffer)
        })
    }

    /// Queues the windows after `current`: further ahead the longer the reader has kept going.
    fn prefetch(&self, plan: &Plan, current: &Range<u64>, cursor: &Cursor) {
        let threads = &self.0.engine.threads;
        let len = current.end - current.start;
        // How many bytes of windows fit in 7/8 of the share, allowing for their padding.
        let room = (plan.share - plan.share / 8) as f64 * len as f64 / weight(len as usize) as f64;
        let mut history = cursor.0.lock();
        let reach =
            (2 * (history.run.end - history.run.start)).min(WINDOW * (2 * threads.count() as u64 + LAG));
        let mut start = history.queued.max(current.end);
        while start < self.0.size && start - current.end < reach {
            let window = self.window_around(plan, start);
            if window.end - current.start > room as u64 {
                break;
            }
            (start, history.queued) = (window.end, window.end);
            let flat = self.clone();
            let plan = *plan;
            let token = history.prefetches.clone();
            let reader = Arc::downgrade(&cursor.0);
            threads.prefetch(move || {
                let wanted = reader.upgrade().is_some_and(|history| history.lock().run.end < window.end);
                if wanted && !flat.0.engine.cache.expects(flat.key(&window)) {
                    // An error is ignored, as the reader meets it again if it gets that far. Cancellation is
                    // checked only before the load, as other readers may be waiting for it.
                    let _ = token.run(cancel::check).and_then(|()| flat.load_window(&window, &plan));
                }
            });
        }
    }

    /// Evicts the windows that a scan has passed, if the array is too large to stay cached anyway. Their
    /// memory is then reused while it is warm, and the scan does not push out the cache's other entries.
    fn drop_behind(&self, plan: &Plan, offset: u64, cursor: &Cursor) {
        if self.0.size <= self.0.engine.cache.budget() / 2 {
            return;
        }
        let Inner { engine, owner, .. } = &*self.0;
        loop {
            let window = self.window_around(plan, cursor.0.lock().dropped.min(offset));
            if window.end + BEHIND > offset {
                return;
            }
            // If another reader is close behind, that one evicts the window.
            if !engine.readers.any_within(*owner, window.start.saturating_sub(plan.share / 4)..window.end) {
                engine.cache.remove(self.key(&window));
            }
            cursor.0.lock().dropped = window.end;
        }
    }
}

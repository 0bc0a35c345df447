//! The bytes of a file in the mount, and the ways in which formats put them together.

use std::ops::Range;
use std::sync::Arc;

use crate::array::{Buffer, CacheKey, Cursor, Engine, Flat, Owner, Piece};
use h5fs_base::error::{Error, ErrorKind, Result};

/// A reader is sequential after this much without a jump: more than `head` or `file` take.
const SEQUENTIAL: u64 = 128 << 10;

pub trait Content: Send + Sync {
    fn size(&self) -> u64;

    /// Returns fewer than `len` bytes only at the end of the content.
    fn read(&self, offset: u64, len: usize, cursor: &Cursor) -> Result<Vec<Piece>>;

    /// Whether the kernel should neither keep its bytes nor read ahead in them, however small it is.
    fn bypasses_page_cache(&self) -> bool {
        false
    }

    /// Gives `visit` the ranges that hold data, in order, until it returns false. All else is zeros.
    fn for_each_extent(&self, visit: &mut dyn FnMut(Range<u64>) -> bool) -> Result<()> {
        visit(0..self.size());
        Ok(())
    }

    /// Writes in place, within the size. To read what was written, render the content again.
    fn write(&self, _offset: u64, _data: &[u8]) -> Result<()> {
        Err(Error::refused("this view cannot be written"))
    }
}

/// The part of a request that is within `size`.
pub fn clip(offset: u64, len: usize, size: u64) -> Range<u64> {
    offset.min(size)..offset.saturating_add(len as u64).min(size)
}

impl Content for Vec<u8> {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read(&self, offset: u64, len: usize, _: &Cursor) -> Result<Vec<Piece>> {
        let range = clip(offset, len, self.size());
        Ok(vec![Piece::Owned(self[range.start as usize..range.end as usize].to_vec())])
    }
}

impl Content for Flat {
    fn size(&self) -> u64 {
        Flat::size(self)
    }

    fn read(&self, offset: u64, len: usize, cursor: &Cursor) -> Result<Vec<Piece>> {
        Flat::read(self, offset, len, cursor)
    }

    fn for_each_extent(&self, visit: &mut dyn FnMut(Range<u64>) -> bool) -> Result<()> {
        Flat::for_each_extent(self, visit)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        if offset.saturating_add(data.len() as u64) > self.size() {
            return Err(Error::new(ErrorKind::TooLarge, "the write goes past the end of the array"));
        }
        Flat::write(self, offset, data)
    }
}

/// Contents one after another.
pub struct Joined(pub Vec<Arc<dyn Content>>);

impl Content for Joined {
    fn size(&self) -> u64 {
        self.0.iter().map(|part| part.size()).sum()
    }

    fn read(&self, offset: u64, len: usize, cursor: &Cursor) -> Result<Vec<Piece>> {
        let wanted = clip(offset, len, self.size());
        let mut pieces = Vec::new();
        let mut start = 0;
        for part in &self.0 {
            let inside = |position: u64| position.saturating_sub(start).min(part.size());
            let (from, to) = (inside(wanted.start), inside(wanted.end));
            if from < to {
                pieces.extend(part.read(from, (to - from) as usize, cursor)?);
            }
            start += part.size();
        }
        Ok(pieces)
    }

    fn for_each_extent(&self, visit: &mut dyn FnMut(Range<u64>) -> bool) -> Result<()> {
        let (mut start, mut goes_on) = (0, true);
        for part in &self.0 {
            if goes_on {
                part.for_each_extent(&mut |extent| {
                    goes_on = visit(start + extent.start..start + extent.end);
                    goes_on
                })?;
            }
            start += part.size();
        }
        Ok(())
    }
}

type Maker = Box<dyn Fn(usize) -> Result<Vec<u8>> + Send + Sync>;

/// Bytes in blocks of known sizes. The blocks live in the cache, and are made again if it drops them.
pub struct Blocks {
    index: Arc<Index>,
    /// How many bytes a reader has to take without a jump before blocks are made ahead of it.
    sequential: u64,
}

struct Index {
    store: BlockCache,
    /// Where each block starts, and then the size.
    bounds: Vec<u64>,
    make: Maker,
}

/// The cache entries of one [`Blocks`], which can be filled before all sizes are known.
pub struct BlockCache {
    engine: Arc<Engine>,
    owner: Owner,
}

impl BlockCache {
    pub fn new(engine: &Arc<Engine>) -> Self {
        Self { engine: engine.clone(), owner: Owner::unique() }
    }

    fn key(&self, block: usize) -> CacheKey {
        CacheKey(self.owner, block as u64, 0)
    }

    pub fn put(&self, block: usize, bytes: &[u8]) -> Result<()> {
        self.engine.cache.get_or_load(self.key(block), || self.engine.cache.copy_of(bytes)).map(drop)
    }
}

impl Blocks {
    pub fn new(
        store: BlockCache,
        sizes: impl IntoIterator<Item = u64>,
        make: impl Fn(usize) -> Result<Vec<u8>> + Send + Sync + 'static,
    ) -> Self {
        let mut bounds = vec![0];
        for size in sizes {
            bounds.push(bounds[bounds.len() - 1] + size);
        }
        Self { index: Arc::new(Index { store, bounds, make: Box::new(make) }), sequential: SEQUENTIAL }
    }

    /// For a format whose readers take long ranges and skip what follows them.
    pub fn prefetching_after(self, bytes: u64) -> Self {
        Self { sequential: bytes.max(SEQUENTIAL), ..self }
    }

    fn prefetch_after(&self, block: usize) {
        let Index { store, bounds, .. } = &*self.index;
        let Engine { cache, threads, .. } = &*store.engine;
        let ahead = (block + 1..bounds.len() - 1).take(2 * threads.count());
        for next in ahead.take_while(|next| bounds[next + 1] - bounds[block] <= cache.budget() / 4) {
            let wanted = move |index: &Index| !index.store.engine.cache.expects(index.store.key(next));
            if wanted(&self.index) {
                let index = Arc::downgrade(&self.index);
                threads.prefetch(move || {
                    if let Some(index) = index.upgrade().filter(|index| wanted(index)) {
                        // An error is ignored, as the reader meets it again if it gets that far.
                        let _ = index.load(next);
                    }
                });
            }
        }
    }
}

impl Index {
    fn load(&self, block: usize) -> Result<Arc<Buffer>> {
        let cache = &self.store.engine.cache;
        cache.get_or_load(self.store.key(block), || {
            let bytes = (self.make)(block)?;
            if bytes.len() as u64 != self.bounds[block + 1] - self.bounds[block] {
                return Err(Error::io("the data has changed since this view was measured"));
            }
            cache.copy_of(&bytes)
        })
    }
}

impl Drop for Index {
    fn drop(&mut self) {
        (0..self.bounds.len() - 1).for_each(|block| self.store.engine.cache.remove(self.store.key(block)));
    }
}

impl Content for Blocks {
    /// True for columnar formats. Their readers skip columns, which the kernel would still read ahead.
    fn bypasses_page_cache(&self) -> bool {
        self.sequential > SEQUENTIAL
    }

    fn size(&self) -> u64 {
        self.index.bounds[self.index.bounds.len() - 1]
    }

    fn read(&self, offset: u64, len: usize, cursor: &Cursor) -> Result<Vec<Piece>> {
        let (bounds, range) = (&self.index.bounds, clip(offset, len, self.size()));
        let before = cursor.advance(range.clone());
        let (mut pieces, mut at) = (Vec::new(), range.start);
        while at < range.end {
            let block = bounds.partition_point(|&start| start <= at) - 1;
            let (start, end) = (bounds[block], bounds[block + 1].min(range.end));
            if at == start && at - before.start >= self.sequential {
                self.prefetch_after(block);
            }
            pieces
                .push(Piece::Shared(self.index.load(block)?, (at - start) as usize..(end - start) as usize));
            at = end;
        }
        Ok(pieces)
    }
}

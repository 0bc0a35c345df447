//! Telling a remote file which chunks are about to be read, so that it fetches neighbours in one request and
//! the rest in parallel.
//!
//! These are only hints. Failures are ignored here, as the read itself will report them.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use h5fs_base::sync::Mutex;
use h5fs_store::source::fetch::{Fetcher, Scans};

/// This many chunks are looked up at a time.
const BATCH: u64 = 1024;
/// The most chunks that are announced at once. Small or unwritten ones would otherwise run on for millions.
const MAX_CHUNKS: u64 = 64 * BATCH;
/// For this long after a reader has announced its reads, there is no read-ahead.
const ANNOUNCED_FOR: Duration = Duration::from_secs(5);

/// Gives the stored bytes of the chunks at some *positions*, which count the chunks in the order that they
/// are read. `None` is for a chunk that need not be fetched.
pub(super) type ChunkRanges<'a> = &'a (dyn Fn(Range<u64>) -> Vec<Option<Range<u64>>> + Sync);

/// Keeps the requests for a run of chunks ahead of the threads that decode them.
pub(super) struct Announcer<'a> {
    fetcher: &'a Fetcher,
    locate: ChunkRanges<'a>,
    end: u64,
    state: Mutex<Announced>,
}

struct Announced {
    /// The first position that has not been announced.
    next: u64,
    /// The position and stored size of each chunk that has been announced but not yet read.
    waiting: VecDeque<(u64, u64)>,
    bytes: u64,
}

impl<'a> Announcer<'a> {
    pub fn new(fetcher: &'a Fetcher, positions: Range<u64>, locate: ChunkRanges<'a>) -> Self {
        let state = Announced { next: positions.start, waiting: VecDeque::new(), bytes: 0 };
        Self { fetcher, locate, end: positions.end, state: state.into() }
    }

    /// Notes that the chunk at `position` is about to be read, and announces those from there on until `room`
    /// bytes are outstanding. Returns the number of outstanding bytes.
    pub fn reach(&self, position: u64, room: u64) -> u64 {
        let Announced { next, waiting, bytes } = &mut *self.state.lock();
        while let Some(&(_, size)) = waiting.front().filter(|first| first.0 < position) {
            *bytes -= size;
            waiting.pop_front();
        }
        // Wait until a quarter of the room is free, since topping it up at every chunk would make small
        // requests.
        if *bytes > room - room / 4 || *next > position + MAX_CHUNKS / 2 {
            return *bytes;
        }
        let end = self.end.min(position + MAX_CHUNKS);
        let mut ranges = Vec::new();
        while *next < end && *bytes < room {
            let batch = *next..end.min(*next + BATCH);
            *next = batch.end;
            for (position, stored) in batch.clone().zip((self.locate)(batch)) {
                if *bytes >= room {
                    *next = position;
                    break;
                }
                let Some(range) = stored else { continue };
                // Of a huge chunk only the start is announced. Its read fetches the rest as it goes.
                let size = (range.end - range.start).min(room);
                waiting.push_back((position, size));
                *bytes += size;
                ranges.push(range.start..range.start + size);
            }
        }
        self.fetcher.expect(&ranges);
        *bytes
    }
}

/// Predicts the next chunks of a reader that does not announce its reads, such as a table's.
#[derive(Default)]
pub(super) struct ReadAhead {
    scans: Scans,
    announced: Mutex<Option<Instant>>,
}

impl ReadAhead {
    pub fn note_announced(&self) {
        *self.announced.lock() = Some(Instant::now());
    }

    /// The numbers of the chunks to fetch next, after a read of the chunks `numbers`, which are stored in
    /// `bytes`.
    pub fn after(&self, fetcher: &Fetcher, numbers: Range<u64>, bytes: u64) -> Range<u64> {
        if bytes == 0 || self.announced.lock().is_some_and(|announced| announced.elapsed() < ANNOUNCED_FOR) {
            return 0..0;
        }
        let each = bytes.div_ceil(numbers.end - numbers.start);
        self.scans.note(numbers, (fetcher.max_ahead() / each).min(MAX_CHUNKS))
    }
}

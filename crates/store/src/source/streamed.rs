//! A file on another FUSE mount, such as rclone's or sshfs's.
//!
//! Such a mount keeps a download going for each descriptor, and restarts it whenever a read jumps. Threads
//! that share a descriptor make it jump all the time. So each descriptor here has one thread, which reads
//! merged ranges in order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::fetch::{FetchCache, Fetcher, RangeReader, RangeRequest};
use super::{LocalFile, Source, Stamp};
use h5fs_base::error::{Error, ErrorKind};
use h5fs_base::sync::{Condvar, Mutex};

const STREAMS: usize = 4;
/// After this many bytes without a jump, the next range goes to another stream, so that they run concurrently.
const MAX_RUN: u64 = 16 << 20;
/// A stream reads through a gap of up to this, which costs less than a new download.
const MAX_SKIP: u64 = 256 << 10;
/// A stream without work for this long closes its descriptor.
const LINGER: Duration = Duration::from_secs(2);

pub(super) struct Streamed {
    file: Arc<LocalFile>,
    fetcher: Fetcher,
}

struct Streams {
    file: Arc<LocalFile>,
    streams: Mutex<[Stream; STREAMS]>,
    arrived: Condvar,
}

#[derive(Default)]
struct Stream {
    queue: VecDeque<RangeRequest>,
    /// The bytes that are queued or being read.
    backlog: u64,
    /// The sequential range of the file that ends with the last queued request.
    run: std::ops::Range<u64>,
    has_thread: bool,
}

impl Streamed {
    /// `base` is where the superblock is.
    pub fn new(file: LocalFile, base: u64, cache: &Arc<FetchCache>) -> Self {
        let file = Arc::new(file);
        let streams = Streams { file: file.clone(), streams: Mutex::default(), arrived: Condvar::new() };
        let fetcher = Fetcher::new(cache, file.len(), Arc::new(streams));
        fetcher.set_base(base);
        Self { file, fetcher }
    }
}

impl Source for Streamed {
    fn read(&self, offset: u64, out: &mut [u8]) -> h5fs_base::error::Result<usize> {
        self.fetcher.read(offset, out).map_err(|error| self.file.pass_on(error))
    }

    fn fetcher(&self) -> Option<&Fetcher> {
        Some(&self.fetcher)
    }

    fn version(&self) -> Stamp {
        self.file.version()
    }

    fn lock_shared(&self) -> Result<(), std::fs::TryLockError> {
        self.file.lock_shared()
    }
}

impl RangeReader for Arc<Streams> {
    fn submit(&self, requests: Vec<RangeRequest>) {
        requests.into_iter().for_each(|request| self.enqueue(request));
    }
}

impl Streams {
    fn enqueue(self: &Arc<Self>, request: RangeRequest) {
        let range = request.range();
        let mut streams = self.streams.lock();
        let continues = |stream: &Stream| {
            (stream.run.end..=stream.run.end + MAX_SKIP).contains(&range.start)
                && (stream.run.end - stream.run.start < MAX_RUN || stream.backlog == 0)
        };
        let continued = streams.iter().position(continues);
        let least_busy = || (0..STREAMS).min_by_key(|&n| streams[n].backlog).unwrap_or(0);
        let n = continued.unwrap_or_else(least_busy);
        let stream = &mut streams[n];
        if !stream.has_thread {
            let this = self.clone();
            if let Err(error) = std::thread::Builder::new().name("stream".into()).spawn(move || this.serve(n))
            {
                return request.finish(Err(Error::from(error).with_kind(ErrorKind::Io)));
            }
            stream.has_thread = true;
        }
        let goes_on = continued.is_some() && stream.run.end - stream.run.start < MAX_RUN;
        stream.run = if goes_on { stream.run.start..range.end } else { range.clone() };
        stream.backlog += range.end - range.start;
        stream.queue.push_back(request);
        self.arrived.notify_all();
    }

    fn serve(&self, n: usize) {
        let mut descriptor = None;
        let mut position = 0;
        while let Some(request) = self.next(n) {
            let range = request.range();
            let mut read = || {
                let file = match &mut descriptor {
                    Some(file) => file,
                    unopened => unopened.insert(self.file.open_again()?),
                };
                if let Some(gap @ 1..=MAX_SKIP) = range.start.checked_sub(position) {
                    self.file.read_through(file, position, &mut vec![0; gap as usize])?;
                }
                position = range.end;
                let mut buffer = request.buffer()?;
                match self.file.read_through(file, range.start, &mut buffer)? == buffer.len() {
                    true => Ok(buffer),
                    false => Err(Error::io("the file is shorter than its file system says")),
                }
            };
            let outcome = request.is_wanted().then(&mut read);
            self.streams.lock()[n].backlog -= range.end - range.start;
            if let Some(outcome) = outcome {
                request.finish(outcome);
            }
        }
    }

    /// Waits for stream `n`'s next request. Returns `None` after `LINGER`, and the stream's thread must then end.
    fn next(&self, n: usize) -> Option<RangeRequest> {
        let mut streams = self.streams.lock();
        self.arrived.wait_while_for(&mut streams, |streams| streams[n].queue.is_empty(), LINGER);
        let request = streams[n].queue.pop_front();
        streams[n].has_thread = request.is_some();
        request
    }
}

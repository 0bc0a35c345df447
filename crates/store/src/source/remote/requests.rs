//! The requests for one version of an object. Each is pinned to that version.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use futures_util::StreamExt;
use tokio::sync::Semaphore;

use super::address::SafeUrl;
use super::failure::{Answer, Attempts, Failure, persist};
use super::store::{Origin, Reply, Version};
use crate::source::fetch::{BLOCK, FetchBuffer, MAX_GAP, RangeReader, RangeRequest};
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::sync::Mutex;

/// The most requests at once for bytes that are fetched ahead. The limit is for each object, so that a slow one holds
/// up no other.
const CONNECTIONS: usize = 64;
/// A failed read is followed by others, from the kernel and from the search for its readable part. For this long
/// after a request has used up its attempts, others get only one, or none after a time-out.
const OUTAGE: Duration = Duration::from_secs(2);
/// Where a request of some megabytes takes only this long, many small ones in parallel are no faster.
const SHORT_REQUEST: Duration = Duration::from_millis(50);
/// The bounds on the bytes in a request that serves several ranges.
const JOINED: (u64, u64) = (4 << 20, 32 << 20);
/// At 133 requests a minute, each takes as long as some megabytes do. So where a server counts them, a small read brings
/// a larger block, and many ranges are joined across wide gaps, whose bytes are thrown away.
const LIMITED_BLOCK: u64 = 1 << 20;
const LIMITED_GAP: u64 = 4 << 20;
const MANY_RANGES: usize = 16;
const SAMPLE: u64 = 16 << 10;

pub struct Requests {
    pub address: SafeUrl,
    pub version: Version,
    /// See [`sample`].
    pub sample: Option<u32>,
    /// Whether another version has been found in its place, or none.
    pub has_changed: AtomicBool,
    pub server: Arc<Origin>,
    connections: Semaphore,
    /// In bytes a second, of the fastest request so far.
    best_rate: AtomicU64,
    outage: Mutex<Option<(Failure, Instant)>>,
}

/// Memory for some ranges of an object, in order.
type Buffers = Vec<(Range<u64>, FetchBuffer)>;

impl RangeReader for Arc<Requests> {
    fn submit(&self, requests: Vec<RangeRequest>) {
        for requests in self.join(requests) {
            // If there are no threads, the requests fail as they are dropped.
            let _ = self.server.transport.spawn(self.clone().deliver(requests));
        }
    }

    fn block(&self) -> u64 {
        if self.server.store.is_limited() { LIMITED_BLOCK } else { BLOCK }
    }
}

impl Requests {
    pub fn new(address: SafeUrl, server: Arc<Origin>, version: Version, sample: Option<u32>) -> Self {
        Self {
            address,
            version,
            sample,
            has_changed: false.into(),
            server,
            connections: Semaphore::new(CONNECTIONS),
            best_rate: 0.into(),
            outage: Mutex::default(),
        }
    }

    /// Groups the ranges that are to share an HTTP request. None do unless the server is fast or counts requests.
    fn join(&self, requests: Vec<RangeRequest>) -> Vec<Vec<RangeRequest>> {
        let quick = (self.best_rate.load(Relaxed) as f64 * SHORT_REQUEST.as_secs_f64()) as u64;
        let (span, gap) = match self.server.store.is_limited() {
            true => (JOINED.1, if requests.len() > MANY_RANGES { LIMITED_GAP } else { MAX_GAP }),
            false => (if quick < JOINED.0 { 0 } else { quick.min(JOINED.1) }, MAX_GAP),
        };
        let mut groups: Vec<Vec<RangeRequest>> = Vec::new();
        for request in requests {
            let Range { start, end } = request.range();
            let fits = |group: &[RangeRequest]| {
                end - group[0].range().start <= span && start - group[group.len() - 1].range().end <= gap
            };
            match groups.last_mut() {
                Some(group) if fits(group) => group.push(request),
                _ => groups.push(vec![request]),
            }
        }
        groups
    }

    async fn deliver(self: Arc<Self>, mut requests: Vec<RangeRequest>) {
        let _permit = if requests[0].is_urgent { None } else { self.connections.acquire().await.ok() };
        requests.retain(RangeRequest::is_wanted);
        let Some((first, last)) = requests.first().zip(requests.last()) else { return };
        let range = first.range().start..last.range().end;
        let buffers: Result<Buffers> = requests.iter().map(|it| Ok((it.range(), it.buffer()?))).collect();
        let filled = match buffers {
            Ok(mut buffers) => self.fetch(range, &mut buffers).await.map(|()| buffers),
            Err(error) => Err(error),
        };
        match filled {
            Ok(buffers) => {
                requests.into_iter().zip(buffers).for_each(|(it, (_, bytes))| it.finish(Ok(bytes)))
            }
            Err(error) => requests.into_iter().for_each(|it| it.finish(Err(error.clone()))),
        }
    }

    async fn fetch(&self, range: Range<u64>, out: &mut Buffers) -> Result<()> {
        let outage = self.outage.lock().clone().filter(|(_, since)| since.elapsed() < OUTAGE);
        let outcome = match outage {
            _ if self.has_changed.load(Relaxed) => Err(Failure::Changed),
            Some((Failure::TimedOut, _)) => Err(Failure::TimedOut),
            Some(_) => self.persist(range, out, Attempts::at_most(1)).await,
            None => {
                let outcome = self.persist(range, out, Attempts::new()).await;
                let failure = outcome.clone().err().filter(Failure::is_transient);
                *self.outage.lock() = failure.map(|failure| (failure, Instant::now()));
                outcome
            }
        };
        outcome.map_err(|failure| {
            let is_gone = matches!(failure, Failure::Changed | Failure::Empty | Failure::Folder);
            let error = if is_gone || matches!(failure.status(), Some(404 | 410)) {
                self.has_changed.store(true, Relaxed);
                Failure::Changed.into()
            } else {
                Error::from(failure).with_kind(ErrorKind::Io)
            };
            Error::about(error, &self.address)
        })
    }

    /// Fetches `range` into `out`, with retries. An answer that is cut off or holds less is resumed where it stopped.
    async fn persist(&self, mut range: Range<u64>, out: &mut Buffers, mut attempts: Attempts) -> Answer<()> {
        while !range.is_empty() {
            let (before, start) = (range.start, Instant::now());
            let write = |offset, bytes: &[u8]| scatter(out, offset, bytes);
            let outcome = get_pinned(&self.server, &self.address, &self.version, &mut range, write).await;
            let progress = range.start - before;
            self.best_rate.fetch_max((progress as f64 / start.elapsed().as_secs_f64()) as u64, Relaxed);
            if progress >= BLOCK {
                attempts = Attempts::new();
            }
            if let Err(failure) = outcome {
                attempts.pause_after(failure).await?;
            }
        }
        let now = persist(|| sample(&self.server, &self.address, &self.version)).await?;
        if now == self.sample { Ok(()) } else { Err(Failure::Changed) }
    }
}

/// Copies the `bytes` at `offset` into the buffers. Those between the ranges are dropped.
fn scatter(out: &mut Buffers, offset: u64, bytes: &[u8]) {
    let end = offset + bytes.len() as u64;
    let first = out.partition_point(|(range, _)| range.end <= offset);
    for (range, buffer) in out[first..].iter_mut().take_while(|(range, _)| range.start < end) {
        let shared = offset.max(range.start)..end.min(range.end);
        let from = |start: u64| (shared.start - start) as usize..(shared.end - start) as usize;
        buffer[from(range.start)].copy_from_slice(&bytes[from(offset)]);
    }
}

/// One attempt to [`receive`] a range of one version.
async fn get_pinned(
    server: &Origin,
    address: &SafeUrl,
    version: &Version,
    range: &mut Range<u64>,
    write: impl FnMut(u64, &[u8]),
) -> Answer<()> {
    let reply = server.store.get(address, Some(range.clone()), Some(version)).await?;
    // Not every server heeds the condition.
    let is_same = reply.version.comparison_key() == version.comparison_key();
    if is_same { receive(server, reply, range, write).await } else { Err(Failure::Changed) }
}

/// A checksum of the bytes in an object's middle, if the server tells nothing of its version but the size. It replaces
/// an ETag, and is taken again after each request.
pub async fn sample(server: &Origin, address: &SafeUrl, version: &Version) -> Answer<Option<u32>> {
    if version.etag.is_some() || version.modified != SystemTime::UNIX_EPOCH {
        return Ok(None);
    }
    let start = version.len.saturating_sub(SAMPLE) / 2;
    let (mut range, mut hasher) = (start..version.len.min(start + SAMPLE), crc32fast::Hasher::new());
    while !range.is_empty() {
        get_pinned(server, address, version, &mut range, |_, piece| hasher.update(piece)).await?;
    }
    Ok(Some(hasher.finalize()))
}

/// Hands the bytes of a reply for `range` to `write` with their offsets, and takes those that can be trusted off `range`.
pub async fn receive(
    server: &Origin,
    mut reply: Reply,
    range: &mut Range<u64>,
    mut write: impl FnMut(u64, &[u8]),
) -> Answer<()> {
    let cut_off = || Failure::Connection("the answer was cut off".into());
    let (mut at, end) = (range.start, range.end.min(range.start + reply.len));
    while let Some(piece) = reply.body.next().await {
        let piece = match piece {
            Ok(piece) => piece,
            Err(_) if at == end => break,
            Err(failure) => {
                range.start = at;
                return Err(if let Failure::Connection(_) = failure { cut_off() } else { failure });
            }
        };
        server.transport.bytes.fetch_add(piece.len() as u64, Relaxed);
        if piece.len() as u64 > end - at {
            return Err(Failure::other("the server sends more than the range that was asked for"));
        }
        write(at, &piece);
        at += piece.len() as u64;
    }
    // A body that ends in good order but early may be something else than the range, so none of it is kept.
    if at < end {
        return Err(cut_off());
    }
    range.start = end;
    Ok(())
}

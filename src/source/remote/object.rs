//! One version of an object, and the requests for its ranges. Each is pinned to that version.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::address::Address;
use super::failure::{Attempts, Failure};
use super::store::{Reply, Store, Version};
use super::transport;
use crate::error::{Error, Result};
use crate::journal::Superblock;
use crate::source::Stamp;
use crate::source::fetch::{BLOCK, Carrier, Delivery, Fetcher};

/// The most requests at once for bytes that are fetched ahead. The limit is for each object, so that a slow one holds
/// up no other.
const CONNECTIONS: usize = 64;
/// A failed read is followed by others, from the kernel and from the search for its readable part. For this long
/// after a request has used up its attempts, others get only one, or none after a time-out.
const OUTAGE: Duration = Duration::from_secs(2);
/// Holds a superblock after a user block of up to 4 KiB.
pub const FIRST_BYTES: u64 = 4096 + 256;

pub struct Object {
    requests: Arc<Requests>,
    fetcher: Fetcher,
    stamp: Stamp,
    superblock: OnceLock<Option<Superblock>>,
    /// Whether its first bytes are known to hold no superblock.
    starts_plain: AtomicBool,
}

struct Requests {
    address: Address,
    store: Arc<dyn Store>,
    version: Version,
    connections: Semaphore,
    has_changed: AtomicBool,
    outage: Mutex<Option<(Failure, Instant)>>,
}

impl Object {
    /// `head` is its first bytes, which may be none.
    pub(super) fn new(address: Address, store: Arc<dyn Store>, version: Version, head: &[u8]) -> Self {
        // A new version is another file, as when a local one is replaced by a rename.
        let mut hasher = DefaultHasher::new();
        (&address, version.essence()).hash(&mut hasher);
        let stamp = Stamp::of_object(hasher.finish(), version.len, version.modified);
        let requests = Arc::new(Requests {
            address,
            store,
            version,
            connections: Semaphore::new(CONNECTIONS),
            has_changed: false.into(),
            outage: Mutex::default(),
        });
        let fetcher = Fetcher::new(stamp.len, requests.clone());
        fetcher.begin_with(head);
        Self { requests, fetcher, stamp, superblock: OnceLock::new(), starts_plain: false.into() }
    }

    pub fn stamp(&self) -> Stamp {
        self.stamp
    }

    /// The object's fetcher. Its reads fail with ESTALE once the server has another version.
    pub fn fetcher(&self) -> &Fetcher {
        &self.fetcher
    }

    pub(super) fn is(&self, version: &Version) -> bool {
        !self.has_changed() && self.requests.version.essence() == version.essence()
    }

    /// Whether a request has found another version in its place, or none.
    pub(super) fn has_changed(&self) -> bool {
        self.requests.has_changed.load(Relaxed)
    }

    fn search(&self, len: u64) -> Result<Option<Superblock>> {
        Superblock::find_with(len, |offset, out| self.fetcher.read(offset, out).map(drop))
    }

    pub(super) fn superblock(&self) -> Result<Option<Superblock>> {
        if let Some(known) = self.superblock.get() {
            return Ok(known.clone());
        }
        let len = self.stamp.len;
        if self.search(len.min(FIRST_BYTES))?.is_none() {
            let places: Vec<_> = (13..63).map(|power| 1 << power..(1 << power) + 256).collect();
            self.fetcher.expect(&places);
        }
        let found = self.search(len)?;
        self.fetcher.set_base(found.as_ref().map_or(0, |superblock| superblock.offset));
        Ok(self.superblock.get_or_init(|| found).clone())
    }

    /// Whether it has HDF5's signature. Each place where one may follow a large user block takes a request, so
    /// those are searched only with `thoroughly`.
    pub fn is_hdf5(&self, thoroughly: bool) -> Result<bool> {
        if !thoroughly
            && self.superblock.get().is_none()
            && (self.starts_plain.load(Relaxed) || self.search(self.stamp.len.min(FIRST_BYTES))?.is_none())
        {
            self.starts_plain.store(true, Relaxed);
            return Ok(false);
        }
        Ok(self.superblock()?.is_some())
    }
}

impl Carrier for Arc<Requests> {
    fn carry(&self, delivery: Delivery) {
        let requests = self.clone();
        // If there are no threads, the delivery fails as it is dropped.
        let _ = transport::spawn(async move {
            let _turn = if delivery.is_urgent { None } else { requests.connections.acquire().await.ok() };
            if delivery.is_wanted() {
                let outcome = match delivery.room() {
                    Ok(mut room) => requests.fetch(delivery.range(), &mut room).await.map(|()| room),
                    Err(error) => Err(error),
                };
                delivery.finish(outcome);
            }
        });
    }
}

impl Requests {
    async fn fetch(&self, range: Range<u64>, out: &mut [u8]) -> Result<()> {
        let outage = self.outage.lock().clone().filter(|(_, since)| since.elapsed() < OUTAGE);
        let outcome = match outage {
            _ if self.has_changed.load(Relaxed) => Err(Failure::Changed),
            Some((Failure::TimedOut, _)) => Err(Failure::TimedOut),
            Some(_) => self.persist(range, out, Attempts::at_most(1)).await,
            None => {
                let outcome = self.persist(range, out, Attempts::new()).await;
                let failure = outcome.clone().err().filter(Failure::may_pass);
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
                Error::from(failure).with_errno(libc::EIO)
            };
            Error::about(error, &self.address)
        })
    }

    /// Fetches `range` into `out`, with retries. An answer that is cut off is resumed where it stopped.
    async fn persist(&self, range: Range<u64>, out: &mut [u8], mut attempts: Attempts) -> Fetched {
        let mut done = 0;
        loop {
            let before = done;
            let Err(failure) = self.attempt(range.clone(), out, &mut done).await else { return Ok(()) };
            if done - before >= BLOCK as usize {
                attempts = Attempts::new();
            }
            attempts.pause_after(failure).await?;
        }
    }

    async fn attempt(&self, range: Range<u64>, out: &mut [u8], done: &mut usize) -> Fetched {
        let rest = range.start + *done as u64..range.end;
        let reply = self.store.get(&self.address, Some(rest), Some(&self.version)).await?;
        // Not every server heeds the condition.
        if reply.version.essence() != self.version.essence() {
            return Err(Failure::Changed);
        }
        receive(reply, out, done).await
    }
}

type Fetched = std::result::Result<(), Failure>;

/// Fills `out` from `done` on, and counts `done` up as the bytes arrive.
pub async fn receive(mut reply: Reply, out: &mut [u8], done: &mut usize) -> Fetched {
    while let Some(piece) = reply.body.next().await {
        let piece = match piece {
            Err(_) if *done == out.len() => break,
            Err(Failure::Connection(_)) => return Err(Failure::cut_off()),
            piece => piece?,
        };
        transport::count_bytes(piece.len());
        let Some(place) = out.get_mut(*done..*done + piece.len()) else {
            return Err(Failure::Other("the server sends more than the range that was asked for".into()));
        };
        place.copy_from_slice(&piece);
        *done += piece.len();
    }
    if *done == out.len() { Ok(()) } else { Err(Failure::cut_off()) }
}

//! Lets the kernel keep the files of a large listing for longer than usual, and takes them back after a change.
//!
//! Ordinary answers expire so soon that no change has to be announced. But a program that lists 100,000 names and
//! then looks at each would find most of them expired, and pay a request for each.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Inode;
use crate::volume::Volume;
use h5fs_base::sync::Mutex;

/// How long the kernel may keep a leased entry.
pub const LEASE: Duration = Duration::from_secs(10);
/// How much longer than `LEASE` a lease is tracked. The kernel starts counting only when it gets the reply.
const SLACK: Duration = Duration::from_secs(10);
/// The most files that are leased at once. Revoking takes a system call for each, and must end within a second.
const MAX_LEASED: usize = 1 << 17;

/// A directory, and a name in it.
pub type LeasedName = (Inode, Box<[u8]>);

/// Files that were listed at about the same time, as they were in one generation of their volume.
struct Lease {
    volume: Arc<Volume>,
    generation: u64,
    since: Instant,
    files: Vec<LeasedName>,
}

#[derive(Default)]
pub struct Leases(Mutex<Held>);

#[derive(Default)]
struct Held {
    leases: Vec<Lease>,
    files: usize,
}

impl Leases {
    /// Records a lease on a file. Call this before the kernel is told of the file. Returns false if too many are leased
    /// already.
    pub fn grant(&self, volume: &Arc<Volume>, generation: u64, file: LeasedName) -> bool {
        let mut held = self.0.lock();
        if held.files == MAX_LEASED {
            return false;
        }
        held.files += 1;
        let is_open = |lease: &&mut Lease| {
            (lease.volume.number, lease.generation) == (volume.number, generation)
                && lease.since.elapsed() < SLACK / 10
        };
        if let Some(lease) = held.leases.last_mut().filter(is_open) {
            lease.files.push(file);
        } else {
            let since = Instant::now();
            held.leases.push(Lease { volume: volume.clone(), generation, since, files: vec![file] });
        }
        true
    }

    /// Ends the leases whose volume has changed, or has been closed and so is not watched. Returns their files.
    pub fn revoke(&self) -> Vec<LeasedName> {
        let is_broken = |lease: &mut Lease| {
            !lease.volume.latest().is_ok_and(|now| now.generation() == lease.generation && !now.is_stale())
        };
        let mut held = self.0.lock();
        held.leases.retain(|lease| lease.since.elapsed() < LEASE + SLACK);
        let revoked = held.leases.extract_if(.., is_broken).flat_map(|lease| lease.files).collect();
        held.files = held.leases.iter().map(|lease| lease.files.len()).sum();
        revoked
    }
}

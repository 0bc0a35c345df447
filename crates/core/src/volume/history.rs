//! What this mount has done to a file: which objects it changed, which it removed, and what was lost.
//!
//! Readers take no lock on a volume. They ask here afterwards whether a transaction has changed something
//! that they used, and read again if so.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Instant, SystemTime};

use super::ObjectId;
use crate::catalog::Address;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::model::Status;

/// How a transaction changes an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Change {
    /// Values in place. As on any file system, a read at the same time may see them in part.
    Values,
    /// Any other change, except to links. Readers must see all of it or none.
    Whole,
    Links,
}

/// The numbers and the time of an object's latest edits. A volume's edits are numbered from 1.
#[derive(Clone, Copy)]
struct Edited {
    latest: u64,
    /// The number of the latest edit other than a [`Change::Values`].
    whole: u64,
    time: SystemTime,
}

/// The objects that a request has used.
#[derive(Default)]
pub(super) struct Used {
    pub objects: HashSet<ObjectId>,
    /// Whether the request depends on all objects, as one that reads a virtual dataset may.
    pub everything: bool,
}

/// Whether what a reader found may be given out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Validity {
    Holds,
    /// A running transaction is changing something that the reader used. Wait for it, and read again.
    Wait,
    Outdated,
}

/// Changes that were acknowledged and will never reach the file.
struct Loss {
    objects: HashSet<ObjectId>,
    error: Error,
    /// Whether some `fsync` or `close` has failed for it.
    told: bool,
}

/// The acknowledged changes since the last commit.
struct Pending {
    first: Instant,
    latest: Instant,
    /// The paths in the mount that were changed, for the error message if the changes are lost.
    subjects: BTreeSet<String>,
    objects: HashSet<ObjectId>,
}

/// A record that the object at an address was made (`is_created`) or removed, kept so that a rollback can undo that.
struct AddressEvent {
    address: Address,
    /// The address's previous *incarnation*, a number that tells apart the objects that have had one address.
    before: u32,
    is_created: bool,
}

#[derive(Default)]
pub(super) struct History {
    /// The file's mtime before it was first written, which unchanged objects keep.
    pub untouched: Option<SystemTime>,
    edits: u64,
    edited: HashMap<ObjectId, Edited>,
    /// The latest edit that was not of values in place, and the latest of a link.
    latest_whole: u64,
    pub relinked: u64,
    /// What the running transaction has changed so far, each with its latest edit from before that.
    claimed: HashMap<ObjectId, (Change, u64)>,
    incarnations: HashMap<Address, u32>,
    last_incarnation: u32,
    /// The objects that were made or removed since the last commit, in order.
    address_events: Vec<AddressEvent>,
    pending: Option<Pending>,
    /// The modes and times that have changed since the last commit.
    pub statuses: HashMap<ObjectId, Status>,
    losses: Vec<Loss>,
}

impl History {
    pub fn edits(&self) -> u64 {
        self.edits
    }

    pub fn latest_edit_of(&self, id: ObjectId) -> u64 {
        self.edited.get(&id).map_or(0, |edited| edited.latest)
    }

    /// For an object that the running transaction is changing: its latest edit from before that.
    pub fn edit_before_claim(&self, id: ObjectId) -> Option<u64> {
        self.claimed.get(&id).map(|&(_, before)| before)
    }

    pub fn modified(&self, id: ObjectId) -> Option<SystemTime> {
        self.edited.get(&id).map(|edited| edited.time)
    }

    /// Call this before the running transaction changes an object.
    pub fn claim(&mut self, id: ObjectId, change: Change) {
        let before = self.latest_edit_of(id);
        let (claimed, _) = self.claimed.entry(id).or_insert((change, before));
        *claimed = change.max(*claimed);
        self.count(id, change);
    }

    /// Ends the running transaction. Its objects count as edited once more, so that nothing which a reader read of them
    /// in the meantime is found in a cache again.
    pub fn release_claims(&mut self) -> Vec<ObjectId> {
        let claimed: Vec<_> = self.claimed.drain().collect();
        claimed.iter().for_each(|&(id, (change, _))| self.count(id, change));
        claimed.into_iter().map(|(id, _)| id).collect()
    }

    fn count(&mut self, id: ObjectId, change: Change) {
        self.edits += 1;
        let earlier = self.edited.get(&id).map_or(0, |edited| edited.whole);
        let whole = if change == Change::Values { earlier } else { self.edits };
        self.edited.insert(id, Edited { latest: self.edits, whole, time: SystemTime::now() });
        self.latest_whole = self.latest_whole.max(whole);
        if change == Change::Links {
            self.relinked = self.edits;
        }
    }

    /// Decides whether a request's result is still valid. It began after `since` edits. A write of values in place
    /// invalidates it only if it `failed`, as the write may have caused the failure.
    pub fn judge(&self, used: &Used, since: u64, failed: bool) -> Validity {
        let matters = |id: &ObjectId, change: Change| {
            (failed || change != Change::Values) && (used.everything || used.objects.contains(id))
        };
        if self.claimed.iter().any(|(id, &(change, _))| matters(id, change)) {
            return Validity::Wait;
        }
        let of_object = |id| self.edited.get(id).map_or(0, |it| if failed { it.latest } else { it.whole });
        let latest = match used.everything {
            true if failed => self.edits,
            true => self.latest_whole,
            false => used.objects.iter().map(of_object).max().unwrap_or(0),
        };
        if latest > since { Validity::Outdated } else { Validity::Holds }
    }

    pub fn incarnation(&self, address: Address) -> u32 {
        self.incarnations.get(&address).copied().unwrap_or(0)
    }

    /// Starts a new incarnation at `address`: an object was made there if `is_created`, and removed otherwise.
    pub fn begin_incarnation(&mut self, address: Address, is_created: bool) {
        self.last_incarnation += 1;
        let before = self.incarnations.insert(address, self.last_incarnation).unwrap_or(0);
        self.address_events.push(AddressEvent { address, before, is_created });
    }

    /// A point to give to [`undo_address_events`](Self::undo_address_events). The last commit is 0.
    pub fn address_event_count(&self) -> usize {
        self.address_events.len()
    }

    /// Brings back the objects that were removed after a point, and returns those that were made after it.
    pub fn undo_address_events(&mut self, point: usize) -> HashSet<ObjectId> {
        let mut rolled_back = HashSet::new();
        for AddressEvent { address, before, is_created } in
            self.address_events.drain(point.min(self.address_events.len())..).rev()
        {
            let incarnation = self.incarnations.insert(address, before).unwrap_or(0);
            rolled_back.extend(is_created.then_some(ObjectId { file: 0, address, incarnation }));
        }
        rolled_back
    }

    /// Ends the running transaction, and notes that a program has been told of changes which are not on the disk yet.
    pub fn acknowledge(&mut self, subject: &str) {
        let objects = self.release_claims();
        if objects.is_empty() {
            return;
        }
        let now = Instant::now();
        let pending = self.pending.get_or_insert_with(|| Pending {
            first: now,
            latest: now,
            subjects: BTreeSet::new(),
            objects: HashSet::new(),
        });
        pending.latest = now;
        pending.subjects.insert(subject.into());
        pending.objects.extend(objects);
    }

    /// When the first and the latest change that are not committed were made.
    pub fn pending_since(&self) -> Option<(Instant, Instant)> {
        self.pending.as_ref().map(|pending| (pending.first, pending.latest))
    }

    pub fn committed(&mut self) {
        self.pending = None;
        self.statuses.clear();
        self.address_events.clear();
    }

    /// Records all uncommitted changes as lost.
    pub fn lose_pending(&mut self, cause: &Error) {
        self.statuses.clear();
        if let Some(Pending { subjects, objects, .. }) = self.pending.take() {
            let subjects = Vec::from_iter(subjects).join(", ");
            self.lose(objects, Error::io(format!("the latest changes to {subjects} are lost: {cause}")));
        }
    }

    pub fn lose(&mut self, objects: HashSet<ObjectId>, error: Error) {
        log::error!("{error}");
        self.losses.push(Loss { objects, error, told: false });
    }

    pub fn loss_count(&self) -> usize {
        self.losses.len()
    }

    /// Fails if changes to `object`, or with `None` to any object, were lost. The first `seen` losses are skipped if
    /// they have been reported before. Linux reports errors of write-back in the same way.
    pub fn tell_losses(&mut self, seen: usize, object: Option<ObjectId>) -> Result<()> {
        let concerns = |loss: &Loss| object.map_or(!loss.objects.is_empty(), |id| loss.objects.contains(&id));
        let mut outcome = Ok(());
        for (index, loss) in self.losses.iter_mut().enumerate() {
            if concerns(loss) && (index >= seen || !loss.told) {
                loss.told = true;
                outcome = Err(loss.error.clone().with_kind(ErrorKind::Io));
            }
        }
        outcome
    }

    /// All that was lost, for the end of the mount.
    pub fn losses(&self) -> Vec<Error> {
        self.losses.iter().map(|loss| loss.error.clone()).collect()
    }

    /// Forgets the objects of a file that another program has changed.
    pub fn begin_epoch(&mut self) {
        *self = Self { edits: self.edits, losses: std::mem::take(&mut self.losses), ..Self::default() };
    }
}

//! A group's links, with what [stat-ahead](super::stat_ahead) has fetched about their objects.

use std::ops::Deref;

use h5fs_base::sync::{Condvar, Mutex};
use h5fs_store::protocol::PackedLinks;

/// The bytes of answers that are kept for each member, and for the listing besides.
const BYTES_PER_MEMBER: usize = 50;
const BASE_BYTES: usize = 256 << 10;
pub const MAX_RUN: usize = 512;

/// The state of one member: one of the constants below, or the offset of its answer in `StatAhead::answers`.
pub type MemberSlot = u32;
pub const UNASKED: MemberSlot = u32::MAX;
pub const BEING_ASKED: MemberSlot = u32::MAX - 1;
pub const UNANSWERED: MemberSlot = u32::MAX - 2;

pub struct GroupListing {
    links: PackedLinks,
    pub stat_ahead: Mutex<StatAhead>,
    pub answered: Condvar,
}

impl GroupListing {
    pub fn new(links: PackedLinks) -> Self {
        Self { links, stat_ahead: Mutex::default(), answered: Condvar::new() }
    }

    /// About the bytes of memory that it takes, with what stat-ahead will fetch.
    pub fn weight(&self) -> usize {
        self.links.weight() + self.len() * BYTES_PER_MEMBER
    }
}

impl Deref for GroupListing {
    type Target = PackedLinks;

    fn deref(&self) -> &PackedLinks {
        &self.links
    }
}

#[derive(Default)]
pub struct StatAhead {
    pub slots: Vec<MemberSlot>,
    pub unasked: usize,
    pub answers: Vec<u8>,
    /// Whether a description has been wanted. Until then only headers are asked for, which is much quicker.
    pub with_descriptions: bool,
    /// The member that was last wanted, whether it followed the one before, and the length of the last run.
    pub last: usize,
    pub is_walking: bool,
    pub run: usize,
    /// The position at which the stat-ahead thread continues.
    pub ahead: usize,
    pub credit: usize,
    pub has_thread: bool,
}

impl StatAhead {
    pub fn is_full(&self) -> bool {
        self.answers.len() > (BASE_BYTES + BYTES_PER_MEMBER * self.slots.len()).min(1 << 30)
    }

    pub fn start_over(&mut self) {
        for slot in self.slots.iter_mut().filter(|slot| **slot < UNANSWERED) {
            *slot = UNASKED;
            self.unasked += 1;
        }
        self.answers.clear();
    }

    /// Marks the first [`MAX_RUN`] unasked hard links among `positions` as being asked, and returns their positions.
    pub fn claim(&mut self, links: &PackedLinks, positions: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut claimed = Vec::new();
        for at in positions {
            if claimed.len() == MAX_RUN || self.unasked == 0 {
                break;
            }
            if self.slots[at] == UNASKED {
                let is_hard = links.address(at).is_some();
                self.slots[at] = if is_hard { BEING_ASKED } else { UNANSWERED };
                self.unasked -= 1;
                claimed.extend(is_hard.then_some(at));
            }
        }
        claimed
    }
}

//! What is remembered of a volume's recent changes, because the meaning of the next ones depends on it.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use super::description::DatasetSpec;
use super::rows::Tail;
use crate::bookkeeping::HookState;
use crate::volume::ObjectId;
use h5fs_base::error::Error;

/// An editor makes the new file straight after moving the old one aside.
const BACKUP_WINDOW: Duration = Duration::from_secs(10);
const MAX_DISPLACED: usize = 64;

#[derive(Default)]
pub struct RecentEdits {
    /// The start of a row that is being appended.
    pub(super) tails: HashMap<ObjectId, Tail>,
    /// The `user.h5fs.*` xattrs that were set on plain files. An entry moves to the typed dataset that its
    /// file becomes.
    pub(super) described: HashMap<ObjectId, DatasetSpec>,
    /// How often each dataset's values or shape have been changed.
    pub(super) revisions: HashMap<ObjectId, u64>,
    /// The objects that references lead to. `None` until it is first needed. h5fs writes no such references.
    pub(super) referenced: Option<HashSet<ObjectId>>,
    /// Recent renames that may turn out to be an editor's backup, the latest first.
    displaced: VecDeque<Displaced>,
    pub(super) hook_state: RefCell<HookState>,
    /// The most recently saved first.
    pub(super) saved_attributes: VecDeque<SavedAttribute>,
}

/// A new attribute that does not read back as it was saved, such as `1.50`. `sed -i` and editors save to a
/// new attribute and rename that over the old one, which must get the bytes that they wrote and not those
/// shown.
pub(super) struct SavedAttribute {
    pub owner: ObjectId,
    pub name: Vec<u8>,
    pub saved: Vec<u8>,
    pub shown: Vec<u8>,
}

/// A dataset or an attribute that was renamed within its directory.
#[derive(Clone)]
pub(super) struct Displaced {
    /// The group, or the attribute's owner.
    pub owner: ObjectId,
    pub name: Vec<u8>,
    pub backup: Vec<u8>,
    /// `None` for an attribute.
    pub dataset: Option<ObjectId>,
    pub process: u32,
    pub at: Instant,
}

/// Whether it is a name such as `NAME~` or `NAME.bak`.
pub(super) fn is_backup_name(backup: &[u8], name: &[u8]) -> bool {
    (backup.ends_with(b"~") && memchr::memmem::find(backup, name).is_some())
        || backup.strip_prefix(name).is_some_and(|rest| rest.starts_with(b"."))
}

impl RecentEdits {
    /// Whether something that was written is not in the file yet.
    pub fn are_pending(&self) -> bool {
        !self.tails.is_empty() || self.hook_state.borrow().unmet().next().is_some()
    }

    /// What copies still lack when the mount ends.
    pub fn losses(&self) -> Vec<Error> {
        self.hook_state.borrow().unmet().collect()
    }

    pub(super) fn displace(
        &mut self,
        owner: ObjectId,
        [name, backup]: [&[u8]; 2],
        dataset: Option<ObjectId>,
        process: u32,
    ) {
        if memchr::memmem::find(backup, name).is_some() {
            let (name, backup, at) = (name.to_vec(), backup.to_vec(), Instant::now());
            self.displaced.push_front(Displaced { owner, name, backup, dataset, process, at });
            self.displaced.truncate(MAX_DISPLACED);
        }
    }

    /// The recent rename of `name` that counts as a backup, now that `process` is reusing the name. It does
    /// if it has a backup's name, or was made by the same process.
    pub(super) fn backup_of(&self, owner: ObjectId, name: &[u8], process: u32) -> Option<Displaced> {
        let is_backup = |it: &&Displaced| {
            (is_backup_name(&it.backup, name) || it.process == process) && it.at.elapsed() < BACKUP_WINDOW
        };
        self.displaced.iter().filter(|it| it.owner == owner && it.name == name).find(is_backup).cloned()
    }

    pub(super) fn forget_backups_of(&mut self, owner: ObjectId, name: &[u8]) {
        self.displaced.retain(|it| it.owner != owner || it.name != name);
    }
}

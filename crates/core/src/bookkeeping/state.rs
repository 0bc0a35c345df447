//! What the hooks remember about the objects that it has made or edited.
//!
//! A copy arrives in pieces: attributes before the dataset's type, and variables before their dimensions.
//! Bookkeeping that cannot be stored yet waits here, so the file is valid at every step.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::scales::{CLASS, SCALES};
use h5fs_base::error::{Error, lossy};
use h5fs_base::model::{Address, AttributeType};

#[derive(Default)]
pub struct HookState {
    pub(super) entries: HashMap<Address, ObjectState>,
    /// The datasets that wait for a dimension scale to arrive, or for one in a nearer group than their
    /// present one.
    pub(super) waiting: HashSet<Address>,
    /// The processes that copy attributes from other objects.
    pub(super) copiers: HashSet<u32>,
    /// Every netCDF dimension number that the file has had. `None` until it is first needed.
    pub(super) dimension_ids: Option<BTreeSet<i32>>,
    /// Whether the file is from a netCDF too old to mark its root. `None` until it is first needed.
    pub(super) is_old_netcdf: Option<bool>,
}

#[derive(Default)]
pub(super) struct ObjectState {
    /// The names from the root, when last known. It spares a search of the whole file.
    pub path: Option<Vec<Vec<u8>>>,
    /// Whether it is a plain file that may yet become a typed dataset.
    pub is_untyped: bool,
    /// Whether it is a copy in progress, so that missing parts of its bookkeeping may yet follow.
    pub is_arriving: bool,
    /// Bookkeeping attributes as they were set, by name, whether or not they could be stored.
    pub noted: BTreeMap<Vec<u8>, Vec<u8>>,
    /// Whether it has scales for its noted `DIMENSION_LIST`, though nearer ones may yet arrive.
    pub is_attached_for_now: bool,
    /// Whether it is known to have no `CLASS`, so that writes to its data concern no convention.
    pub has_no_class: bool,
    /// The attributes whose type h5fs chose, and chooses again when it learns more.
    pub guesses: BTreeMap<Vec<u8>, Guess>,
    /// The types of the attributes that a copy is about to bring, each with the process that makes the copy.
    pub expected: BTreeMap<Vec<u8>, (Option<u32>, AttributeType)>,
}

#[derive(Clone)]
pub(super) struct Guess {
    /// `None` if it reads back from the attribute as it was given.
    pub text: Option<Vec<u8>>,
    pub process: Option<u32>,
}

impl HookState {
    /// An error for each copied dataset whose dimension scales have not arrived.
    pub fn unmet(&self) -> impl Iterator<Item = Error> {
        let waiting = self.waiting.iter().filter_map(|dataset| self.entries.get(dataset));
        let has_noted =
            |entry: &ObjectState| [SCALES, CLASS].iter().any(|name| entry.noted.contains_key(*name));
        waiting.filter(move |entry| !entry.is_attached_for_now && has_noted(entry)).map(|entry| {
            let path = entry.path.clone().unwrap_or_default().join(&b'/');
            Error::io(format!(
                "/{}: the copy lacks its dimensions, as no scales that fit were copied",
                lossy(&path)
            ))
        })
    }
}

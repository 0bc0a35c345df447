//! A cache of workers' answers, for all files of a runtime within one budget. Each hit saves a round trip.
//!
//! What is said of a file that is only read outlasts its being closed. So a second pass over a folder needs no worker.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use lru::LruCache;
use serde::{Deserialize, Serialize};

use super::clock::tick;
use super::listing::Listing;
use h5fs_base::model::{Address, Attribute, Class, Datatype, Header, Layout, LinkTarget};
use h5fs_base::sync::Mutex;
use h5fs_store::protocol::calls::{Description, FileInfo, KnownAttribute};
use h5fs_store::source::Stamp;

/// Enough for the way to one dataset in each of several thousand files.
const FACTS_BUDGET: usize = 16 << 20;
const MAX_EDITIONS: NonZeroUsize = NonZeroUsize::new(8192).unwrap();
/// Listings have their own budget, so that the facts learnt while walking a listing cannot evict it. The newest listing
/// stays, whatever its size.
const LISTINGS_BUDGET: usize = 16 << 20;
/// The bytes that an entry costs beside its fact.
const OVERHEAD: usize = 192;
/// Past this many records of edits, everything counts as edited.
const MAX_EDITED: usize = 4096;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Question {
    Header,
    Description,
    Link(Box<[u8]>),
    Attributes,
    /// One attribute, by name. Only its absence is ever cached.
    Attribute(Box<[u8]>),
    Listing,
}

#[derive(Clone)]
pub enum Fact {
    Header(Header),
    /// With the time at which it was learnt.
    Description(Arc<Description>, u64),
    Link(Option<LinkTarget>),
    Attributes(Arc<[KnownAttribute]>),
    /// Too many to be fetched unasked.
    ManyAttributes,
    NoAttribute,
    Listing(Arc<Listing>),
}

struct Entry {
    fact: Fact,
    asked: Moment,
    weight: usize,
}

struct Shelf {
    entries: LruCache<(u64, Address, Question), Entry>,
    weight: usize,
    budget: usize,
}

/// A point in a file's history, as the number of edits so far.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(u64);

/// One state of a single file, and how it is opened. Workers say the same of it each time.
#[derive(PartialEq, Eq, Hash)]
pub struct Edition {
    pub stamp: Stamp,
    pub path: PathBuf,
    pub is_salvaged: bool,
}

pub struct MetadataCache {
    /// For facts, and for listings.
    shelves: [Mutex<Shelf>; 2],
    /// For each edition, the number under which its facts are kept, and what opening it gave.
    editions: Mutex<LruCache<Edition, (u64, FileInfo)>>,
}

impl MetadataCache {
    pub fn new() -> Arc<Self> {
        let shelf = |budget| Mutex::new(Shelf { entries: LruCache::unbounded(), weight: 0, budget });
        let editions = Mutex::new(LruCache::sparse(MAX_EDITIONS));
        Arc::new(Self { shelves: [FACTS_BUDGET, LISTINGS_BUDGET].map(shelf), editions })
    }

    fn shelf(&self, question: &Question) -> &Mutex<Shelf> {
        &self.shelves[usize::from(*question == Question::Listing)]
    }

    pub fn recall(&self, edition: &Edition) -> Option<(u64, FileInfo)> {
        self.editions.lock().get(edition).cloned()
    }

    /// Remembers an edition. Returns the number under which its facts are kept, which differs from every channel's.
    pub fn note(&self, edition: Edition, opened: &FileInfo) -> u64 {
        self.editions.lock().get_or_insert(edition, || (tick(), opened.clone())).0
    }
}

/// One file's part of the [`MetadataCache`].
pub struct Memo {
    cache: Arc<MetadataCache>,
    /// The number under which facts are kept. All openings of one [`Edition`] share it.
    file: u64,
    /// The number for the facts that hold only for this opening of the file.
    opening: u64,
    edits: Mutex<Edits>,
}

#[derive(Default)]
struct Edits {
    latest: Moment,
    of_everything: Moment,
    /// When each fact was last outdated by an edit. A key without a question covers all facts of the object.
    of_each: HashMap<(Address, Option<Question>), Moment>,
}

impl Memo {
    pub fn new(cache: Arc<MetadataCache>, file: u64, opening: u64) -> Self {
        Self { cache, file, opening, edits: Mutex::default() }
    }

    /// The present moment. Take it before asking a worker, so that an answer that raced with an edit is never used.
    pub fn now(&self) -> Moment {
        self.edits.lock().latest
    }

    /// Whether no edit has touched what was asked of an object at that moment.
    pub fn holds(&self, asked: Moment, object: Address, question: &Question) -> bool {
        let edits = self.edits.lock();
        let edited = match edits.of_each.is_empty() {
            true => edits.of_everything,
            false => {
                let each = [None, Some(question.clone())]
                    .map(|question| edits.of_each.get(&(object, question)).copied());
                each.into_iter().flatten().max().unwrap_or(edits.of_everything)
            }
        };
        asked >= edited
    }

    pub fn get(&self, object: Address, question: Question) -> Option<Fact> {
        let mut shelf = self.cache.shelf(&question).lock();
        let mut key = (self.file, object, question);
        if key.2 == Question::Description && !shelf.entries.contains(&key) {
            key.0 = self.opening;
        }
        let (fact, asked) = shelf.entries.get(&key).map(|entry| (entry.fact.clone(), entry.asked))?;
        drop(shelf);
        self.holds(asked, object, &key.2).then_some(fact)
    }

    pub fn put(&self, asked: Moment, object: Address, question: Question, fact: Fact) {
        let weight = OVERHEAD + weight(&question, &fact);
        let is_passing = matches!(&fact, Fact::Description(description, _) if !description.is_lasting());
        let file = if is_passing { self.opening } else { self.file };
        let mut shelf = self.cache.shelf(&question).lock();
        shelf.weight += weight;
        let replaced = shelf.entries.put((file, object, question), Entry { fact, asked, weight });
        shelf.weight -= replaced.map_or(0, |entry| entry.weight);
        while shelf.weight > shelf.budget && shelf.entries.len() > 1 {
            shelf.weight -= shelf.entries.pop_lru().map_or(0, |(_, entry)| entry.weight);
        }
    }

    /// Call this after an edit, whether or not it failed. Without a question, all of the object is forgotten.
    pub fn forget(&self, object: Address, question: Option<Question>) {
        let mut edits = self.edits.lock();
        edits.latest.0 += 1;
        let now = edits.latest;
        edits.of_each.insert((object, question), now);
        if edits.of_each.len() > MAX_EDITED {
            edits.of_each.clear();
            edits.of_everything = now;
        }
    }

    pub fn forget_everything(&self) {
        let mut edits = self.edits.lock();
        edits.latest.0 += 1;
        edits.of_everything = edits.latest;
        edits.of_each.clear();
    }
}

fn weight(question: &Question, fact: &Fact) -> usize {
    match (question, fact) {
        (Question::Link(name), Fact::Link(target)) => {
            name.len()
                + match target {
                    Some(LinkTarget::Soft(path)) => path.len(),
                    Some(LinkTarget::External { file, path }) => file.len() + path.len(),
                    _ => 0,
                }
        }
        (Question::Attribute(name), _) => name.len(),
        (_, Fact::Description(description, _)) => {
            let layout = match &description.layout {
                Layout::External(segments) => segments.iter().map(|segment| 64 + segment.file.len()).sum(),
                layout => {
                    layout.filters().iter().map(|filter| 128 + 4 * filter.parameters.len()).sum::<usize>()
                }
            };
            size_of::<Description>() + 96 + layout + type_weight(&description.datatype)
        }
        (_, Fact::Attributes(attributes)) => {
            let of_value = |value: &Attribute| {
                value.elements.bytes.len() + value.elements.heap.len() + type_weight(&value.datatype)
            };
            let each =
                attributes.iter().map(|known| known.name.len() + known.value.as_ref().map_or(0, of_value));
            each.sum::<usize>() + attributes.len() * (size_of::<KnownAttribute>() + 64)
        }
        (_, Fact::Listing(listing)) => size_of::<Listing>() + listing.weight(),
        _ => 0,
    }
}

fn type_weight(datatype: &Datatype) -> usize {
    match &datatype.class {
        Class::Enum { names, .. } => names.iter().map(|(name, _)| 64 + name.len()).sum(),
        Class::Compound(members) => {
            members.iter().map(|member| 96 + member.name.len() + type_weight(&member.datatype)).sum()
        }
        Class::Array { base, .. } | Class::Sequence(base) => 96 + type_weight(base),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_that_crosses_an_edit_is_never_used() {
        let memo = Memo::new(MetadataCache::new(), u64::MAX, u64::MAX);
        let knows = |object| memo.get(Address(object), Question::Attributes).is_some();
        let asked = memo.now();
        memo.forget(Address(1), Some(Question::Attributes));
        for object in [1, 2] {
            memo.put(asked, Address(object), Question::Attributes, Fact::Attributes([].into()));
        }
        assert_eq!([1, 2].map(knows), [false, true]);
        memo.forget_everything();
        assert!(!knows(2));
    }
}

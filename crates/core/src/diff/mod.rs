//! Comparing two files, or two folders of files, by their values, on the same read path as a mount.
//!
//! [`walk`] pairs the objects of two trees, [`objects`] compares one pair, [`arrays`] reads two arrays
//! tile by tile, and [`matching`] says which of their values differ. [`folders`] pairs files, and leaves
//! those that are not HDF5 to [`bytes`].

mod arrays;
mod bytes;
mod folders;
mod matching;
mod numbers;
mod objects;
mod paths;
mod positions;
mod references;
mod text;
mod tiles;
mod walk;

use std::cell::Cell;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

pub use numbers::Tolerance;
pub use paths::compare_paths;
pub use text::printable;

use crate::Runtime;
use crate::array::Engine;
use crate::volume::{OpenSpec, Snapshot};
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_store::source;

/// Something of the first file, and its counterpart in the second.
pub type Both<T> = [T; 2];

/// A file, and the object in it at which the comparison starts.
pub(crate) struct Side {
    pub snapshot: Arc<Snapshot>,
    /// What messages call the file.
    pub name: String,
    pub object: Vec<u8>,
}

impl Side {
    pub fn open(file: &Path, object: &[u8], runtime: &Runtime) -> Result<Self> {
        let name = text::printable_path(file);
        let open =
            || Snapshot::open(&OpenSpec { path: source::absolute(file)?, ..OpenSpec::default() }, runtime);
        Ok(Self { snapshot: open().map_err(|error| error.about(&name))?, name, object: object.to_vec() })
    }
}

pub struct Options {
    pub tolerance: Tolerance,
    /// Paths that are skipped with all below them: absolute, or relative to the starting objects.
    pub excluded: Vec<Vec<u8>>,
    /// How many differing values are listed for each dataset and attribute.
    pub most_listed: u64,
    pub stop_at_first: bool,
}

pub enum Difference {
    /// Only the file of this index has the object or attribute.
    OnlyIn(usize),
    /// Kinds, types, shapes or link targets differ, as these words say.
    Unlike(Both<String>),
    /// This many values differ.
    Values(u64),
}

/// Receives differences as they are found. `Break` ends the comparison. Only the text of errors may hold
/// control characters.
pub trait DiffListener: Sync {
    fn difference(&self, subject: &str, difference: &Difference) -> ControlFlow<()>;

    /// The next values of the latest difference: a position, both values and, for numbers, the distance
    /// between them, with tabs in between.
    fn rows(&self, rows: &mut dyn Iterator<Item = &str>) -> ControlFlow<()>;

    /// The comparison goes on without what could not be read.
    fn failure(&self, error: &Error);

    /// A dataset or attribute of this size is compared next.
    fn begin(&self, subject: &str, bytes: u64);

    fn advance(&self, bytes: u64);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Same,
    Different,
    /// Something could not be read, whether or not the rest differs.
    Failed,
}

fn compare_files(
    sides: &Both<Side>,
    prefix: &[u8],
    excluded: &[Vec<u8>],
    engine: &Engine,
    findings: &Findings,
) -> ControlFlow<()> {
    let starts = sides.each_ref().map(|side| walk::normal(&side.object));
    let flow = Comparison { sides, prefix, starts, engine, findings }.walk(excluded);
    // A read that meets a change fails, but not every failure surfaces: a link may just seem to dangle.
    let has_failed = || findings.verdict.get() == Verdict::Failed;
    for side in sides.iter().filter(|side| side.snapshot.is_stale() && !has_failed()) {
        findings.fail(&changed().about(&side.name));
    }
    flow
}

fn changed() -> Error {
    Error::new(ErrorKind::Stale, "it changed while it was being read")
}

/// Forwards differences and failures to the listener, and tracks the verdict.
struct Findings<'a> {
    options: &'a Options,
    listener: &'a dyn DiffListener,
    verdict: Cell<Verdict>,
}

impl Findings<'_> {
    /// Reports a failure, after which the comparison goes on.
    fn or_fail(&self, outcome: Result<ControlFlow<()>>) -> ControlFlow<()> {
        outcome.inspect_err(|error| self.fail(error)).unwrap_or(ControlFlow::Continue(()))
    }

    fn report(&self, subject: &str, difference: Difference) -> ControlFlow<()> {
        self.verdict.set(self.verdict.get().max(Verdict::Different));
        if self.options.stop_at_first {
            return ControlFlow::Break(());
        }
        self.listener.difference(subject, &difference)
    }

    fn fail(&self, error: &Error) {
        self.verdict.set(Verdict::Failed);
        self.listener.failure(error);
    }
}

/// The comparison of two HDF5 files.
struct Comparison<'a> {
    sides: &'a Both<Side>,
    /// The files' path inside two folders, which is shown before each object's.
    prefix: &'a [u8],
    /// The paths of the starting objects, in [normal](walk::normal) form.
    starts: Both<Vec<u8>>,
    engine: &'a Engine,
    findings: &'a Findings<'a>,
}

impl Comparison<'_> {
    /// Calls `get` for side 0 and side 1. A failure is reported with the name of its file.
    fn on_both<T>(&self, subject: &str, get: impl Fn(usize) -> Result<T>) -> Option<Both<T>> {
        let attempt = |side: usize| {
            get(side)
                .map_err(|error| self.findings.fail(&error.about(subject).about(&self.sides[side].name)))
                .ok()
        };
        Some([attempt(0)?, attempt(1)?])
    }
}

/// Pairs the items of two lists by name, in the order of the names.
fn pair_by_name<T>(lists: Both<impl Iterator<Item = (Vec<u8>, T)>>) -> Paired<T> {
    let mut paired = Paired::new();
    for (side, list) in lists.into_iter().enumerate() {
        for (name, item) in list {
            paired.entry(name).or_default()[side] = Some(item);
        }
    }
    paired
}

type Paired<T> = std::collections::BTreeMap<Vec<u8>, Both<Option<T>>>;

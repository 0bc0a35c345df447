//! `.tree` and `.index`: all that is below a directory, for people and as a table.
//!
//! `folders` and `groups` walk, and give a [`Row`] for each name to a [`RowSink`]. `drawing` is the sink behind
//! `.tree`, and `table` the one behind `.index`, whose slices, fields and formats are in `index`.

mod drawing;
mod folders;
mod groups;
pub mod index;
mod table;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::base_dir::BaseDir;
use super::{Details, Entry, EntryOps, File, ObjectIds, Provenance, Role, Scope};
use crate::array::InMemory;
use crate::view::{self, Content};
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_base::geometry::element_count;
use h5fs_base::model::{ByteOrder, Class, Datatype, Detail, Layout, Preview, ValueSummary};
use h5fs_base::read_access::ReadAccess;
use h5fs_base::sync::Mutex;

/// An overview is held whole, and is refused once it takes more memory than this.
const MAX_BYTES: usize = 1 << 30;
/// No program could open a longer path.
const MAX_PATH: usize = libc::PATH_MAX as usize - 1;
/// The most bytes in the text of a value that is shown.
const MAX_VALUE: usize = 1024;

/// One name below the directory, or the directory itself.
struct Row<'a> {
    /// 0 for the directory itself.
    depth: usize,
    /// From the overview's directory. Empty for that directory itself.
    path: &'a [u8],
    what: What<'a>,
    /// An object with several names has its attributes only in the row of the first.
    attributes: &'a [Attribute<'a>],
    labels: &'a Labels,
    /// The start of the paths of its attributes, such as `data.attrs/`. `None` if no such path opens.
    attributes_at: Option<&'a [u8]>,
    /// Why its attributes cannot be listed.
    attribute_error: Option<&'a Error>,
    /// The byte order of raw data in the mount.
    order: ByteOrder,
}

/// An attribute, with the name under which `.attrs/` shows it.
type Attribute<'a> = (&'a [u8], &'a Result<ValueSummary>);

/// What an object's attributes say that it is.
struct Labels {
    units: Option<Vec<u8>>,
    caption: Option<Vec<u8>>,
    /// The name of each axis. Only for [`RowSink::EXPLAINS`].
    dimensions: Vec<Option<Vec<u8>>>,
    /// Whether its stored numbers are not in its units. Only for [`RowSink::EXPLAINS`].
    is_packed: bool,
    /// The shape of the sparse matrix that a group stores. Only for [`RowSink::EXPLAINS`].
    matrix: Option<[u64; 2]>,
}

impl Labels {
    const NONE: Self =
        Self { units: None, caption: None, dimensions: Vec::new(), is_packed: false, matrix: None };
    const UNITS: &[&str] = &["units", "unit", "Units"];
    const CAPTIONS: &[&str] = &[
        "NX_class",
        "neurodata_type",
        "encoding-type",
        "pandas_type",
        "MATLAB_class",
        "long_name",
        "standard_name",
        "title",
    ];

    /// Takes each label from the first attribute in its list that holds text.
    fn of(attributes: &[Attribute]) -> Self {
        let text = |name: &&str| {
            let values = attributes.iter().find(|it| it.0 == name.as_bytes())?.1.as_ref().ok()?;
            let Preview::Short(elements) = &values.value else { return None };
            let first = elements.bytes.get(..values.datatype.size)?;
            let text = view::string(&values.datatype, first, &elements.heap)?.trim_ascii();
            (!text.is_empty()).then(|| text.to_vec())
        };
        Self {
            units: Self::UNITS.iter().find_map(text),
            caption: Self::CAPTIONS.iter().find_map(text),
            ..Self::NONE
        }
    }
}

#[derive(Clone, Copy)]
enum What<'a> {
    Folder,
    /// A file of a folder that is not HDF5, and its size.
    File(Option<u64>),
    Group {
        is_empty: bool,
    },
    Dataset {
        values: &'a ValueSummary,
        layout: &'a Layout,
        stored_size: Option<u64>,
    },
    Datatype(&'a Datatype),
    Symlink(&'a [u8]),
    /// A symlink that leads nowhere, and the target that the file names. If that is another file, which should have
    /// had rows here, also why it cannot be reached.
    Dangling(&'a [u8], Option<&'a Error>),
    /// A later name of the group at this path.
    SameAs(&'a [u8]),
    Failed(&'a Error),
}

impl<'a> Row<'a> {
    fn new(depth: usize, path: &'a [u8], what: What<'a>) -> Self {
        Self {
            depth,
            path,
            what,
            attributes: &[],
            labels: const { &Labels::NONE },
            attributes_at: None,
            attribute_error: None,
            order: ByteOrder::Native,
        }
    }

    /// Why something that belongs in this row, or below it, is not there.
    fn error(&self) -> Option<&Error> {
        let own = match self.what {
            What::Failed(error)
            | What::Dataset { values: ValueSummary { value: Preview::Failed(error), .. }, .. } => Some(error),
            What::Dangling(_, error) => error,
            _ => None,
        };
        own.or(self.attribute_error).or_else(|| Some(self.failed_attribute()?.1))
    }

    /// The first attribute that cannot be read.
    fn failed_attribute(&self) -> Option<(&[u8], &Error)> {
        self.attributes.iter().find_map(|(name, values)| match values {
            Err(error) | Ok(ValueSummary { value: Preview::Failed(error), .. }) => Some((*name, error)),
            Ok(_) => None,
        })
    }
}

/// Collects rows in the form that one kind of overview needs. They come depth first, each directory before
/// its contents.
trait RowSink: Default + Send {
    const DETAIL: Detail;
    /// Whether it shows what conventions say of a dataset.
    const EXPLAINS: bool = false;

    fn add(&mut self, row: &Row);

    /// About the bytes of memory that it takes.
    fn weight(&self) -> usize;
}

/// The totals and limits that all sinks of one overview share.
#[derive(Default)]
struct Tally {
    /// The depth of the deepest rows that are wanted.
    max_depth: Option<usize>,
    /// The memory that the finished sinks take.
    spent: AtomicUsize,
    access: Mutex<ReadAccess>,
    failed_rows: AtomicUsize,
    /// Of the rows with an error, the one whose path sorts first.
    first_failure: Mutex<Option<(Vec<u8>, Error)>>,
}

impl Tally {
    /// Whether the members of a directory at this depth are wanted.
    fn enters(&self, depth: usize) -> bool {
        self.max_depth.is_none_or(|max| depth < max)
    }

    fn add(&self, sink: &mut impl RowSink, row: &Row) {
        sink.add(row);
        let Some(error) = row.error() else { return };
        self.failed_rows.fetch_add(1, Relaxed);
        let mut first = self.first_failure.lock();
        if first.as_ref().is_none_or(|first| row.path < &first.0[..]) {
            *first = Some((row.path.to_vec(), error.clone()));
        }
    }

    /// Notes a file or folder that rows come from.
    fn note_source(&self, path: &Path) {
        let (own, mut access) = (ReadAccess::of(path), self.access.lock());
        *access = access.and(own);
    }

    fn provenance(self) -> Provenance {
        let omission = self.first_failure.into_inner().map(|(path, error)| {
            let path = lossy(if path.is_empty() { b"." } else { &path });
            Error::io(match self.failed_rows.into_inner() {
                1 => format!("{path} cannot be read: {error}"),
                count => format!("{count} entries cannot be read, such as {path}: {error}"),
            })
        });
        Provenance { access: self.access.into_inner(), omission }
    }

    /// Fails if there is no room for this sink beside the finished ones.
    fn check(&self, sink: &impl RowSink) -> Result<()> {
        if self.spent.load(Relaxed) + sink.weight() <= MAX_BYTES {
            return Ok(());
        }
        let cause = "an overview of so much would take over 1 GiB of memory; use those of its subdirectories";
        Err(Error::new(ErrorKind::TooLarge, cause))
    }

    fn spend(&self, sink: &impl RowSink) -> Result<()> {
        self.check(sink).map(|()| _ = self.spent.fetch_add(sink.weight(), Relaxed))
    }
}

/// Where a walk is in an overview.
#[derive(Clone, Copy)]
struct Position<'a> {
    depth: usize,
    path: &'a [u8],
    tally: &'a Tally,
}

/// All rows, in order. Damaged objects get rows of their own, so this fails only if it is cancelled or runs
/// out of memory.
fn gather<S: RowSink>(scope: Scope, dir: &BaseDir, max_depth: Option<usize>) -> Result<(Vec<S>, Provenance)> {
    let tally = Tally { max_depth, ..Tally::default() };
    let at = Position { depth: 0, path: b"", tally: &tally };
    let sinks = match dir {
        BaseDir::Group(group) => groups::walk(scope, group, at).map(|sink| vec![sink]),
        BaseDir::Folder(folder) => folders::walk(scope, folder, at),
    };
    Ok((sinks?, tally.provenance()))
}

fn join(directory: &[u8], name: &[u8]) -> Vec<u8> {
    if directory.is_empty() { name.to_vec() } else { [directory, b"/", name].concat() }
}

/// A key that sorts names as people do, with `run2` before `run10`.
fn natural_order(name: &[u8]) -> Vec<u8> {
    let mut key = Vec::with_capacity(2 * name.len() + 4);
    for run in name.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            let digits = &run[run.iter().take_while(|&&digit| digit == b'0').count()..];
            key.extend([b'0', digits.len().min(255) as u8]);
            key.extend(digits);
        } else {
            key.extend(run);
        }
    }
    // The name itself breaks ties, as between `01` and `1`.
    key.push(0);
    key.extend(name);
    key
}

/// The size in bytes of all values. `None` for variable-length data, except a single string.
fn size_of_values(values: &ValueSummary) -> Option<u64> {
    let count = values.shape.as_deref().map_or(0, element_count);
    match &values.value {
        _ if !values.datatype.is_variable() => Some(count.saturating_mul(values.datatype.size as u64)),
        _ if values.shape != Some(Vec::new()) || values.datatype.class != Class::VarText => None,
        Preview::Short(text) => Some(text.heap.get(&text.bytes).len() as u64),
        Preview::LongText(length) => Some(*length),
        Preview::Unread | Preview::Failed(_) => None,
    }
}

/// A short value as an xattr shows it: a lone string as it is, and anything else as JSON.
fn value_text(values: &ValueSummary) -> Option<Vec<u8>> {
    let ValueSummary { datatype, shape: Some(shape), value: Preview::Short(elements) } = values else {
        return None;
    };
    let text = match datatype.class {
        // The xattr would have the bytes themselves, which are no text.
        Class::Opaque { numpy: None } if shape.is_empty() => hex::encode(&elements.bytes).into(),
        Class::Opaque { .. } if shape.is_empty() => match view::NumpyTime::of(datatype) {
            Some(time) => {
                let mut text = Vec::new();
                time.write(time.count(&elements.bytes)?, &mut text);
                text
            }
            None => view::string(datatype, &elements.bytes, &elements.heap)?.to_vec(),
        },
        _ => view::attribute_bytes(&InMemory {
            datatype: datatype.clone(),
            shape: shape.clone(),
            elements: elements.clone(),
        }),
    };
    (text.len() <= MAX_VALUE).then_some(text)
}

/// A file or directory that is made from all that is below a directory.
#[derive(Clone)]
struct Overview<T>(BaseDir, T);

impl<T: Send + Sync> EntryOps for Overview<T> {
    fn depends_on(&self) -> ObjectIds {
        match &self.0 {
            BaseDir::Group(group) => [group.id()].into(),
            BaseDir::Folder(_) => ObjectIds::new(),
        }
    }

    fn may_rest_on_anything(&self) -> bool {
        true
    }

    fn role(&self, _: Scope) -> Result<Role> {
        Ok(self.depends_on().first().map_or(Role::View(None), |&group| Role::Derived(group)))
    }

    fn details(&self, scope: Scope) -> Result<Details> {
        let is_settled = matches!(self.0, BaseDir::Group(_));
        Ok(Details { is_settled, ..Details::of_objects(scope, &self.depends_on())? })
    }
}

struct Tree {
    max_depth: Option<usize>,
}

pub fn find_tree(_: Scope, dir: &BaseDir, ending: &[u8]) -> Result<Option<Entry>> {
    Ok(ending.is_empty().then(|| Entry::file(Overview(dir.clone(), Tree { max_depth: None }))))
}

/// A directory's `.tree`, even if a real entry has that name.
pub fn tree_of(scope: Scope, directory: &Entry, max_depth: Option<usize>) -> Result<Entry> {
    let dir = match directory.role(scope)? {
        Role::Group(group) => BaseDir::Group(group),
        _ if scope.snapshot.is_none() => BaseDir::Folder(directory.as_directory()?.clone()),
        _ => return Err(Error::unsupported("only a group or a folder has a tree")),
    };
    Ok(Entry::file(Overview(dir, Tree { max_depth })))
}

impl File for Overview<Tree> {
    fn open(&self, scope: Scope) -> Result<Arc<dyn Content>> {
        Ok(self.export(scope)?.0)
    }

    fn export(&self, scope: Scope) -> Result<(Arc<dyn Content>, Provenance)> {
        let title = match &self.0 {
            BaseDir::Group(group) => [b"/", &group.found.path.join(&b'/')[..]].concat(),
            BaseDir::Folder(_) => b".".to_vec(),
        };
        let (sinks, provenance) = gather(scope, &self.0, self.1.max_depth)?;
        Ok((Arc::new(drawing::draw(&title, sinks, self.1.max_depth)?.into_bytes()), provenance))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_in_names_sort_by_value() {
        let sorted = ["0", "00", "01", "1", "2", "10", "a", "a2", "a2b", "a10", "ab"];
        let mut names = sorted;
        names.reverse();
        names.sort_by_key(|name| natural_order(name.as_bytes()));
        assert_eq!(names, sorted);
    }
}

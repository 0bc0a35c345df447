//! `.h5fs/help`: one screen on the views, with examples that name datasets of the file or folder at hand.
//!
//! Each example is opened before it is shown, so none is offered that does not work.

use std::collections::VecDeque;
use std::fmt::Write;
use std::sync::Arc;

use unicode_width::UnicodeWidthStr;

use super::{Directory, Entry, Role, Scope, printable};
use crate::array::Cursor;
use crate::view;
use h5fs_base::cancel;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::geometry::element_count;
use h5fs_base::model::Class;

const INTRODUCTION: &str = "\
Groups are directories and datasets are files of raw bytes. An ending makes a
view of one, which opens but is not listed:  NAME[@SLICE][.decoded][.table].FORMAT

  @SLICE    as in NumPy, @0 or @:100,::2, or by label, @time=2020-01,lat=35..60
  .decoded  what it means: scaled, masked, with dates, categories and tables
  .stored   the packed numbers, where a label or a table would decode them
  .FORMAT   npy json jsonl csv tsv parquet arrow tiff png; if sparse, npz mtx
  others    NAME.info, NAME.attrs/, NAME.fields/, NAME.frames/

Try these in the directory that holds .h5fs:

";
const ENDING: &str = "\nIf a name does not open, .h5fs/log says why. `man h5fs` has the rest.\n";

/// The search for datasets ends after so many entries of one file or of the folders, and so many files.
const MAX_ENTRIES: u64 = 500;
const MAX_FILES: usize = 4;
/// So many datasets are tried for one example.
const MAX_TRIES: usize = 4;
/// An example reads no more values than this, and draws no larger picture.
const MAX_VALUES: u64 = 1 << 22;
const MAX_COMMAND: usize = 48;

struct Candidate {
    /// From the directory that holds `.h5fs`.
    path: Vec<Vec<u8>>,
    shape: Vec<u64>,
    class: Class,
    has_attributes: bool,
}

/// What follows the dataset's name, if an example suits that dataset.
type Ending = fn(&Candidate) -> Option<String>;

/// Each example's program, ending and purpose.
const EXAMPLES: [(&str, Ending, &str); 9] = [
    ("cat", |_| Some(".info".into()), "all about a dataset"),
    ("ls", |it| it.has_attributes.then(|| ".attrs/".into()), "its attributes"),
    ("cat", |it| it.is_one_string().then(String::new), "a string is just text"),
    ("cat", |it| Some(it.corner()? + ".csv"), "a slice, as text"),
    ("cat", |it| Some(it.corner()? + ".decoded.json"), "what it means"),
    ("ls -l", |it| it.is_numbers().then(|| ".npy".into()), "for numpy.load"),
    ("ls -l", |it| Some(it.frame()? + ".viridis.png"), "a picture"),
    ("ls", |it| matches!(it.class, Class::Compound(_)).then(|| ".fields/".into()), "a file for each column"),
    ("ls -l", |it| Some(it.corner()? + ".parquet"), "for DuckDB or pandas"),
];

impl Candidate {
    fn is_one_string(&self) -> bool {
        self.shape.is_empty() && matches!(self.class, Class::Text { .. } | Class::VarText)
    }

    fn is_numbers(&self) -> bool {
        matches!(self.class, Class::Integer { .. } | Class::Float { .. })
    }

    /// A slice of a few values.
    fn corner(&self) -> Option<String> {
        match self.shape.len() {
            _ if self.shape.contains(&0) => None,
            0 => None,
            1 => Some("@:5".into()),
            rank => Some(format!("@{}:3,:5", "0,".repeat(rank - 2))),
        }
    }

    /// A slice of the last two axes, or nothing for an array that has no more.
    fn frame(&self) -> Option<String> {
        let (outer, inner) = self.shape.split_at(self.shape.len().saturating_sub(2));
        let is_drawn = self.is_numbers() && (2..=MAX_VALUES).contains(&element_count(inner));
        is_drawn.then(|| {
            if outer.is_empty() { String::new() } else { format!("@{}", vec!["0"; outer.len()].join(",")) }
        })
    }

    /// The path as one word for a shell.
    fn quoted(&self) -> Option<String> {
        let path = String::from_utf8(self.path.join(&b'/')).ok()?;
        let path = if path.starts_with('-') { format!("./{path}") } else { path };
        shlex::try_quote(&path).ok().map(String::from)
    }
}

/// The help's text. Datasets that cannot be read are skipped, so this fails only if it is cancelled.
pub fn text(scope: Scope, top: Option<&Arc<dyn Directory>>) -> Result<String> {
    let mut lines = vec![
        ("cat .tree".to_owned(), "all that is here"),
        ("head .index.tsv".to_owned(), "the same as a table, to grep"),
    ];
    if let Some(top) = top {
        let mut search = Search { candidates: Vec::new(), files: 0 };
        search.below(scope, top, Vec::new());
        let mut candidates = search.candidates;
        // The largest dataset is most likely what the file is about.
        candidates.sort_by_key(|it| (it.path.join(&b'/').len() > MAX_COMMAND, !element_count(&it.shape)));
        for (program, ending, purpose) in EXAMPLES {
            let suited = candidates.iter().filter_map(|it| Some((it, it.quoted()?, ending(it)?)));
            let working = suited.take(MAX_TRIES).find(|(it, _, ending)| {
                let mut path = it.path.clone();
                let ending = ending.trim_end_matches('/');
                path.last_mut().into_iter().for_each(|name| name.extend(ending.bytes()));
                try_out(scope, top, &path).is_ok()
            });
            lines.extend(working.map(|(_, name, ending)| (format!("{program} {name}{ending}"), purpose)));
        }
    }
    cancel::check()?;
    let width =
        lines.iter().map(|line| line.0.width()).filter(|&width| width <= MAX_COMMAND).max().unwrap_or(0);
    let mut text = INTRODUCTION.to_owned();
    for (command, purpose) in lines {
        let padding = width.saturating_sub(command.width());
        // Writing to a string cannot fail.
        let _ = writeln!(text, "  {command}{:padding$}  # {purpose}", "");
    }
    Ok(text + ENDING)
}

/// Runs `work` with a snapshot of the directory's own HDF5 file, if it is the root of one.
fn inside<T>(scope: Scope, directory: &dyn Directory, mut work: impl FnMut(Scope) -> Result<T>) -> Result<T> {
    match directory.volume() {
        Some(volume) => volume.visit(|snapshot| work(Scope { snapshot: Some(snapshot), ..scope })),
        None => work(scope),
    }
}

fn try_out(scope: Scope, directory: &Arc<dyn Directory>, path: &[Vec<u8>]) -> Result<()> {
    let Some((name, rest)) = path.split_first() else { return Ok(()) };
    if name.len() > super::MAX_NAME {
        return Err(Error::quiet(ErrorKind::NameTooLong));
    }
    inside(scope, &**directory, |scope| match directory.lookup(scope, name)? {
        Entry::Directory(below) => try_out(scope, &below, rest),
        entry => entry.as_file()?.open(scope)?.read(0, 1, &Cursor::default()).map(drop),
    })
}

struct Search {
    candidates: Vec<Candidate>,
    files: usize,
}

impl Search {
    /// Breadth first, so that the paths are short. What cannot be read is passed over.
    fn below(&mut self, scope: Scope, top: &Arc<dyn Directory>, path: Vec<Vec<u8>>) {
        let _ = inside(scope, &**top, |scope| {
            let mut pending = VecDeque::from([(top.clone(), path.clone())]);
            let mut left = MAX_ENTRIES;
            while let Some((directory, path)) = pending.pop_front().filter(|_| left > 0) {
                let Ok(listing) = directory.list(scope) else { continue };
                // Spend at most half of what is left on one directory, so that the others are searched too.
                for n in 0..listing.count().min(left.div_ceil(2)) {
                    cancel::check()?;
                    left -= 1;
                    for (name, entry) in listing.entries(scope, n).unwrap_or_default() {
                        if printable(&name).as_bytes() != name {
                            continue;
                        }
                        let path = [&path[..], &[name]].concat();
                        match entry {
                            Entry::Directory(below) if below.volume().is_none() => {
                                pending.push_back((below, path))
                            }
                            Entry::Directory(file) if self.files < MAX_FILES => {
                                let before = self.candidates.len();
                                self.below(scope, &file, path);
                                self.files += usize::from(self.candidates.len() > before);
                            }
                            Entry::File(_) => self.candidates.extend(candidate(scope, &entry, path)),
                            _ => {}
                        }
                    }
                    if self.files == MAX_FILES {
                        return Ok(());
                    }
                }
            }
            Ok(())
        });
    }
}

fn candidate(scope: Scope, entry: &Entry, mut path: Vec<Vec<u8>>) -> Option<Candidate> {
    let snapshot = scope.snapshot?;
    let id = match entry.role(scope).ok()? {
        Role::Dataset(object) => object.id,
        // With `-o list=`, a dataset is listed as one of its views.
        role => {
            let name = path.pop()?;
            let ending =
                scope.style.list.iter().map(|form| form.ending()).filter(|ending| name.ends_with(ending));
            path.push(name[..name.len() - ending.map(<[u8]>::len).max()?].to_vec());
            role.object()?
        }
    };
    let array = snapshot.dataset(id).ok()?.array();
    Some(Candidate {
        path,
        shape: view::full_shape(&*array),
        class: array.datatype().unfolded().1.class.clone(),
        has_attributes: snapshot.object(id).ok()?.attribute_names().is_ok_and(|names| !names.is_empty()),
    })
}

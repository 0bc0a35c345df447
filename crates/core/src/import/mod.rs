//! Files of other formats, as datasets and groups that are yet to be stored. `edit/import` stores them.
//!
//! An importer is one file here and a line in [`IMPORTERS`]. It looks at its [`Input`] until it knows the type
//! and the shape, and gives an [`Incoming`], whose parts are then read on all cores, a few megabytes at a time.

mod arrow;
mod cells;
mod columnar;
mod convert;
mod csv;
mod folder;
mod incoming;
mod input;
mod joined;
mod jsonl;
mod npy;
mod npz;
mod options;

mod parquet;
mod pixels;
mod plain;
mod png;
mod records;
#[cfg(test)]
mod tests;
mod tiff;
mod txt;

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

pub(crate) use convert::{converted, same_layout, with_wider_text};
pub(crate) use folder::names;
pub(crate) use incoming::{Form, Incoming};
pub use input::Input;
pub(crate) use joined::{concatenated, several};
pub use options::{HeaderRow, Options, Retyping, Unnamed};
pub(crate) use pixels::{changes_meaning, describes_image};

use crate::array::pipeline::{Emit, Producers};
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::model::Datatype;

/// The last argument is the type of the dataset that the values are appended to, if any. Text is parsed as
/// that type.
type Importer = fn(&Input, &Context, Option<&Datatype>) -> Result<Item>;

const IMPORTERS: &[(&str, Importer)] = &[
    ("csv", |input, context, wanted| csv::open(input, context, wanted, false)),
    ("tsv", |input, context, wanted| csv::open(input, context, wanted, true)),
    ("jsonl", jsonl::open),
    ("ndjson", jsonl::open),
    ("parquet", parquet::open),
    ("arrow", arrow::open),
    ("feather", arrow::open),
    ("tiff", tiff::open),
    ("tif", tiff::open),
    ("stk", tiff::open),
    ("png", png::open),
    ("npy", npy::open),
    ("npz", npz::open),
    ("txt", txt::open),
];

/// What an input becomes.
pub(crate) enum Item {
    Dataset(Incoming),
    /// Its members are opened one at a time, as they are stored.
    Group(Vec<(Vec<u8>, MemberOpener)>),
}

/// Opens a member of a group. The arguments are an [`Importer`]'s.
pub(crate) type MemberOpener = Box<dyn Fn(&Context, Option<&Datatype>) -> Result<Item>>;

/// Receives an import's progress and notes.
pub trait Report: Sync {
    fn begin(&self, _subject: &str, _bytes: u64) {}

    fn advance(&self, _bytes: u64) {}

    /// A choice that the user may not expect, such as leaving out a title.
    fn note(&self, text: &str);
}

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub options: &'a Options,
    pub report: &'a dyn Report,
    pub threads: usize,
    /// The HDF5 file that is written.
    pub destination: &'a Path,
}

/// An unlinked file, beside another if possible, as the system's temporary folder is often held in memory.
pub(crate) fn temporary_file(beside: &Path) -> Result<File> {
    Ok(tempfile::tempfile_in(beside.parent().unwrap_or(beside)).or_else(|_| tempfile::tempfile())?)
}

impl Context<'_> {
    /// Reads the parts of an input on all cores. See [`Producers::run`].
    fn in_parallel<T: Send>(
        &self,
        parts: u64,
        produce: impl Fn(u64, Emit<T>) -> Result<()> + Sync,
        consume: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let pipeline = Producers { producers: self.threads, capacity: self.threads };
        pipeline.run(parts, |part, emit| guarded(|| produce(part, emit)), consume)
    }

    /// The first pass over a table. `look` counts the rows of a part, and `merge` takes what else it has found.
    /// Returns the number of rows before each part, and in all.
    fn prescan<T: Send>(
        &self,
        parts: u64,
        look: impl Fn(u64) -> Result<(u64, T)> + Sync,
        mut merge: impl FnMut(u64, T) -> Result<()>,
    ) -> Result<(Vec<u64>, u64)> {
        let (mut starts, mut rows) = (vec![0; parts as usize], 0);
        let note = |(part, (count, found)): (u64, (u64, T))| {
            starts[part as usize] = count;
            merge(part, found)
        };
        self.in_parallel(parts, |part, emit| emit((part, look(part)?)), note)?;
        starts.iter_mut().for_each(|start| rows += std::mem::replace(start, rows));
        Ok((starts, rows))
    }

    fn note(&self, input: &Input, text: impl std::fmt::Display) {
        self.report.note(&format!("{input}: {text}"));
    }
}

pub fn suffixes() -> impl Iterator<Item = &'static str> {
    IMPORTERS.iter().map(|&(suffix, _)| suffix)
}

fn importer(suffix: &[u8]) -> Option<Importer> {
    IMPORTERS.iter().find(|(known, _)| suffix.eq_ignore_ascii_case(known.as_bytes())).map(|&(_, open)| open)
}

/// A file's name without its suffix, and the importer for that.
fn split(name: &[u8]) -> Option<(&[u8], Importer)> {
    let dot = memchr::memrchr(b'.', name)?;
    let stem = Some(&name[..dot]).filter(|stem| !matches!(*stem, b"" | b"." | b".."))?;
    Some((stem, importer(&name[dot + 1..])?))
}

/// The name of the object that a file becomes: its own without the suffix. `None` if the suffix has no
/// importer.
pub fn stem(name: &[u8]) -> Option<&[u8]> {
    split(name).map(|(stem, _)| stem)
}

/// Opens a folder, or a file by its suffix. A file with no importer is a plain file.
pub(crate) fn open(input: &Input, context: &Context, wanted: Option<&Datatype>) -> Result<Item> {
    if input.is_folder() {
        return folder::open(input, context, &[]);
    }
    let importer = match &input.format {
        Some(format) => importer(format.as_bytes()),
        None => split(input.name()).map(|(_, importer)| importer),
    };
    let open = || match importer.unwrap_or(plain::open)(input, context, wanted)? {
        Item::Dataset(incoming) => context.options.retyped(incoming).map(|it| Item::Dataset(it.of(input))),
        group => Ok(group),
    };
    guarded(open).map_err(|error| error.about(input))
}

/// For the errors of the libraries that parse a format.
fn damaged(error: impl std::fmt::Display) -> Error {
    Error::invalid(format!("it is damaged, cut off or of another format: {error}"))
}

fn too_large(what: &str, limit: u64) -> Error {
    Error::new(ErrorKind::TooLarge, format!("{what} is limited to {} MiB", limit >> 20))
}

/// Turns a panic into an error, as the libraries that parse other formats panic on some damaged files.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(damaged(text.unwrap_or("its reader gave up")))
    })
}

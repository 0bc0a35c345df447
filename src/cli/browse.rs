//! Opening the PATHs of one command, and saying what a mistyped one may have meant.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::logger::LogSink;
use super::options::Options;
use super::process::Reaper;
use super::spelling::{nearest, quoted};
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_core::location::{Location, folder_of};
use h5fs_core::{Consistency, DirEntry, Node, OpenOptions, Runtime};
use h5fs_store::source::remote::is_url;

/// The most names of a directory that are held at once. `.frames/` can have more than fit in memory.
pub const MAX_NAMES: usize = 1 << 20;
/// Names that any directory may have, and that no listing shows.
pub const HIDDEN: [&str; 7] = [".tree", ".index", ".index.tsv", ".info", ".attrs", ".zarr", ".h5fs"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LastLink {
    Follow,
    Keep,
}

pub struct Browser {
    options: OpenOptions,
    /// The root of the last file or folder, which the next PATH is likely to be in too.
    last: Option<(PathBuf, Node)>,
    pub threads: usize,
    runtime: Reaper,
}

impl Browser {
    /// Warnings go to standard error, unless the options name a log.
    pub fn with_log(options: Options) -> Result<Self> {
        options.start_log(LogSink::Stderr)?;
        Ok(Self::new(options))
    }

    /// A browser only reads, even if the options allow writing.
    pub fn new(options: Options) -> Self {
        let Options { vfs, runtime, .. } = options;
        let options = OpenOptions { consistency: Consistency::Shared(Arc::default()), ..vfs.open };
        Self { options, last: None, threads: runtime.threads, runtime: Reaper(Runtime::new(runtime)) }
    }

    /// For a command that reads one file and no more. The read may then continue in a new version with the same start.
    pub fn follow_changes(&mut self) {
        self.options.consistency = Consistency::Follow;
    }

    /// Whether an error may be due only to a `chmod` or a new hard link.
    pub fn is_worth_starting_over(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::Stale
            && matches!(&self.options.consistency, Consistency::Shared(versions) if versions.seem_unchanged())
    }

    /// Forgets all that has been read.
    pub fn start_over(&mut self) {
        (self.last, self.options.consistency) = (None, Consistency::Shared(Arc::default()));
    }

    /// An error names the path, and what may have been meant.
    pub fn find(&mut self, path: &OsStr, last_link: LastLink) -> Result<Node> {
        let location = Location::search(path, &self.runtime.0)?;
        let Location { source, inside, .. } = &location;
        if let Some((_, root)) = self.last.as_ref().filter(|last| last.0 == *source) {
            location.check_cut(root, &self.runtime.0)?;
            return walk(root.clone(), &location.path, inside.len(), last_link);
        }
        self.last = None;
        let (node, rest) = location.open(&self.options, &self.runtime.0).map_err(|error| {
            let meant = (!is_url(source) && !source.exists()).then(|| nearest_source(source, path));
            meant.flatten().map_or(error.clone(), |meant| suggest(error, &meant))
        })?;
        if node.parent().is_some() {
            return Ok(node);
        }
        self.last = (rest == inside).then(|| (source.clone(), node.clone()));
        walk(node, &location.path, rest.len(), last_link)
    }
}

/// A directory's first entries, as far as they can be read.
pub fn first_entries(directory: &Node) -> impl Iterator<Item = DirEntry> {
    directory.list().into_iter().flatten().map_while(Result::ok).take(MAX_NAMES)
}

/// Follows the last `inside` bytes of `path` from `root`.
fn walk(root: Node, path: &[u8], inside: usize, last_link: LastLink) -> Result<Node> {
    let mut at = root;
    let mut start = path.len() - inside;
    for name in path[start..].split(|&byte| byte == b'/') {
        let end = start + name.len();
        let about = |error: Error| error.about(lossy(&path[..end]));
        let next = at.child(name).map_err(|error| match (error.kind(), error.is_quiet()) {
            (ErrorKind::NotFound, true) => match nearest_name(&at, &lossy(name)) {
                Some(meant) => {
                    suggest(about(error), &format!("{}{meant}{}", lossy(&path[..start]), lossy(&path[end..])))
                }
                None => {
                    let directory = quoted(&lossy(if start == 0 { b"." } else { &path[..start] }));
                    Error::new(ErrorKind::NotFound, format!("{}; see `h5fs ls {directory}`", about(error)))
                }
            },
            _ => about(error),
        })?;
        let is_kept = end == path.len() && last_link == LastLink::Keep;
        at = if is_kept { next } else { next.follow().map_err(about)? };
        start = end + 1;
    }
    Ok(at)
}

fn suggest(error: Error, meant: &str) -> Error {
    Error::new(error.kind(), format!("{error}; did you mean {}?", quoted(meant)))
}

/// The name in a directory that is nearest to a mistyped one. Any slice and suffix stay as they were typed.
fn nearest_name(directory: &Node, typed: &str) -> Option<String> {
    let mut names: Vec<_> = first_entries(directory).map(|entry| lossy(&entry.name).into_owned()).collect();
    names.sort_unstable();
    names.extend(HIDDEN.map(String::from));
    let stems = typed.rmatch_indices(['.', '@']).map(|(end, _)| end).filter(|&end| end > 0);
    let mend = |end: usize| nearest(&typed[..end], &names).map(|name| format!("{name}{}", &typed[end..]));
    [typed.len()]
        .into_iter()
        .chain(stems)
        .filter_map(mend)
        .find(|meant| directory.child(meant.as_bytes()).is_ok())
}

/// `path`, with the nearest name in place of that of an absent file.
fn nearest_source(source: &Path, path: &OsStr) -> Option<String> {
    let rest = lossy(&path.as_bytes()[source.as_os_str().len()..]);
    let typed = source.file_name()?.to_string_lossy();
    // Other tools separate a file from an object by a colon, as in `data.h5:/entry`.
    if let Some((file, object)) = typed.split_once(':')
        && source.with_file_name(file).is_file()
    {
        let inside = format!("{}{rest}", object.trim_start_matches(':'));
        return Some(format!("{}/{}", source.with_file_name(file).display(), inside.trim_start_matches('/')));
    }
    let entries = folder_of(source).read_dir().ok()?.flatten();
    let name = nearest(&typed, entries.map(|entry| entry.file_name().to_string_lossy().into_owned()))?;
    (name != typed).then(|| format!("{}{rest}", source.with_file_name(name).display()))
}

//! Finding what a PATH stands for, in the file system that a mount of its file would show.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::location::{self, Location, is_hdf5};
use super::logger::Sink;
use super::options::Options;
use super::process::Reaper;
use super::spelling::{nearest, quoted};
use super::visit::Visit;
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_core::tree::Versions;
use h5fs_core::vfs::{self, Vfs};
use h5fs_core::volume::Access;
use h5fs_store::source::has_hdf5_suffix;
use h5fs_store::source::remote::is_url;

/// Names that any directory may have, and that no listing shows.
pub const HIDDEN: [&str; 7] = [".tree", ".index", ".index.tsv", ".info", ".attrs", ".zarr", ".h5fs"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LastLink {
    Follow,
    Keep,
}

pub struct Browser {
    options: vfs::Options,
    /// The root of the last file or folder, which the next PATH is likely to lie in too.
    last: Option<(PathBuf, Arc<Visit>)>,
    versions: Option<Arc<Versions>>,
    runtime: Reaper,
}

impl Browser {
    /// Warnings go to standard error, unless the options name a log.
    pub fn with_log(options: Options) -> Result<Self> {
        options.start_log(Sink::Stderr, false)?;
        Ok(Self::new(options))
    }

    /// A browser only reads, even if the options allow writing.
    pub fn new(options: Options) -> Self {
        let (mut options, runtime) = (options.vfs, Reaper::new(options.runtime));
        if options.source.access.writes() {
            options.source.access = Access::Read;
        }
        Self { options, last: None, versions: Some(Arc::default()), runtime }
    }

    /// For a command that reads one file and no more. Its text may then go on in a new version that starts alike.
    pub fn follow_changes(&mut self) {
        self.versions = None;
    }

    /// Whether an error may be due to no more than a `chmod` or a new hard link.
    pub fn is_worth_starting_over(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::Stale && self.versions.as_ref().is_some_and(|it| it.seem_unchanged())
    }

    /// Forgets all that has been read.
    pub fn start_over(&mut self) {
        (self.last, self.versions) = (None, Some(Arc::default()));
    }

    pub fn threads(&self) -> usize {
        self.runtime.0.engine().threads.count()
    }

    /// An error names the path, and what may have been meant.
    pub fn find(&mut self, path: &OsStr, last_link: LastLink) -> Result<Arc<Visit>> {
        let servers = &self.runtime.0.store().servers;
        let Location { source, inside } = Location::search(path, servers);
        if is_url(&source) {
            // What was cut from the URL's query may be the rest of a signature, until it is seen to name something.
            let unproven =
                inside.split(|&byte| byte == b'/').next().filter(|_| servers.secrets().is_signed(&source));
            let unproven = unproven.filter(|_| !path.as_bytes().ends_with(&inside));
            // The path is put together again from its parts, as the URL's query may have stood between them.
            let slash =
                if inside.is_empty() || source.as_os_str().as_bytes().ends_with(b"/") { "" } else { "/" };
            let path = [source.as_os_str().as_bytes(), slash.as_bytes(), &inside].concat();
            let root = self.open(&source).map_err(|error| error.about(source.display()))?;
            if let Some(Err(error)) = unproven.map(|name| root.step(name))
                && error.is_absent()
            {
                let cause = "nothing in it has the name after the slash in the URL's query; \
                             write a slash that is part of the signature as %2F";
                return Err(Error::new(ErrorKind::NotFound, cause).about(source.display()));
            }
            return walk(root, &path, inside.len(), last_link);
        }
        let error = match self.open(&source) {
            Ok(root) => return walk(root, path.as_bytes(), inside.len(), last_link),
            Err(error) => error,
        };
        // A folder shows more than its HDF5 files: other files, and views such as `.index.tsv`.
        let name = source.file_name().unwrap_or_default().as_bytes();
        let is_view = name.starts_with(b".") && source.symlink_metadata().is_err();
        if is_view && let Ok(root) = self.open(folder_of(&source)) {
            let inside = path.len() - (source.as_os_str().len() - name.len());
            return walk(root, path.as_bytes(), inside, last_link);
        }
        if source == path && source.is_file() && !has_hdf5_suffix(&source) && !is_hdf5(&source) {
            let real = source.canonicalize()?;
            return self.open(folder_of(&real))?.step(real.file_name().unwrap_or_default().as_bytes());
        }
        Err(match mended_source(&source, path) {
            Some(meant) if !source.exists() => suggest(error.about(source.display()), &meant),
            _ => error.about(source.display()),
        })
    }

    fn open(&mut self, source: &Path) -> Result<Arc<Visit>> {
        if let Some((_, root)) = self.last.as_ref().filter(|last| last.0 == source) {
            return Ok(root.clone());
        }
        self.last = None;
        let mut options = self.options.clone();
        options.source.path = location::absolute(source)?;
        let root =
            Visit::root(Arc::new(Vfs::new(options, &self.runtime.0)?.keeping_to(self.versions.clone())))?;
        self.last = Some((source.into(), root.clone()));
        Ok(root)
    }
}

/// The folder that holds `path`, which is `.` for a bare name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Follows the last `inside` bytes of `path` from `root`.
fn walk(root: Arc<Visit>, path: &[u8], inside: usize, last_link: LastLink) -> Result<Arc<Visit>> {
    let mut at = root;
    let mut start = path.len() - inside;
    for name in path[start..].split(|&byte| byte == b'/') {
        let end = start + name.len();
        let about = |error: Error| error.about(lossy(&path[..end]));
        let next = at.step(name).map_err(|error| match (error.kind(), error.is_quiet()) {
            (ErrorKind::NotFound, true) => match mended_name(&at, &lossy(name)) {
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
fn mended_name(directory: &Arc<Visit>, typed: &str) -> Option<String> {
    let listed = directory.list().ok()?.next().and_then(Result::ok).unwrap_or_default();
    let names: Vec<_> = listed.iter().map(|(name, _)| lossy(name)).chain(HIDDEN.map(Into::into)).collect();
    let stems = typed.rmatch_indices(['.', '@']).map(|(end, _)| end).filter(|&end| end > 0);
    let mend = |end: usize| nearest(&typed[..end], &names).map(|name| format!("{name}{}", &typed[end..]));
    [typed.len()]
        .into_iter()
        .chain(stems)
        .filter_map(mend)
        .find(|meant| directory.step(meant.as_bytes()).is_ok())
}

/// `path`, with the nearest name in place of that of an absent file.
fn mended_source(source: &Path, path: &OsStr) -> Option<String> {
    let rest = lossy(&path.as_bytes()[source.as_os_str().len()..]);
    let typed = source.file_name()?.to_string_lossy();
    // Other tools part a file from an object by a colon, as in `data.h5:/entry`.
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

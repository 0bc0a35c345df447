//! Opening a path, which may run on through an HDF5 file, as `runs/a.h5/entry/data@0.png` does.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::node::Node;
use crate::options::OpenOptions;
use crate::runtime::Runtime;
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_store::journal::Superblock;
use h5fs_store::source::{has_hdf5_suffix, remote};

impl Runtime {
    /// Opens an HDF5 file, a folder or a URL for reading. The path may run on inside a file, to any object or view, as
    /// in `runs/a.h5/entry/data@0.png`. Symlinks are followed. An error names the path, but no secret of a URL.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Node> {
        self.open_with(path, &OpenOptions::default())
    }

    /// As [`open`](Self::open), with options.
    pub fn open_with(&self, path: impl AsRef<Path>, options: &OpenOptions) -> Result<Node> {
        self.check_process()?;
        let path = self.store().servers.secrets().admit(path.as_ref().as_os_str())?;
        let location = Location::search(&path, self)?;
        let (node, inside) = location.open(options, self)?;
        let path = lossy(&location.path);
        if inside.is_empty() { Ok(node) } else { node.lookup(inside).map_err(|error| error.about(path)) }
    }
}

/// The folder that holds `path`, which is `.` for a bare name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Whether `path` is a local file with HDF5's signature.
pub fn is_hdf5(path: &Path) -> bool {
    path.is_file() && File::open(path).is_ok_and(|file| matches!(Superblock::find(&file), Ok(Some(_))))
}

/// A path, cut where it enters a file. A URL must have been [admitted](crate::Secrets::admit).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The file or folder, as it was typed. It need not exist.
    pub source: PathBuf,
    /// What follows it, with no slash in front. Empty for the file or folder itself.
    pub inside: Vec<u8>,
    /// The whole path, which ends with `inside`.
    pub path: Vec<u8>,
    /// Whether `inside` was cut from a URL's query.
    is_cut_from_query: bool,
}

impl Location {
    /// Cuts a path after its first name that is no folder. That name may be absent, as is a file that has
    /// yet to be made or the pattern of a set of files. A path of folders alone is not cut.
    ///
    /// A URL is cut by its suffixes alone, as this makes no request.
    pub fn split(path: &OsStr) -> Self {
        if remote::is_url(path.as_ref()) {
            return Self::of_url(path, remote::split_by_suffix(path.as_ref()));
        }
        let text = path.as_bytes();
        let start = |end: usize| Path::new(OsStr::from_bytes(&text[..end]));
        let mut ends = memchr::memchr_iter(b'/', text).chain([text.len()]).filter(|&end| end > 0);
        let mut end = ends.find(|&end| !start(end).is_dir()).unwrap_or(text.len());
        // In `typo/new.h5/x` the absent name is a folder, so the cut moves on to the name with an HDF5
        // suffix.
        if start(end).symlink_metadata().is_err() && !has_hdf5_suffix(start(end)) {
            end = ends.find(|&end| has_hdf5_suffix(start(end))).unwrap_or(end);
        }
        let inside = text[end..].iter().copied().skip_while(|&byte| byte == b'/').collect();
        Self { source: start(end).into(), inside, path: text.into(), is_cut_from_query: false }
    }

    /// As [`split`](Self::split), but a URL's server is asked.
    pub fn search(path: &OsStr, runtime: &Runtime) -> Result<Self> {
        runtime.check_process()?;
        Ok(match remote::is_url(path.as_ref()) {
            true => Self::of_url(path, remote::split(&runtime.store().servers, path.as_ref())),
            false => Self::split(path),
        })
    }

    /// The path is put together again from its parts, as the URL's query may have stood between them.
    fn of_url(typed: &OsStr, (source, inside): (PathBuf, Vec<u8>)) -> Self {
        let start = source.as_os_str().as_bytes();
        let slash = if inside.is_empty() || start.ends_with(b"/") { "" } else { "/" };
        let path = [start, slash.as_bytes(), &inside].concat();
        Self { is_cut_from_query: !typed.as_bytes().ends_with(&inside), source, inside, path }
    }

    /// Opens the source. Returns a node, and the end of the path that is still to be looked up from there.
    pub fn open(&self, options: &OpenOptions, runtime: &Runtime) -> Result<(Node, &[u8])> {
        let Self { source, inside, path, .. } = self;
        let open = |source: &Path| Node::root(source, options, runtime);
        let error = match open(source) {
            Ok(root) => return self.check_cut(&root, runtime).map(|()| (root, &inside[..])),
            Err(error) if remote::is_url(source) => return Err(error.about(source.display())),
            Err(error) => error.about(source.display()),
        };
        // A folder shows more than its HDF5 files: views such as `.index.tsv`, and other files.
        let name = source.file_name().unwrap_or_default().as_bytes();
        let is_view = name.starts_with(b".") && source.symlink_metadata().is_err();
        if is_view && let Ok(root) = open(folder_of(source)) {
            return Ok((root, &path[source.as_os_str().len() - name.len()..]));
        }
        if inside.is_empty() && source.is_file() && !has_hdf5_suffix(source) && !is_hdf5(source) {
            let real = source.canonicalize()?;
            let name = real.file_name().unwrap_or_default().as_bytes();
            return Ok((open(folder_of(&real))?.child(name)?, b""));
        }
        Err(error)
    }

    /// What was cut from a signed URL's query may be the rest of the signature. Unless it names something in `root`,
    /// this fails without quoting it.
    pub fn check_cut(&self, root: &Node, runtime: &Runtime) -> Result<()> {
        runtime.check_process()?;
        let first = self.inside.split(|&byte| byte == b'/').next().unwrap_or_default();
        let may_be_secret =
            self.is_cut_from_query && runtime.store().servers.secrets().is_signed(&self.source);
        if may_be_secret && root.child(first).is_err_and(|error| error.is_absent()) {
            let cause = "nothing in it has the name after the slash in the URL's query; \
                         write a slash that is part of the signature as %2F";
            return Err(Error::new(ErrorKind::NotFound, cause).about(self.source.display()));
        }
        Ok(())
    }
}

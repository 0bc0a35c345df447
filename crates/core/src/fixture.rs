//! A file that Python makes, that a test changes or reads without a mount, and that Python then judges.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::sync::LazyLock;

use crate::runtime::{self, Runtime};
use crate::vfs::{Creation, Expect, FileKind, Inode, OpenRequest, Options, Vfs, WriteOrigin};
use crate::volume::Access;
use h5fs_base::error::{ErrorKind, Result};
use h5fs_base::sync::Mutex;

/// Importing these libraries takes seconds, so it is done once. Each script runs in a fork, whose exit closes its files.
const SERVER: &str = "
import gc, json, os, sys, traceback
import h5py, netCDF4, numpy as np, pyarrow as pa, pyarrow.parquet as pq, tables, zarr
gc.freeze()
for line in sys.stdin:
    folder, script = json.loads(line)
    if os.fork() == 0:
        os.chdir(folder)
        try:
            exec(script, globals())
            failure = ''
        except BaseException:
            failure = traceback.format_exc()
        print(json.dumps(failure), flush=True)
        os._exit(0)
    if os.wait()[1]:
        print(json.dumps('it crashed'), flush=True)
";

static PYTHON: LazyLock<Mutex<(ChildStdin, BufReader<ChildStdout>)>> = LazyLock::new(|| {
    let mut command = Command::new(h5fs_testing::python("import sys; print(sys.executable)", &[]).trim());
    #[expect(clippy::zombie_processes, reason = "it runs until the tests exit and so close its input")]
    let child = command
        .args(["-W", "ignore", "-c", SERVER])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    Mutex::new((child.stdin.unwrap(), BufReader::new(child.stdout.unwrap())))
});

/// Runs `script` with `file` opened by the expression `opener`, and fails if it raises an exception.
fn python(folder: &Path, opener: &str, script: &str) {
    let lines: Vec<&str> = script.lines().map(str::trim).collect();
    let script = format!("with {opener} as file:\n  {}\n  pass", lines.join("\n  "));
    let (mut python, mut reply) = (PYTHON.lock(), String::new());
    writeln!(python.0, "{}", serde_json::json!([folder, script])).unwrap();
    python.1.read_line(&mut reply).unwrap();
    let failure: String = serde_json::from_str(&reply).expect("Python replies");
    assert!(failure.is_empty(), "{script}\n{failure}");
}

/// A Python library, by its function that opens a file.
#[derive(Clone, Copy)]
pub struct Library(&'static str);

pub const H5PY: Library = Library("h5py.File");
pub const NETCDF: Library = Library("netCDF4.Dataset");
pub const PYTABLES: Library = Library("tables.open_file");

const BY: Creation = Creation { thread: 0, mode: 0o666, umask: 0o022 };

pub struct Fixture {
    vfs: Vfs,
    library: Library,
    folder: tempfile::TempDir,
}

impl Fixture {
    /// `script` fills the new `file`. It has one statement to a line, and runs in the fixture's folder.
    pub fn new(library: Library, access: Access, script: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        python(folder.path(), &format!("{}('file.h5', 'w')", library.0), script);
        let options = Options { path: folder.path().join("file.h5"), access, ..Default::default() };
        let runtime = Runtime::new(runtime::Settings { cache: 1 << 20, threads: 2, ..Default::default() });
        Self { vfs: Vfs::new(options, &runtime).unwrap(), library, folder }
    }

    /// Closes the file, and has the library that made it run `script` on it.
    pub fn check(self, script: &str) {
        // This repeats the errors of refused writes, which the tests have seen.
        let _ = self.vfs.close();
        python(self.folder.path(), &format!("{}('file.h5', 'r')", self.library.0), script);
    }

    pub fn beside(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn find(&self, path: &str) -> Result<Inode> {
        let mut names = path.split('/').filter(|name| !name.is_empty());
        names.try_fold(Inode::ROOT, |at, name| Ok(self.vfs.lookup(at, name.as_bytes(), 0)?.inode))
    }

    fn split<'a>(&self, path: &'a str) -> (Inode, &'a [u8]) {
        let (directory, name) = path.rsplit_once('/').unwrap_or(("", path));
        (self.find(directory).unwrap(), name.as_bytes())
    }

    pub fn read(&self, path: &str) -> Result<Vec<u8>> {
        let handle = self.vfs.open(self.find(path)?, OpenRequest::default())?.handle;
        let pieces = self.vfs.read(handle, 0, 1 << 20, true);
        self.vfs.release(handle);
        Ok(pieces?.iter().flat_map(|piece| piece.to_vec()).collect())
    }

    /// The names in a directory, each with its kind.
    pub fn list(&self, path: &str) -> Vec<(String, FileKind)> {
        let (handle, mut names) = (self.vfs.open_directory(self.find(path).unwrap()).unwrap(), Vec::new());
        let listed = self.vfs.read_directory(handle, 0, true, |entry| {
            names.push((String::from_utf8(entry.name.to_vec()).unwrap(), entry.stat.kind));
            true
        });
        listed.unwrap();
        self.vfs.release_directory(handle);
        names.split_off(2)
    }

    /// Writes as the shell's `>` does.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
        // An import is applied at `close` only if its opener is known.
        let opening =
            OpenRequest { write: true, truncate: true, thread: std::process::id(), ..OpenRequest::default() };
        let (directory, name) = self.split(path);
        let handle = match self.find(path) {
            Ok(inode) => self.vfs.open(inode, opening)?.handle,
            Err(_) => self.vfs.create(directory, name, opening, BY)?.1.handle,
        };
        let written = self.vfs.write(handle, 0, content.as_ref(), WriteOrigin::default());
        let closed = self.vfs.flush(handle, 0);
        self.vfs.release(handle);
        written.and(closed)
    }

    pub fn set_attribute(&self, path: &str, name: &str, value: &str) -> Result<()> {
        let name = format!("user.{name}");
        self.vfs.set_xattr(self.find(path)?, name.as_bytes(), value.as_bytes(), Expect::Anything, 0)
    }

    pub fn remove_attribute(&self, path: &str, name: &str) -> Result<()> {
        self.vfs.remove_xattr(self.find(path)?, format!("user.{name}").as_bytes())
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.vfs.rename(self.split(from), self.split(to), true, 0)
    }

    pub fn remove(&self, path: &str) -> Result<()> {
        let (directory, name) = self.split(path);
        self.vfs.unlink(directory, name, 0)
    }

    /// The bits of an entry's mode that the files behind it allow.
    pub fn mode_mask(&self, path: &str) -> u32 {
        self.vfs.stat(self.find(path).unwrap()).unwrap().measures.access.mask(u32::MAX)
    }
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(outcome: Result<T>, kind: ErrorKind, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{:?}: {error}", error.kind());
}

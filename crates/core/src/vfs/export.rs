//! Reading for the commands that mount nothing. They read each file once, from start to end, so they need no
//! handles. Each export is of one version of its sources, and [`Versions`] extends that to a whole command.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::nodes::Node;
use super::{Inode, Vfs};
use crate::array::{Cursor, is_plain};
use crate::tree::{self, Entry, Provenance, Role, Scope, Versions};
use crate::view::{self, Content, Format, Sink};
use crate::volume::Pin;
use h5fs_base::cancel;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::geometry::element_count;
use h5fs_base::model::Class;
use h5fs_base::read_access::ReadAccess;
use h5fs_store::source::Stamp;

/// The bytes asked for at a time: what the kernel would ask for in a mount.
const READ_SIZE: u64 = 1 << 20;
/// Looking for holes takes a list of all chunks, which does not pay for less than this.
const MIN_SPARSE: u64 = 16 << 20;

/// A file that is ready to be read.
pub struct Export<'a> {
    pub provenance: Provenance,
    vfs: &'a Vfs,
    node: Arc<Node>,
    body: Body,
    cursor: Cursor,
    /// A local file that is not HDF5, with its stamp before it was opened.
    passed: Option<(PathBuf, Option<Stamp>)>,
    _pin: Option<Pin>,
}

enum Body {
    Content(Arc<dyn Content>),
    /// Printed as it is read, without the pass that would measure it. It has at least so many bytes.
    Text(u64),
}

/// What a file's bytes are, as far as its name does not say.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// A file of a folder, or a plain file inside HDF5.
    Ordinary,
    /// One string, one opaque value or a list of bytes, which may well be the content of a file.
    Blob,
    /// Any other array, in this format.
    Array(Format),
    /// A view that is no array, such as `.info`.
    Other,
}

/// What it takes to copy a directory.
pub struct DirectoryFacts {
    pub access: ReadAccess,
    pub is_in_hdf5: bool,
    /// Whether it is part of a Zarr store, whose readers take an absent file for fill values.
    pub is_zarr: bool,
}

fn access_of(scope: Scope, entry: &Entry) -> Result<ReadAccess> {
    let local = entry.local_path().map(ReadAccess::of).unwrap_or_default();
    Ok(local.and(tree::read_access(scope, &entry.depends_on())?))
}

impl Vfs {
    /// With versions, a request fails with ESTALE if it would read a second version of any file.
    pub fn keeping_to(mut self, versions: Option<Arc<Versions>>) -> Self {
        self.0.style.versions = versions;
        self
    }

    fn with_entry<T>(&self, inode: Inode, ask: impl Fn(Scope, &Entry) -> Result<T>) -> Result<T> {
        let node = self.node(inode)?;
        self.reading(&node, |scope| ask(scope, &self.entry(scope, &node)?))
    }

    /// A file, or the `.tree` of a directory, down to `max_depth`.
    pub fn export(&self, inode: Inode, max_depth: Option<usize>) -> Result<Export<'_>> {
        let node = self.node(inode)?;
        let pin = node.home.as_ref().map(|home| home.volume.pin());
        let (body, provenance, passed) = self.with_entry(inode, |scope, entry| {
            let entry = &if let Entry::Directory(_) = entry {
                tree::tree_of(scope, entry, max_depth)?
            } else {
                entry.clone()
            };
            let (file, passed) =
                (entry.as_file()?, entry.local_path().map(|path| (path.to_owned(), Stamp::at(path))));
            if let (Some(versions), Some((path, Some(stamp)))) = (&self.style.versions, &passed) {
                versions.admit_stamp(path, *stamp, false)?;
            }
            let (body, provenance) = match (file.text(scope)?, entry.role(scope)?.array()) {
                (Some(_), Some((recipe, format))) => {
                    let count = element_count(recipe.array(scope)?.shape());
                    let is_each_printed = count > 1 && format != Format::Mtx;
                    (Body::Text(if is_each_printed { count } else { 0 }), Provenance::default())
                }
                _ => file.export(scope).map(|(content, provenance)| (Body::Content(content), provenance))?,
            };
            let access = provenance.access.and(access_of(scope, entry)?);
            Ok((body, Provenance { access, ..provenance }, passed))
        })?;
        Ok(Export { provenance, vfs: self, node, body, cursor: Cursor::default(), passed, _pin: pin })
    }

    /// A file's size. Unlike `stat`, this fails for a file that cannot be measured.
    pub fn exact_size(&self, inode: Inode) -> Result<u64> {
        self.with_entry(inode, |scope, entry| {
            let file = entry.as_file()?;
            file.size(scope)?.map_or_else(|| Ok(file.open(scope)?.size()), Ok)
        })
    }

    pub fn form(&self, inode: Inode) -> Result<Form> {
        self.with_entry(inode, |scope, entry| {
            let role = entry.role(scope)?;
            let Some((recipe, format)) = role.array() else {
                return Ok(match role {
                    Role::Attribute(..) => Form::Blob,
                    _ if scope.snapshot.is_none() && !entry.as_file()?.may_rest_on_anything() => {
                        Form::Ordinary
                    }
                    _ => Form::Other,
                });
            };
            if matches!(role, Role::Dataset(_)) && is_plain(&*scope.snapshot()?.dataset(recipe.object)?) {
                return Ok(Form::Ordinary);
            }
            let array = recipe.array(scope)?;
            let is_blob = match (&array.datatype().class, array.shape()) {
                (Class::Text { .. } | Class::VarText | Class::Opaque { .. }, [] | [1]) => true,
                (Class::Sequence(base), []) => base.size == 1,
                (_, shape) => shape.len() == 1 && array.datatype().size == 1,
            };
            Ok(if is_blob && format == Format::Raw { Form::Blob } else { Form::Array(format) })
        })
    }

    /// Whether a file's bytes are the binary form of numbers, which mean nothing as text.
    pub fn is_raw_numbers(&self, inode: Inode) -> Result<bool> {
        self.with_entry(inode, |scope, entry| {
            let role = entry.role(scope)?;
            let Some((recipe, Format::Raw)) = role.array() else { return Ok(false) };
            if matches!(role, Role::Dataset(_)) && is_plain(&*scope.snapshot()?.dataset(recipe.object)?) {
                return Ok(false);
            }
            Ok(view::is_raw_numbers(&*recipe.array(scope)?))
        })
    }

    /// Whether the entry is a link of a group, and no view.
    pub fn is_object(&self, inode: Inode) -> Result<bool> {
        self.with_entry(inode, |scope, entry| {
            Ok(matches!(
                entry.role(scope)?,
                Role::Group(_) | Role::Dataset(_) | Role::Datatype(_) | Role::Link
            ))
        })
    }

    pub fn directory_facts(&self, inode: Inode) -> Result<DirectoryFacts> {
        self.with_entry(inode, |scope, entry| {
            let (is_in_hdf5, is_zarr) = (scope.snapshot.is_some(), entry.as_directory()?.is_zarr());
            Ok(DirectoryFacts { access: access_of(scope, entry)?, is_in_hdf5, is_zarr })
        })
    }

    /// See [`Directory::least_size`](tree::Directory::least_size).
    pub fn least_size(&self, inode: Inode) -> Result<Option<u64>> {
        self.with_entry(inode, |scope, entry| entry.as_directory()?.least_size(scope))
    }
}

impl Export<'_> {
    /// `None` for text that has yet to be printed.
    pub fn size(&self) -> Option<u64> {
        match &self.body {
            Body::Content(content) => Some(content.size()),
            Body::Text(_) => None,
        }
    }

    pub fn least_size(&self) -> u64 {
        match &self.body {
            Body::Content(content) => content.size(),
            Body::Text(least) => *least,
        }
    }

    /// The ranges that hold data, in order. All else is zeros. The list ends early once they pass `most` bytes.
    /// `None` unless the file has holes.
    pub fn extents(&self, most: u64) -> Result<Option<Vec<Range<u64>>>> {
        let Body::Content(content) = &self.body else { return Ok(None) };
        if content.size() < MIN_SPARSE {
            return Ok(None);
        }
        self.vfs.reading(&self.node, |_| {
            let (mut extents, mut total) = (Vec::<Range<u64>>::new(), 0);
            content.for_each_extent(&mut |extent| {
                total += extent.end - extent.start;
                match extents.last_mut() {
                    Some(last) if last.end == extent.start => last.end = extent.end,
                    _ => extents.push(extent),
                }
                total <= most
            })?;
            Ok((total < content.size()).then_some(extents))
        })
    }

    /// Gives `out` all the bytes, in order.
    pub fn read(&self, out: Sink) -> Result<()> {
        let Body::Text(_) = self.body else { return self.read_range(0..self.least_size(), out) };
        let mut given = Given::default();
        self.vfs.reading(&self.node, |scope| {
            let text = self.vfs.entry(scope, &self.node)?.as_file()?.text(scope)?.ok_or_else(changed)?;
            let mut again = Given::default();
            text.stream(&mut |bytes| given.pass_on(&mut again, bytes, out))?;
            if again.len < given.len { Err(changed()) } else { Ok(()) }
        })
    }

    /// Reads within the [`size`](Self::size).
    pub fn read_range(&self, mut range: Range<u64>, out: Sink) -> Result<()> {
        let Body::Content(content) = &self.body else {
            return Err(Error::quiet(ErrorKind::Os(libc::ESPIPE)));
        };
        while !range.is_empty() {
            cancel::check()?;
            let (start, len) = (range.start, READ_SIZE.min(range.end - range.start) as usize);
            for piece in self.vfs.reading(&self.node, |_| content.read(start, len, &self.cursor))? {
                out(&piece)?;
                range.start += piece.len() as u64;
            }
            if range.start == start {
                break;
            }
        }
        let is_unchanged = self.passed.as_ref().is_none_or(|(path, stamp)| Stamp::at(path) == *stamp);
        if is_unchanged && range.is_empty() { Ok(()) } else { Err(changed()) }
    }
}

/// The text that has gone out so far. A request is run again if its file changes, and may then go on only if
/// it begins with the same bytes.
#[derive(Default)]
struct Given {
    len: u64,
    checksum: crc32fast::Hasher,
}

impl Given {
    /// Sends `out` the part of `bytes` that no earlier run has sent. `again` tracks what the present run has printed.
    /// Fails if the present run differs from what was sent.
    fn pass_on(&mut self, again: &mut Self, bytes: &[u8], out: Sink) -> Result<()> {
        let (old, new) = bytes.split_at((self.len - again.len).min(bytes.len() as u64) as usize);
        again.add(old);
        if again.len < self.len {
            return Ok(());
        }
        if again.checksum.clone().finalize() != self.checksum.clone().finalize() {
            return Err(changed());
        }
        again.add(new);
        self.len = again.len;
        self.checksum = again.checksum.clone();
        out(new)
    }

    fn add(&mut self, bytes: &[u8]) {
        self.len += bytes.len() as u64;
        self.checksum.update(bytes);
    }
}

fn changed() -> Error {
    Error::new(ErrorKind::Stale, "the file changed while it was being read")
}

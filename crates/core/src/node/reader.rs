//! A node's bytes: at any offset, or from start to end, for which text need not be measured first.

use std::ops::Range;
use std::path::PathBuf;

use super::describe::access_of;
use super::walk::{Node, OpenContent};
use crate::array::{Cursor, MAX_FILE_SIZE};
use crate::tree::{self, Entry, Provenance, Scope};
use crate::view::{ByteSink, Format};
use crate::volume::Pin;
use h5fs_base::cancel;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::geometry::element_count;
use h5fs_base::platform::fork::ProcessLocal;
use h5fs_store::source::Stamp;

/// The bytes asked for at a time: what the kernel would ask for in a mount.
const READ_SIZE: u64 = 1 << 20;
/// Looking for holes takes a list of all chunks, which does not pay for less than this.
const MIN_SPARSE: u64 = 16 << 20;

/// A file that is ready to be read from start to end.
///
/// ```
/// # let _folder = h5fs_testing::enter_example();
/// let runtime = h5fs_core::Runtime::new(Default::default());
/// let mut csv = Vec::<u8>::new();
/// runtime.open("data.h5/scan/image.csv")?.reader()?.read(&mut |bytes| Ok(csv.extend(bytes)))?;
/// assert_eq!(csv, b"0,1,2\r\n3,4,5\r\n");
/// # h5fs_core::Result::Ok(())
/// ```
pub struct Reader {
    /// Who may read its bytes, and whether they have an error marker in place of some part.
    pub provenance: Provenance,
    body: ProcessLocal<Body>,
    passthrough: PassthroughStamp,
    node: Node,
}

enum Body {
    Content(OpenContent),
    /// Printed as it is read, without the pass that would measure it.
    Text {
        least_size: u64,
        _pin: Option<Pin>,
    },
}

/// A local file that is not HDF5, with its stamp before it was read.
struct PassthroughStamp(Option<(PathBuf, Option<Stamp>)>);

impl PassthroughStamp {
    /// Records the stamp. Fails if another version of the file has been read.
    fn admit(scope: Scope, entry: &Entry) -> Result<Self> {
        let passthrough = entry.local_path().map(|path| (path.to_owned(), Stamp::at(path)));
        if let (Some(versions), Some((path, Some(stamp)))) = (&scope.style.versions, &passthrough) {
            versions.admit_stamp(path, *stamp, false)?;
        }
        Ok(Self(passthrough))
    }

    fn check_unchanged(&self) -> Result<()> {
        let is_same = self.0.as_ref().is_none_or(|(path, stamp)| Stamp::at(path) == *stamp);
        if is_same { Ok(()) } else { Err(changed()) }
    }
}

impl Node {
    /// The number of bytes in a file. For text, the first call takes a pass over the data.
    pub fn size(&self) -> Result<u64> {
        match self.0.get()?.known_size {
            Some(MAX_FILE_SIZE) => {
                Err(Error::new(ErrorKind::TooLarge, "its size is past what Linux can express"))
            }
            known => known.map_or_else(|| Ok(self.opened()?.content.size()), Ok),
        }
    }

    /// The size of a file, if it is known without reading the data. It is cut to 2^63 - 1.
    pub fn known_size(&self) -> Option<u64> {
        self.0.known_size
    }

    /// Fills `out` with a file's bytes from `offset` on. Returns their number, which is smaller only at the end.
    pub fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<usize> {
        let passthrough = self.with_entry(PassthroughStamp::admit)?;
        let (opened, mut len) = (self.opened()?, 0);
        let end = offset.saturating_add(out.len() as u64).min(opened.content.size());
        self.read_range(opened, offset..end, &mut |bytes| {
            out[len..][..bytes.len()].copy_from_slice(bytes);
            len += bytes.len();
            Ok(())
        })?;
        passthrough.check_unchanged().map(|()| len)
    }

    /// Prepares to read all of a file.
    pub fn reader(&self) -> Result<Reader> {
        self.with_entry(|scope, entry| self.reader_of(scope, entry))
    }

    /// Prepares to read a directory's `.tree`, which goes down at most `max_depth` levels.
    pub fn tree(&self, max_depth: Option<usize>) -> Result<Reader> {
        self.with_entry(|scope, entry| {
            entry.as_directory()?;
            self.reader_of(scope, &tree::tree_of(scope, entry, max_depth)?)
        })
    }

    fn reader_of(&self, scope: Scope, entry: &Entry) -> Result<Reader> {
        let (file, passthrough, _pin) =
            (entry.as_file()?, PassthroughStamp::admit(scope, entry)?, self.pin());
        let (body, mut provenance) = match (file.text(scope)?, entry.role(scope)?.array()) {
            (Some(_), Some((recipe, format))) => {
                let count = element_count(recipe.array(scope)?.shape());
                let least_size = if count > 1 && format != Format::Mtx { count } else { 0 };
                (Body::Text { least_size, _pin }, Provenance::default())
            }
            _ => {
                let (content, provenance) = file.export(scope)?;
                (Body::Content(OpenContent { content, cursor: Cursor::default(), _pin }), provenance)
            }
        };
        provenance.access = provenance.access.and(access_of(scope, entry)?);
        Ok(Reader { provenance, body: ProcessLocal::new(body), passthrough, node: self.clone() })
    }

    fn opened(&self) -> Result<&OpenContent> {
        self.0.opened.get_or_load(|| {
            let content = self.with_entry(|scope, entry| entry.as_file()?.open(scope))?;
            if self.known_size().is_some_and(|size| size != content.size()) {
                return Err(changed());
            }
            Ok(OpenContent { content, cursor: Cursor::default(), _pin: self.pin() })
        })
    }

    fn read_range(&self, opened: &OpenContent, mut range: Range<u64>, out: ByteSink) -> Result<()> {
        while !range.is_empty() {
            cancel::check()?;
            let (start, len) = (range.start, READ_SIZE.min(range.end - range.start) as usize);
            for piece in self.reading(|_| opened.content.read(start, len, &opened.cursor))? {
                out(&piece)?;
                range.start += piece.len() as u64;
            }
            if range.start == start {
                return Err(changed());
            }
        }
        Ok(())
    }
}

impl Reader {
    /// The number of bytes. `None` for text that has yet to be printed.
    pub fn size(&self) -> Option<u64> {
        matches!(*self.body, Body::Content(_)).then(|| self.least_size())
    }

    /// The fewest bytes that there can be.
    pub fn least_size(&self) -> u64 {
        match &*self.body {
            Body::Content(opened) => opened.content.size(),
            Body::Text { least_size, .. } => *least_size,
        }
    }

    /// The ranges that hold data, in order. All else is zeros. The list ends early once they pass `most` bytes.
    /// `None` unless the file is large and has holes.
    pub fn extents(&self, most: u64) -> Result<Option<Vec<Range<u64>>>> {
        let Body::Content(OpenContent { content, .. }) = self.body.get()? else { return Ok(None) };
        if content.size() < MIN_SPARSE {
            return Ok(None);
        }
        self.node.reading(|_| {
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

    /// Gives `out` all the bytes, in order. An error from `out` ends the reading.
    pub fn read(&self, out: ByteSink) -> Result<()> {
        if let Some(size) = self.size() {
            return self.read_range(0..size, out);
        }
        // The request is run again if its file has changed, even after an error. One from `out` must outlast that.
        let (mut given, mut refusal) = (Given::default(), None::<Error>);
        self.node.with_entry(|scope, entry| {
            refusal.clone().map_or(Ok(()), Err)?;
            let out = &mut |bytes: &[u8]| out(bytes).inspect_err(|error| refusal = Some(error.clone()));
            let text = entry.as_file()?.text(scope)?.ok_or_else(changed)?;
            let mut again = Given::default();
            text.stream(&mut |bytes| given.pass_on(&mut again, bytes, out))?;
            if again.len < given.len { Err(changed()) } else { Ok(()) }
        })
    }

    /// As [`read`](Self::read), for one of the [`extents`](Self::extents) or any other range within the size.
    pub fn read_range(&self, range: Range<u64>, out: ByteSink) -> Result<()> {
        self.passthrough.check_unchanged()?;
        match self.body.get()? {
            Body::Content(opened) if range.end <= opened.content.size() => {
                self.node.read_range(opened, range, out).and_then(|()| self.passthrough.check_unchanged())
            }
            _ => Err(Error::invalid("the range does not lie within a known size")),
        }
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
    fn pass_on(&mut self, again: &mut Self, bytes: &[u8], out: ByteSink) -> Result<()> {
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

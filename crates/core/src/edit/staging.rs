//! New content, gathered in an unlinked temporary file until it is known to be whole.

use std::cell::Cell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::typed_numbers::RawNumbers;
use crate::array::Cursor;
use crate::tree::{self, Details, Entry, EntryOps, ImportKind, Role, Scope};
use crate::view::{Content, Format, NpyHeader};
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::model::Manifest;

const BLOCK: usize = 4 << 20;

/// The revision of a file that staged content was copied from, or that applying it last produced.
#[derive(Clone, Copy)]
pub struct Basis {
    /// See [`Editor::revision`](super::Editor::revision).
    pub revision: u64,
    /// The staged length at that time.
    pub len: u64,
}

pub struct Staging {
    /// What the content is to replace or to become.
    pub goal: Role,
    /// Whether the goal is an attribute that was just created, and so takes its type from the value.
    pub is_new_attribute: bool,
    /// Whether the content was copied from another value, so that its line endings are kept as they are.
    pub is_copy: bool,
    /// Whether it holds only lines to append, without the old content before them.
    pub is_addition: bool,
    /// The index of the element at which an addition starts.
    first: Cell<u64>,
    /// `None` if the content is all new, so that it does not matter what others have written meanwhile.
    pub basis: Option<Basis>,
    pub raw_numbers: Option<RawNumbers>,
    /// The manifest of a copy from another mount.
    pub manifest: Option<Manifest>,
    /// The xattrs that were set before there was an object to hold them.
    pub xattrs: Vec<(Vec<u8>, Vec<u8>)>,
    file: Arc<File>,
    len: Arc<AtomicU64>,
    limit: u64,
    /// For a `.npy` whose header is not complete yet, the number of bytes written so far.
    header_so_far: Option<u64>,
    /// The first write that failed. The content is wrong from then on, whatever follows.
    failure: Option<Error>,
    pending: bool,
    written: bool,
    was_applied: bool,
}

impl Staging {
    /// `limit` is the most bytes that the goal could take, so that a write past it fails at once rather than
    /// at `close`.
    pub fn new(goal: Role, file: File, limit: u64) -> Self {
        let is_npy = matches!(goal, Role::Import(_, _, ImportKind::Npy) | Role::Array(_, Format::Npy));
        Self {
            goal,
            is_new_attribute: false,
            is_copy: false,
            is_addition: false,
            first: Cell::new(0),
            basis: None,
            raw_numbers: None,
            manifest: None,
            xattrs: Vec::new(),
            file: file.into(),
            len: Arc::default(),
            limit,
            header_so_far: is_npy.then_some(0),
            failure: None,
            pending: true,
            written: false,
            was_applied: false,
        }
    }

    /// The entry that represents a new `.npy` until it is applied.
    pub fn arriving(&self) -> Entry {
        Entry::file(Arriving { goal: self.goal.clone(), len: self.len.clone() })
    }

    pub fn len(&self) -> u64 {
        self.len.load(Relaxed)
    }

    /// Whether it has changed since it was last applied.
    pub fn is_pending(&self) -> bool {
        self.pending
    }

    /// Whether the file has been truncated to nothing and not yet written to.
    pub fn is_untouched(&self) -> bool {
        !self.written && self.len() == 0
    }

    /// The index of the element at which the content starts, in an array that has `count` now: 0 unless it is
    /// an addition. An addition that is applied again replaces what it added before, as its last line may
    /// have been incomplete then.
    pub fn first(&self, count: u64) -> u64 {
        if self.is_new_addition() {
            self.first.set(count);
        }
        self.first.get()
    }

    /// Whether it is an addition, of which nothing has been applied.
    pub fn is_new_addition(&self) -> bool {
        self.is_addition && !self.was_applied
    }

    /// Whether it is for an array's `.csv`, `.tsv` or `.json`.
    pub fn is_text_of_array(&self) -> bool {
        matches!(self.goal, Role::Array(_, Format::Csv | Format::Tsv | Format::Json))
    }

    pub fn ends_with_newline(&self) -> bool {
        self.read(self.len().saturating_sub(1), 1).is_ok_and(|last| last == b"\n")
    }

    /// Whether it is a file in `.import/`.
    pub fn is_import(&self) -> bool {
        matches!(self.goal, Role::Import(_, _, ImportKind::Imported(_)))
    }

    pub fn file(&self) -> Result<&Arc<File>> {
        self.failure.clone().map_or(Ok(&self.file), Err)
    }

    pub fn fail(&mut self, error: Error) -> Error {
        self.failure.get_or_insert(error).clone()
    }

    /// Whether the attribute exists only because its file was created.
    pub fn is_placeholder_attribute(&self) -> bool {
        self.is_new_attribute && !self.was_applied
    }

    pub fn applied(&mut self) {
        (self.pending, self.was_applied) = (false, true);
    }

    pub fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.len().saturating_sub(offset).min(len as u64) as usize];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    pub fn npy_header(&self) -> Result<Option<NpyHeader>> {
        NpyHeader::parse(&self.read(0, NpyHeader::MAX_LEN)?)
    }

    pub fn write(&mut self, offset: u64, data: &[u8]) -> Result<()> {
        let end = offset + data.len() as u64;
        if let (false, Some(raw)) = (std::mem::replace(&mut self.written, true), self.raw_numbers) {
            // The program gets the error at once, so no data loss is reported. Whatever it writes next fails too.
            raw.check(data).map_err(|error| {
                self.pending = false;
                self.fail(error)
            })?;
        }
        self.change(end, |staging| {
            staging.file.write_all_at(data, offset)?;
            staging.len.fetch_max(end, Relaxed);
            // The header is parsed as soon as it is whole, so that gigabytes of pickled objects are refused
            // at their first block.
            if staging.header_so_far == Some(offset) {
                staging.header_so_far =
                    NpyHeader::parse(&staging.read(0, NpyHeader::MAX_LEN.min(end as usize))?)?
                        .is_none()
                        .then_some(end);
            }
            Ok(())
        })
    }

    pub fn resize(&mut self, len: u64) -> Result<()> {
        self.change(len, |staging| Ok(staging.file.set_len(len).map(|()| staging.len.store(len, Relaxed))?))
    }

    fn change(&mut self, end: u64, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.was_applied && self.is_import() {
            return Err(Error::refused("it has been imported already, when it seemed to be closed for good"));
        }
        self.file()?;
        self.pending = true;
        let outcome = match end > self.limit {
            true => Err(Error::new(
                ErrorKind::TooLarge,
                format!("the new content is larger than the {} bytes that fit", self.limit),
            )),
            false => change(self),
        };
        outcome.map_err(|error| self.fail(error))
    }

    /// Appends what another staging file holds from `start` on.
    pub fn append_from(&mut self, other: &Self, start: u64) -> Result<()> {
        other.file()?;
        (start..other.len())
            .step_by(BLOCK)
            .try_for_each(|offset| self.write(self.len(), &other.read(offset, BLOCK)?))
    }

    /// Copies in up to `most` bytes from the start of `content`.
    pub fn fill_from(&mut self, content: &dyn Content, most: u64) -> Result<()> {
        let (cursor, end) = (Cursor::default(), content.size().min(most));
        for offset in (0..end).step_by(BLOCK) {
            for piece in content.read(offset, BLOCK.min((end - offset) as usize), &cursor)? {
                self.write(self.len(), &piece)?;
            }
        }
        Ok(())
    }
}

/// The entry for a file in `.import/` once it has been imported.
pub fn imported(goal: Role) -> Entry {
    Entry::file(Arriving { goal, len: Arc::default() })
}

/// A file that is being imported. It shows its size so far, but only its writer sees its bytes.
struct Arriving {
    goal: Role,
    len: Arc<AtomicU64>,
}

impl EntryOps for Arriving {
    fn role(&self, _: Scope) -> Result<Role> {
        Ok(self.goal.clone())
    }

    fn details(&self, scope: Scope) -> Result<Details> {
        Ok(Details { is_settled: false, ..Details::of_objects(scope, &[])? })
    }
}

impl tree::File for Arriving {
    fn size(&self, _: Scope) -> Result<Option<u64>> {
        Ok(Some(self.len.load(Relaxed)))
    }

    fn open(&self, _: Scope) -> Result<Arc<dyn Content>> {
        Ok(Arc::new(Vec::new()))
    }
}

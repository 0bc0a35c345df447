//! Writing within a dataset, and growing it by whole rows.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::{Session, Vfs, plain};
use crate::array::Dataset;
use crate::error::{Error, Result};
use crate::geometry::element_count;
use crate::vfs::nodes::Node;
use crate::vfs::tree::Target;
use crate::volume::Snapshot;

/// The part of a row that lies past the dataset's end. It joins the dataset when the row's end is written.
pub struct Tail {
    file: File,
    /// What has been written, counted from the start of the row.
    parts: Vec<Range<u64>>,
}

impl Tail {
    fn end(&self) -> u64 {
        self.parts.iter().map(|part| part.end).max().unwrap_or(0)
    }

    fn write(&mut self, offset: u64, data: &[u8]) -> Result<()> {
        self.file.write_all_at(data, offset)?;
        match self.parts.last_mut() {
            Some(last) if last.end == offset => last.end += data.len() as u64,
            _ => self.parts.push(offset..offset + data.len() as u64),
        }
        Ok(())
    }

    fn replay(&self, mut write: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        const BLOCK: u64 = 4 << 20;
        for part in &self.parts {
            for offset in part.clone().step_by(BLOCK as usize) {
                let mut block = vec![0; BLOCK.min(part.end - offset) as usize];
                self.file.read_exact_at(&mut block, offset)?;
                write(offset, &block)?;
            }
        }
        Ok(())
    }
}

pub fn partial_row() -> Error {
    Error::invalid("what was appended ends in the middle of a row")
}

/// A dataset as rows along its first axis, of `size` units each: bytes, or lines of text.
pub struct Rows {
    pub shape: Vec<u64>,
    pub size: u64,
    most: u64,
}

impl Rows {
    pub fn of(dataset: &Dataset, units_per_element: u64) -> Self {
        let (shape, most) = dataset.space().map_or((vec![0], 0), |space| {
            let most = space.maxshape.first().map_or(1, |most| most.unwrap_or(u64::MAX));
            (space.shape, most)
        });
        let size = element_count(shape.get(1..).unwrap_or_default()).saturating_mul(units_per_element);
        Self { shape, size, most }
    }

    pub fn in_bytes(dataset: &Dataset) -> Self {
        Self::of(dataset, dataset.handle().datatype().size as u64)
    }

    pub fn total(&self) -> u64 {
        self.shape.first().unwrap_or(&1).saturating_mul(self.size)
    }

    /// The units that `maxshape` has room for.
    pub fn capacity(&self) -> u64 {
        self.most.saturating_mul(self.size).min(i64::MAX as u64)
    }

    pub fn check_room(&self, units: u64) -> Result<()> {
        match units <= self.capacity() {
            true => Ok(()),
            false => Err(Error::new(libc::EFBIG, "its maxshape leaves no room to grow that far")),
        }
    }

    /// The shape that has the whole rows in `units`.
    pub fn shape_for(&self, units: u64) -> Vec<u64> {
        let mut shape = self.shape.clone();
        if let (Some(first), Some(rows)) = (shape.first_mut(), units.checked_div(self.size)) {
            *first = rows;
        }
        shape
    }
}

impl Vfs {
    /// Appends if there is no offset.
    pub(super) fn write_in_place(
        &self,
        snapshot: &Snapshot,
        session: &mut Session,
        target: &Target,
        offset: Option<u64>,
        data: &[u8],
    ) -> Result<()> {
        let id = target.object().ok_or(Error::quiet(libc::EBADF))?;
        let content = self.render(snapshot, target)?;
        let size = content.size();
        let offset = offset.unwrap_or_else(|| size + session.tails.get(&id).map_or(0, Tail::end));
        let end = offset.saturating_add(data.len() as u64);
        if end <= size {
            snapshot.edit_data(id)?;
            return content.write(offset, data);
        }
        if !matches!(target, Target::Dataset(_)) {
            return Err(Error::new(libc::EFBIG, "a view cannot grow"));
        }
        let rows = Rows::in_bytes(&*snapshot.dataset(id)?);
        rows.check_room(end)?;
        let whole = end / rows.size * rows.size;
        let (inside, beyond) = data.split_at(whole.saturating_sub(offset) as usize);
        if whole > size || !inside.is_empty() {
            self.grow(snapshot, session, target, whole, (offset, inside))?;
        }
        if beyond.is_empty() {
            return Ok(());
        }
        let tail = match session.tails.remove(&id) {
            Some(tail) => tail,
            None => Tail { file: self.temporary_file()?, parts: Vec::new() },
        };
        session.tails.entry(id).or_insert(tail).write(end - whole - beyond.len() as u64, beyond)
    }

    /// Gives a dataset `size` bytes, which are whole rows, and writes `data`. If that fails it is as it was.
    fn grow(
        &self,
        snapshot: &Snapshot,
        session: &mut Session,
        target: &Target,
        size: u64,
        data: (u64, &[u8]),
    ) -> Result<()> {
        let id = target.object().ok_or(Error::quiet(libc::EBADF))?;
        let dataset = snapshot.edit_data(id)?;
        let rows = Rows::in_bytes(&dataset);
        if size == rows.total() {
            return self.render(snapshot, target)?.write(data.0, data.1);
        }
        dataset.resize(&rows.shape_for(size))?;
        let written = self.render(snapshot, target).and_then(|content| {
            if let Some(tail) = session.tails.get(&id) {
                tail.replay(|offset, block| content.write(rows.total() + offset, block))?;
            }
            if data.1.is_empty() { Ok(()) } else { content.write(data.0, data.1) }
        });
        match written {
            Ok(()) => drop(session.tails.remove(&id)),
            Err(_) => dataset.resize(&rows.shape)?,
        }
        written
    }

    /// Only a plain file is made smaller in this way.
    pub(super) fn resize_in_place(
        &self,
        snapshot: &Snapshot,
        session: &mut Session,
        target: &Target,
        size: u64,
    ) -> Result<()> {
        let Target::Dataset(object) = target else {
            return if size == self.render(snapshot, target)?.size() {
                Ok(())
            } else {
                Err(Error::new(libc::EFBIG, "a view cannot grow"))
            };
        };
        let dataset = snapshot.dataset(object.id)?;
        let rows = Rows::in_bytes(&dataset);
        if plain::is_plain(&dataset) {
            return snapshot.edit_data(object.id)?.resize(&[size]);
        }
        if size == rows.total() {
            return Ok(());
        }
        rows.check_room(size)?;
        if !size.is_multiple_of(rows.size) {
            return Err(Error::invalid(format!("{size} bytes are not whole rows of {} bytes", rows.size)));
        }
        self.grow(snapshot, session, target, size, (0, &[]))
    }

    pub(super) fn drop_tail(&self, snapshot: &Snapshot, session: &mut Session, node: &Node, target: &Target) {
        if let Target::Dataset(object) = target
            && session.tails.remove(&object.id).is_some()
        {
            self.report_loss(snapshot, node, &partial_row().about("part of a row was dropped"));
        }
    }
}

//! Copying the bytes that are not HDF5's: the user block before its data, and the trailer after it.

use std::ops::Range;

use super::draft::Draft;
use super::transfer::BATCH;
use crate::catalog::File;
use h5fs_base::error::Result;
use h5fs_store::source::Disk;

pub fn copy_user_block(original: &File, draft: &Draft) -> Result<()> {
    let disk = original.first_disk();
    copy(disk, 0..disk.superblock().map_or(0, |superblock| superblock.offset), draft, 0)
}

/// Call this once the draft has all its HDF5 data.
pub fn copy_trailer(original: &File, draft: &Draft) -> Result<()> {
    let Some((disk, superblock)) = original.disk().zip(original.first_disk().superblock()) else {
        return Ok(());
    };
    let trailer = superblock.trailer(disk.len(), |offset, out| disk.read(offset, out))?;
    copy(disk, trailer.clone(), draft, draft.extend(trailer.end - trailer.start)?)
}

fn copy(disk: &Disk, range: Range<u64>, draft: &Draft, to: u64) -> Result<()> {
    range.clone().step_by(BATCH as usize).try_for_each(|offset| {
        let mut piece = vec![0; BATCH.min(range.end - offset) as usize];
        disk.read(offset, &mut piece)?;
        draft.write_sparsely(to + (offset - range.start), &piece)
    })
}

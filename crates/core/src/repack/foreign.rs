//! Copying the bytes that are not HDF5's: the user block before its data, and the trailer after it.

use std::ops::Range;

use super::draft::Draft;
use super::transfer::BATCH;
use crate::catalog::CatalogFile;
use h5fs_base::error::Result;
use h5fs_store::source::VfdFile;

pub fn copy_user_block(original: &CatalogFile, draft: &Draft) -> Result<()> {
    let vfd = original.first_vfd();
    copy(vfd, 0..vfd.superblock().map_or(0, |superblock| superblock.offset), draft, 0)
}

/// Call this once the draft has all its HDF5 data.
pub fn copy_trailer(original: &CatalogFile, draft: &Draft) -> Result<()> {
    let Some((vfd, superblock)) = original.vfd().zip(original.first_vfd().superblock()) else {
        return Ok(());
    };
    let trailer = superblock.trailer(vfd.len(), |offset, out| vfd.read(offset, out))?;
    copy(vfd, trailer.clone(), draft, draft.extend(trailer.end - trailer.start)?)
}

fn copy(vfd: &VfdFile, range: Range<u64>, draft: &Draft, to: u64) -> Result<()> {
    range.clone().step_by(BATCH as usize).try_for_each(|offset| {
        let mut piece = vec![0; BATCH.min(range.end - offset) as usize];
        vfd.read(offset, &mut piece)?;
        draft.write_sparsely(to + (offset - range.start), &piece)
    })
}

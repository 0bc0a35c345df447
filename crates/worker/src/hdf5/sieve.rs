//! Serves small reads that follow each other closely from one larger read, as for a column of an array.

use h5fs_base::error::Result;
use h5fs_store::source::VfdFile;

/// Reads this small, and this close together, are cheaper to cut from a block than to make one by one.
const NEAR: u64 = 4096;
const BLOCK: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct Sieve {
    start: u64,
    block: Vec<u8>,
    last_end: Option<u64>,
}

impl Sieve {
    /// The file must not have changed since the last call.
    pub fn read(&mut self, vfd: &VfdFile, offset: u64, out: &mut [u8]) -> Result<()> {
        let len = out.len() as u64;
        let end = offset.saturating_add(len);
        let gap = self.last_end.replace(end).and_then(|last_end| offset.checked_sub(last_end));
        if offset < self.start || end > self.start + self.block.len() as u64 {
            if len >= NEAR || gap.is_none_or(|gap| gap >= NEAR) || end > vfd.len() {
                return vfd.read(offset, out);
            }
            self.start = offset;
            self.block.resize(BLOCK.min(vfd.len() - offset) as usize, 0);
            vfd.read(offset, &mut self.block).inspect_err(|_| self.block.clear())?;
        }
        out.copy_from_slice(&self.block[(offset - self.start) as usize..][..out.len()]);
        Ok(())
    }
}

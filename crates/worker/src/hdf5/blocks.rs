//! Serves libhdf5's small reads of metadata from a few blocks. Headers, names and index nodes lie close together,
//! and each read of the disk takes two system calls.

use h5fs_base::error::Result;
use h5fs_store::source::Disk;

const BLOCK: u64 = 8 << 10;
const KEPT: usize = 4;

/// The cached blocks, each with its offset. The one used last comes first.
#[derive(Default)]
pub(super) struct Blocks(Vec<(u64, Vec<u8>)>);

impl Blocks {
    /// The file must not have changed since the last call.
    pub fn read(&mut self, disk: &Disk, offset: u64, out: &mut [u8]) -> Result<()> {
        let end = offset.saturating_add(out.len() as u64);
        let known =
            self.0.iter().position(|(start, bytes)| *start <= offset && end <= start + bytes.len() as u64);
        let index = match known {
            Some(index) => index,
            None if out.len() as u64 > BLOCK / 2 || end > disk.len() => return disk.read(offset, out),
            None => {
                let start = offset - offset % (BLOCK / 2);
                let mut bytes = vec![0; BLOCK.min(disk.len() - start) as usize];
                // A bad sector nearby must not fail this read.
                if disk.read(start, &mut bytes).is_err() {
                    return disk.read(offset, out);
                }
                self.0.truncate(KEPT - 1);
                self.0.push((start, bytes));
                self.0.len() - 1
            }
        };
        self.0[..=index].rotate_right(1);
        let (start, bytes) = &self.0[0];
        out.copy_from_slice(&bytes[(offset - start) as usize..][..out.len()]);
        Ok(())
    }
}

//! Finds a file's superblock and reads the few fields that matter before libhdf5 opens the file.

use serde::{Deserialize, Serialize};

use super::Storage;
use crate::error::Result;

pub const SIGNATURE: [u8; 8] = *b"\x89HDF\r\n\x1a\n";
/// The superblock version of a file in mid-commit. No HDF5 library accepts it.
pub const MARKED: u8 = 0xff;

const WRITE_ACCESS: u8 = 0x01;
const SWMR_WRITE_ACCESS: u8 = 0x04;
/// Reaches past the fourth address of a version 1 superblock with 32-byte addresses.
const FIELDS_LEN: u64 = 28 + 4 * 32;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Superblock {
    /// The size of the user block.
    pub offset: u64,
    /// The file carries the marker of a commit that was not finished.
    pub interrupted: bool,
    pub open_for_write: bool,
    pub swmr: bool,
    /// The size that the file claims to have, user block included.
    pub end_of_file: Option<u64>,
    /// The name in the driver information block of versions 0 and 1, such as `NCSAfami` or `NCSAmult`.
    pub driver: Option<[u8; 8]>,
    /// Whether it has an extension, which is where any unusual handling of free space is recorded.
    pub extended: bool,
    /// Whether addresses and lengths have 8 bytes each, as in nearly every file.
    pub eight_byte_numbers: bool,
}

impl Superblock {
    /// Looks where libhdf5 does: at 0, 512, 1024 and so on. Fields that are cut off or make no sense are
    /// left at their defaults, for libhdf5 to refuse.
    pub fn find(storage: &impl Storage) -> Result<Option<Self>> {
        Self::find_with(storage.size()?, |offset, out| Ok(storage.load(offset, out)?))
    }

    /// As [`find`](Self::find), in `size` bytes that `load` reads.
    pub fn find_with(size: u64, load: impl Fn(u64, &mut [u8]) -> Result<()>) -> Result<Option<Self>> {
        for offset in [0].into_iter().chain((9..63).map(|power| 1 << power)).take_while(|&at| at < size) {
            let mut bytes = vec![0; FIELDS_LEN.min(size - offset) as usize];
            load(offset, &mut bytes)?;
            if !bytes.starts_with(&SIGNATURE) {
                continue;
            }
            let mut found = Self { offset, ..Self::default() };
            let driver_block = found.read_fields(&bytes);
            if let Some(block) = driver_block.filter(|block| size.saturating_sub(*block) >= 16) {
                load(block + 8, found.driver.insert([0; 8]))?;
            }
            return Ok(Some(found));
        }
        Ok(None)
    }

    /// Whether a writer has the file open, or crashed. The size in the superblock is then out of date.
    pub fn is_flagged(&self) -> bool {
        self.open_for_write || self.swmr
    }

    /// Returns where in the file the driver information block is, if there is one.
    fn read_fields(&mut self, bytes: &[u8]) -> Option<u64> {
        let version = *bytes.get(8)?;
        self.interrupted = version == MARKED;
        // Earlier versions have the flags too, but libhdf5 ignores them and old writers left them set.
        if version == 3 {
            let flags = *bytes.get(11)?;
            self.open_for_write = flags & WRITE_ACCESS != 0;
            self.swmr = flags & SWMR_WRITE_ACCESS != 0;
        }
        let (width_at, addresses_at) = match version {
            0 => (13, 24),
            1 => (13, 28),
            2 | 3 => (9, 12),
            _ => return None,
        };
        let width = usize::from(*bytes.get(width_at).filter(|width| [2, 4, 8, 16, 32].contains(*width))?);
        let address = |index: usize| decode_address(bytes.get(addresses_at + index * width..)?.get(..width)?);
        self.eight_byte_numbers = bytes.get(width_at..width_at + 2) == Some(&[8, 8]);
        self.extended = address(1).is_some();
        // The stored end counts from the stored base, which is stale if a user block was added afterwards.
        self.end_of_file = address(2)?.checked_sub(address(0)?)?.checked_add(self.offset);
        if version < 2 { address(3)?.checked_add(self.offset) } else { None }
    }
}

fn decode_address(bytes: &[u8]) -> Option<u64> {
    if bytes.iter().all(|&byte| byte == 0xff) {
        return None;
    }
    bytes.iter().rev().try_fold(0u64, |value, &byte| Some(value.checked_mul(256)? | u64::from(byte)))
}

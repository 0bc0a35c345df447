//! Finds a file's superblock and reads the few fields that matter before libhdf5 opens the file.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Storage, trailer};
use h5fs_base::error::Result;

pub const SIGNATURE: [u8; 8] = *b"\x89HDF\r\n\x1a\n";
/// The superblock version of a file in mid-commit. No HDF5 library accepts it.
pub const MARKED: u8 = 0xff;

const WRITE_ACCESS: u8 = 0x01;
/// Set by HDF5 1.6 and older, which also left `WRITE_ACCESS` set for good.
const FILE_OK: u8 = 0x02;
const SWMR_WRITE_ACCESS: u8 = 0x04;
/// Reaches past the fourth address of a version 1 superblock with 32-byte addresses.
const FIELDS_LEN: u64 = 28 + 4 * 32;
/// Some files end in a few newlines or NULs, as those that went through a text tool. A tar ends in 1,024 or more.
const MAX_PADDING: u64 = 511;
/// Where a tar has its magic, and what that is.
const TAR_MAGIC: (u64, &[u8; 5]) = (257, b"ustar");

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Superblock {
    /// The size of the user block.
    pub offset: u64,
    /// Whether bytes were put before the file after libhdf5 last wrote it, as `h5jam` and `tar` both do.
    pub is_moved: bool,
    /// The file carries the marker of a commit that was not finished.
    pub interrupted: bool,
    /// libhdf5 sets `WRITE_ACCESS` here as soon as it has locked a file for writing, and clears it last. h5fs's own
    /// writing sets nothing, as each commit leaves a consistent file.
    pub status: u8,
    /// The flags that libhdf5 heeds, which are those of version 3.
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
    /// The superblock of an HDF5 file. `None` for any other file, even an archive that has HDF5 files inside.
    pub fn find(storage: &impl Storage) -> Result<Option<Self>> {
        Self::find_with(storage.size()?, |offset, out| Ok(storage.load(offset, out)?))
    }

    /// As [`find`](Self::find), in `size` bytes that `load` reads.
    pub fn find_with(size: u64, load: impl Fn(u64, &mut [u8]) -> Result<()>) -> Result<Option<Self>> {
        match Self::first(size, &load)? {
            Some(found) if found.offset > 0 && !found.follows_user_block(size, &load)? => Ok(None),
            found => Ok(found),
        }
    }

    /// Looks where libhdf5 does: at 0, 512, 1024 and so on. Fields that are cut off or make no sense are
    /// left at their defaults, for libhdf5 to refuse.
    pub fn first(size: u64, load: impl Fn(u64, &mut [u8]) -> Result<()>) -> Result<Option<Self>> {
        for offset in [0].into_iter().chain((9..63).map(|power| 1 << power)).take_while(|&at| at < size) {
            let mut bytes = vec![0; FIELDS_LEN.min(size - offset) as usize];
            load(offset, &mut bytes)?;
            if !bytes.starts_with(&SIGNATURE) {
                continue;
            }
            let mut found = Self { offset, is_moved: offset > 0, ..Self::default() };
            let driver_block = found.read_fields(&bytes);
            if let Some(block) = driver_block.filter(|block| size.saturating_sub(*block) >= 16) {
                load(block + 8, found.driver.insert([0; 8]))?;
            }
            return Ok(Some(found));
        }
        Ok(None)
    }

    /// Whether what precedes the superblock is a user block. Nothing follows a file that was given one afterwards,
    /// whereas an archive goes on after its member. A tar's member may seem not to have moved, if it once had a user
    /// block as long as the tar's header.
    fn follows_user_block(&self, size: u64, load: impl Fn(u64, &mut [u8]) -> Result<()>) -> Result<bool> {
        if self.end_of_file == Some(size) {
            return Ok(true);
        }
        let mut magic = [0; TAR_MAGIC.1.len()];
        load(TAR_MAGIC.0, &mut magic)?;
        let is_tar = magic == *TAR_MAGIC.1;
        if !is_tar && !self.is_moved {
            return Ok(true);
        }
        let Some(end) = self.end_of_file else { return Ok(self.interrupted && !is_tar) };
        let rest = trailer::find(end.min(size)..size, MAX_PADDING, &load)?;
        if is_tar {
            // A user block may hold a tar. Then only h5fs's own uncommitted bytes may follow the file.
            return Ok(end < size && rest.is_empty());
        }
        if rest.end - rest.start > MAX_PADDING {
            return Ok(false);
        }
        let mut padding = vec![0; (rest.end - rest.start) as usize];
        load(rest.start, &mut padding)?;
        Ok(padding.iter().all(|byte| b"\0\r\n".contains(byte)))
    }

    /// The range of the bytes that another program has put after the HDF5 data, in a file of `size` bytes. Anything
    /// beyond them is h5fs's own, and was never committed.
    pub fn trailer(&self, size: u64, load: impl Fn(u64, &mut [u8]) -> Result<()>) -> Result<Range<u64>> {
        // The end that is claimed says nothing if a SWMR writer has the file, or if it is one of a set.
        let end = self.end_of_file.filter(|_| !self.swmr && self.driver.is_none());
        trailer::find(end.map_or(size, |end| end.min(size))..size, trailer::MAX_TRAILER, load)
    }

    /// Whether a writer has the file open, or crashed. The size in the superblock is then out of date.
    pub fn is_flagged(&self) -> bool {
        self.open_for_write || self.swmr
    }

    /// Whether a writer without SWMR may be at work. If this is false, none is.
    pub fn may_have_writer(&self) -> bool {
        self.status & WRITE_ACCESS != 0 && !self.swmr
    }

    /// Whether it was made by a library so old that [`may_have_writer`](Self::may_have_writer) holds as a rule.
    pub fn is_always_flagged(&self) -> bool {
        self.status & FILE_OK != 0
    }

    /// Returns where in the file the driver information block is, if there is one.
    fn read_fields(&mut self, bytes: &[u8]) -> Option<u64> {
        let version = *bytes.get(8)?;
        self.interrupted = version == MARKED;
        let (width_at, status_at, addresses_at) = match version {
            0 => (13, 20, 24),
            1 => (13, 20, 28),
            2 | 3 => (9, 11, 12),
            _ => return None,
        };
        self.status = *bytes.get(status_at)?;
        self.open_for_write = version == 3 && self.status & WRITE_ACCESS != 0;
        self.swmr = version == 3 && self.status & SWMR_WRITE_ACCESS != 0;
        let width = usize::from(*bytes.get(width_at).filter(|width| [2, 4, 8, 16, 32].contains(*width))?);
        let address = |index: usize| decode_address(bytes.get(addresses_at + index * width..)?.get(..width)?);
        self.eight_byte_numbers = bytes.get(width_at..width_at + 2) == Some(&[8, 8]);
        self.extended = address(1).is_some();
        self.is_moved &= address(0) != Some(self.offset);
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

//! The marker that replaces the start of the superblock during a commit, and points to the log.

use super::superblock::{MARKED, SIGNATURE};
use h5fs_base::error::{Error, Result};

const FORMAT_VERSION: u8 = 1;
/// Tells someone with a hex dump whose marker this is.
const TAG: &[u8; 6] = b"h5fs\0\0";

pub const HEAD_LEN: u64 = 48;
/// The first bytes of the superblock, or the marker in their place. They are within one sector.
pub type SuperblockHead = [u8; HEAD_LEN as usize];

#[derive(Clone, Copy, Debug)]
pub struct Marker {
    /// Where the superblock is. This follows from where the marker is found, and is not stored.
    pub offset: u64,
    pub log_offset: u64,
    pub log_len: u64,
    /// The size of the file once the commit is finished.
    pub file_len: u64,
    pub log_checksum: u32,
}

impl Marker {
    pub fn encode(&self) -> SuperblockHead {
        let mut head = [0; HEAD_LEN as usize];
        head[..8].copy_from_slice(&SIGNATURE);
        head[8..10].copy_from_slice(&[MARKED, FORMAT_VERSION]);
        head[10..16].copy_from_slice(TAG);
        head[16..24].copy_from_slice(&self.log_offset.to_le_bytes());
        head[24..32].copy_from_slice(&self.log_len.to_le_bytes());
        head[32..40].copy_from_slice(&self.file_len.to_le_bytes());
        head[40..44].copy_from_slice(&self.log_checksum.to_le_bytes());
        let checksum = crc32fast::hash(&head[..44]);
        head[44..].copy_from_slice(&checksum.to_le_bytes());
        head
    }

    pub fn decode(offset: u64, head: &SuperblockHead) -> Result<Self> {
        if head[10..16] != *TAG {
            return Err(Error::io("the superblock is damaged: it has version 255, but no marker of h5fs"));
        }
        let version = head[9];
        if version > FORMAT_VERSION {
            return Err(Error::io(format!(
                "the commit log has format version {version}, which needs a newer h5fs"
            )));
        }
        let marker = Self {
            offset,
            log_offset: u64::from_le_bytes(field(head, 16)),
            log_len: u64::from_le_bytes(field(head, 24)),
            file_len: u64::from_le_bytes(field(head, 32)),
            log_checksum: u32::from_le_bytes(field(head, 40)),
        };
        if marker.encode() != *head {
            return Err(Error::io("the commit marker is damaged: its checksum is wrong"));
        }
        Ok(marker)
    }
}

fn field<const N: usize>(head: &SuperblockHead, at: usize) -> [u8; N] {
    std::array::from_fn(|index| head[at + index])
}

/// Whether `head` starts a superblock that is not marked.
pub fn is_superblock(head: &SuperblockHead) -> bool {
    head.starts_with(&SIGNATURE) && head[8] != MARKED
}

//! The *collections* of the global heap, which hold variable-length data as numbered objects.

use std::ops::Range;

use super::VfdFile;
use h5fs_base::error::{Error, Result};

pub const SIGNATURE: &[u8] = b"GCOL\x01";
/// The length of a collection's header and of an object's, in a file whose lengths have 8 bytes.
const HEADER: usize = 16;
/// The largest collection that is read here. A larger one holds just a single object.
const MAX_SIZE: u64 = 16 << 20;

pub struct Collection {
    bytes: Vec<u8>,
    /// Where each object lies in `bytes`, by its number.
    objects: Vec<Option<Range<usize>>>,
}

/// A little-endian number of up to 8 bytes.
#[inline]
pub fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

impl Collection {
    /// `None` if there is none at this offset, or it is of an unusual kind.
    pub fn read(vfd: &VfdFile, offset: u64) -> Result<Option<Self>> {
        let mut header = [0; HEADER];
        vfd.source().read(offset, &mut header)?;
        let size = number(&header[8..]);
        let is_usual = vfd.superblock().is_some_and(|superblock| superblock.eight_byte_numbers);
        if !is_usual || !header.starts_with(SIGNATURE) || size > MAX_SIZE {
            return Ok(None);
        }
        let mut bytes = vec![0; size as usize];
        vfd.read(offset, &mut bytes)?;
        let (mut objects, mut at) = (Vec::new(), HEADER);
        while let Some(header) = bytes.get(at..at + HEADER) {
            let (index, size) = (number(&header[..2]) as usize, number(&header[8..]).min(MAX_SIZE) as usize);
            // Object 0 is the free space, and counts its own header.
            let next = if index == 0 { at + size } else { at + HEADER + size.next_multiple_of(8) };
            if next == at || next > bytes.len() {
                return Err(Error::io(format!("the variable-length data at offset {offset} is damaged")));
            }
            objects.resize(objects.len().max(index + 1), None);
            objects[index] = (index > 0).then_some(at + HEADER..at + HEADER + size);
            at = next;
        }
        Ok(Some(Self { bytes, objects }))
    }

    #[inline]
    pub fn object(&self, index: u64) -> Option<&[u8]> {
        Some(&self.bytes[self.objects.get(index as usize)?.clone()?])
    }
}

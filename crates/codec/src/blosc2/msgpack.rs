//! The few parts of MessagePack that a frame's header is written in.

use super::BAD_HEADER;
use crate::filter::{Outcome, take, take_array};

/// MessagePack's markers.
pub const SHORT_ARRAY: u8 = 0x90;
pub const SHORT_TEXT: u8 = 0xA0;
pub const FALSE: u8 = 0xC2;
pub const BYTES_32: u8 = 0xC6;
pub const UINT_16: u8 = 0xCD;
pub const UINT_64: u8 = 0xCF;
pub const INT_16: u8 = 0xD1;
pub const INT_32: u8 = 0xD2;
pub const INT_64: u8 = 0xD3;
pub const EXTENSION_16: u8 = 0xD8;
pub const TEXT_32: u8 = 0xDB;
pub const ARRAY_16: u8 = 0xDC;
pub const MAP_16: u8 = 0xDE;

/// The bytes of the big-endian number that follows a marker.
pub fn width(marker: u8) -> usize {
    match marker {
        UINT_64 | INT_64 => 8,
        INT_32 | BYTES_32 | TEXT_32 => 4,
        _ => 2,
    }
}

pub fn take_number(fields: &mut &[u8], marker: u8) -> Outcome<usize> {
    if take_array(fields)? != [marker] {
        return Err(BAD_HEADER);
    }
    Ok(take(fields, width(marker))?.iter().fold(0, |number, &byte| (number << 8) | usize::from(byte)))
}

pub fn put_number(fields: &mut Vec<u8>, marker: u8, number: usize) {
    fields.push(marker);
    fields.extend(&(number as u64).to_be_bytes()[8 - width(marker)..]);
}

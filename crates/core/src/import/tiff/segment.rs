//! Decoding a strip or a tile.
//!
//! The `tiff` crate interprets what it decodes: it inverts "white is zero", drops extra samples and refuses
//! palettes. So it is shown each compressed segment as a grey image of its own, which it leaves alone.

use std::fs::File;
use std::io::{Cursor, Read};
use std::os::unix::fs::FileExt;

use libdeflater::{DecompressionError, Decompressor};
use tiff::decoder::{Decoder, Limits};
use tiff::tags::Tag;

use crate::import::pixels::{self, MAX_PART};
use crate::import::{damaged, too_large};
use h5fs_base::error::{Error, Result};
use h5fs_base::memory::zeroed;
use h5fs_base::model::Endian;

const UNCOMPRESSED: u64 = 1;
const DEFLATE: u64 = 8;
const OLD_DEFLATE: u64 = 32_946;
const ZSTD: u64 = 50_000;
const NO_PREDICTOR: u64 = 1;
const FLOAT_PREDICTOR: u64 = 3;
const COMPLEX: u64 = 6;

/// How the rows of a segment are stored. The numbers are those of the tags.
#[derive(Clone, Copy)]
pub struct Coding {
    pub order: Endian,
    pub width: u64,
    pub samples: u64,
    pub bits: u64,
    pub format: u64,
    pub compression: u64,
    pub predictor: u64,
    pub has_reversed_bits: bool,
}

impl Coding {
    pub fn row_bytes(self) -> u64 {
        (self.width * self.samples * self.bits).div_ceil(8)
    }

    pub fn is_verbatim(self) -> bool {
        self.compression == UNCOMPRESSED
    }

    pub fn check(self) -> Result<()> {
        let name = match self.compression {
            UNCOMPRESSED => return Ok(()),
            // The first two are LZW and PackBits.
            5 | 32_773 | DEFLATE | OLD_DEFLATE | ZSTD => {
                let suits = self.bits.is_multiple_of(8) && self.format != COMPLEX;
                match self.predictor {
                    NO_PREDICTOR => return Ok(()),
                    2 if suits => return Ok(()),
                    FLOAT_PREDICTOR if suits && self.bits > 8 => return Ok(()),
                    other => format!("predictor {other} on such samples"),
                }
            }
            2..=4 => "fax coding".into(),
            6 | 7 => "JPEG".into(),
            33_003 | 33_005 | 34_712 => "JPEG 2000".into(),
            34_887 => "LERC".into(),
            34_925 => "LZMA".into(),
            50_001 => "WebP".into(),
            other => format!("method {other}"),
        };
        Err(Error::invalid(format!(
            "it is compressed with {name}; save it with LZW, deflate or no compression"
        )))
    }
}

/// Appends the first `rows` of the segment at an offset and of a size, in the host's byte order.
pub fn decode(
    file: &File,
    (offset, size): (u64, u64),
    mut coding: Coding,
    rows: u64,
    out: &mut Vec<u8>,
) -> Result<()> {
    let length = rows * coding.row_bytes();
    if coding.is_verbatim() && size < length {
        return Err(damaged("a strip or tile is too short"));
    }
    if !coding.is_verbatim() && size > 2 * MAX_PART {
        return Err(too_large("a strip", MAX_PART));
    }
    let mut bytes = zeroed(if coding.is_verbatim() { length } else { size })?;
    file.read_exact_at(&mut bytes, offset).map_err(damaged)?;
    if coding.has_reversed_bits {
        bytes.iter_mut().for_each(|byte| *byte = byte.reverse_bits());
    }
    if !coding.is_verbatim() {
        bytes = decompress(bytes, coding, rows)?;
        coding.order = if coding.predictor == NO_PREDICTOR { coding.order } else { Endian::HOST };
    }
    let parts = if coding.format == COMPLEX { 2 } else { 1 };
    let (bits, count) = ((coding.bits / parts) as usize, (coding.width * coding.samples * parts) as usize);
    for row in bytes.chunks_exact(coding.row_bytes() as usize) {
        pixels::unpack(row, bits, count, coding.order, out);
    }
    Ok(())
}

/// Undoing a predictor also brings the samples into the host's byte order.
fn decompress(mut stored: Vec<u8>, mut coding: Coding, rows: u64) -> Result<Vec<u8>> {
    let length = rows * coding.row_bytes();
    if matches!(coding.compression, DEFLATE | OLD_DEFLATE | ZSTD) {
        stored = if coding.compression == ZSTD { unzstd(&stored, length) } else { inflate(&stored, length) }?;
        if coding.predictor == NO_PREDICTOR {
            return Ok(stored);
        }
        coding.compression = UNCOMPRESSED;
    }
    let mut bytes = zeroed(length)?;
    if coding.predictor == NO_PREDICTOR {
        coding = Coding { width: coding.row_bytes(), samples: 1, bits: 8, format: 1, ..coding };
    }
    let header = header(coding, rows, stored.len() as u64);
    stored.splice(0..0, header);
    let mut decoder = Decoder::new(Cursor::new(stored)).map_err(damaged)?.with_limits(Limits::unlimited());
    decoder.read_image_bytes(&mut bytes).map_err(damaged)?;
    Ok(bytes)
}

/// The first `length` bytes. Any padding after them is decoded too, as the checksum comes last.
fn inflate(stored: &[u8], length: u64) -> Result<Vec<u8>> {
    let (mut inflater, mut room) = (Decompressor::new(), length);
    loop {
        let mut bytes = zeroed(room)?;
        match inflater.zlib_decompress(stored, &mut bytes) {
            Ok(found) if found as u64 >= length => {
                bytes.truncate(length as usize);
                return Ok(bytes);
            }
            Ok(_) => return Err(damaged("a strip or tile is too short")),
            Err(DecompressionError::BadData) => return Err(damaged("its deflate data fails its checks")),
            Err(_) if room < MAX_PART => room = (4 * room).min(MAX_PART),
            Err(_) => return Err(too_large("a strip", MAX_PART)),
        }
    }
}

/// As [`inflate`].
fn unzstd(stored: &[u8], length: u64) -> Result<Vec<u8>> {
    let (mut decoder, mut bytes) = (zstd::Decoder::new(stored)?.single_frame(), zeroed(length)?);
    decoder.read_exact(&mut bytes).map_err(damaged)?;
    std::io::copy(&mut decoder.take(MAX_PART), &mut std::io::sink()).map_err(damaged)?;
    Ok(bytes)
}

/// All that comes before the one strip of a grey TIFF.
fn header(coding: Coding, rows: u64, size: u64) -> Vec<u8> {
    const LONG: u16 = 4;
    const TAGS: usize = 10;
    let tags: [(Tag, u64); TAGS] = [
        (Tag::ImageWidth, coding.width),
        (Tag::ImageLength, rows),
        (Tag::BitsPerSample, coding.bits),
        (Tag::Compression, coding.compression),
        (Tag::PhotometricInterpretation, 1),
        (Tag::StripOffsets, 14 + 12 * TAGS as u64),
        (Tag::SamplesPerPixel, coding.samples),
        (Tag::StripByteCounts, size),
        (Tag::Predictor, coding.predictor),
        (Tag::SampleFormat, if coding.predictor == FLOAT_PREDICTOR { 3 } else { 1 }),
    ];
    let is_big = coding.order == Endian::Big;
    let short = |value: u16| if is_big { value.to_be_bytes() } else { value.to_le_bytes() };
    let long = |value: u32| if is_big { value.to_be_bytes() } else { value.to_le_bytes() };
    let mut header =
        [if is_big { &b"MM"[..] } else { b"II" }, &short(42), &long(8), &short(TAGS as u16)].concat();
    for (tag, value) in tags {
        header.extend([&short(tag.to_u16())[..], &short(LONG), &long(1), &long(value as u32)].concat());
    }
    header.extend(long(0));
    header
}

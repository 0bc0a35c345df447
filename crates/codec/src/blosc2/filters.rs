//! What Blosc2 does to a block before it compresses it. A chunk's header has six slots for such filters,
//! each with one byte of settings.

use smallvec::SmallVec;

use crate::filter::{Fault, Outcome};
use crate::scratch::RawBuf;
use crate::transpose::{self, Joining};

pub const SLOTS: usize = 6;
/// Where the settings begin in the second half of a chunk's header.
const SETTINGS: usize = 8;

pub const NONE: u8 = 0;
pub const SHUFFLE: u8 = 1;
const BITSHUFFLE: u8 = 2;
const DELTA: u8 = 3;
pub const TRUNCATE: u8 = 4;
const BYTE_DELTA: u8 = 35;
const TRUNCATE_INTEGERS: u8 = 36;

/// Each with the size of an element.
#[derive(Clone, Copy)]
enum Step {
    Shuffle(usize),
    BitShuffle(usize),
    /// The first block holds each element XOR the one before it, and the others each byte XOR the first block's.
    Delta(usize),
    /// Each of an element's planes holds the differences between its bytes.
    ByteDelta(usize),
}

/// Undoes the filters of one chunk.
pub struct Filters {
    /// In the order of decoding.
    steps: SmallVec<[Step; SLOTS]>,
    /// The decoded first block, if a step needs it.
    first: Vec<u8>,
}

impl Filters {
    pub fn parse(extension: &[u8; 16], element_size: usize) -> Outcome<Self> {
        let mut steps = SmallVec::new();
        for slot in (0..SLOTS).rev() {
            let size = match extension[SETTINGS + slot] {
                0 => element_size,
                size => size.into(),
            };
            steps.push(match extension[slot] {
                NONE | TRUNCATE | TRUNCATE_INTEGERS => continue,
                SHUFFLE if size == 1 => continue,
                SHUFFLE => Step::Shuffle(size),
                BITSHUFFLE => Step::BitShuffle(element_size),
                DELTA => Step::Delta(delta_width(element_size)),
                // Elements of more than 255 bytes also show as size 1, and only the frame knows theirs.
                BYTE_DELTA if size > 1 || extension[SETTINGS + slot] == 1 => Step::ByteDelta(size),
                _ => return Err(Fault::Foreign("it uses a filter of Blosc2 that is not built in")),
            });
        }
        Ok(Self { steps, first: Vec::new() })
    }

    /// Has `decompress` give a filtered block, and leaves the original in `out`.
    pub fn undo(
        &mut self,
        is_first: bool,
        out: &mut [u8],
        buffer: &mut RawBuf,
        spare: &mut RawBuf,
        decompress: impl FnOnce(&mut [u8]) -> Outcome<()>,
    ) -> Outcome<()> {
        // Each shuffle moves the block to the other of two buffers. Start so that it ends up in `out`.
        let moves =
            self.steps.iter().filter(|step| matches!(step, Step::Shuffle(_) | Step::BitShuffle(_))).count();
        let buffer = buffer.room(if moves > 0 { out.len() } else { 0 });
        let (mut block, mut other) = if moves % 2 == 0 { (out, buffer) } else { (buffer, out) };
        decompress(block)?;
        for &step in &self.steps {
            match step {
                Step::Shuffle(size) => {
                    transpose::unshuffle(block, other, size, Joining::default());
                    (block, other) = (other, block);
                }
                Step::BitShuffle(size) => {
                    in_eights(block, other, size, |from, to| {
                        transpose::bit_unshuffle(from, to, size, false, spare)
                    });
                    (block, other) = (other, block);
                }
                Step::Delta(width) if is_first => {
                    (width..block.len() / width * width).for_each(|at| block[at] ^= block[at - width]);
                }
                Step::Delta(width) => xor(block, &self.first, width),
                Step::ByteDelta(size) => add_up_planes(block, size),
            }
        }
        if is_first && self.steps.iter().any(|step| matches!(step, Step::Delta(_))) {
            self.first = block.to_vec();
        }
        Ok(())
    }
}

/// Applies one lossless filter to a block. `first` is the chunk's first block, unless this is it.
pub fn apply<'a>(
    filter: u8,
    size: usize,
    block: &'a [u8],
    first: Option<&[u8]>,
    buffer: &'a mut RawBuf,
    spare: &mut RawBuf,
) -> &'a [u8] {
    let filtered = buffer.room(block.len());
    match filter {
        SHUFFLE if size > 1 => transpose::shuffle(block, filtered, size),
        BITSHUFFLE => {
            in_eights(block, filtered, size, |from, to| transpose::bit_shuffle(from, to, size, spare))
        }
        DELTA => {
            let width = delta_width(size);
            filtered.copy_from_slice(block);
            match first {
                Some(first) => xor(filtered, first, width),
                None => xor(&mut filtered[width.min(block.len())..], block, width),
            }
        }
        _ => return block,
    }
    filtered
}

/// The bytes that the delta filter takes for an element.
fn delta_width(element_size: usize) -> usize {
    match element_size {
        2 | 4 => element_size,
        _ if element_size.is_multiple_of(8) => 8,
        _ => 1,
    }
}

/// Leaves a partial element at the end of `block` as it is.
fn xor(block: &mut [u8], other: &[u8], width: usize) {
    let whole = block.len() / width * width;
    block[..whole].iter_mut().zip(other).for_each(|(byte, other)| *byte ^= other);
}

fn add_up_planes(block: &mut [u8], planes: usize) {
    let plane_len = block.len() / planes;
    for plane in block[..plane_len * planes].chunks_exact_mut(plane_len.max(1)) {
        let mut sum = 0u8;
        for byte in plane {
            sum = sum.wrapping_add(*byte);
            *byte = sum;
        }
    }
}

/// Has `shuffle` move whole groups of eight elements, and copies the rest.
fn in_eights(from: &[u8], to: &mut [u8], size: usize, shuffle: impl FnOnce(&[u8], &mut [u8])) {
    let whole = from.len() / (8 * size) * (8 * size);
    to[whole..].copy_from_slice(&from[whole..]);
    if whole > 0 {
        shuffle(&from[..whole], &mut to[..whole]);
    }
}

//! The szip filter: the decoded size (32 bits, little-endian), then scanlines in the Rice code.
//!
//! The parameters are an option mask, the pixels in a block, the bits in a pixel and the pixels in a
//! scanline. Each scanline is padded to whole blocks. Pixels of 32 or 64 bits are shuffled and then
//! coded as bytes.

use super::filter::{
    Codec, Fault, FilterDef, FilterInput, Outcome, claim, no_more, number, take_array, too_large,
};
use super::rice::{self, Code};
use super::scratch::Contexts;
use super::transpose;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::element_count;

pub const FILTER: FilterDef = FilterDef { id: 4, name: "szip", open, parse, complete };

const ALLOW_K13: u32 = 1;
const ENTROPY_CODING: u32 = 4;
const LITTLE_ENDIAN: u32 = 8;
const BIG_ENDIAN: u32 = 16;
const NEAREST_NEIGHBOUR: u32 = 32;
const NO_HEADER: u32 = 128;

const MAX_BLOCK: u32 = 32;
const MAX_BLOCKS_IN_LINE: u32 = 128;
const MAX_LINE: u32 = MAX_BLOCK * MAX_BLOCKS_IN_LINE;

const PARTIAL_PIXEL: &str = "the data are not a whole number of pixels";

struct Szip {
    code: Code,
    big_endian: bool,
    /// Samples in a scanline, before padding.
    line: usize,
    /// Bytes in a sample, which is a pixel or, if pixels are shuffled, one byte of it.
    sample_size: usize,
    pixel_size: usize,
}

fn open(parameters: &[u32]) -> Result<Box<dyn Codec>> {
    let invalid = || Error::io(format!("the parameters {parameters:?} are invalid"));
    let &[options, block @ 2..=MAX_BLOCK, bits @ (1..=32 | 64), line @ 1..=MAX_LINE] = parameters else {
        return Err(invalid());
    };
    if !block.is_multiple_of(2) {
        return Err(invalid());
    }
    let size = |bits: u32| bits.div_ceil(8).next_power_of_two() as usize;
    let sample_bits = if bits >= 32 { 8 } else { bits };
    Ok(Box::new(Szip {
        code: Code { bits: sample_bits, block: block as usize, predict: options & NEAREST_NEIGHBOUR != 0 },
        big_endian: options & BIG_ENDIAN != 0,
        line: line as usize,
        sample_size: size(sample_bits),
        pixel_size: size(bits),
    }))
}

/// Takes `nn` or `ec`, then the pixels in a block. The defaults are h5py's.
fn parse(words: &[&str]) -> Result<Vec<u32>> {
    let (method, words) = match words {
        ["ec", rest @ ..] => (ENTROPY_CODING, rest),
        ["nn", rest @ ..] | rest => (NEAREST_NEIGHBOUR, rest),
    };
    let (block, rest) = words.split_first().unwrap_or((&"8", &[]));
    let block = number(block, "block size (after nn or ec)", 2..=MAX_BLOCK as i32)?;
    if !block.is_multiple_of(2) {
        return Err(Error::invalid(format!("the block size must be even, not {block}")));
    }
    no_more(rest)?;
    Ok(vec![method | ALLOW_K13 | LITTLE_ENDIAN | NO_HEADER, block])
}

fn complete(parsed: &[u32], input: &FilterInput) -> Option<Vec<u32>> {
    let &[options, block] = parsed else { return None };
    let row = input.shape.last().copied().unwrap_or(1);
    let line = if row < block.into() { element_count(input.shape) } else { row };
    let applies = matches!(input.element_size, 1 | 2 | 4 | 8)
        && input.whole_elements
        && line >= block.into()
        && input.bytes() <= u32::MAX.into();
    let line = line.min((block * MAX_BLOCKS_IN_LINE).into()) as u32;
    applies.then(|| vec![options, block, input.element_size * 8, line])
}

impl Szip {
    fn is_shuffled(&self) -> bool {
        self.pixel_size != self.sample_size
    }

    fn padded_line(&self) -> Vec<u32> {
        vec![0; self.line.next_multiple_of(self.code.block)]
    }

    fn decode_lines(&self, stored: &[u8], out: &mut [u8]) -> Outcome<()> {
        let mut decoder = rice::RiceDecoder::new(self.code, stored);
        let mut samples = self.padded_line();
        for line in out.chunks_mut(self.line * self.sample_size) {
            decoder.interval(&mut samples, line.len() / self.sample_size)?;
            match (self.sample_size, self.big_endian) {
                (1, _) => write_samples(&samples, line, |sample| [sample as u8]),
                (2, false) => write_samples(&samples, line, |sample| (sample as u16).to_le_bytes()),
                (2, true) => write_samples(&samples, line, |sample| (sample as u16).to_be_bytes()),
                (_, false) => write_samples(&samples, line, u32::to_le_bytes),
                (_, true) => write_samples(&samples, line, u32::to_be_bytes),
            }
        }
        Ok(())
    }

    fn read_sample(&self, bytes: &[u8]) -> u32 {
        let push = |sample: u32, byte: &u8| sample << 8 | u32::from(*byte);
        if self.big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rfold(0, push) }
    }
}

fn write_samples<const N: usize>(samples: &[u32], out: &mut [u8], to_bytes: impl Fn(u32) -> [u8; N]) {
    for (bytes, &sample) in out.as_chunks_mut().0.iter_mut().zip(samples) {
        *bytes = to_bytes(sample);
    }
}

impl Codec for Szip {
    fn decode(&self, mut stored: &[u8], out: &mut [u8], contexts: &mut Contexts) -> Outcome<usize> {
        let len = u32::from_le_bytes(take_array(&mut stored)?) as usize;
        if !len.is_multiple_of(self.pixel_size) {
            return Err(Fault::Damaged(PARTIAL_PIXEL));
        }
        let out = claim(out, len)?;
        if self.is_shuffled() {
            let planes = contexts.planes.room(len);
            self.decode_lines(stored, planes)?;
            transpose::unshuffle(planes, out, self.pixel_size, Default::default());
        } else {
            self.decode_lines(stored, out)?;
        }
        Ok(len)
    }

    fn encode(&self, chunk: &[u8], contexts: &mut Contexts) -> Result<Vec<u8>> {
        let len = u32::try_from(chunk.len()).map_err(|_| too_large())?;
        if !chunk.len().is_multiple_of(self.pixel_size) {
            return Err(Error::io(PARTIAL_PIXEL));
        }
        let mut chunk = chunk;
        if self.is_shuffled() {
            let planes = contexts.planes.room(chunk.len());
            transpose::shuffle(chunk, planes, self.pixel_size);
            chunk = planes;
        }
        let mut encoder = rice::Encoder::new(self.code, len.to_le_bytes().to_vec());
        let mut samples = self.padded_line();
        for line in chunk.chunks(self.line * self.sample_size) {
            let (data, padding) = samples.split_at_mut(line.len() / self.sample_size);
            for (sample, bytes) in data.iter_mut().zip(line.chunks_exact(self.sample_size)) {
                *sample = self.read_sample(bytes);
            }
            if data.iter().any(|&sample| sample > self.code.max()) {
                return Err(Error::io(format!("a value has more than {} bits", self.code.bits)));
            }
            // Pad with what codes shortest: the last value if samples are predicted, and otherwise zeros.
            padding.fill(data.last().copied().filter(|_| self.code.predict).unwrap_or(0));
            encoder.interval(&mut samples);
        }
        Ok(encoder.finish())
    }

    fn settings(&self) -> String {
        format!(":{}:{}", if self.code.predict { "nn" } else { "ec" }, self.code.block)
    }
}

//! Reads the Rice code.

use super::{Code, MAX_PAIR_SUM, REST_OF_SEGMENT, SEGMENT, first_with_sum};
use crate::filter::{CUT_SHORT, INVALID, Outcome};

pub struct RiceDecoder<'a> {
    code: Code,
    input: Bits<'a>,
}

impl<'a> RiceDecoder<'a> {
    pub fn new(code: Code, stored: &'a [u8]) -> Self {
        Self { code, input: Bits { rest: stored, window: 0, held: 0 } }
    }

    /// Decodes the first `wanted` samples of an interval as long as `samples`, and the rest of their
    /// last block. The data may end there.
    pub fn interval(&mut self, samples: &mut [u32], wanted: usize) -> Outcome<()> {
        // A local copy stays in registers.
        let (code, mut input) = (self.code, self.input);
        let blocks = samples.len() / code.block;
        let mut block = 0;
        while block * code.block < wanted {
            let id = input.take(code.id_bits())?;
            let is_pairs = id == 0 && input.take(1)? == 1;
            let mut start = block * code.block;
            if code.predict && block == 0 {
                samples[0] = input.take(code.bits)?;
                start = 1;
            }
            let is_zeros = id == 0 && !is_pairs;
            block += if is_zeros { run_length(input.unary()?, block, blocks)? } else { 1 };
            let values = &mut samples[start..block * code.block];
            if is_zeros {
                values.fill(0);
            } else if is_pairs {
                read_pairs(&mut input, values)?;
            } else if id == code.uncoded_id() {
                for value in values {
                    *value = input.take(code.bits)?;
                }
            } else {
                read_split(&mut input, values, id - 1)?;
            }
        }
        self.input = input;

        let samples = &mut samples[..wanted];
        if samples.iter().fold(0, |all, value| all | value) > code.max() {
            return Err(INVALID);
        }
        if let (true, [reference, rest @ ..]) = (code.predict, samples) {
            let mut previous = *reference;
            for sample in rest {
                previous = code.unfold(previous, *sample);
                *sample = previous;
            }
        }
        Ok(())
    }
}

/// The number of zero blocks from `block` on, in an interval of `blocks`.
fn run_length(number: u64, block: usize, blocks: usize) -> Outcome<usize> {
    let run = match usize::try_from(number).map_err(|_| INVALID)? {
        REST_OF_SEGMENT => (SEGMENT - block % SEGMENT).min(blocks - block),
        short @ ..REST_OF_SEGMENT => short + 1,
        long => long,
    };
    if run <= blocks - block { Ok(run) } else { Err(INVALID) }
}

#[inline(always)]
fn read_split(input: &mut Bits, values: &mut [u32], low_bits: u32) -> Outcome<()> {
    for value in values.iter_mut() {
        let high = input.unary()?;
        if high > u64::from(u32::MAX >> low_bits) {
            return Err(INVALID);
        }
        *value = (high as u32) << low_bits;
    }
    if low_bits > 0 {
        for value in values {
            *value |= input.take(low_bits)?;
        }
    }
    Ok(())
}

#[inline(always)]
fn read_pairs(input: &mut Bits, values: &mut [u32]) -> Outcome<()> {
    // After a reference, the first pair has only its second value.
    for pair in values.rchunks_mut(2).rev() {
        let number = input.unary()?;
        let sum = (0..=MAX_PAIR_SUM).find(|&sum| number < first_with_sum(sum + 1)).ok_or(INVALID)?;
        let second = number - first_with_sum(sum);
        pair[0] = (sum - second) as u32;
        pair[pair.len() - 1] = second as u32;
    }
    Ok(())
}

/// Bits, from the highest of each byte down.
#[derive(Clone, Copy)]
struct Bits<'a> {
    rest: &'a [u8],
    /// The next `held` bits, at the top, and then zeros.
    window: u64,
    held: u32,
}

impl Bits<'_> {
    /// Adds up to 32 bits to fewer than 32.
    #[inline(always)]
    fn refill(&mut self) {
        if let Some((word, rest)) = self.rest.split_first_chunk() {
            self.window |= u64::from(u32::from_be_bytes(*word)) << (32 - self.held);
            self.held += 32;
            self.rest = rest;
        } else {
            for &byte in std::mem::take(&mut self.rest) {
                self.window |= u64::from(byte) << (56 - self.held);
                self.held += 8;
            }
        }
    }

    /// From 1 to 31 bits.
    #[inline(always)]
    fn take(&mut self, count: u32) -> Outcome<u32> {
        if self.held < count {
            self.refill();
        }
        self.held = self.held.checked_sub(count).ok_or(CUT_SHORT)?;
        let value = self.window >> (64 - count);
        self.window <<= count;
        Ok(value as u32)
    }

    /// The number of zeros before the next one.
    #[inline(always)]
    fn unary(&mut self) -> Outcome<u64> {
        let mut zeros = 0;
        while self.window == 0 {
            if self.rest.is_empty() {
                return Err(CUT_SHORT);
            }
            zeros += u64::from(std::mem::take(&mut self.held));
            self.refill();
        }
        let leading = self.window.leading_zeros();
        self.window = self.window << 1 << leading;
        self.held -= leading + 1;
        Ok(zeros + u64::from(leading))
    }
}

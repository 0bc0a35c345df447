//! The adaptive Rice code of CCSDS 121.0-B, for unsigned samples, as szip uses it.
//!
//! Samples come in intervals of whole blocks. With prediction, an interval's first sample is sent as it
//! is, as the *reference*, and each other one as its folded difference from the one before. A block
//! starts with an id that says how it is coded:
//!
//! | Id | Then, after the reference if the block has it |
//! |---|---|
//! | 0, and a 0 bit | the length of a run of blocks of zeros, in unary |
//! | 0, and a 1 bit | the "second extension": one unary number for each pair of values |
//! | k + 1 | the values' high bits in unary, then their low k bits |
//! | all ones | the values as they are |

mod decode;
mod encode;

pub use decode::RiceDecoder;
pub use encode::Encoder;

/// A run of zero blocks never crosses a multiple of this many blocks.
const SEGMENT: usize = 64;
/// The number for a run to the end of its segment. Those below it are a run's length less 1, and those
/// above it the length itself.
const REST_OF_SEGMENT: usize = 4;
/// The largest sum of a pair that libaec decodes in the second extension.
const MAX_PAIR_SUM: u64 = 12;

#[derive(Clone, Copy)]
pub struct Code {
    /// Bits in a sample, from 1 to 31.
    pub bits: u32,
    /// Samples in a block, an even number.
    pub block: usize,
    pub predict: bool,
}

impl Code {
    pub fn max(self) -> u32 {
        (1 << self.bits) - 1
    }

    fn id_bits(self) -> u32 {
        match self.bits {
            ..=8 => 3,
            9..=16 => 4,
            _ => 5,
        }
    }

    fn uncoded_id(self) -> u32 {
        (1 << self.id_bits()) - 1
    }

    /// Maps the difference from `previous` to an unsigned number. Negative and positive ones alternate while
    /// both are possible, and the rest follow in order.
    fn fold(self, previous: u32, sample: u32) -> u32 {
        let both_ways = previous.min(self.max() - previous);
        match sample.abs_diff(previous) {
            distance if distance <= both_ways => 2 * distance - u32::from(sample < previous),
            distance => both_ways + distance,
        }
    }

    #[inline]
    fn unfold(self, previous: u32, folded: u32) -> u32 {
        let above = self.max() - previous;
        let near = previous.wrapping_add((folded >> 1) ^ (folded & 1).wrapping_neg());
        let far = if previous < above { folded } else { self.max() - folded };
        if folded <= 2 * previous.min(above) { near } else { far }
    }
}

/// The second extension numbers pairs by their sum, and then by their second value.
fn first_with_sum(sum: u64) -> u64 {
    sum * (sum + 1) / 2
}

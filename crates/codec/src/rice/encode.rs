//! Writes the Rice code, choosing the shortest form for each block.

use super::{Code, MAX_PAIR_SUM, REST_OF_SEGMENT, SEGMENT, first_with_sum};

pub struct Encoder {
    code: Code,
    stored: Vec<u8>,
    /// Its low `held` bits, fewer than 32, are still to be stored.
    window: u64,
    held: u32,
}

impl Encoder {
    /// The code is appended to `stored`.
    pub fn new(code: Code, stored: Vec<u8>) -> Self {
        Self { code, stored, window: 0, held: 0 }
    }

    /// Encodes whole blocks of samples that fit the code's bits, and leaves `samples` overwritten.
    pub fn interval(&mut self, samples: &mut [u32]) {
        let code = self.code;
        let mut reference = None;
        if let (true, Some(&first)) = (code.predict, samples.first()) {
            reference = Some(first);
            // The reference's own place becomes 0, as the second extension and runs of zeros need.
            let mut previous = first;
            for sample in samples.iter_mut() {
                (*sample, previous) = (code.fold(previous, *sample), *sample);
            }
        }
        for mut rest in samples.chunks(SEGMENT * code.block) {
            while !rest.is_empty() {
                let zero_blocks = rest.iter().take_while(|&&value| value == 0).count() / code.block;
                let (blocks, later) = rest.split_at(zero_blocks.max(1) * code.block);
                match zero_blocks {
                    0 => self.block(blocks, reference.take()),
                    run => self.zero_run(run, later.is_empty(), reference.take()),
                }
                rest = later;
            }
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        let last = ((self.window << (32 - self.held)) as u32).to_be_bytes();
        self.stored.extend_from_slice(&last[..self.held.div_ceil(8) as usize]);
        self.stored
    }

    fn zero_run(&mut self, run: usize, ends_segment: bool, reference: Option<u32>) {
        self.start_block(0, self.code.id_bits() + 1, reference);
        let number = match run {
            ..=REST_OF_SEGMENT => run - 1,
            _ if ends_segment => REST_OF_SEGMENT,
            _ => run,
        };
        self.unary(number as u64);
    }

    fn block(&mut self, block: &[u32], reference: Option<u32>) {
        let code = self.code;
        let values = &block[usize::from(reference.is_some())..];
        let uncoded_cost = values.len() as u64 * u64::from(code.bits);
        let (low_bits, split_cost) = best_split(values, code.uncoded_id() - 2);
        let pairs = block.as_chunks().0.iter().map(|&pair| pair_number(pair));
        // Its id is one bit longer than the others.
        let pairs_cost = pairs.clone().try_fold(1, |cost, number| Some(cost + number? + 1));

        if pairs_cost.is_some_and(|cost| cost < split_cost.min(uncoded_cost)) {
            self.start_block(1, code.id_bits() + 1, reference);
            pairs.flatten().for_each(|number| self.unary(number));
        } else if split_cost < uncoded_cost {
            self.start_block(low_bits + 1, code.id_bits(), reference);
            values.iter().for_each(|value| self.unary((value >> low_bits).into()));
            values.iter().for_each(|value| self.put(value & ((1 << low_bits) - 1), low_bits));
        } else {
            self.start_block(code.uncoded_id(), code.id_bits(), reference);
            values.iter().for_each(|&value| self.put(value, code.bits));
        }
    }

    fn start_block(&mut self, id: u32, id_bits: u32, reference: Option<u32>) {
        self.put(id, id_bits);
        if let Some(reference) = reference {
            self.put(reference, self.code.bits);
        }
    }

    fn unary(&mut self, zeros: u64) {
        for _ in 0..zeros / 32 {
            self.put(0, 32);
        }
        self.put(1, (zeros % 32) as u32 + 1);
    }

    /// Up to 32 bits.
    #[inline]
    fn put(&mut self, value: u32, count: u32) {
        self.window = self.window << count | u64::from(value);
        self.held += count;
        if self.held >= 32 {
            self.held -= 32;
            self.stored.extend_from_slice(&((self.window >> self.held) as u32).to_be_bytes());
        }
    }
}

/// The number of low bits that codes `values` shortest, and that length.
fn best_split(values: &[u32], most: u32) -> (u32, u64) {
    let cost = |low_bits: u32| values.iter().map(|value| u64::from((value >> low_bits) + 1 + low_bits)).sum();
    // The best is within one of the mean's logarithm.
    let mean = values.iter().map(|&value| u64::from(value)).sum::<u64>() / values.len() as u64;
    let near = mean.max(1).ilog2().min(most);
    let candidates = [near.saturating_sub(1), near, most.min(near + 1)];
    let [a, b, c]: [(u64, u32); 3] = candidates.map(|low_bits| (cost(low_bits), low_bits));
    let (cost, low_bits) = a.min(b).min(c);
    (low_bits, cost)
}

fn pair_number([first, second]: [u32; 2]) -> Option<u64> {
    let sum = u64::from(first) + u64::from(second);
    (sum <= MAX_PAIR_SUM).then(|| first_with_sum(sum) + u64::from(second))
}

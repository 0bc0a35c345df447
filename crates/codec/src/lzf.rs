//! h5py's LZF filter: a bare sequence of literal runs and back references.
//!
//! The top three bits of a control byte are 0 for a run of up to 32 literals, whose length less 1 is in
//! the low five. Otherwise they are a match's length less 2, where 7 means that the next byte adds to
//! it; the low five bits and one more byte are the distance less 1.

use super::filter::{Codec, Fault, FilterDef, INVALID, Outcome, claim, no_more, take, take_array};
use super::scratch::Contexts;
use h5fs_base::error::Result;

/// The versions of the filter and of liblzf, as h5py stores them before the size of a chunk.
const VERSIONS: [u32; 2] = [4, 0x0105];

pub const FILTER: FilterDef = FilterDef {
    id: 32000,
    name: "lzf",
    open: |_| Ok(Box::new(Lzf)),
    parse: |words| no_more(words).map(|()| Vec::new()),
    complete: |_, input| Some(vec![VERSIONS[0], VERSIONS[1], input.bytes().try_into().ok()?]),
};

const MAX_RUN: usize = 32;
const MIN_MATCH: usize = 3;
const LONG_MATCH: usize = 7;
const MAX_MATCH: usize = 2 + LONG_MATCH + 255;
const MAX_DISTANCE: usize = 1 << 13;
const HASH_BITS: u32 = 14;

struct Lzf;

impl Codec for Lzf {
    fn decode(&self, mut stored: &[u8], out: &mut [u8], _: &mut Contexts) -> Outcome<usize> {
        let mut at = 0;
        while let Some(&control) = stored.split_off_first() {
            let (high, low) = (usize::from(control >> 5), usize::from(control & 31));
            if high == 0 {
                let len = low + 1;
                // A copy of fixed size is one or two instructions. What follows overwrites the excess.
                if let (Some(from), Some(to)) = (stored.first_chunk::<MAX_RUN>(), out[at..].first_chunk_mut())
                {
                    *to = *from;
                    stored = &stored[len..];
                } else {
                    let run = take(&mut stored, len)?;
                    claim(out, at + len)?[at..].copy_from_slice(run);
                }
                at += len;
            } else {
                let [extra] = if high == LONG_MATCH { take_array(&mut stored)? } else { [0] };
                let [near] = take_array(&mut stored)?;
                let from = at.checked_sub((low << 8 | usize::from(near)) + 1).ok_or(INVALID)?;
                let len = 2 + high + usize::from(extra);
                copy_match(out, from, at, len)?;
                at += len;
            }
        }
        Ok(at)
    }

    fn encode(&self, chunk: &[u8], _: &mut Contexts) -> Result<Vec<u8>> {
        let mut stored = Vec::with_capacity(chunk.len() + chunk.len().div_ceil(MAX_RUN));
        // The low bits of where each hash last occurred. A stale entry is a guess that fails to match.
        let mut last_seen = [0u16; 1 << HASH_BITS];
        let (mut run_start, mut at) = (0, 0);
        while let Some(&[a, b, c]) = chunk[at..].first_chunk::<MIN_MATCH>() {
            let hash = u32::from_le_bytes([a, b, c, 0]).wrapping_mul(0x9E37_79B1) >> (32 - HASH_BITS);
            let seen = std::mem::replace(&mut last_seen[hash as usize], at as u16);
            let distance = usize::from((at as u16).wrapping_sub(seen));
            if distance == 0 || distance > MAX_DISTANCE || !chunk[at - distance..].starts_with(&[a, b, c]) {
                at += 1;
                continue;
            }
            let pairs = chunk[at..].iter().zip(&chunk[at - distance..]);
            let len = pairs.take(MAX_MATCH).take_while(|(new, old)| new == old).count();
            put_literals(&mut stored, &chunk[run_start..at]);
            put_match(&mut stored, distance, len);
            at += len;
            run_start = at;
        }
        put_literals(&mut stored, &chunk[run_start..]);
        Ok(stored)
    }
}

#[inline]
fn copy_match(out: &mut [u8], from: usize, mut at: usize, len: usize) -> Outcome<()> {
    const SHORT: usize = 16;
    let end = at + len;
    if len <= SHORT.min(at - from) && at + SHORT <= out.len() {
        out.copy_within(from..from + SHORT, at);
        return Ok(());
    }
    if end > out.len() {
        return Err(Fault::Needs(end));
    }
    // A match that overlaps itself repeats a pattern, of which each pass doubles what is there.
    while at < end {
        let step = (at - from).min(end - at);
        out.copy_within(from..from + step, at);
        at += step;
    }
    Ok(())
}

fn put_literals(stored: &mut Vec<u8>, literals: &[u8]) {
    for run in literals.chunks(MAX_RUN) {
        stored.push(run.len() as u8 - 1);
        stored.extend_from_slice(run);
    }
}

fn put_match(stored: &mut Vec<u8>, distance: usize, len: usize) {
    let [far, near] = (distance as u16 - 1).to_be_bytes();
    stored.push(((len - 2).min(LONG_MATCH) as u8) << 5 | far);
    stored.extend((len - 2).checked_sub(LONG_MATCH).map(|extra| extra as u8));
    stored.push(near);
}

//! Chains filters: backwards to decode a chunk, forwards to encode it.

use std::borrow::Cow;
use std::mem;

use super::catalog;
use super::filter::{Codec, Fault, Outcome, compressed_limit};
use super::scratch::{Contexts, Scratch};
use super::transpose::Joining;
use h5fs_base::error::{Error, Result};
use h5fs_base::memory::streaming;
use h5fs_base::model::Filter;

/// A chunk's mask has one bit for each filter.
pub(super) const MAX_FILTERS: usize = u32::BITS as usize;

pub struct Pipeline {
    /// In the order of encoding.
    steps: Vec<Step>,
}

struct Step {
    /// Its bit in a chunk's mask.
    bit: u32,
    name: &'static str,
    codec: Box<dyn Codec>,
}

impl Pipeline {
    /// `None` unless h5fs can decode every filter and can use its parameters.
    pub fn new(filters: &[Filter]) -> Option<Self> {
        if filters.len() > MAX_FILTERS {
            return None;
        }
        let mut steps = Vec::new();
        for (index, filter) in filters.iter().enumerate() {
            steps.push(Step::open(filter.id, &filter.parameters, 1 << index).ok()?);
        }
        steps.retain(|step| !step.codec.changes_nothing());
        Some(Self { steps })
    }

    pub fn can_encode(&self) -> bool {
        self.steps.iter().all(|step| step.codec.can_encode())
    }

    /// Whether decoding can reverse the bytes of numbers of this width, in a chunk with this mask.
    pub fn can_reverse(&self, skipped: u32, width: usize) -> bool {
        self.applied(skipped).next().is_some_and(|step| step.codec.can_reverse(width))
    }

    fn applied(&self, skipped: u32) -> impl DoubleEndedIterator<Item = &Step> + Clone {
        self.steps.iter().filter(move |step| skipped & step.bit == 0)
    }

    /// Undoes the filters whose bit in `skipped` is clear. The result must fill `out` exactly.
    pub fn decode(
        &self,
        stored: &[u8],
        skipped: u32,
        out: &mut [u8],
        how: Joining,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let Scratch { buffers: [first, second], contexts } = scratch;
        let (mut source, mut target) = (first, second);
        // The data so far are the first `len` bytes of `stored` or, once `moved`, of `source`.
        let (mut moved, mut len) = (false, stored.len());
        let expected = out.len();
        let mut remaining = self.applied(skipped);

        while let Some(step) = remaining.next_back() {
            let input = &(if moved { source.bytes() } else { stored })[..len];
            let explain = |fault| step.explain(fault);
            if let Some(kept) = step.codec.decode_in_place(input).map_err(explain)? {
                len = kept;
                continue;
            }
            if remaining.clone().next().is_none() {
                let decoded = step.codec.decode_last(input, out, how, contexts);
                if how.streamed {
                    streaming::finish();
                }
                return check_length(decoded.map_err(explain)?, expected);
            }
            let growth: Option<usize> = remaining.clone().map(|step| step.codec.growth()).sum();
            let (guess, limit) = match growth {
                Some(growth) => (expected + growth, expected + growth),
                None => (expected + expected / 8 + 64, compressed_limit(expected)),
            };
            len = growing(guess, limit, |room| step.codec.decode(input, target.room(room), contexts))
                .map_err(explain)?;
            mem::swap(&mut source, &mut target);
            moved = true;
        }
        check_length(len, expected)?;
        out.copy_from_slice(&(if moved { source.bytes() } else { stored })[..len]);
        Ok(())
    }

    /// Applies every filter, even one that makes the chunk larger, so the chunk's mask is always 0.
    pub fn encode(&self, chunk: &[u8], scratch: &mut Scratch) -> Result<Vec<u8>> {
        let mut data = Cow::Borrowed(chunk);
        for step in &self.steps {
            data = Cow::Owned(step.encode(&data, &mut scratch.contexts)?);
        }
        let mut stored = data.into_owned();
        stored.shrink_to_fit();
        Ok(stored)
    }
}

/// Undoes one filter where the decoded length is unknown, but at most `limit`.
pub fn decode_one(id: u32, parameters: &[u32], stored: &[u8], limit: usize) -> Result<Vec<u8>> {
    let step = Step::open(id, parameters, 0)?;
    let guess = stored.len().saturating_mul(4).min(limit);
    let (mut out, mut contexts) = (Vec::new(), Contexts::default());
    let len = growing(guess, limit, |room| {
        out = vec![0; room];
        step.codec.decode(stored, &mut out, &mut contexts)
    });
    out.truncate(len.map_err(|fault| step.explain(fault))?);
    Ok(out)
}

pub fn encode_one(id: u32, parameters: &[u32], chunk: &[u8]) -> Result<Vec<u8>> {
    Step::open(id, parameters, 0)?.encode(chunk, &mut Contexts::default())
}

impl Step {
    fn open(id: u32, parameters: &[u32], bit: u32) -> Result<Self> {
        catalog::open(id, parameters).map(|(name, codec)| Self { bit, name, codec })
    }

    fn encode(&self, chunk: &[u8], contexts: &mut Contexts) -> Result<Vec<u8>> {
        self.codec.encode(chunk, contexts).map_err(|error| error.about(self.name))
    }

    fn explain(&self, fault: Fault) -> Error {
        Error::from(fault).about(self.name)
    }
}

/// Calls `decode` with `room` bytes for its output, and again with more while that is too little, up to
/// `limit`.
fn growing(mut room: usize, limit: usize, mut decode: impl FnMut(usize) -> Outcome<usize>) -> Outcome<usize> {
    loop {
        match decode(room) {
            Err(Fault::Needs(len)) if room < len && len <= limit => {
                room = room.saturating_mul(2).clamp(len, limit)
            }
            outcome => return outcome,
        }
    }
}

fn check_length(len: usize, expected: usize) -> Result<()> {
    if len == expected {
        return Ok(());
    }
    Err(Error::io(format!("the chunk decodes to {len} bytes instead of {expected}")))
}

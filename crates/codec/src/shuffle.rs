//! The shuffle filter: every element's first byte, then every second byte, and so on. Its parameter
//! is the size of an element.

use super::filter::{Codec, Fault, FilterDef, Outcome, claim, no_more};
use super::scratch::Contexts;
use super::transpose::{self, Joining};
use h5fs_base::error::{Error, Result};

pub const FILTER: FilterDef = FilterDef {
    id: 2,
    name: "shuffle",
    open: |parameters| match *parameters {
        [size] if size > 0 => Ok(Box::new(Shuffle { element_size: size as usize })),
        [] => Ok(Box::new(Sizeless)),
        _ => Err(Error::io(NO_SIZE)),
    },
    parse: |words| no_more(words).map(|()| Vec::new()),
    complete: |_, input| Some(vec![input.element_size]),
};

const NO_SIZE: &str = "the element size is missing";

struct Shuffle {
    element_size: usize,
}

impl Codec for Shuffle {
    fn decode(&self, stored: &[u8], out: &mut [u8], contexts: &mut Contexts) -> Outcome<usize> {
        self.decode_last(stored, out, Joining::default(), contexts)
    }

    fn decode_last(&self, stored: &[u8], out: &mut [u8], how: Joining, _: &mut Contexts) -> Outcome<usize> {
        // `how` describes a whole chunk, so it is ignored if the data here have another length.
        let how = if stored.len() == out.len() { how } else { Joining::default() };
        transpose::unshuffle(stored, claim(out, stored.len())?, self.element_size, how);
        Ok(stored.len())
    }

    fn can_reverse(&self, width: usize) -> bool {
        width == self.element_size
    }

    fn encode(&self, chunk: &[u8], _: &mut Contexts) -> Result<Vec<u8>> {
        let mut stored = vec![0; chunk.len()];
        transpose::shuffle(chunk, &mut stored, self.element_size);
        Ok(stored)
    }

    fn growth(&self) -> Option<usize> {
        Some(0)
    }

    fn changes_nothing(&self) -> bool {
        self.element_size == 1
    }
}

/// libhdf5 gives no size for variable-length elements, and then skips the filter in every chunk.
struct Sizeless;

impl Codec for Sizeless {
    fn decode(&self, _: &[u8], _: &mut [u8], _: &mut Contexts) -> Outcome<usize> {
        Err(Fault::Damaged(NO_SIZE))
    }

    fn encode(&self, _: &[u8], _: &mut Contexts) -> Result<Vec<u8>> {
        Err(Error::io(NO_SIZE))
    }

    fn can_encode(&self) -> bool {
        false
    }
}

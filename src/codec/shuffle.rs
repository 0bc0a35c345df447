//! The shuffle filter: every element's first byte, then every second byte, and so on. Its parameter
//! is the size of an element.

use super::scratch::Contexts;
use super::stage::{Codec, Decoded, Kind, claim, no_more};
use super::transpose::{self, Joining};
use crate::error::{Error, Result};

pub const KIND: Kind = Kind {
    id: 2,
    name: "shuffle",
    open: |parameters| match *parameters {
        [size] if size > 0 => Ok(Box::new(Shuffle { element_size: size as usize })),
        _ => Err(Error::io("the element size is missing")),
    },
    parse: |words| no_more(words).map(|()| Vec::new()),
    complete: |_, input| Some(vec![input.element_size]),
};

struct Shuffle {
    element_size: usize,
}

impl Codec for Shuffle {
    fn decode(&self, stored: &[u8], out: &mut [u8], contexts: &mut Contexts) -> Decoded<usize> {
        self.decode_last(stored, out, Joining::default(), contexts)
    }

    fn decode_last(&self, stored: &[u8], out: &mut [u8], how: Joining, _: &mut Contexts) -> Decoded<usize> {
        // The margins are those of a whole chunk.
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

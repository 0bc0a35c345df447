//! What a filter provides to the pipeline, and the few helpers that filters share.

use std::ops::RangeInclusive;

use super::scratch::Contexts;
use super::transpose::Joining;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::geometry::element_count;

/// A filter that h5fs implements.
pub struct FilterDef {
    pub id: u32,
    pub name: &'static str,
    /// Fails on parameters with which no chunk can be decoded.
    pub open: fn(parameters: &[u32]) -> Result<Box<dyn Codec>>,
    /// Turns the words after the name, as in `gzip:4`, into parameters.
    pub parse: fn(words: &[&str]) -> Result<Vec<u32>>,
    /// Adds to parsed parameters what depends on the dataset. `None` if the filter cannot apply to it.
    pub complete: fn(parsed: &[u32], input: &FilterInput) -> Option<Vec<u32>>,
}

/// A filter that h5fs can only undo.
pub struct DecodeOnlyDef {
    pub id: u32,
    pub name: &'static str,
    pub open: fn(parameters: &[u32]) -> Result<Box<dyn Codec>>,
}

/// What a filter of a new dataset will be given.
pub struct FilterInput<'a> {
    /// The shape of a chunk.
    pub shape: &'a [u64],
    pub element_size: u32,
    /// False where an earlier filter may leave a part of an element at the end.
    pub whole_elements: bool,
}

impl FilterInput<'_> {
    pub fn bytes(&self) -> u64 {
        element_count(self.shape).saturating_mul(self.element_size.into())
    }
}

/// A filter with its parameters.
pub trait Codec: Send + Sync {
    /// Decodes into the start of `out` and returns the length. The rest of `out` may be overwritten.
    fn decode(&self, stored: &[u8], out: &mut [u8], contexts: &mut Contexts) -> Outcome<usize>;

    /// As [`decode`](Self::decode), for the last step, which writes the chunk itself. A filter may ignore `streamed`.
    fn decode_last(
        &self,
        stored: &[u8],
        out: &mut [u8],
        _: Joining,
        contexts: &mut Contexts,
    ) -> Outcome<usize> {
        self.decode(stored, out, contexts)
    }

    /// Whether [`decode_last`](Self::decode_last) can reverse the bytes of numbers of this width.
    fn can_reverse(&self, _width: usize) -> bool {
        false
    }

    fn encode(&self, _chunk: &[u8], _: &mut Contexts) -> Result<Vec<u8>> {
        Err(Error::io("h5fs only reads this filter"))
    }

    fn can_encode(&self) -> bool {
        true
    }

    /// The words that [`FilterDef::parse`] takes, each after a colon.
    fn settings(&self) -> String {
        String::new()
    }

    /// How many bytes encoding adds, if that does not depend on the data.
    fn growth(&self) -> Option<usize> {
        None
    }

    /// Decodes without a copy, if the data are the start of `stored`: returns their length.
    fn decode_in_place(&self, _stored: &[u8]) -> Outcome<Option<usize>> {
        Ok(None)
    }

    fn changes_nothing(&self) -> bool {
        false
    }
}

pub type Outcome<T> = std::result::Result<T, Fault>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The output needs at least this many bytes.
    Needs(usize),
    Damaged(&'static str),
    /// The data or the parameters may be sound, but are of a form that only the filter's plugin can read.
    Foreign(&'static str),
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Needs(_) => Self::io("the data decode to more than a chunk holds"),
            Fault::Damaged(cause) => Self::io(cause),
            Fault::Foreign(cause) => Self::new(ErrorKind::NotImplemented, cause),
        }
    }
}

/// Whether a codec failed on a form of its filter that a plugin may know. The caller then tries libhdf5,
/// rather than show this error.
pub fn needs_plugin(error: &Error) -> bool {
    error.kind() == ErrorKind::NotImplemented
}

pub const CUT_SHORT: Fault = Fault::Damaged("the data end early");
pub const INVALID: Fault = Fault::Damaged("the compressed data are invalid");

/// The first `len` bytes of `out`, for a filter that knows its decoded length.
pub fn claim(out: &mut [u8], len: usize) -> Outcome<&mut [u8]> {
    out.get_mut(..len).ok_or(Fault::Needs(len))
}

pub fn take<'a>(stored: &mut &'a [u8], len: usize) -> Outcome<&'a [u8]> {
    stored.split_off(..len).ok_or(CUT_SHORT)
}

pub fn take_array<const N: usize>(stored: &mut &[u8]) -> Outcome<[u8; N]> {
    let (head, rest) = stored.split_first_chunk().ok_or(CUT_SHORT)?;
    *stored = rest;
    Ok(*head)
}

pub fn too_large() -> Error {
    Error::io("the chunk is too large for this filter")
}

/// The parameters of a filter that stores nothing about its dataset.
pub fn as_parsed(parsed: &[u32], _: &FilterInput) -> Option<Vec<u32>> {
    Some(parsed.to_vec())
}

pub fn no_more(words: &[&str]) -> Result<()> {
    words.first().map_or(Ok(()), |word| Err(Error::invalid(format!("unexpected setting {word:?}"))))
}

/// A negative number comes back in two's complement, which is how HDF5 stores one.
pub fn number(word: &str, what: &str, range: RangeInclusive<i32>) -> Result<u32> {
    match word.parse::<i32>() {
        Ok(value) if range.contains(&value) => Ok(value.cast_unsigned()),
        _ => Err(Error::invalid(format!(
            "the {what} must be from {} to {}, not {word:?}",
            range.start(),
            range.end()
        ))),
    }
}

/// The settings of a filter that takes one optional number.
pub fn one_number(words: &[&str], what: &str, range: RangeInclusive<i32>, default: u32) -> Result<Vec<u32>> {
    let Some((word, rest)) = words.split_first() else { return Ok(vec![default]) };
    no_more(rest)?;
    Ok(vec![number(word, what, range)?])
}

/// The largest size of a chunk between two compressors. The worst expansion is fivefold: LZ4 with blocks of one byte.
pub(super) fn compressed_limit(chunk: usize) -> usize {
    chunk.saturating_mul(8).saturating_add(4096)
}

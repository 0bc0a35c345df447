//! The deflate filter, which h5py calls gzip: one zlib stream. Its parameter is the level.

use libdeflater::{CompressionLvl, Compressor, DecompressionError, Decompressor};

use super::scratch::Contexts;
use super::stage::{Codec, Decoded, Fault, INVALID, Kind, as_parsed, one_number, too_large};
use crate::error::Result;

const DEFAULT_LEVEL: u32 = 4;

pub const KIND: Kind = Kind {
    id: 1,
    name: "gzip",
    open: |parameters| Ok(Box::new(Gzip { level: parameters.first().map_or(DEFAULT_LEVEL, |&n| n.min(9)) })),
    parse: |words| one_number(words, "level", 0..=9, DEFAULT_LEVEL),
    complete: as_parsed,
};

struct Gzip {
    level: u32,
}

impl Codec for Gzip {
    fn decode(&self, stored: &[u8], out: &mut [u8], contexts: &mut Contexts) -> Decoded<usize> {
        let inflater = contexts.inflater.get_or_insert_with(Decompressor::new);
        inflater.zlib_decompress(stored, out).map_err(|error| match error {
            DecompressionError::InsufficientSpace => Fault::Needs(out.len() + 1),
            DecompressionError::BadData => INVALID,
        })
    }

    fn encode(&self, chunk: &[u8], contexts: &mut Contexts) -> Result<Vec<u8>> {
        contexts.deflater.take_if(|(level, _)| *level != self.level);
        let (_, deflater) = contexts.deflater.get_or_insert_with(|| {
            (self.level, Compressor::new(CompressionLvl::new(self.level.cast_signed()).unwrap_or_default()))
        });
        let mut stored = vec![0; deflater.zlib_compress_bound(chunk.len())];
        let len = deflater.zlib_compress(chunk, &mut stored).map_err(|_| too_large())?;
        stored.truncate(len);
        Ok(stored)
    }

    fn settings(&self) -> String {
        format!(":{}", self.level)
    }
}

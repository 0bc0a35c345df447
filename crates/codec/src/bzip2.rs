//! The bzip2 filter: one stream. Its parameter is the block size, in units of 100 kB.

use std::io::Write;

use bzip2::write::BzEncoder;
use bzip2::{Compression, Decompress, Status};

use super::filter::{CUT_SHORT, Codec, Fault, FilterDef, INVALID, Outcome, as_parsed, one_number};
use super::scratch::Contexts;
use h5fs_base::error::Result;

const DEFAULT_LEVEL: u32 = 9;

pub const FILTER: FilterDef = FilterDef {
    id: 307,
    name: "bzip2",
    open: |parameters| {
        Ok(Box::new(Bzip2 { level: parameters.first().map_or(DEFAULT_LEVEL, |&n| n.clamp(1, 9)) }))
    },
    parse: |words| one_number(words, "level", 1..=9, DEFAULT_LEVEL),
    complete: as_parsed,
};

struct Bzip2 {
    level: u32,
}

impl Codec for Bzip2 {
    fn decode(&self, stored: &[u8], out: &mut [u8], _: &mut Contexts) -> Outcome<usize> {
        // The library cannot reset a stream, so there is no context to keep.
        let mut stream = Decompress::new(false);
        let (mut read, mut written) = (0, 0);
        // One call moves less than 4 GiB.
        loop {
            let status = stream.decompress(&stored[read..], &mut out[written..]).map_err(|_| INVALID)?;
            let before = (read, written);
            (read, written) = (stream.total_in() as usize, stream.total_out() as usize);
            if status == Status::StreamEnd {
                return Ok(written);
            }
            if (read, written) == before {
                return Err(if read == stored.len() { CUT_SHORT } else { Fault::Needs(out.len() + 1) });
            }
        }
    }

    fn encode(&self, chunk: &[u8], _: &mut Contexts) -> Result<Vec<u8>> {
        let mut encoder = BzEncoder::new(Vec::new(), Compression::new(self.level));
        encoder.write_all(chunk)?;
        Ok(encoder.finish()?)
    }

    fn settings(&self) -> String {
        format!(":{}", self.level)
    }
}

//! The fuzz target for filters.

use super::catalog::is_lossy;
use super::scratch::Contexts;
use super::{Joining, Pipeline, Scratch, decode_one, describe};
use h5fs_base::error::Result;
use h5fs_base::model::Filter;

const MAX_DECODED: usize = 1 << 20;

/// The input is a chunk's length, its mask, a count of filters, each filter's id and counted parameters, and
/// then the stored chunk. A length of 0 asks for those bytes to be encoded and decoded instead.
pub fn codecs(mut input: &[u8]) {
    let mut take = |width| {
        let bytes = input.split_off(..width).unwrap_or_default();
        bytes.iter().rfold(0, |number, &byte| number << 8 | u32::from(byte))
    };
    let (len, skipped, count) = (take(2) as usize, take(1), take(1) % 4);
    let filter = |_| {
        let id = take(2);
        let parameters = (0..take(1) % 32).map(|_| take(4)).collect();
        Filter { id, name: String::new(), parameters, optional: true }
    };
    let filters: Vec<_> = (0..count).map(filter).collect();
    describe(&filters);
    let Some(pipeline) = Pipeline::new(&filters) else { return };
    if len > 0 {
        let _ = decode_twice(&pipeline, input, skipped, len);
        if let [Filter { id, parameters, .. }] = &filters[..] {
            assert!(decode_one(*id, parameters, input, MAX_DECODED).unwrap_or_default().len() <= MAX_DECODED);
        }
    } else if pipeline.can_encode()
        && !input.is_empty()
        && !filters.iter().any(is_lossy)
        && let Ok(stored) = pipeline.encode(input, &mut Scratch::default())
    {
        assert!(decode_twice(&pipeline, &stored, 0, input.len()).unwrap() == input);
    }
}

/// Decodes a chunk, and checks that the result owes nothing to the alignment or earlier content of any buffer.
pub(super) fn decode_twice(pipeline: &Pipeline, stored: &[u8], skipped: u32, len: usize) -> Result<Vec<u8>> {
    let mut scratch = Scratch::default();
    let mut first = vec![0; len];
    let decoded = pipeline.decode(stored, skipped, &mut first, Joining::default(), &mut scratch);
    assert!(scratch.capacity() < 32 << 20);
    decoded?;
    let Contexts { block, planes, tile, .. } = &mut scratch.contexts;
    for buffer in scratch.buffers.iter_mut().chain([block, planes, tile]) {
        buffer.room(buffer.bytes().len()).fill(0xa5);
    }
    let mut second = vec![0xa5; len + 1];
    let streamed = Joining { streamed: true, ..Joining::default() };
    pipeline.decode(stored, skipped, &mut second[1..], streamed, &mut scratch).unwrap();
    assert!(first == second[1..]);
    Ok(first)
}

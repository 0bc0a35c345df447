//! Taking the same few bytes from each of many records.

use std::ops::Range;

/// Fills `out` with `part` of each record, where one starts every `stride` bytes. The last need only reach to the
/// end of its part.
pub fn gather(records: &[u8], stride: usize, part: Range<usize>, out: &mut [u8]) {
    // A length known to the compiler makes each copy one instruction.
    fn each<const N: usize>(records: &[u8], stride: usize, out: &mut [u8]) {
        for (record, out) in records.chunks(stride).zip(out.as_chunks_mut::<N>().0) {
            out.copy_from_slice(&record[..N]);
        }
    }
    let records = records.get(part.start..).unwrap_or_default();
    match part.len() {
        0 => {}
        1 => each::<1>(records, stride, out),
        2 => each::<2>(records, stride, out),
        4 => each::<4>(records, stride, out),
        8 => each::<8>(records, stride, out),
        size => {
            for (record, out) in records.chunks(stride).zip(out.chunks_exact_mut(size)) {
                out.copy_from_slice(&record[..size]);
            }
        }
    }
}

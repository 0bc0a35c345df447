//! The Fletcher-32 filter: the data, then a little-endian checksum of their big-endian 16-bit words.

use super::filter::{CUT_SHORT, Codec, Fault, FilterDef, Outcome, as_parsed, claim, no_more};
use super::scratch::Contexts;
use h5fs_base::error::Result;

pub const FILTER: FilterDef = FilterDef {
    id: 3,
    name: "fletcher32",
    open: |_| Ok(Box::new(Fletcher32)),
    parse: |words| no_more(words).map(|()| Vec::new()),
    complete: as_parsed,
};

/// Words are summed in this many independent columns, which the compiler turns into vector code.
const COLUMNS: usize = 16;
/// Few enough rows that a column's sum of sums fits 32 bits.
const ROWS: usize = 256;

struct Fletcher32;

impl Codec for Fletcher32 {
    fn decode(&self, stored: &[u8], out: &mut [u8], _: &mut Contexts) -> Outcome<usize> {
        let data = verified(stored)?;
        claim(out, data.len())?.copy_from_slice(data);
        Ok(data.len())
    }

    fn decode_in_place(&self, stored: &[u8]) -> Outcome<Option<usize>> {
        Ok(Some(verified(stored)?.len()))
    }

    fn encode(&self, chunk: &[u8], _: &mut Contexts) -> Result<Vec<u8>> {
        Ok([chunk, &checksum(chunk).to_le_bytes()].concat())
    }

    fn growth(&self) -> Option<usize> {
        Some(size_of::<u32>())
    }
}

fn verified(stored: &[u8]) -> Outcome<&[u8]> {
    let (data, &found) = stored.split_last_chunk().ok_or(CUT_SHORT)?;
    let [a, b, c, d] = checksum(data).to_le_bytes();
    // Before 1.6.3, libhdf5 on little-endian machines summed little-endian words.
    if found == [a, b, c, d] || found == [b, a, d, c] {
        Ok(data)
    } else {
        Err(Fault::Damaged("the checksum does not match"))
    }
}

/// Modulo 65535, swapping the bytes of each word swaps those of the sums, so that is done once at the end.
fn checksum(data: &[u8]) -> u32 {
    // As with libhdf5's end-around carry, a positive multiple of 65535 becomes 65535 and not 0.
    let reduce = |sum: u64| sum.checked_sub(1).map_or(0, |less| less % 65535 + 1);
    let (mut low, mut high) = (0, 0);
    let (rows, rest) = data.as_chunks::<{ 2 * COLUMNS }>();
    for rows in rows.chunks(ROWS) {
        let (sums, sums_of_sums) = column_sums(rows);
        high += low * (rows.len() * COLUMNS) as u64;
        for column in 0..COLUMNS {
            low += u64::from(sums[column]);
            high +=
                COLUMNS as u64 * u64::from(sums_of_sums[column]) - column as u64 * u64::from(sums[column]);
        }
        (low, high) = (reduce(low), reduce(high));
    }
    for word in rest.chunks(2) {
        low += u64::from(u16::from_le_bytes([word[0], word.get(1).copied().unwrap_or(0)]));
        high += low;
    }
    ((reduce(low) << 16 | reduce(high)) as u32).swap_bytes()
}

/// Inlined, the loop does not become vector code.
#[inline(never)]
fn column_sums(rows: &[[u8; 2 * COLUMNS]]) -> ([u32; COLUMNS], [u32; COLUMNS]) {
    let (mut sums, mut sums_of_sums) = ([0; COLUMNS], [0; COLUMNS]);
    for row in rows {
        for (column, word) in row.as_chunks().0.iter().enumerate() {
            sums[column] += u32::from(u16::from_le_bytes(*word));
            sums_of_sums[column] += sums[column];
        }
    }
    (sums, sums_of_sums)
}

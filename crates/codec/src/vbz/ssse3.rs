//! Unpacks differences of 16-bit integers four at a time. Nearly all VBZ data are of this kind.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::packing::Unpacked;

/// In a shuffle, this gives a zero.
const NONE: u8 = 0x80;
const LOW_HALVES: [u8; 16] = [0, 1, 4, 5, 8, 9, 12, 13, NONE, NONE, NONE, NONE, NONE, NONE, NONE, NONE];

/// For each byte of keys: the shuffle that widens its four integers to 32 bits, and the bytes that they take.
static KEYS: [([u8; 16], u8); 256] = {
    let mut table = [([NONE; 16], 0); 256];
    let mut key = 0;
    while key < table.len() {
        let mut place = 0;
        while place < 16 {
            if place % 4 <= (key >> (place / 4 * 2)) & 3 {
                table[key].0[place] = table[key].1;
                table[key].1 += 1;
            }
            place += 1;
        }
        key += 1;
    }
    table
};

/// Stops where less than a vector of `data` or four integers of `out` are left.
#[target_feature(enable = "ssse3")]
pub fn unpack_signal(keys: &[u8], data: &[u8], out: &mut [u8]) -> Unpacked {
    let mut done = Unpacked::default();
    let mut last = _mm_setzero_si128();
    for (&key, four) in keys.iter().zip(out.as_chunks_mut::<8>().0) {
        let Some(&bytes) = data[done.bytes..].first_chunk::<16>() else { break };
        let (shuffle, len) = KEYS[usize::from(key)];
        let codes = _mm_shuffle_epi8(cast(bytes), cast(shuffle));
        let signs = _mm_srai_epi32::<31>(_mm_slli_epi32::<31>(codes));
        let differences = _mm_xor_si128(_mm_srli_epi32::<1>(codes), signs);
        let pairs = _mm_add_epi32(differences, _mm_slli_si128::<4>(differences));
        let sums = _mm_add_epi32(_mm_add_epi32(pairs, _mm_slli_si128::<8>(pairs)), last);
        last = _mm_shuffle_epi32::<0xFF>(sums);
        *four = _mm_cvtsi128_si64(_mm_shuffle_epi8(sums, cast(LOW_HALVES))).to_le_bytes();
        done.integers += 4;
        done.bytes += usize::from(len);
    }
    Unpacked { last: _mm_cvtsi128_si32(last).cast_unsigned(), ..done }
}

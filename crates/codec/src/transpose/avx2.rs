//! The decoding transpositions in AVX2. Each goes 32 columns at a step and returns how many it did.
//! All memory is reached through checked slices.

use std::arch::x86_64::*;

use super::Planes;
use h5fs_base::memory::streaming::LINE;

const STEP: usize = size_of::<__m256i>();
/// Most instructions work within each half of a vector.
const HALF: usize = STEP / 2;

/// Interleaves planes. Only elements that start a cache line can be `streamed`.
#[target_feature(enable = "avx2")]
pub fn join_planes(planes: Planes, elements: &mut [u8], streamed: bool) -> usize {
    match planes.size {
        2 => join_exactly::<2>(planes, elements, streamed),
        4 => join_exactly::<4>(planes, elements, streamed),
        8 => join_exactly::<8>(planes, elements, streamed),
        16 => join_exactly::<16>(planes, elements, streamed),
        3 => join_any::<4>(planes, elements),
        5..8 => join_any::<8>(planes, elements),
        _ => join_any::<16>(planes, elements),
    }
}

#[target_feature(enable = "avx2")]
fn join_exactly<const N: usize>(planes: Planes, elements: &mut [u8], streamed: bool) -> usize {
    let planes: [&[[u8; STEP]]; N] = std::array::from_fn(|byte| planes.get(byte).as_chunks().0);
    let streamed = streamed && elements.as_ptr().align_offset(LINE) == 0;
    let steps = elements.chunks_exact_mut(N * STEP).enumerate();
    if streamed {
        for (step, out) in steps {
            // SAFETY: `elements` is aligned, and each vector goes a whole number of vectors into it.
            in_order(interleave(load_column(&planes, step)), out, |vector, out| unsafe {
                stream(vector, out)
            });
        }
    } else {
        for (step, out) in steps {
            in_order(interleave(load_column(&planes, step)), out, |vector, out| store(vector, out));
        }
    }
    elements.len() / N / STEP * STEP
}

/// Interleaves `N` planes at a time. Smaller elements are padded to `N` bytes and squeezed together
/// again, and each store overwrites the excess of the one before.
#[target_feature(enable = "avx2")]
fn join_any<const N: usize>(planes: Planes, elements: &mut [u8]) -> usize {
    let (size, count) = (planes.size, elements.len() / planes.size);
    let (width, in_half) = (size.min(N), HALF / N);
    let squeeze =
        load(&std::array::from_fn::<_, STEP, _>(|to| (to % HALF / width * N + to % HALF % width) as u8));
    let excess = HALF - in_half * width;
    let done = count.saturating_sub(excess.div_ceil(size)) / STEP * STEP;
    for first in (0..done).step_by(STEP) {
        for group in 0..size.div_ceil(N) {
            // The last group of planes overlaps the one before it.
            let byte = (group * N).min(size - width);
            let mut vectors = [_mm256_setzero_si256(); N];
            for (index, vector) in vectors.iter_mut().enumerate() {
                *vector = load(&planes.get(byte + index.min(width - 1))[first..]);
            }
            let mut vectors = interleave(vectors);
            let out = &mut elements[first * size + byte..];
            for (index, vector) in vectors.iter_mut().enumerate() {
                if in_half > 1 {
                    *vector = _mm256_shuffle_epi8(*vector, squeeze);
                }
                store_half(_mm256_castsi256_si128(*vector), &mut out[index * in_half * size..]);
            }
            for (index, &vector) in vectors.iter().enumerate() {
                store_half(
                    _mm256_extracti128_si256::<1>(vector),
                    &mut out[(HALF + index * in_half) * size..],
                );
            }
        }
    }
    done
}

/// Makes a plane of eight rows of bits.
#[target_feature(enable = "avx2")]
pub fn join_rows(rows: &[u8], plane: &mut [u8]) -> usize {
    let width = rows.len() / 8;
    let rows = split::<8>(rows);
    for (step, out) in plane.chunks_exact_mut(8 * STEP).enumerate() {
        // This transposes the 8 by 8 bits of all 32 columns at once.
        let mut vectors = load_column(&rows, step);
        swap_bits::<1>(&mut vectors, 0x55);
        swap_bits::<2>(&mut vectors, 0x33);
        swap_bits::<4>(&mut vectors, 0x0F);
        in_order(interleave(vectors), out, |vector, out| store(vector, out));
    }
    width / STEP * STEP
}

/// Between vectors `DISTANCE` apart, swaps the bits under `mask` in the later one with those `DISTANCE`
/// higher in the earlier one.
#[inline]
#[target_feature(enable = "avx2")]
fn swap_bits<const DISTANCE: i32>(vectors: &mut [__m256i; 8], mask: i8) {
    let distance = DISTANCE as usize;
    for pair in 0..4 {
        let earlier = pair / distance * 2 * distance + pair % distance;
        let (a, b) = (vectors[earlier], vectors[earlier + distance]);
        let differing = _mm256_xor_si256(_mm256_srli_epi16::<DISTANCE>(a), b);
        let differing = _mm256_and_si256(differing, _mm256_set1_epi8(mask));
        vectors[earlier] = _mm256_xor_si256(a, _mm256_slli_epi16::<DISTANCE>(differing));
        vectors[earlier + distance] = _mm256_xor_si256(b, differing);
    }
}

/// Interleaves the bytes of `N` vectors, a power of two. The low halves of the result, taken in order,
/// hold the first 16 columns, and the high halves the rest.
#[inline]
#[target_feature(enable = "avx2")]
fn interleave<const N: usize>(mut vectors: [__m256i; N]) -> [__m256i; N] {
    for _ in 0..N.ilog2() {
        let before = vectors;
        for index in 0..N / 2 {
            vectors[2 * index] = _mm256_unpacklo_epi8(before[index], before[index + N / 2]);
            vectors[2 * index + 1] = _mm256_unpackhi_epi8(before[index], before[index + N / 2]);
        }
    }
    vectors
}

/// Stores what [`interleave`] returns.
#[inline]
#[target_feature(enable = "avx2")]
fn in_order<const N: usize>(vectors: [__m256i; N], out: &mut [u8], store: impl Fn(__m256i, &mut [u8])) {
    for index in 0..N / 2 {
        let joined = _mm256_permute2x128_si256::<0x20>(vectors[2 * index], vectors[2 * index + 1]);
        store(joined, &mut out[index * STEP..]);
    }
    for index in 0..N / 2 {
        let joined = _mm256_permute2x128_si256::<0x31>(vectors[2 * index], vectors[2 * index + 1]);
        store(joined, &mut out[(N / 2 + index) * STEP..]);
    }
}

/// `N` equal parts, each as whole steps.
#[inline]
fn split<const N: usize>(bytes: &[u8]) -> [&[[u8; STEP]]; N] {
    let len = bytes.len() / N;
    std::array::from_fn(|index| bytes[index * len..][..len].as_chunks().0)
}

#[inline]
#[target_feature(enable = "avx2")]
fn load_column<const N: usize>(parts: &[&[[u8; STEP]]; N], step: usize) -> [__m256i; N] {
    let mut vectors = [_mm256_setzero_si256(); N];
    for index in 0..N {
        vectors[index] = load(&parts[index][step]);
    }
    vectors
}

#[inline]
#[target_feature(enable = "avx2")]
fn load(bytes: &[u8]) -> __m256i {
    // SAFETY: the slice has the size of a vector, and the load needs no alignment.
    unsafe { _mm256_loadu_si256(bytes[..STEP].as_ptr().cast()) }
}

#[inline]
#[target_feature(enable = "avx2")]
fn store(vector: __m256i, out: &mut [u8]) {
    // SAFETY: the slice has the size of a vector, and the store needs no alignment.
    unsafe { _mm256_storeu_si256(out[..STEP].as_mut_ptr().cast(), vector) }
}

/// # Safety
/// `out` starts at a multiple of a vector's size.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn stream(vector: __m256i, out: &mut [u8]) {
    // SAFETY: the slice has the size of a vector, and the caller has aligned it.
    unsafe { _mm256_stream_si256(out[..STEP].as_mut_ptr().cast(), vector) }
}

#[inline]
#[target_feature(enable = "avx2")]
fn store_half(half: __m128i, out: &mut [u8]) {
    // SAFETY: the slice has the size of half a vector, and the store needs no alignment.
    unsafe { _mm_storeu_si128(out[..HALF].as_mut_ptr().cast(), half) }
}

//! Finds the noise at the start of a chunk. Shuffling puts the low bytes of measured values there, and
//! deflate would spend most of its time on them to gain nothing.
//!
//! Deflate gains from bytes that are more common than others, and from repeats. Noise has neither.

/// How far back deflate can refer.
const WINDOW: usize = 32 << 10;
/// Enough bytes to judge their frequencies by.
const SEGMENT: usize = 16 << 10;
/// Repeats are looked for only where one of these bytes occurs. Sampling by content rather than by offset
/// finds them at any distance.
const ANCHORS: [u8; 3] = [0x35, 0x9A, 0xD3];
/// How many anchors are remembered: several times as many as a window has.
const REMEMBERED: usize = 4096;
/// So many matches in a window are 1% of its anchors, and no longer chance.
const MANY: usize = 4;

/// How many of the first bytes deflate would shorten by no more than a percent or two.
pub fn prefix_len(bytes: &[u8]) -> usize {
    let even = bytes.chunks_exact(SEGMENT).take_while(|segment| is_even(segment)).count() * SEGMENT;
    if even == 0 {
        return 0;
    }
    // What is repeated must reach the compressor too.
    first_repeats(bytes, even).map_or(even, |at| at.saturating_sub(WINDOW))
}

/// Whether the best code for these bytes would save less than 1%.
fn is_even(segment: &[u8]) -> bool {
    let mut counts = [0u32; 256];
    segment.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
    let shares = counts.iter().filter(|&&count| count > 0).map(|&count| count as f32 / segment.len() as f32);
    shares.map(|share| -share * share.log2()).sum::<f32>() > 0.99 * 8.0
}

/// Where parts of the first `len` bytes start to recur.
fn first_repeats(bytes: &[u8], len: usize) -> Option<usize> {
    let (mut seen, mut first, mut matches) = ([None; REMEMBERED], 0, 0);
    let reach = &bytes[..bytes.len().min(len + WINDOW)];
    for at in memchr::memchr3_iter(ANCHORS[0], ANCHORS[1], ANCHORS[2], reach) {
        let word = u32::from_le_bytes(*bytes[at..].first_chunk()?);
        let slot = &mut seen[(word >> 8) as usize % REMEMBERED];
        if slot.is_some_and(|(earlier, offset)| earlier == word && at - offset <= WINDOW) {
            (first, matches) =
                if matches > 0 && at - first <= WINDOW { (first, matches + 1) } else { (at, 1) };
            if matches == MANY {
                return Some(first);
            }
        }
        if at < len {
            *slot = Some((word, at));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use h5fs_testing::noise;

    #[test]
    fn noise_is_found_up_to_its_last_whole_segment() {
        for len in [0, 100, SEGMENT, 5 * SEGMENT + 17, 16 << 20] {
            assert_eq!(prefix_len(&noise(len)), len / SEGMENT * SEGMENT);
            assert_eq!(
                prefix_len(&[noise(len), vec![ANCHORS[0]; 100_000]].concat()),
                len / SEGMENT * SEGMENT
            );
        }
    }

    #[test]
    fn noise_that_recurs_within_the_window_is_left_to_the_compressor() {
        for period in [256, 1000, 4099, SEGMENT, 20_000, WINDOW] {
            assert!(prefix_len(&noise(period).repeat(200_000 / period)) < 100, "{period}");
        }
        assert!(prefix_len(&[noise(SEGMENT), vec![0; SEGMENT], noise(SEGMENT)].concat()) < 100);
        let late = [noise(200_000), noise(5000).repeat(10)].concat();
        assert!((200_000 - WINDOW..=200_000).contains(&prefix_len(&late)));
    }

    #[test]
    fn a_ramp_a_palette_and_seven_bit_values_are_not_noise() {
        let (palette, rng) = (noise(4 * 3000), &mut fastrand::Rng::with_seed(1));
        let ids = (0..50_000).flat_map(|_| palette.as_chunks::<4>().0[rng.usize(..3000)]).collect();
        let ramp = (0..200_000).map(|n| n as u8).collect();
        let seven_bits: Vec<u8> = noise(200_000).iter().map(|byte| byte >> 1).collect();
        assert_eq!([ids, ramp, seven_bits].map(|bytes| prefix_len(&bytes)), [0; 3]);
    }
}

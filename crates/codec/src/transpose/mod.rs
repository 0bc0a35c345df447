//! The transpositions behind the shuffles. A *plane* is one byte of every element; a *row* is one bit
//! of every element, packed from the lowest bit up.
//!
//! Decoding uses AVX2 where the processor has it, and the portable code here does the remainder. Input and
//! output always have the same length.

#[cfg(target_arch = "x86_64")]
mod avx2;

use super::scratch::RawBuf;

/// Elements that the portable loops move at a time, so that their strided side stays in the cache.
const TILE: usize = 256;

/// Elements into planes. A partial element at the end stays as it is.
pub fn shuffle(elements: &[u8], planes: &mut [u8], size: usize) {
    let count = elements.len() / size;
    let (elements, rest) = elements.split_at(count * size);
    planes[count * size..].copy_from_slice(rest);
    match size {
        2 => split_few_planes(elements, planes, |bytes, shift| (u16::from_le_bytes(bytes) >> shift) as u8),
        4 => split_few_planes(elements, planes, |bytes, shift| (u32::from_le_bytes(bytes) >> shift) as u8),
        8 => split_few_planes(elements, planes, |bytes, shift| (u64::from_le_bytes(bytes) >> shift) as u8),
        _ => split_planes(elements, planes, size),
    }
}

/// Picks bytes by shifting whole elements, which the compiler turns into vector code.
fn split_few_planes<const SIZE: usize>(
    elements: &[u8],
    planes: &mut [u8],
    pick: impl Fn([u8; SIZE], usize) -> u8,
) {
    let (elements, _) = elements.as_chunks();
    for (index, tile) in elements.chunks(TILE).enumerate() {
        for byte in 0..SIZE {
            for (to, &element) in planes[byte * elements.len() + index * TILE..].iter_mut().zip(tile) {
                *to = pick(element, 8 * byte);
            }
        }
    }
}

fn split_planes(elements: &[u8], planes: &mut [u8], size: usize) {
    let count = elements.len() / size;
    for (index, tile) in elements.chunks(size.saturating_mul(TILE)).enumerate() {
        for byte in 0..size {
            let plane = &mut planes[byte * count + index * TILE..];
            for (to, element) in plane.iter_mut().zip(tile.chunks_exact(size)) {
                *to = element[byte];
            }
        }
    }
}

/// How the last step of decoding writes its elements.
#[derive(Clone, Copy, Debug, Default)]
pub struct Joining {
    /// Whether to reverse the bytes of each, which changes the byte order at no cost.
    pub reversed: bool,
    /// Whether to write past the processor's caches, for output that is read much later or by another core.
    /// An ordinary store first fetches the line that it is about to replace. `streaming::finish` must follow.
    pub streamed: bool,
    /// The bytes at the start and at the end that nobody will read, and that may be left as they are.
    pub margins: (usize, usize),
}

/// Some of the elements that planes hold.
#[derive(Clone, Copy)]
struct Planes<'a> {
    bytes: &'a [u8],
    size: usize,
    /// The length of a whole plane.
    count: usize,
    first: usize,
    reversed: bool,
}

impl<'a> Planes<'a> {
    fn new(bytes: &'a [u8], size: usize, reversed: bool) -> Self {
        Self { bytes, size, count: bytes.len() / size, first: 0, reversed }
    }

    /// This byte of each element.
    #[inline]
    fn get(&self, byte: usize) -> &'a [u8] {
        let plane = if self.reversed { self.size - 1 - byte } else { byte };
        &self.bytes[plane * self.count..][self.first..self.count]
    }

    fn after(self, elements: usize) -> Self {
        Self { first: self.first + elements, ..self }
    }
}

/// Undoes [`shuffle`].
pub fn unshuffle(planes: &[u8], elements: &mut [u8], size: usize, how: Joining) {
    let whole = planes.len() / size * size;
    let (planes, rest) = planes.split_at(whole);
    let (elements, elements_rest) = elements.split_at_mut(whole);
    elements_rest.copy_from_slice(rest);
    if size == 1 {
        return elements.copy_from_slice(planes);
    }
    let (first, end) =
        (how.margins.0 / size, (whole + rest.len() - how.margins.1).div_ceil(size).min(whole / size));
    let (planes, elements) =
        (Planes::new(planes, size, how.reversed).after(first), &mut elements[first * size..end * size]);
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        let to_line = elements.as_ptr().align_offset(h5fs_base::memory::streaming::LINE);
        let head = if how.streamed && to_line.is_multiple_of(size) { to_line.min(elements.len()) } else { 0 };
        let (head, body) = elements.split_at_mut(head);
        join_planes(planes, head);
        let planes = planes.after(head.len() / size);
        // SAFETY: the processor has AVX2.
        let done = unsafe { avx2::join_planes(planes, body, how.streamed) };
        return join_planes(planes.after(done), &mut body[done * size..]);
    }
    match size {
        2 => join_few_planes::<2>(planes, elements),
        4 => join_few_planes::<4>(planes, elements),
        8 => join_few_planes::<8>(planes, elements),
        _ => join_planes(planes, elements),
    }
}

fn join_planes(planes: Planes, elements: &mut [u8]) {
    for (index, tile) in elements.chunks_mut(planes.size.saturating_mul(TILE)).enumerate() {
        for byte in 0..planes.size {
            for (element, from) in tile.chunks_exact_mut(planes.size).zip(&planes.get(byte)[index * TILE..]) {
                element[byte] = *from;
            }
        }
    }
}

/// In the form that the compiler turns into any processor's interleaving instructions.
fn join_few_planes<const SIZE: usize>(planes: Planes, elements: &mut [u8]) {
    let (elements, _) = elements.as_chunks_mut::<SIZE>();
    let planes: [&[u8]; SIZE] = std::array::from_fn(|byte| &planes.get(byte)[..elements.len()]);
    for (index, element) in elements.iter_mut().enumerate() {
        *element = std::array::from_fn(|byte| planes[byte][index]);
    }
}

/// Elements, of which there is a positive multiple of eight, into rows.
pub fn bit_shuffle(elements: &[u8], rows: &mut [u8], size: usize, spare: &mut RawBuf) {
    let planes = spare.room(elements.len());
    shuffle(elements, planes, size);
    let count = elements.len() / size;
    for (plane, rows) in planes.chunks_exact(count).zip(rows.chunks_exact_mut(count)) {
        for (column, bytes) in plane.as_chunks::<8>().0.iter().enumerate() {
            for (row, byte) in transpose_bits(*bytes).into_iter().enumerate() {
                rows[row * (count / 8) + column] = byte;
            }
        }
    }
}

/// Undoes [`bit_shuffle`].
pub fn bit_unshuffle(rows: &[u8], elements: &mut [u8], size: usize, streamed: bool, spare: &mut RawBuf) {
    if size == 1 {
        return rows_to_plane(rows, elements);
    }
    let planes = spare.room(rows.len());
    let count = rows.len() / size;
    for (rows, plane) in rows.chunks_exact(count).zip(planes.chunks_exact_mut(count)) {
        rows_to_plane(rows, plane);
    }
    unshuffle(planes, elements, size, Joining { streamed, ..Joining::default() });
}

fn rows_to_plane(rows: &[u8], plane: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2.
        let done = unsafe { avx2::join_rows(rows, plane) };
        return join_rows(rows, plane, done);
    }
    join_rows(rows, plane, 0);
}

/// Makes a plane of eight rows, from their byte number `first` on.
fn join_rows(rows: &[u8], plane: &mut [u8], first: usize) {
    let width = rows.len() / 8;
    for (column, bytes) in plane.as_chunks_mut::<8>().0.iter_mut().enumerate().skip(first) {
        *bytes = transpose_bits(std::array::from_fn(|row| rows[row * width + column]));
    }
}

/// Bit `j` of byte `i` becomes bit `i` of byte `j`, by swapping ever larger squares across the diagonal.
fn transpose_bits(bytes: [u8; 8]) -> [u8; 8] {
    let mut square = u64::from_le_bytes(bytes);
    for (distance, mask) in [(7, 0x00AA_00AA_00AA_00AA), (14, 0x0000_CCCC_0000_CCCC), (28, 0xF0F0_F0F0)] {
        let differing = (square ^ square >> distance) & mask;
        square ^= differing | differing << distance;
    }
    square.to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;
    use h5fs_testing::noise;

    /// What `fill` makes of a buffer with stale content.
    fn filled(len: usize, fill: impl FnOnce(&mut [u8])) -> Vec<u8> {
        let mut out = vec![0xA5; len];
        fill(&mut out);
        out
    }

    #[test]
    fn byte_shuffles_match_their_definition_for_any_size_and_length() {
        for size in (1..=35).chain([48, 100, 257]) {
            for count in [0, 1, 31, 32, 33, 37, 64, 69, 255, 300, 545] {
                let elements = noise(count * size + count % size);
                let mut planes = elements.clone();
                for (index, &byte) in elements[..count * size].iter().enumerate() {
                    planes[index % size * count + index / size] = byte;
                }
                assert_eq!(filled(planes.len(), |out| shuffle(&elements, out, size)), planes);
                assert_eq!(
                    filled(planes.len(), |out| unshuffle(&planes, out, size, Joining::default())),
                    elements
                );

                let (planes, elements) = (&planes[..count * size], &elements[..count * size]);
                assert_eq!(
                    filled(planes.len(), |out| join_planes(Planes::new(planes, size, false), out)),
                    elements
                );
                if size == 4 {
                    assert_eq!(
                        filled(planes.len(), |out| join_few_planes::<4>(
                            Planes::new(planes, size, false),
                            out
                        )),
                        elements
                    );
                }
            }
        }
    }

    #[test]
    fn streamed_and_reversed_elements_match_the_portable_code_at_any_alignment() {
        for (size, count) in
            [2, 3, 4, 8, 16, 20].into_iter().flat_map(|size| [1, 40, 211].map(|count| (size, count)))
        {
            let planes = noise(size * count);
            for (start, reversed) in (0..64).flat_map(|start| [(start, false), (start, true)]) {
                let (len, how) =
                    (start + planes.len(), Joining { reversed, streamed: true, margins: (0, 0) });
                let portable = filled(len + 64, |out| {
                    join_planes(Planes::new(&planes, size, false), &mut out[start..len]);
                    out[start..len].chunks_mut(if reversed { size } else { 1 }).for_each(<[u8]>::reverse);
                });
                let ours = filled(len + 64, |out| {
                    unshuffle(&planes, &mut out[start..len], size, how);
                    h5fs_base::memory::streaming::finish();
                });
                assert_eq!(ours, portable);
            }
        }
    }

    #[test]
    fn everything_between_the_margins_is_put_together() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (size, planes) = (rng.usize(1..20), noise(rng.usize(1..2000)));
            let start = rng.usize(..planes.len());
            let end = rng.usize(start + 1..=planes.len());
            let part =
                |how| filled(planes.len(), |out| unshuffle(&planes, out, size, how))[start..end].to_vec();
            let how = Joining { margins: (start, planes.len() - end), ..Joining::default() };
            assert_eq!(part(how), part(Joining::default()));
        }
    }

    #[test]
    fn bit_shuffles_match_their_definition_for_any_size_and_length() {
        let spare = &mut RawBuf::default();
        for size in [1, 2, 3, 4, 8, 12, 16, 21] {
            for count in [8, 24, 248, 256, 264, 512, 1000] {
                let elements = noise(count * size);
                let mut rows = vec![0; elements.len()];
                for bit in 0..elements.len() * 8 {
                    let to = bit % (size * 8) * count + bit / (size * 8);
                    rows[to / 8] |= (elements[bit / 8] >> (bit % 8) & 1) << (to % 8);
                }
                assert_eq!(filled(rows.len(), |out| bit_shuffle(&elements, out, size, spare)), rows);
                assert_eq!(filled(rows.len(), |out| bit_unshuffle(&rows, out, size, false, spare)), elements);
                if size == 1 {
                    assert_eq!(filled(rows.len(), |out| join_rows(&rows, out, 0)), elements);
                }
            }
        }
    }
}

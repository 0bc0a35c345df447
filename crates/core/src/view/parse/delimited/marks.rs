//! Finding the ends of cells. They are a few bytes apart, so that a call of `memchr` for each costs more than
//! the search. So 64 bytes are compared at once, into one bit each.

/// The positions of three bytes in a text, and then the text's length.
pub struct Delimiters<'a> {
    text: &'a [u8],
    marks: [u8; 3],
    /// Where the next 64 bytes start.
    next: usize,
    /// A bit for each mark not yet returned, among the 64 bytes before `next`.
    bits: u64,
}

impl<'a> Delimiters<'a> {
    pub fn new(text: &'a [u8], marks: [u8; 3]) -> Self {
        Self { text, marks, next: 0, bits: 0 }
    }

    #[inline(never)]
    fn bits_of(&self, bytes: &[u8; 64]) -> u64 {
        /// Multiplying by this gathers the lowest bits of eight bytes in the highest byte.
        const GATHER: u64 = 0x0102_0408_1020_4080;
        let ([a, b, c], mut found) = (self.marks, [0; 64]);
        for (found, &byte) in found.iter_mut().zip(bytes) {
            *found = u8::from((byte == a) | (byte == b) | (byte == c));
        }
        let eights = found.as_chunks::<8>().0.iter().rev();
        eights.fold(0, |bits, &eight| (bits << 8) | (u64::from_le_bytes(eight).wrapping_mul(GATHER) >> 56))
    }
}

impl Iterator for Delimiters<'_> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.bits == 0 {
            let rest = self.text.get(self.next..)?;
            self.bits = match rest.first_chunk() {
                Some(bytes) => self.bits_of(bytes),
                None => {
                    let mut bytes = [0; 64];
                    bytes[..rest.len()].copy_from_slice(rest);
                    let end = 1 << rest.len();
                    (self.bits_of(&bytes) & (end - 1)) | end
                }
            };
            self.next += 64;
        }
        let bit = self.bits.trailing_zeros() as usize;
        self.bits &= self.bits - 1;
        Some(self.next - 64 + bit)
    }
}

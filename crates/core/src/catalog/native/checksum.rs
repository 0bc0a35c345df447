//! The checksum that ends a block of HDF5 metadata: Bob Jenkins's lookup3, with a seed of 0.

pub fn has_checksum(bytes: &[u8], stored: u32) -> bool {
    // A fuzzer cannot mend checksums, as only parsing tells where each block ends.
    cfg!(fuzzing) || metadata_checksum(bytes) == stored
}

fn metadata_checksum(bytes: &[u8]) -> u32 {
    let mut state = [0xdead_beef_u32.wrapping_add(bytes.len() as u32); 3];
    let add = |state: &mut [u32; 3], block: &[u8]| {
        let mut words = [[0; 4]; 3];
        words.as_flattened_mut()[..block.len()].copy_from_slice(block);
        *state = [0, 1, 2].map(|at| state[at].wrapping_add(u32::from_le_bytes(words[at])));
    };
    if bytes.is_empty() {
        return state[2];
    }
    // The last block, whole or not, is mixed in another way.
    let (blocks, last) = bytes.split_at((bytes.len() - 1) / 12 * 12);
    for block in blocks.chunks_exact(12) {
        add(&mut state, block);
        for (round, bits) in [4, 6, 8, 16, 19, 4].into_iter().enumerate() {
            let (this, next, before) = (round % 3, (round + 1) % 3, (round + 2) % 3);
            state[this] = state[this].wrapping_sub(state[before]) ^ state[before].rotate_left(bits);
            state[before] = state[before].wrapping_add(state[next]);
        }
    }
    add(&mut state, last);
    for (round, bits) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
        let (this, before) = ((round + 2) % 3, (round + 1) % 3);
        state[this] = (state[this] ^ state[before]).wrapping_sub(state[before].rotate_left(bits));
    }
    state[2]
}

#[test]
fn it_gives_the_published_values() {
    assert_eq!(metadata_checksum(b""), 0xdead_beef);
    assert_eq!(metadata_checksum(b"Four score and seven years ago"), 0x1777_0551);
}

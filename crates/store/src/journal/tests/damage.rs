//! Markers, logs and superblocks that are not as they were written.

use super::{disk::Inject, *};
use crate::journal::marker::Marker;

/// A file whose writer was killed at the commit point, and what it is to become.
pub fn interrupted(seed: u64) -> (Vec<u8>, Vec<u8>) {
    let killed_at = |call| {
        let mut model = Model::new(seed);
        let disk = Disk::new(&model.bytes, seed);
        let mut journal = open(&disk).unwrap();
        model.edit(&mut journal);
        disk.state().fault = Some((call, Inject::Kill));
        journal.commit().unwrap_err();
        (disk.image(), model.bytes)
    };
    (0..).map(killed_at).find(|(image, _)| is_marked(image)).unwrap()
}

fn marker_of(image: &[u8]) -> Marker {
    let offset = Superblock::find(&Disk::new(image, 0)).unwrap().unwrap().offset;
    Marker::decode(offset, image[offset as usize..].first_chunk().unwrap()).unwrap()
}

/// The message with which both ways into a file refuse it, having changed nothing.
fn refusal(image: &[u8]) -> String {
    let disk = Disk::new(image, 0);
    let error = recover(&disk).unwrap_err();
    assert_eq!(open(&disk).err().as_ref(), Some(&error));
    assert_eq!(disk.state().changes, 0);
    error.to_string()
}

#[test]
fn a_changed_byte_in_the_marker_or_the_log_is_refused() {
    for seed in 0..6 {
        let (image, _) = interrupted(seed);
        let marker = marker_of(&image);
        for at in (marker.offset + 10..marker.offset + HEAD_LEN).chain(marker.log_offset..image.len() as u64)
        {
            let mut image = image.clone();
            image[at as usize] ^= 1 << (at % 8);
            assert!(refusal(&image).contains("is damaged"));
        }
    }
}

#[test]
fn a_marked_file_that_is_cut_short_is_refused() {
    let (image, _) = interrupted(1);
    for len in marker_of(&image).offset as usize + 9..image.len() {
        assert!(refusal(&image[..len]).contains("the file ends"));
    }
}

#[test]
fn a_log_of_a_newer_format_asks_for_a_newer_h5fs() {
    let (mut image, _) = interrupted(2);
    let version = marker_of(&image).offset as usize + 9;
    image[version] = 2;
    assert_eq!(refusal(&image), "the commit log has format version 2, which needs a newer h5fs");
}

#[test]
fn nonsense_with_right_checksums_is_refused_or_stays_within_the_file() {
    let mut rng = Rng::with_seed(0);
    let mut refused = 0;
    for seed in 0..10 {
        let (image, _) = interrupted(seed);
        for _ in 0..300 {
            let (mut image, mut marker) = (image.clone(), marker_of(&image));
            let near = rng.u64(..2 * image.len() as u64);
            let value = [0, near, near | 1 << 63, u64::MAX - near, i64::MAX as u64][rng.usize(..5)];
            let log = marker.log_offset as usize;
            match rng.usize(..6) {
                0 => marker.log_offset = value,
                1 => marker.log_len = value,
                2 => marker.file_len = value,
                3 => put(&mut image, log, &value.to_le_bytes()),
                field => put(&mut image, log + HEAD_LEN as usize + (field - 4) * 8, &value.to_le_bytes()),
            }
            let log =
                image.get(marker.log_offset as usize..).and_then(|log| log.get(..marker.log_len as usize));
            marker.log_checksum = crc32fast::hash(log.unwrap_or_default());
            put(&mut image, marker.offset as usize, &marker.encode());

            let disk = Disk::new(&image, 0);
            if recover(&disk).is_ok() {
                assert!(disk.image().len() < image.len() && !is_marked(&disk.image()));
            } else {
                refused += 1;
                assert_eq!(disk.state().changes, 0);
            }
        }
    }
    assert!(refused > 2000, "{refused}");
}

#[test]
fn any_bytes_behind_a_signature_are_found_without_an_error() {
    let mut rng = Rng::with_seed(0);
    for _ in 0..20_000 {
        let mut image = SIGNATURE.to_vec();
        image.extend((0..rng.usize(..200)).map(|_| [0, 0, 0, 1, 2, 3, 8, 32, 0xff][rng.usize(..9)]));
        assert_eq!(Superblock::find(&Disk::new(&image, 0)).unwrap().unwrap().offset, 0);
    }
}

#[test]
fn a_file_without_a_superblock_is_not_opened() {
    let misplaced = [vec![0; 1536], superblock(1536, 1584)].concat();
    for image in [&[][..], &[0; 5000], &SIGNATURE[..7], &misplaced] {
        let disk = Disk::new(image, 0);
        assert_eq!(Superblock::find(&disk), Ok(None));
        assert_eq!(open(&disk).err().unwrap().to_string(), "not an HDF5 file");
    }
}

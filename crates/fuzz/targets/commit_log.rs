//! The fuzz target for recovery from an interrupted commit. docs/commit-log.md gives the layout of the marker.

use std::fs::File;

use h5fs_store::journal::{Storage, Superblock, recover};

/// Recovery finishes a commit once and for all, or else leaves the file alone.
pub fn commit_log(input: &[u8]) {
    let mut image = input.to_vec();
    let file = tempfile::tempfile().unwrap();
    file.store(0, &image).unwrap();
    if let Some(Superblock { offset, interrupted: true, .. }) = Superblock::find(&file).unwrap() {
        mend_checksums(&mut image, offset as usize);
        file.store(0, &image).unwrap();
    }
    if recover(&file) == Ok(true) {
        let recovered = contents(&file);
        assert!(recovered.len() < image.len());
        assert_eq!(recover(&file), Ok(false));
        image = recovered;
    }
    assert!(contents(&file) == image);
    if let Some(superblock) = Superblock::find(&file).unwrap() {
        let len = image.len() as u64;
        let trailer = superblock.trailer(len, |offset, out| Ok(file.load(offset, out)?)).unwrap();
        assert!(trailer.start <= trailer.end && trailer.end <= len);
    }
}

fn contents(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.size().unwrap() as usize];
    file.load(0, &mut bytes).map(|()| bytes).unwrap()
}

fn mend_checksums(image: &mut [u8], marker: usize) -> Option<()> {
    let field = |at: usize| Some(u64::from_le_bytes(*image.get(marker + at..)?.first_chunk()?) as usize);
    let log = image.get(field(16)?..).and_then(|rest| rest.get(..field(24)?));
    let of_log = crc32fast::hash(log.unwrap_or_default());
    let marker = image[marker..].first_chunk_mut::<48>()?;
    marker[40..44].copy_from_slice(&of_log.to_le_bytes());
    let of_marker = crc32fast::hash(&marker[..44]);
    marker[44..].copy_from_slice(&of_marker.to_le_bytes());
    Some(())
}

//! Real HDF5 files, with h5py as their writer and their reader.

use std::{collections::BTreeSet, fs, path::Path};

use super::{disk::SECTOR, *};
use h5fs_testing::python;

const STATES: &str = include_str!("states.py");

/// Makes the journal hold `next`, writing only the ranges that differ.
fn replay(journal: &mut Journal<Disk>, last: &[u8], next: &[u8]) {
    const STRETCH: usize = SECTOR / 5;
    for (offset, stretch) in (0..).step_by(STRETCH).zip(next.chunks(STRETCH)) {
        if last.get(offset..offset + stretch.len()) != Some(stretch) {
            journal.write(offset as u64, stretch);
        }
    }
    journal.set_len(next.len() as u64);
}

#[test]
fn after_a_power_loss_h5py_reads_a_whole_commit_or_refuses_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let series = python(STATES, &["make".as_ref(), folder.as_ref()]);
    let mut saved = BTreeSet::new();
    let mut save = |image: Vec<u8>, expected: &str| {
        let path = folder.join(format!("{}.{expected}.crash", saved.len()));
        if !saved.contains(&image) {
            fs::write(path, &image).unwrap();
            saved.insert(image);
        }
    };
    for (seed, paths) in series.lines().enumerate() {
        let states: Vec<_> = paths.split(' ').map(|name| fs::read(folder.join(name)).unwrap()).collect();
        assert!(states.windows(2).any(|pair| pair[1].len() < pair[0].len()), "no step shrinks {paths}");
        let disk = Disk::new(&states[0], seed as u64);
        let mut journal = open(&disk).unwrap();
        disk.state().crashing = true;
        for step in 1..states.len() {
            replay(&mut journal, &states[step - 1], &states[step]);
            journal.commit().unwrap();
            assert!(disk.image() == states[step]);
            for image in disk.crashes() {
                if is_marked(&image) {
                    let disk = Disk::new(&image, 0);
                    assert_eq!(recover(&disk), Ok(true));
                    save(disk.image(), &step.to_string());
                    save(image, "marked");
                } else {
                    save(image, &format!("{}-{step}", step - 1));
                }
            }
        }
    }
    let report = python(STATES, &["check".as_ref(), folder.as_ref()]);
    let counts: Vec<usize> = report.split_whitespace().map(|count| count.parse().unwrap()).collect();
    println!("read and refused: {counts:?}");
    assert!(counts.iter().sum::<usize>() == saved.len() && counts.iter().all(|&count| count > 100));
}

#[test]
fn superblocks_are_read_as_libhdf5_wrote_them() {
    let folder = tempfile::tempdir().unwrap();
    python(include_str!("superblocks.py"), &[folder.path().as_ref()]);
    let path = |name: &str| folder.path().join(name);
    let find = |path: &Path| Superblock::find(&fs::File::open(path).unwrap()).unwrap().unwrap();

    for (name, version, offset) in [
        ("v0", 0, 0),
        ("v1", 1, 0),
        ("v2", 2, 0),
        ("v3", 3, 0),
        ("v0-narrow", 0, 0),
        ("v3-narrow", 3, 0),
        ("v0-user-block", 0, 4096),
        ("v3-user-block", 3, 512),
        ("v0-prefixed", 0, 1024),
        ("v3-prefixed", 3, 1024),
        ("v0-open", 0, 0),
        ("v2-open", 2, 0),
    ] {
        let bytes = fs::read(path(name)).unwrap();
        assert_eq!(bytes[offset as usize + 8], version, "{name}");
        let expected = Superblock {
            offset,
            status: name.ends_with("open").into(),
            is_moved: name.ends_with("prefixed"),
            end_of_file: Some(bytes.len() as u64),
            eight_byte_numbers: !name.contains("narrow"),
            ..Superblock::default()
        };
        assert_eq!(find(&path(name)), expected, "{name}");
    }
    let flags = |name| (find(&path(name)).open_for_write, find(&path(name)).swmr);
    assert_eq!([flags("v3-open"), flags("v3-swmr")], [(true, false), (true, true)]);
    assert_eq!(find(&path("family0")).driver, Some(*b"NCSAfami"));
    assert_eq!(find(&path("split-m.h5")).driver, Some(*b"NCSAmult"));
}

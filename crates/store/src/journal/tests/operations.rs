//! The journal on a disk that works: it behaves as a vector of bytes with commit and rollback.

use std::{fs, os::unix::fs::MetadataExt, time::SystemTime};

use super::*;

#[test]
fn random_operations_match_a_vector_of_bytes() {
    let mut spills = 0;
    for seed in 0..200 {
        let mut model = Model::new(seed);
        let mut last = model.bytes.clone();
        let (disk, spill) = (Disk::new(&last, seed), Disk::new(&[], seed));
        let mut journal = open_with_spill(&disk, &spill).unwrap();
        for _ in 0..200 {
            match model.rng.usize(..40) {
                0 | 1 => {
                    model.flush(&mut journal);
                    // With nothing to commit, what an earlier journal left past the end stays there.
                    let expected = if journal.is_dirty() { model.bytes.clone() } else { disk.image() };
                    journal.commit().unwrap();
                    last.clone_from(&model.bytes);
                    assert!(disk.image() == expected && spill.image().is_empty(), "seed {seed}");
                }
                2 => {
                    journal.rollback().unwrap();
                    model.bytes.clone_from(&last);
                }
                3 => {
                    journal = open_with_spill(&disk, &spill).unwrap();
                    spill.resize(0).unwrap();
                    model.bytes.clone_from(&last);
                }
                _ => model.step(&mut journal),
            }
            assert!(contents(&journal).unwrap() == model.bytes, "seed {seed}");
            assert!(disk.image().starts_with(&last), "seed {seed}");
            assert!(journal.overlay.footprint().0 <= MEMORY_CAP);
            spills += usize::from(spill.size().unwrap() > 0);

            let offset = model.rng.usize(..model.bytes.len() + 100);
            let mut seen = vec![0xaa; model.rng.usize(..1000)];
            journal.read(offset as u64, &mut seen).unwrap();
            let expected = (offset..).map(|at| model.bytes.get(at).copied().unwrap_or(0));
            assert!(expected.take(seen.len()).eq(seen), "seed {seed}");
        }
    }
    assert!(spills > 5000, "{spills}");
}

#[test]
fn writing_what_is_there_changes_nothing() {
    let model = Model::new(0);
    let disk = Disk::new(&model.bytes, 0);
    let mut journal = open(&disk).unwrap();
    journal.write(0, &model.bytes);
    journal.write(1 << 40, &[]);
    journal.set_len(model.bytes.len() as u64);
    assert!(!journal.is_dirty());
    journal.commit().unwrap();
    assert_eq!(disk.state().changes, 0);
}

#[test]
fn a_trailer_never_shows_and_follows_every_commit_whatever_a_crash_leaves() {
    for seed in 0..40 {
        let mut model = Model::new(seed);
        let trailer = noise(&mut model.rng, [1, 30, 3000][seed as usize % 3]);
        let whole = |model: &Model| [&model.bytes[..], &trailer].concat();
        let disk = Disk::new(&whole(&model), seed);
        let mut tally = Tally::default();
        for _ in 0..4 {
            let last = whole(&model);
            // A process is killed with changes pending.
            model.clone().edit(&mut open(&disk).unwrap());
            let mut journal = open(&disk).unwrap();
            model.clone().edit(&mut journal);
            journal.rollback().unwrap();
            assert!(disk.image() == last && contents(&journal).unwrap() == model.bytes, "seed {seed}");

            disk.state().crashing = true;
            model.edit(&mut journal);
            assert!(contents(&journal).unwrap() == model.bytes, "seed {seed}");
            journal.commit().unwrap();
            assert!(
                disk.image() == whole(&model) && contents(&journal).unwrap() == model.bytes,
                "seed {seed}"
            );
            tally.judge(&disk, &[&last, &whole(&model)]);
            disk.state().crashing = false;
        }
        assert_eq!(tally.bad, 0, "seed {seed}");
    }
}

#[test]
fn what_a_kill_leaves_at_any_step_is_not_taken_for_a_trailer() {
    for seed in 0..12 {
        for call in 0.. {
            let mut model = Model::new(seed);
            let disk = Disk::new(&model.bytes, seed);
            let mut journal = open(&disk).unwrap();
            disk.state().fault = Some((call, disk::Inject::Kill));
            model.edit(&mut journal);
            let _ = journal.commit();
            if !disk.state().struck {
                break;
            }
            disk.state().fault = None;
            assert!(open(&disk).unwrap().trailer.is_empty(), "seed {seed}, call {call}");
        }
    }
}

#[test]
fn a_large_commit_to_a_real_file_takes_little_memory_and_few_extents() {
    const LEN: usize = 40 << 20;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sparse.h5");
    let mut model = Model { bytes: superblock(0, LEN), user_block: 0, rng: Rng::with_seed(0) };
    let file = fs::File::create_new(&path).unwrap();
    file.store(0, &model.bytes).and_then(|()| file.resize(LEN as u64)).unwrap();
    model.bytes.resize(LEN, 0);

    // A folder that cannot be written to gives way to the system's.
    let mut journal = Journal::open(file, &folder.path().join("absent")).unwrap();
    for offset in (1000..LEN + (10 << 20)).step_by(100_000) {
        let data = noise(&mut model.rng, 100_000);
        model.write(&mut journal, offset, &data);
        assert!(journal.overlay.footprint().0 <= crate::journal::MEMORY_CAP);
    }
    assert!(journal.overlay.footprint().1 < 100);
    model.set_len(&mut journal, LEN - (1 << 20));
    let data = noise(&mut model.rng, 9 << 20);
    model.write(&mut journal, LEN - 1000, &data);
    model.flush(&mut journal);
    assert!(contents(&journal).unwrap() == model.bytes);
    journal.commit().unwrap();
    assert!(fs::read(&path).unwrap() == model.bytes);
}

#[test]
fn a_sound_file_keeps_its_time_of_modification() {
    let file = tempfile::tempfile().unwrap();
    file.store(0, &Model::new(0).bytes).unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    Journal::open(file.try_clone().unwrap(), &std::env::temp_dir()).unwrap().commit().unwrap();
    assert_eq!(file.metadata().unwrap().mtime(), 0);

    file.store(file.size().unwrap(), b"a log that was not cut off").unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_eq!(recover(&file), Ok(false));
    assert_eq!(file.metadata().unwrap().mtime(), 0);
}

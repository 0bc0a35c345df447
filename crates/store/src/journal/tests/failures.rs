//! Calls that fail and disks that fill up.

use super::{
    disk::{Inject, SECTOR},
    *,
};
use h5fs_base::error::ErrorKind;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Response {
    Retry,
    /// libhdf5 may write at any time, as when it evicts from its cache.
    EditAndRetry,
    Rollback,
}

fn is_loss(result: &Result<impl Sized>) -> bool {
    result
        .as_ref()
        .is_err_and(|error| error.kind() == ErrorKind::Io && error.to_string().contains("are lost"))
}

/// Edits and commits with a fault in the file or the spill file. Returns whether the fault was reached.
fn survive(seed: u64, fault: (usize, Inject), in_spill: bool, response: Response, tally: &mut Tally) -> bool {
    let mut model = Model::new(seed);
    let last = model.bytes.clone();
    let disk_seed = seed * 1000 + fault.0 as u64;
    let (disk, spill) = (Disk::new(&last, disk_seed), Disk::new(&[], disk_seed));
    let faulty = if in_spill { &spill } else { &disk };
    let mut journal = open_with_spill(&disk, &spill).unwrap();
    disk.state().lacks_fallocate = seed.is_multiple_of(3);
    disk.state().crashing = true;
    faulty.state().fault = Some(fault);

    model.edit(&mut journal);
    let next = model.bytes.clone();
    let result = journal.commit();
    assert_eq!(journal.health(), result);
    assert_eq!(journal.is_dirty(), result.is_err());
    faulty.state().fault = None;
    tally.judge_nested(&disk, &[&last, &next], 0);

    if response == Response::EditAndRetry {
        model.edit(&mut journal);
    }
    let seen = contents(&journal);
    assert!(seen.as_ref() == Ok(&model.bytes) || (is_loss(&seen) && is_loss(&result)));

    if is_loss(&result) {
        assert!(is_loss(&journal.commit()));
        journal.rollback().unwrap();
        model.bytes.clone_from(&last);
    } else if response == Response::Rollback {
        let unfinished = result.as_ref().is_err_and(|error| error.to_string().contains("not finished"));
        journal.rollback().unwrap();
        model.bytes.clone_from(if result.is_ok() || unfinished { &next } else { &last });
    } else {
        journal.commit().unwrap();
    }
    assert!(journal.health().is_ok() && !journal.is_dirty());
    assert!(contents(&journal).unwrap() == model.bytes);
    tally.judge_nested(&disk, &[&last, &next, &model.bytes], 0);
    tally.judge_nested(&disk, &[&model.bytes], 0);

    disk.state().crashing = false;
    model.edit(&mut journal);
    journal.commit().unwrap();
    assert!(disk.image() == model.bytes);
    tally.judge_nested(&disk, &[&model.bytes], 0);
    faulty.state().struck
}

#[test]
fn a_failure_of_any_call_leaves_a_commit_to_retry_or_roll_back() {
    let mut tally = Tally::default();
    for seed in 0..25 {
        for fault in [Inject::Once, Inject::Lasting] {
            for response in [Response::Retry, Response::EditAndRetry, Response::Rollback] {
                for in_spill in [false, true] {
                    let mut call = 0;
                    while survive(seed, (call, fault), in_spill, response, &mut tally) {
                        assert_eq!(tally.bad, 0, "seed {seed}, call {call}, {fault:?}, {response:?}");
                        call += 1;
                    }
                }
            }
        }
    }
    println!("{tally:?}");
    assert!(tally.bad == 0 && tally.marked > 0, "{tally:?}");
}

#[test]
fn a_failure_of_any_call_of_recovery_leaves_it_to_be_repeated() {
    let mut tally = Tally::default();
    for seed in 0..20 {
        let (image, next) = damage::interrupted(seed);
        for call in 0.. {
            let disk = Disk::new(&image, seed * 1000 + call as u64);
            disk.state().crashing = true;
            disk.state().fault = Some((call, Inject::Once));
            if open(&disk).is_ok() {
                assert!(!disk.state().struck);
                break;
            }
            assert!(contents(&open(&disk).unwrap()).unwrap() == next);
            tally.judge_nested(&disk, &[&next], 0);
        }
    }
    assert!(tally.bad == 0 && tally.marked > 0, "{tally:?}");
}

#[test]
fn a_full_disk_shows_before_the_commit_point_and_the_commit_can_be_retried() {
    let mut refusals = 0;
    for seed in 0..60_u64 {
        for free in 0.. {
            // All but the superblock is a hole, so overwriting takes room too.
            let mut model = Model::new(seed);
            model.bytes = vec![0; model.bytes.len()];
            let head = superblock(model.user_block, model.bytes.len());
            put(&mut model.bytes, model.user_block, &head);
            let last = model.bytes.clone();
            let disk = Disk::new(&last, seed);
            let mut journal = open(&disk).unwrap();
            disk.state().free = Some(free);
            disk.state().lacks_fallocate = seed % 4 < 2;
            disk.state().copy_on_write = seed.is_multiple_of(2);

            model.edit(&mut journal);
            let Err(error) = journal.commit() else { break };
            refusals += 1;
            assert_eq!(error.kind(), ErrorKind::StorageFull);
            assert!(disk.image().starts_with(&last), "seed {seed}, {free} sectors free");
            assert!(contents(&journal).unwrap() == model.bytes);

            disk.state().free = None;
            journal.commit().unwrap();
            assert!(disk.image() == model.bytes && journal.health().is_ok());
        }
    }
    assert!(refusals > 300, "{refusals}");
}

#[test]
fn what_a_full_disk_refuses_is_held_and_reported_until_a_commit() {
    let mut model = Model::new(1);
    let (disk, spill) = (Disk::new(&model.bytes, 0), Disk::new(&[], 0));
    let mut journal = open_with_spill(&disk, &spill).unwrap();
    (disk.state().free, spill.state().free) = (Some(2), Some(0));
    model.write(&mut journal, 20_000, &[1; MEMORY_CAP - 200]);
    assert_eq!(journal.health(), Ok(()));
    model.write(&mut journal, 30_000, &[2; MEMORY_CAP]);
    assert_eq!(journal.health().unwrap_err().kind(), ErrorKind::StorageFull);
    assert!(contents(&journal).unwrap() == model.bytes);

    disk.state().free = None;
    model.flush(&mut journal);
    journal.commit().unwrap();
    assert!(disk.image() == model.bytes && journal.health().is_ok());
}

#[test]
fn rollback_gives_the_room_back() {
    let mut model = Model::new(2);
    let last = model.bytes.clone();
    let (disk, spill) = (Disk::new(&last, 0), Disk::new(&[], 0));
    let mut journal = open_with_spill(&disk, &spill).unwrap();
    (disk.state().free, spill.state().free) = (Some(10), Some(10));
    model.write(&mut journal, last.len(), &[1; 50 * SECTOR]);
    assert_eq!(journal.commit().unwrap_err().kind(), ErrorKind::StorageFull);
    journal.rollback().unwrap();
    assert_eq!((disk.state().free, spill.state().free), (Some(10), Some(10)));
    assert!(disk.image() == last && journal.health().is_ok());
}

#[test]
fn a_write_past_the_largest_offset_spoils_its_commit() {
    let model = Model::new(3);
    let disk = Disk::new(&model.bytes, 0);
    let mut journal = open(&disk).unwrap();
    journal.write(u64::MAX - 1, &[1; 8]);
    assert_eq!(journal.commit().unwrap_err().kind(), ErrorKind::TooLarge);
    journal.rollback().unwrap();
    assert!(disk.image() == model.bytes && journal.health().is_ok());
}

#[test]
fn a_commit_that_would_lose_the_superblock_is_refused() {
    let model = Model::new(4);
    let disk = Disk::new(&model.bytes, 0);
    let mut journal = open(&disk).unwrap();
    journal.set_len(0);
    assert_eq!(journal.commit().unwrap_err().kind(), ErrorKind::InvalidInput);
    assert!(disk.image() == model.bytes);
}

//! The power fails after every call, and the controls show that each fsync is needed.

use super::{disk::Inject, *};

/// Four commits in a row, each without its fsync number `skipped_sync`.
fn commits(seed: u64, skipped_sync: Option<usize>, tally: &mut Tally) {
    let mut model = Model::new(seed);
    let disk = Disk::new(&model.bytes, seed);
    disk.state().crashing = true;
    disk.state().lacks_fallocate = seed.is_multiple_of(3);
    let mut journal = open(&disk).unwrap();
    for _ in 0..4 {
        let last = model.bytes.clone();
        model.edit(&mut journal);
        tally.judge(&disk, &[&last]);
        disk.state().skipped_sync = skipped_sync;
        journal.commit().unwrap();
        tally.judge(&disk, &[&last, &model.bytes]);
        // Once `commit` has returned, there is no going back.
        tally.judge(&disk, &[&model.bytes]);
    }
}

#[test]
fn a_power_loss_leaves_the_last_commit_or_the_next() {
    let mut tally = Tally::default();
    (0..150).for_each(|seed| commits(seed, None, &mut tally));
    println!("{tally:?}");
    assert!(tally.bad == 0 && tally.marked >= 5000 && tally.states - tally.marked >= 5000, "{tally:?}");
}

#[test]
fn every_fsync_of_a_commit_is_needed() {
    for sync in 0..4 {
        let mut tally = Tally::default();
        (0..10).for_each(|seed| commits(seed, Some(sync), &mut tally));
        assert!(tally.bad > 0, "fsync {sync}: {tally:?}");
    }
}

/// Who comes upon the file after its writer is gone.
#[derive(Clone, Copy, Debug)]
enum Successor {
    Mount,
    RecoverThenAnotherWriter,
}

/// A commit meets `fault` at each call in turn and its process ends, leaving the kernel's cache as it is.
/// The power fails under the successor, which skips fsync number `skipped[1]` if it finds the file marked
/// and `skipped[0]` otherwise.
fn successions(fault: Inject, successor: Successor, skipped: [Option<usize>; 2]) -> Tally {
    let mut tally = Tally::default();
    for seed in 0..12 {
        for call in 0.. {
            let mut model = Model::new(seed);
            let last = model.bytes.clone();
            let disk = Disk::new(&last, seed * 1000 + call as u64);
            let mut journal = open(&disk).unwrap();
            model.edit(&mut journal);
            disk.state().fault = Some((call, fault));
            let committed = journal.commit().is_ok();
            if !disk.state().struck {
                break;
            }
            let next = model.bytes.clone();
            let commits: &[&[u8]] = if committed { &[&next] } else { &[&last, &next] };

            let marked = is_marked(&disk.image());
            disk.state().fault = None;
            disk.state().crashing = true;
            disk.state().skipped_sync = skipped[usize::from(marked)];
            match successor {
                Successor::Mount => {
                    let mut journal = open(&disk).unwrap();
                    model.bytes = contents(&journal).unwrap();
                    assert!(commits.contains(&&model.bytes[..]));
                    model.edit(&mut journal);
                }
                Successor::RecoverThenAnotherWriter => {
                    assert_eq!(recover(&disk), Ok(marked));
                    // libhdf5 cuts off what follows the end of a file that it has opened for writing.
                    disk.resize(Superblock::find(&disk).unwrap().unwrap().end_of_file.unwrap()).unwrap();
                }
            }
            tally.judge_nested(&disk, commits, 0);
        }
    }
    tally
}

#[test]
fn a_power_loss_after_a_kill_leaves_the_last_commit_or_the_next() {
    for successor in [Successor::Mount, Successor::RecoverThenAnotherWriter] {
        let tally = successions(Inject::Kill, successor, [None, None]);
        assert!(tally.bad == 0 && tally.marked > 0, "{successor:?}: {tally:?}");
    }
}

#[test]
fn what_a_failed_fsync_left_in_the_cache_is_not_trusted() {
    for (fault, successor) in
        [(Inject::Lasting, Successor::Mount), (Inject::Once, Successor::RecoverThenAnotherWriter)]
    {
        let tally = successions(fault, successor, [None, None]);
        assert!(tally.bad == 0 && tally.marked > 0, "{successor:?}: {tally:?}");
    }
}

#[test]
fn every_fsync_of_recovery_is_needed() {
    for sync in 0..3 {
        let tally = successions(Inject::Kill, Successor::RecoverThenAnotherWriter, [None, Some(sync)]);
        assert!(tally.bad > 0, "fsync {sync}: {tally:?}");
    }
}

#[test]
fn the_fsync_of_a_file_that_looks_sound_is_needed() {
    for successor in [Successor::Mount, Successor::RecoverThenAnotherWriter] {
        let tally = successions(Inject::Kill, successor, [Some(0), None]);
        assert!(tally.bad > 0, "{successor:?}: {tally:?}");
    }
}

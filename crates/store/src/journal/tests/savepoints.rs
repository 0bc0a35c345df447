//! Going back to a savepoint, among random edits.

use super::*;

#[test]
fn a_rewind_drops_later_edits_and_keeps_earlier_ones_for_the_commit() {
    for seed in 0..300 {
        let mut model = Model::new(seed);
        let disk = Disk::new(&model.bytes, seed);
        let mut journal = open(&disk).unwrap();
        for _ in 0..3 {
            model.edit(&mut journal);
            journal.set_savepoint();
            let mut doomed = model.clone();
            doomed.edit(&mut journal);
            assert!(journal.rewind());
            assert!(contents(&journal).unwrap() == model.bytes, "seed {seed}");
        }
        journal.commit().unwrap();
        assert!(disk.image() == model.bytes, "seed {seed}");
    }
}

#[test]
fn a_commit_ends_the_savepoint() {
    let mut model = Model::new(1);
    let mut journal = open(&Disk::new(&model.bytes, 1)).unwrap();
    journal.set_savepoint();
    model.edit(&mut journal);
    journal.commit().unwrap();
    assert!(!journal.rewind());
    assert!(contents(&journal).unwrap() == model.bytes);
}

//! What the journal's tests share: a model of a file, random edits, and the judge of what a crash leaves.

mod damage;
mod disk;
mod failures;
mod hdf5;
mod operations;
mod power_loss;
mod savepoints;

use fastrand::Rng;

use self::disk::Disk;
use super::{
    Journal, Storage, Superblock, marker::HEAD_LEN, overlay::Overlay, recover, superblock::SIGNATURE,
};
use h5fs_base::error::Result;

/// Small enough that most commits of these tests spill.
const MEMORY_CAP: usize = 1500;

fn put(image: &mut Vec<u8>, offset: usize, data: &[u8]) {
    image.resize(image.len().max(offset + data.len()), 0);
    image[offset..][..data.len()].copy_from_slice(data);
}

fn noise(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

/// A version 2 superblock, without its checksum.
fn superblock(offset: usize, end_of_file: usize) -> Vec<u8> {
    let addresses = [offset as u64, u64::MAX, end_of_file as u64, HEAD_LEN].map(u64::to_le_bytes);
    [&SIGNATURE[..], &[2, 8, 8, 0], addresses.as_flattened(), &[0; 4]].concat()
}

fn open(disk: &Disk) -> Result<Journal<Disk>> {
    open_with_spill(disk, &Disk::new(&[], 0))
}

fn open_with_spill(disk: &Disk, spill: &Disk) -> Result<Journal<Disk>> {
    Journal::with_overlay(disk.clone(), Overlay::new(Box::new(spill.clone()), MEMORY_CAP))
}

fn contents(journal: &Journal<impl Storage>) -> Result<Vec<u8>> {
    let mut bytes = vec![0xaa; journal.len() as usize];
    journal.read(0, &mut bytes).map(|()| bytes)
}

fn is_marked(image: &[u8]) -> bool {
    Superblock::find(&Disk::new(image, 0)).unwrap().unwrap().interrupted
}

/// Noise behind a superblock, which is all that the journal knows of HDF5.
#[derive(Clone)]
struct Model {
    bytes: Vec<u8>,
    user_block: usize,
    rng: Rng,
}

impl Model {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let user_block = [0, 0, 512, 2048][rng.usize(..4)];
        let longest = [400, 6000, 6000][rng.usize(..3)];
        let len = user_block + HEAD_LEN as usize + rng.usize(..longest);
        let mut bytes = noise(&mut rng, len);
        put(&mut bytes, user_block, &superblock(user_block, len));
        Self { bytes, user_block, rng }
    }

    fn write(&mut self, journal: &mut Journal<impl Storage>, offset: usize, data: &[u8]) {
        journal.write(offset as u64, data);
        put(&mut self.bytes, offset, data);
    }

    fn set_len(&mut self, journal: &mut Journal<impl Storage>, len: usize) {
        journal.set_len(len as u64);
        self.bytes.resize(len, 0);
    }

    /// One random change.
    fn step(&mut self, journal: &mut Journal<impl Storage>) {
        let (shortest, len) = (self.user_block + HEAD_LEN as usize, self.bytes.len());
        if self.rng.usize(..5) == 0 {
            let new_len = self.rng.usize(shortest..len + 2000);
            self.set_len(journal, new_len);
        } else {
            let longest = [20, 700, 2500][self.rng.usize(..3)];
            let (offset, count) = (self.rng.usize(..len + 700), self.rng.usize(1..longest));
            let data = noise(&mut self.rng, count);
            self.write(journal, offset, &data);
        }
    }

    /// Writes the superblock, as a flush of libhdf5 does.
    fn flush(&mut self, journal: &mut Journal<impl Storage>) {
        self.write(journal, self.user_block, &superblock(self.user_block, self.bytes.len()));
    }

    fn edit(&mut self, journal: &mut Journal<impl Storage>) {
        (0..self.rng.usize(2..10)).for_each(|_| self.step(journal));
        self.flush(journal);
    }
}

#[derive(Debug, Default)]
struct Tally {
    states: usize,
    marked: usize,
    bad: usize,
}

impl Tally {
    /// Judges the power losses that `disk` has gathered. Each must leave one of `commits`, at once or after
    /// recovery. Bytes may follow it, as a superblock tells where its file ends.
    fn judge(&mut self, disk: &Disk, commits: &[&[u8]]) {
        self.judge_nested(disk, commits, 1);
    }

    /// The power also fails during recovery, `depth` times in a row.
    fn judge_nested(&mut self, disk: &Disk, commits: &[&[u8]], depth: usize) {
        let mut images = disk.crashes();
        images.dedup();
        for image in images {
            self.states += 1;
            let good = if is_marked(&image) {
                self.marked += 1;
                let disk = Disk::new(&image, self.states as u64);
                disk.state().crashing = depth > 0;
                let recovered = recover(&disk) == Ok(true);
                let image = disk.image();
                if recovered && depth > 0 {
                    self.judge_nested(&disk, &[&image], depth - 1);
                }
                recovered && commits.contains(&&image[..])
            } else {
                commits.iter().any(|commit| image.starts_with(commit))
            };
            self.bad += usize::from(!good);
        }
    }
}

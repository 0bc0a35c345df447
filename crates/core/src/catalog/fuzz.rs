//! The fuzz target for the native metadata reader.

use std::collections::HashSet;
use std::path::Path;

use super::native::{NativeCache, NativeReader};
use h5fs_base::error::Result;
use h5fs_base::model::LinkTarget;
use h5fs_store::journal::Superblock;
use h5fs_store::source::{Source, Stamp, VfdFile};

struct InMemory(Vec<u8>, Stamp);

impl Source for InMemory {
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<usize> {
        Ok(std::io::Read::read(&mut self.0.get(offset as usize..).unwrap_or_default(), out)?)
    }

    fn len(&self) -> u64 {
        self.0.len() as u64
    }

    fn version(&self) -> Stamp {
        self.1
    }
}

/// Reads every object that can be reached from the root of an HDF5 file.
pub fn native(input: &[u8]) {
    let source = InMemory(input.to_vec(), Stamp::at(Path::new("/")).unwrap());
    let load = |offset, out: &mut [u8]| source.read(offset, out).map(|len| assert_eq!(len, out.len()));
    let superblock = Superblock::find_with(source.len(), load).unwrap();
    let Some(reader) = NativeReader::new(&NativeCache::new(), VfdFile::new(source, superblock).into()) else {
        return;
    };
    let Some(opened) = reader.opened(Path::new("")) else { return };
    let (mut waiting, mut seen) = (vec![opened.root.unwrap().address], HashSet::new());
    while let Some(object) = waiting.pop() {
        if seen.insert(object) && reader.can_describe(object) {
            assert!(reader.header(object).is_some());
            for link in reader.listing(object).iter().flat_map(|listing| listing.links()) {
                if let LinkTarget::Hard(member) = link.target {
                    waiting.push(member);
                }
            }
        }
    }
}

//! One file as the virtual file driver (VFD) sees it: a source of bytes, and the superblock that was found in them.

use std::fs::TryLockError;
use std::time::SystemTime;

use super::fetch::Fetcher;
use super::{FileIdentity, Source};
use crate::journal::Superblock;
use h5fs_base::error::{Error, Result};

pub struct VfdFile {
    source: Box<dyn Source>,
    superblock: Option<Superblock>,
}

impl VfdFile {
    pub fn new(source: impl Source + 'static, superblock: Option<Superblock>) -> Self {
        Self { source: Box::new(source), superblock }
    }

    pub fn source(&self) -> &dyn Source {
        &*self.source
    }

    pub fn fetcher(&self) -> Option<&Fetcher> {
        self.source.fetcher()
    }

    pub fn identity(&self) -> FileIdentity {
        self.source.version().identity
    }

    pub fn modified(&self) -> SystemTime {
        self.source.version().modified()
    }

    pub fn is_written(&self) -> bool {
        self.source.is_written()
    }

    pub fn superblock(&self) -> Option<&Superblock> {
        self.superblock.as_ref()
    }

    pub fn has_swmr_writer(&self) -> bool {
        self.superblock().is_some_and(|superblock| superblock.swmr)
    }

    pub fn len(&self) -> u64 {
        self.source.len()
    }

    pub fn lock_shared(&self) -> std::result::Result<(), TryLockError> {
        self.source.lock_shared()
    }

    /// Fills `out`. Fails if any of the bytes lie past the end of the file.
    pub fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        if self.source.read(offset, out)? < out.len() {
            return Err(Error::io("the data lies past the end of the file"));
        }
        Ok(())
    }
}

//! The calls that have crashed or hung a worker, so that asking again fails at once.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use lru::LruCache;

use h5fs_base::error::{Error, Result};
use h5fs_base::sync::Mutex;

const MAX_FAULTS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
/// Faults expire, as the cause may pass: memory may have been short, or a plugin may have been mended.
const REMEMBERED_FOR: Duration = Duration::from_secs(600);

pub struct Faults(Mutex<LruCache<CallKey, (Error, Instant)>>);

/// What a call asks of which file. It stays the same when the file is reopened.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CallKey {
    file: u64,
    key: u64,
}

pub fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

impl CallKey {
    /// `file` is a [`digest`] of the file's identity.
    pub fn new(file: u64, key: impl Hash) -> Self {
        Self { file, key: digest(key) }
    }

    pub fn shares_file_with(self, other: Self) -> bool {
        self.file == other.file
    }
}

impl Faults {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::sparse(MAX_FAULTS)))
    }

    /// Fails as the last call with this key did, if that crashed or hung a worker.
    pub fn check(&self, call_key: CallKey) -> Result<()> {
        match self.0.lock().get(&call_key) {
            Some((error, at)) if at.elapsed() < REMEMBERED_FOR => Err(error.clone()),
            _ => Ok(()),
        }
    }

    pub fn record(&self, call_key: CallKey, error: &Error) {
        self.0.lock().put(call_key, (error.clone(), Instant::now()));
    }

    /// Forgets all faults of a file. Call this when an object is removed, as a sound object may reuse its address.
    pub fn forget(&self, file: u64) {
        let mut faults = self.0.lock();
        let call_keys: Vec<CallKey> =
            faults.iter().map(|(&call_key, _)| call_key).filter(|call_key| call_key.file == file).collect();
        for call_key in call_keys {
            faults.pop(&call_key);
        }
    }
}

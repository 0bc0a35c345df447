//! The numbers by which the kernel names open files and directories.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Handle;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::sync::Mutex;

pub struct Handles<T> {
    next: AtomicU64,
    open: Mutex<HashMap<Handle, Arc<T>>>,
}

impl<T> Handles<T> {
    pub fn new() -> Self {
        Self { next: 1.into(), open: Mutex::default() }
    }

    pub fn insert(&self, value: T) -> Handle {
        let handle = Handle(self.next.fetch_add(1, Relaxed));
        self.open.lock().insert(handle, Arc::new(value));
        handle
    }

    pub fn get(&self, handle: Handle) -> Result<Arc<T>> {
        self.open.lock().get(&handle).cloned().ok_or(Error::quiet(ErrorKind::Os(libc::EBADF)))
    }

    pub fn remove(&self, handle: Handle) -> Option<Arc<T>> {
        self.open.lock().remove(&handle)
    }

    pub fn count(&self) -> usize {
        self.open.lock().len()
    }

    pub fn all(&self) -> Vec<(Handle, Arc<T>)> {
        self.open.lock().iter().map(|(handle, value)| (*handle, value.clone())).collect()
    }
}

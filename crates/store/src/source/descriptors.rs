//! Keeps the number of open files low, however many are in use: one that has not been read lately is closed,
//! and is opened again by its path.

use std::collections::VecDeque;
use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use h5fs_base::error::Result;
use h5fs_base::sync::Mutex;

/// A quarter of the usual limit of 1,024, which leaves room for journals, temporary files and workers.
const MAX_OPEN: usize = 256;

/// The closable descriptors that are open, in the order in which they will be considered for closing.
#[derive(Default)]
pub(super) struct Descriptors(Mutex<VecDeque<Weak<Descriptor>>>);

pub(super) struct Descriptor {
    file: Mutex<Option<Arc<File>>>,
    was_used: AtomicBool,
    /// `None` if it is never closed to make room.
    budget: Option<Arc<Descriptors>>,
}

impl Descriptor {
    pub fn new(file: File, budget: Option<Arc<Descriptors>>) -> Arc<Self> {
        let descriptor =
            Arc::new(Self { file: Mutex::new(Some(file.into())), was_used: true.into(), budget });
        descriptor.count_as_open();
        descriptor
    }

    pub fn get(self: &Arc<Self>, reopen: impl FnOnce() -> Result<File>) -> Result<Arc<File>> {
        self.was_used.store(true, Relaxed);
        if let Some(file) = &*self.file.lock() {
            return Ok(file.clone());
        }
        let file = Arc::new(reopen()?);
        let earlier = self.file.lock().replace(file.clone());
        if earlier.is_none() {
            self.count_as_open();
        }
        Ok(file)
    }

    /// Closes the file until it is next read.
    pub fn close(&self) {
        let _closed_outside_the_lock = self.file.lock().take();
    }

    fn count_as_open(self: &Arc<Self>) {
        let Some(budget) = &self.budget else { return };
        let mut open = budget.0.lock();
        if open.len() >= MAX_OPEN {
            open.retain(|descriptor| descriptor.upgrade().is_some_and(|it| it.file.lock().is_some()));
        }
        let mut closed = None;
        while open.len() >= MAX_OPEN {
            let Some(oldest) = open.pop_front().and_then(|oldest| oldest.upgrade()) else { continue };
            match oldest.was_used.swap(false, Relaxed) {
                true => open.push_back(Arc::downgrade(&oldest)),
                false => closed = oldest.file.lock().take(),
            }
        }
        open.push_back(Arc::downgrade(self));
        // Closing can be slow on a network file system.
        drop(open);
        drop(closed);
    }
}

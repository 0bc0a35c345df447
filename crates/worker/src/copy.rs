//! The copy that this worker is making, which lasts from one call to the next.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::path::Path;

use super::Task;
use crate::hdf5::H5Copier;
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{Dangling, Remainder};

thread_local! {
    /// An unfinished copy is never closed, as its worker is killed instead.
    static COPIER: RefCell<Option<ManuallyDrop<H5Copier>>> = const { RefCell::new(None) };
}

fn not_begun() -> Error {
    Error::io("internal error: no copy has been begun")
}

impl Task<'_> {
    pub fn begin_copy(&mut self, path: &Path, dangling: Dangling) -> Result<()> {
        COPIER.set(Some(ManuallyDrop::new(H5Copier::begin(self.file()?, path, dangling)?)));
        Ok(())
    }

    pub fn copy<T>(&mut self, step: impl FnOnce(&mut H5Copier, &mut Self) -> Result<T>) -> Result<T> {
        COPIER.with_borrow_mut(|copier| {
            let copier = copier.as_mut().ok_or_else(not_begun)?;
            let outcome = step(copier, self);
            // A failed write is the cause of whatever else went wrong.
            copier.output.check().and(outcome)
        })
    }

    /// As `copy`, for a step without a result of its own. Returns the copier's `Remainder`.
    pub fn copy_step(
        &mut self,
        step: impl FnOnce(&mut H5Copier, &mut Self) -> Result<()>,
    ) -> Result<Remainder> {
        self.copy(|copier, task| step(copier, task).map(|()| std::mem::take(&mut copier.remainder)))
    }

    pub fn finish_copy(&mut self) -> Result<()> {
        ManuallyDrop::into_inner(COPIER.take().ok_or_else(not_begun)?).finish()
    }
}

//! Copying values through the library, always in their stored type. That is for values that point elsewhere
//! in their file, have filters that only the library can run, or are too few to be worth a faster way.

use std::ffi::c_void;

use hdf5_sys::h5::herr_t;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5t::H5Treclaim;

use super::pointers::RawElement;
use super::{H5Copier, api, close};
use crate::hdf5::call::{DEFAULT, Id};
use crate::hdf5::space::Selected;
use crate::hdf5::{H5Dataset, dataset, filters, heap_guard, space};
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Hyperslab, cover};
use h5fs_base::memory::zeroed;
use h5fs_base::model::{Address, Dataspace, MAX_CHUNK, PointerKind};

/// The bytes that are aimed at in one read and write, variable-length data included.
const BATCH: usize = 4 << 20;
/// The most variable-length elements in a batch, as they may suddenly be far larger than those before them.
const MAX_VARIABLE: u64 = 1 << 10;

fn plain_element(dataset: hid_t) -> Result<RawElement> {
    let element = RawElement::new(&api::H5Dget_type(dataset)?)?;
    match element.content {
        PointerKind::Plain => Ok(element),
        _ => Err(Error::io("internal error: its elements are more than bytes")),
    }
}

fn read_plain(dataset: hid_t, slab: &Hyperslab) -> Result<Vec<u8>> {
    let element = plain_element(dataset)?;
    let mut bytes = zeroed(slab.count().saturating_mul(element.size as u64))?;
    // SAFETY: there is room for the selected elements.
    unsafe { Selected::new(dataset, slab)?.read(&element.memory, bytes.as_mut_ptr().cast()) }.map(|_| bytes)
}

impl H5Dataset {
    /// Plain elements with the filters undone, and nothing else.
    pub fn read_unconverted(&self, slab: &Hyperslab) -> Result<Vec<u8>> {
        filters::prepare(&self.layout);
        read_plain(self.raw(), slab)
    }
}

impl H5Copier {
    /// Passes `count` elements from `read` to `write`, with their references translated. Returns the bytes
    /// that they took in memory.
    pub(super) fn transfer(
        &mut self,
        element: &RawElement,
        count: u64,
        read: impl FnOnce(*mut c_void) -> Result<herr_t>,
        write: impl FnOnce(*const c_void) -> Result<herr_t>,
    ) -> Result<usize> {
        if count == 0 {
            return Ok(0);
        }
        let mut buffer = zeroed(count.saturating_mul(element.size as u64))?;
        let values = buffer.as_mut_ptr();
        if element.content == PointerKind::Plain {
            return read(values.cast()).and_then(|_| write(values.cast())).map(|_| buffer.len());
        }
        let pointed_to = heap_guard::guarded(|| {
            read(values.cast())?;
            // SAFETY: the library has just filled in these elements.
            unsafe { element.walk(values, count as usize, &mut |kind, at| self.translate(kind, at)) }
        })?;
        if self.remainder.unmet.is_empty() {
            write(values.cast())?;
        }
        let space = space::create(&Dataspace::fixed(&[count]))?;
        // SAFETY: all that the elements point to is the library's, and they are not used again.
        h5!(unsafe { H5Treclaim(element.memory.raw(), space.raw(), DEFAULT, values.cast()) })?;
        Ok(buffer.len() + pointed_to)
    }

    /// Opens a dataset's copy with a cache of one chunk, so that writing that in parts encodes it once.
    fn open_to_write(&self, dataset: Address) -> Result<Id> {
        self.open_with(dataset, dataset::access_list(MAX_CHUNK)?.raw())
    }

    pub fn copy_values(&mut self, original: &H5Dataset, slabs: &[Hyperslab]) -> Result<()> {
        let element = RawElement::new(&api::H5Dget_type(original.raw())?)?;
        if element.content == PointerKind::References {
            self.use_format(self.base_format)?;
        }
        filters::prepare(&original.layout);
        let copy = self.open_to_write(original.object.header()?.address)?;
        let most = (BATCH / element.size.max(1)).max(1) as u64;
        let (mut count, most) = match element.content {
            PointerKind::Plain => (most, most),
            _ => (1, most.min(MAX_VARIABLE)),
        };
        for slab in slabs {
            let mut done = 0;
            while done < slab.count() {
                let end = slab.count().min(done + count);
                let mut bytes = 0;
                for part in cover(&slab.shape(), done..end) {
                    let part = slab.select(&part);
                    let from = Selected::new(original.raw(), &part)?;
                    let to = Selected::new(copy.raw(), &part)?;
                    // SAFETY: `transfer` gives room for as many elements as it is told.
                    let read = |values| unsafe { from.read(&element.memory, values) };
                    // SAFETY: and then passes those elements on.
                    let write = |values| unsafe { to.write(&element.memory, values) };
                    bytes += self.transfer(&element, part.count(), read, write)?;
                }
                let fitting = (end - done) * BATCH as u64 / bytes.max(1) as u64;
                count = fitting.clamp(1, most.min(8 * count));
                done = end;
            }
        }
        close(copy)
    }

    /// Has the library encode plain elements, and makes sure that they read back as they are.
    pub fn write_unconverted(&self, original: &H5Dataset, slab: &Hyperslab, bytes: &[u8]) -> Result<()> {
        filters::prepare(&original.layout);
        let dataset = original.object.header()?.address;
        let copy = self.open_to_write(dataset)?;
        let element = plain_element(copy.raw())?;
        space::check_length(slab, element.size, bytes.len())?;
        // SAFETY: the length has just been checked.
        unsafe { Selected::new(copy.raw(), slab)?.write(&element.memory, bytes.as_ptr().cast()) }?;
        close(copy)?;
        match read_plain(self.open(dataset)?.raw(), slab)? == bytes {
            true => Ok(()),
            false => {
                Err(Error::refused("its filters would change its values in new chunks; give --filters too"))
            }
        }
    }
}

//! Giving a new dataset exactly the filters of another, whether or not their plugins are installed.
//!
//! When a dataset is made, each filter gets to rewrite its parameters, and a missing one is an error. But
//! chunks that are copied as stored need the very parameters that they were written with.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::{null, null_mut};

use hdf5_sys::h5z::{H5Z_FILTER_ALL, H5Z_class2_t, H5Zregister};

use super::api;
use crate::hdf5::call::{Id, locked, report};
use crate::hdf5::filters::append;
use crate::hdf5::plugins::H5Z_find;
use h5fs_base::error::{Error, Result};
use h5fs_base::model::Filter;

pub fn replace(list: &Id, filters: &[Filter]) -> Result<()> {
    api::H5Premove_filter(list.raw(), H5Z_FILTER_ALL)?;
    append(list, filters)
}

/// Runs `create` while these filters accept any dataset, and leave their parameters alone.
pub fn as_given<T>(filters: &[Filter], create: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut originals = Vec::new();
    let disarm = |filter: &Filter| {
        with_class(filter.id as c_int, |class| {
            originals.push(*class);
            *class = H5Z_class2_t { encoder_present: 1, can_apply: None, set_local: None, ..*class };
        })
    };
    let created = filters.iter().try_for_each(disarm).and_then(|()| create());
    // In reverse, as a filter may come twice and only the first class saved for it is the real one.
    originals
        .iter()
        .rev()
        .try_for_each(|original| with_class(original.id, |class| *class = *original))
        .and(created)
}

/// Runs `change` on a filter's entry in the library's table. A missing filter gets one that fails on every chunk.
fn with_class(id: c_int, change: impl FnOnce(&mut H5Z_class2_t)) -> Result<()> {
    locked(|| {
        if api::H5Zfilter_avail(id) != Ok(1) {
            let substitute = H5Z_class2_t {
                version: 1,
                id,
                encoder_present: 1,
                decoder_present: 1,
                name: null(),
                can_apply: None,
                set_local: None,
                filter: Some(fail),
            };
            // SAFETY: the class is whole. The library copies it.
            h5!(unsafe { H5Zregister((&raw const substitute).cast()) })?;
        }
        let mut class = null_mut();
        // SAFETY: the entry is used at once, and the library's lock keeps its table in place meanwhile.
        unsafe { h5!(H5Z_find(false, id, &raw mut class)).map(|_| class.as_mut().map_or((), change)) }
    })
}

extern "C" fn fail(
    _: c_uint,
    _: usize,
    _: *const c_uint,
    _: usize,
    _: *mut usize,
    _: *mut *mut c_void,
) -> usize {
    report(Error::io("the plugin of one of its filters is needed, and HDF5_PLUGIN_PATH does not lead to it"));
    0
}

//! Registers h5fs's codecs with libhdf5, so that `H5Dread` and `H5Dwrite` need no plugin for them. A form
//! of a filter that a codec does not know goes on to the filter's plugin.

use std::ffi::{CString, c_uint, c_void};
use std::panic::catch_unwind;
use std::{ptr, slice};

use hdf5_sys::h5::{H5allocate_memory, H5free_memory, herr_t};
use hdf5_sys::h5p::H5Pset_filter;
use hdf5_sys::h5z::{H5Z_FLAG_MANDATORY, H5Z_FLAG_OPTIONAL, H5Z_FLAG_REVERSE, H5Z_class2_t, H5Z_func_t};

use super::api;
use super::call::{Id, report};
use super::plugins::{self, filter_functions};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{Filter, Layout, MAX_CHUNK};
use h5fs_codec::{self as codec, ABSENT_FROM_LIBHDF5};

/// `H5Z_class3_t`, which extends the class that the bindings know.
#[repr(C)]
struct FilterClass {
    class: H5Z_class2_t,
    feature_flags: u64,
}

unsafe extern "C" {
    /// What `H5Zregister` calls after refusing numbers below 256, such as szip's. It is internal to the
    /// library, which is one reason that Cargo.toml pins the library's version.
    fn H5Z_register(class: *const FilterClass) -> herr_t;
}

const FUNCTIONS: [H5Z_func_t; ABSENT_FROM_LIBHDF5.len()] = filter_functions!(run: 0 1 2 3 4 5 6 7 8 9 10);

pub fn register() -> Result<()> {
    for (&id, filter) in ABSENT_FROM_LIBHDF5.iter().zip(FUNCTIONS) {
        let name = codec::name(&bare(id));
        // This public call also sets up the library's table of filters.
        api::H5Zfilter_avail(1)?;
        let class = H5Z_class2_t {
            version: 3,
            id: id as i32,
            encoder_present: 1,
            decoder_present: 1,
            // The library keeps the pointer for good.
            name: CString::new(name).unwrap_or_default().into_raw(),
            can_apply: None,
            set_local: None,
            filter,
        };
        // SAFETY: the class is whole, and its name lives for good. The library copies the rest.
        h5!(unsafe { H5Z_register(&FilterClass { class, feature_flags: 0 }) })?;
    }
    Ok(())
}

/// Fails for the first filter that is neither built in nor found as a plugin.
pub fn check_available(filters: &[Filter]) -> Result<()> {
    filters.iter().try_for_each(|filter| match codec::declined(filter) {
        Some(cause) if plugins::find(filter.id).is_none() => Err(codec::missing(filter).about(cause)),
        _ if api::H5Zfilter_avail(filter.id as i32) != Ok(1) => Err(codec::missing(filter)),
        _ => Ok(()),
    })
}

/// Must precede every call in which the library may run a dataset's filters.
pub fn prepare(layout: &Layout) {
    match layout {
        Layout::Virtual => plugins::adopt_all(),
        _ => layout.filters().iter().for_each(|filter| plugins::adopt(filter.id)),
    }
}

/// Adds filters to the pipeline in a creation property list.
pub fn append(list: &Id, filters: &[Filter]) -> Result<()> {
    for Filter { id, parameters, optional, .. } in filters {
        let flags = if *optional { H5Z_FLAG_OPTIONAL } else { H5Z_FLAG_MANDATORY };
        // SAFETY: the count is the length of the parameters.
        h5!(unsafe { H5Pset_filter(list.raw(), *id as i32, flags, parameters.len(), parameters.as_ptr()) })?;
    }
    Ok(())
}

fn bare(id: u32) -> Filter {
    Filter { id, name: String::new(), parameters: Vec::new(), optional: true }
}

unsafe extern "C" fn run<const N: usize>(
    flags: c_uint,
    parameter_count: usize,
    parameters: *const c_uint,
    length: usize,
    capacity: *mut usize,
    buffer: *mut *mut c_void,
) -> usize {
    // SAFETY: the library passes `length` bytes in `*buffer`, and that many parameters.
    let (input, values) = unsafe {
        let parameters =
            if parameter_count == 0 { &[] } else { slice::from_raw_parts(parameters, parameter_count) };
        (slice::from_raw_parts((*buffer).cast::<u8>(), length), parameters)
    };
    let id = ABSENT_FROM_LIBHDF5[N];
    let outcome = catch_unwind(|| match flags & H5Z_FLAG_REVERSE {
        0 => codec::encode_one(id, values, input),
        _ => codec::decode_one(id, values, input, MAX_CHUNK as usize),
    });
    let output = match outcome.unwrap_or_else(|_| Err(Error::io("internal error in a filter"))) {
        Ok(output) => output,
        Err(error) if codec::needs_plugin(&error) => {
            let plugin = plugins::find(id);
            if plugin.is_none() {
                report(codec::missing(&bare(id)).about(error));
            }
            // SAFETY: the arguments are the library's.
            return unsafe {
                plugins::run(plugin, flags, parameter_count, parameters, length, capacity, buffer)
            };
        }
        Err(error) => {
            report(error);
            return 0;
        }
    };
    // SAFETY: a filter may replace `*buffer` with memory from the library's allocator, and free the old.
    unsafe {
        let replacement = H5allocate_memory(output.len(), 0);
        if replacement.is_null() {
            return 0;
        }
        ptr::copy_nonoverlapping(output.as_ptr(), replacement.cast(), output.len());
        H5free_memory(buffer.replace(replacement));
        *capacity = output.len();
    }
    output.len()
}

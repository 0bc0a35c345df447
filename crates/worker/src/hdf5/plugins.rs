//! Filter plugins: where they are looked for, and calling them in the way that they were written for.
//!
//! libhdf5 hands a filter a buffer with its length and its capacity. Before release 2, the two were equal for
//! a chunk from the file, and the capacity that came back was not looked at. Plugins such as Nanopore's VBZ
//! count on both, so h5fs puts itself between the library and every plugin.

use std::ffi::{OsString, c_int, c_uint, c_void};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Once, OnceLock};
use std::{env, ptr};

use hdf5_sys::h5::herr_t;
use hdf5_sys::h5z::{H5Z_FILTER_RESERVED, H5Z_class2_t, H5Z_func_t};

use super::api;
use h5fs_codec::ABSENT_FROM_LIBHDF5;

/// `H5PL_TYPE_FILTER`, and `H5PL_ITER_TYPE_FILTER`.
const FILTER_PLUGINS: c_int = 0;
/// The versions of a filter's class that start like `H5Z_class2_t`. The first release of HDF5's had none.
const CLASS_VERSIONS: std::ops::RangeInclusive<c_int> = 1..=3;

// These are internal to the library, which is one reason that Cargo.toml pins its version.
unsafe extern "C" {
    /// Gives the entry in the library's table of filters, or null.
    pub fn H5Z_find(may_lack: bool, id: c_int, class: *mut *mut H5Z_class2_t) -> herr_t;
    /// Gives a plugin's class, or null, without registering it. `key` is a union that starts with a filter's id.
    fn H5PL_load(
        kind: c_int,
        key: *const c_int,
        class: *mut *const H5Z_class2_t,
        is_required: bool,
    ) -> herr_t;
    fn H5PL_iterate(
        kind: c_int,
        visit: unsafe extern "C" fn(c_int, *const H5Z_class2_t, *mut c_void) -> herr_t,
        data: *mut c_void,
    ) -> herr_t;
}

/// A filter function for each slot. The library does not tell such a function its id, so each filter needs its own.
macro_rules! filter_functions {
    ($function:ident: $($slot:literal)*) => { [$(Some($function::<$slot>)),*] };
}
pub(super) use filter_functions;

const WRAPPERS: [H5Z_func_t; 48] = filter_functions!(wrapper:
    0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23
    24 25 26 27 28 29 30 31 32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47
);
/// The id and the function that each wrapper calls.
static ADOPTED: [OnceLock<(u32, H5Z_func_t)>; WRAPPERS.len()] = [const { OnceLock::new() }; WRAPPERS.len()];

static LARGEST_CHUNK: AtomicUsize = AtomicUsize::new(0);

/// The most bytes that a plugin has returned at once since the last time that this was asked.
pub fn take_largest_plugin_chunk() -> u64 {
    LARGEST_CHUNK.swap(0, Relaxed) as u64
}

/// Loads the plugin for a filter, if there is one, and has the library call it through a wrapper.
pub fn adopt(id: u32) {
    if id < H5Z_FILTER_RESERVED as u32 || ABSENT_FROM_LIBHDF5.contains(&id) {
        return;
    }
    super::call::locked(|| {
        let is_taken = |slot: &OnceLock<(u32, _)>| slot.get().is_some_and(|(other, _)| *other != id);
        let slot =
            ADOPTED.iter().position(|slot| !is_taken(slot)).filter(|&slot| ADOPTED[slot].get().is_none());
        let Some(slot) = slot.filter(|_| api::H5Zfilter_avail(id as c_int) == Ok(1)) else { return };
        let mut class = ptr::null_mut();
        // SAFETY: the entry is used at once, and the library's lock keeps its table in place meanwhile.
        unsafe {
            H5Z_find(true, id as c_int, &mut class);
            if let Some(class) = class.as_mut() {
                ADOPTED[slot].get_or_init(|| (id, std::mem::replace(&mut class.filter, WRAPPERS[slot])));
            }
        }
    });
}

/// For a virtual dataset, whose sources the library opens by itself and which may have any filter.
pub fn adopt_all() {
    unsafe extern "C" fn note(_: c_int, class: *const H5Z_class2_t, ids: *mut c_void) -> herr_t {
        // SAFETY: the library passes a plugin's class, and `ids` is the vector below. A class without a
        // version starts with the id.
        unsafe {
            let version = (*class).version;
            (*ids.cast::<Vec<c_int>>()).push(if CLASS_VERSIONS.contains(&version) {
                (*class).id
            } else {
                version
            });
        }
        0
    }
    static DONE: Once = Once::new();
    super::call::locked(|| {
        DONE.call_once(|| {
            let mut ids: Vec<c_int> = Vec::new();
            // A plugin that cannot be loaded matters only to a dataset that needs it, whose read says so.
            // SAFETY: `note` takes the last argument for the vector that it is.
            let _ = h5!(unsafe { H5PL_iterate(FILTER_PLUGINS, note, (&raw mut ids).cast()) });
            ids.into_iter().for_each(|id| adopt(id as u32));
        });
    });
}

/// The plugin's function for a filter that h5fs also has built in. The library's own table holds h5fs's
/// function.
pub fn find(id: u32) -> H5Z_func_t {
    let key = [id as c_int, 0, 0, 0];
    let mut class = ptr::null();
    // SAFETY: the key is as large as the union. The library keeps a plugin loaded, and with it its class.
    h5_value!(unsafe {
        H5PL_load(FILTER_PLUGINS, key.as_ptr(), &mut class, false);
        if !class.is_null() && CLASS_VERSIONS.contains(&(*class).version) { (*class).filter } else { None }
    })
}

unsafe extern "C" fn wrapper<const SLOT: usize>(
    flags: c_uint,
    parameter_count: usize,
    parameters: *const c_uint,
    length: usize,
    capacity: *mut usize,
    buffer: *mut *mut c_void,
) -> usize {
    let function = ADOPTED[SLOT].get().and_then(|(_, function)| *function);
    // SAFETY: the arguments are the library's.
    unsafe { run(function, flags, parameter_count, parameters, length, capacity, buffer) }
}

/// Runs a plugin's function. Returns the new length, or 0 if it failed.
///
/// # Safety
/// The other arguments are what the library passed to a filter function.
pub unsafe fn run(
    function: H5Z_func_t,
    flags: c_uint,
    parameter_count: usize,
    parameters: *const c_uint,
    length: usize,
    capacity: *mut usize,
    buffer: *mut *mut c_void,
) -> usize {
    let Some(function) = function else { return 0 };
    // SAFETY: as the caller promises. To understate a buffer's capacity is harmless, and a buffer that holds
    // so many bytes has room for them.
    unsafe {
        *capacity = length;
        let length = function(flags, parameter_count, parameters, length, capacity, buffer);
        // Some plugins fail with -1.
        let length = if length > isize::MAX as usize { 0 } else { length };
        *capacity = length.max(*capacity);
        LARGEST_CHUNK.fetch_max(length, Relaxed);
        length
    }
}

/// Where plugins are looked for when `HDF5_PLUGIN_PATH` does not say: the folders that exist, of those where
/// conda, The HDF Group and the distributions put them. libhdf5's own default is the folder that it was built
/// in, which anyone might create on another machine.
pub fn default_path() -> OsString {
    let debian = format!("/usr/lib/{}-linux-gnu/hdf5", env::consts::ARCH);
    let conda = env::var_os("CONDA_PREFIX").map(|prefix| PathBuf::from(prefix).join("lib/hdf5/plugin"));
    let system = [
        "/usr/local/hdf5/lib/plugin",
        "/usr/local/lib/hdf5/plugin",
        &format!("{debian}/serial/plugins"),
        &format!("{debian}/plugins"),
        "/usr/lib64/hdf5/plugin",
        "/usr/lib/hdf5/plugin",
    ]
    .map(PathBuf::from);
    let folders = conda.into_iter().chain(system);
    let usable =
        folders.filter(|path| path.is_absolute() && env::join_paths([path]).is_ok() && path.is_dir());
    env::join_paths(usable).unwrap_or_default()
}

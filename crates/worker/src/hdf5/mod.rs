//! The only user of libhdf5, which runs in worker processes. It hands out safe, owned values; no `hid_t`
//! leaves this folder.
//!
//! libhdf5 is not thread-safe, so every call takes one global lock. Only unit tests ever contend for it.

#[macro_use]
mod call;

mod api;
mod attribute;
mod chunks;
mod copy;
mod create;
mod dataset;
mod driver;
mod file;
mod filters;
mod group;
mod heap_guard;
pub mod heartbeat;
mod object;
mod plugins;
mod referenced;
mod scales;
mod sieve;
mod space;
mod summary;
mod types;
mod virtual_layout;

pub use copy::H5Copier;
pub use create::create_file;
pub use dataset::H5Dataset;
pub use file::H5File;
pub use object::H5Object;
pub use plugins::take_largest_plugin_chunk;
pub use referenced::referenced_objects;
pub use summary::summary;
pub use types::decode_type;

/// The version of the library that is linked in.
pub fn version() -> String {
    let hdf5_sys::Version { major, minor, micro } = hdf5_sys::HDF5_VERSION;
    format!("{major}.{minor}.{micro}")
}

/// Frees the memory that the library keeps for reuse.
pub fn collect_garbage() {
    api::H5garbage_collect();
}

/// Makes the library open only the files that h5fs has decided on, whatever the environment says.
///
/// # Safety
/// The process has one thread. Call this before anything else here.
pub unsafe fn set_environment() {
    // SAFETY: as the caller promises.
    unsafe {
        for name in ["DRIVER", "VOL_CONNECTOR", "EXT_PREFIX", "VDS_PREFIX", "USE_FILE_LOCKING"] {
            std::env::remove_var(format!("HDF5_{name}"));
        }
        // Files of external storage are looked for beside their HDF5 file. A property list cannot say so, as
        // the library reopens datasets with the default one and then refuses the mismatch.
        std::env::set_var("HDF5_EXTFILE_PREFIX", "${ORIGIN}");
        if std::env::var_os("HDF5_PLUGIN_PATH").is_none() {
            std::env::set_var("HDF5_PLUGIN_PATH", plugins::default_path());
        }
    }
}

//! The only user of libhdf5. It hands out safe, owned values; no `hid_t` leaves this folder.
//!
//! libhdf5 is not thread-safe, so every call takes one global lock. Decoding happens outside it.

#[macro_use]
mod call;

mod attribute;
mod chunks;
mod create;
mod dataset;
mod file;
mod filters;
mod group;
mod object;
mod plugins;
mod scales;
mod space;
mod storage;
mod types;
mod virtual_layout;

pub use attribute::{Attribute, Characters};
pub use call::locked;
pub use chunks::ChunkPlace;
pub use create::{NewDataset, create_file};
pub use dataset::Dataset;
pub use file::{Driver, File};
pub use group::{Link, LinkTarget};
pub use object::{Address, Header, Kind, Object};
pub use storage::{Disk, Disks, Identity, Reach, Reaches, SharedJournal, global_heap};
pub use virtual_layout::{Mapping, Selection};

/// The most that one chunk may hold: HDF5's own limit before version 2.
pub const LARGEST_CHUNK: u64 = u32::MAX as u64;

/// The version of the library that is linked in.
pub fn version() -> String {
    let (major, minor, release) = hdf5::library_version();
    format!("{major}.{minor}.{release}")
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
        // External raw storage is beside its file. A property list cannot say so, as the library opens
        // datasets again with the default one, and then refuses the mismatch.
        std::env::set_var("HDF5_EXTFILE_PREFIX", "${ORIGIN}");
        if std::env::var_os("HDF5_PLUGIN_PATH").is_none() {
            std::env::set_var("HDF5_PLUGIN_PATH", plugins::default_path());
        }
    }
}

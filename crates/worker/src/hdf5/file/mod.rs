//! An open HDF5 file.

mod diagnosis;
mod paths;
mod sets;

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use hdf5::globals::H5P_FILE_ACCESS;
use hdf5_sys::h5::herr_t;
use hdf5_sys::h5ac::H5AC_cache_config_t;
use hdf5_sys::h5c::H5C_cache_incr_mode;
use hdf5_sys::h5f::{H5F_ACC_RDONLY, H5F_ACC_RDWR, H5F_LIBVER_LATEST, H5F_libver_t, H5F_scope_t};
use hdf5_sys::h5i::hid_t;
use parking_lot::Mutex;

use super::call::{Id, c_string};
use super::object::header_of;
use super::{api, driver, filters};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{Address, Driver, Header};
use h5fs_store::source::{Opener, VfdFile, remote};
use paths::Paths;

unsafe extern "C" {
    fn H5Pset_relax_file_integrity_checks(access: hid_t, flags: u64) -> herr_t;
}

/// Lets numbers with many unused bits through, such as 12 in 32, as releases before 2.0 did.
const UNUSUAL_NUMBERS: u64 = 1;
const METADATA_CACHE: usize = 512 << 10;
/// The library's limit.
const MAX_METADATA_CACHE: usize = 128 << 20;

static SET_UP: LazyLock<Result<()>> = LazyLock::new(filters::register);

pub struct H5File {
    pub(super) id: Id,
    /// Absolute. For a set of files, its first member.
    pub path: PathBuf,
    pub(super) vfds: Arc<dyn Opener>,
    /// The file that holds the superblock.
    pub first: Arc<VfdFile>,
    is_set: bool,
    /// A path for each object, found when a reference first needs one.
    paths: Mutex<Option<Arc<Paths>>>,
}

impl H5File {
    /// Opens a file by an absolute path, trying each driver unless one is given.
    pub fn open(
        vfds: &Arc<dyn Opener>,
        path: &Path,
        driver: Option<Driver>,
        writable: bool,
    ) -> Result<Arc<Self>> {
        let single = match driver {
            None | Some(Driver::Sec2) => Self::open_single(vfds, path, writable),
            Some(_) => Err(Error::invalid("no set of files of that driver has this name")),
        };
        single.or_else(|error| {
            // For a URL, each guess at a member's name is a request. So guess only if the object has a
            // superblock.
            let is_hopeless = || {
                driver.is_none()
                    && remote::is_url(path)
                    && !vfds.open(path).is_ok_and(|vfd| vfd.superblock().is_some())
            };
            if writable || driver == Some(Driver::Sec2) || is_hopeless() {
                return Err(error);
            }
            match (sets::find(vfds, path, driver), sets::absent_first(&**vfds, path)) {
                (Some(set), _) => Self::open_set(vfds, &set),
                (None, Some(first)) => Err(Error::new(
                    error.kind(),
                    format!("{error}; if it is part of a set, {} is missing", first.display()),
                )),
                (None, None) => Err(error),
            }
        })
    }

    fn open_single(vfds: &Arc<dyn Opener>, path: &Path, writable: bool) -> Result<Arc<Self>> {
        let first = vfds.open(path)?;
        diagnosis::check(&first, vfds.salvages())?;
        let flags = if writable { H5F_ACC_RDWR } else { H5F_ACC_RDONLY };
        let id = with_access_list(vfds, |access| open(path, flags, access))?;
        Ok(Self::new(id, path.into(), vfds.clone(), first, false))
    }

    fn open_set(vfds: &Arc<dyn Opener>, set: &sets::Set) -> Result<Arc<Self>> {
        let opened = open(&set.name, H5F_ACC_RDONLY, &set.access_list(vfds)?);
        let id = set.check_members(&**vfds, opened.as_ref().ok()).and(opened)?;
        Ok(Self::new(id, set.first.clone(), vfds.clone(), vfds.open(&set.first)?, true))
    }

    fn new(id: Id, path: PathBuf, vfds: Arc<dyn Opener>, first: Arc<VfdFile>, is_set: bool) -> Arc<Self> {
        Arc::new(Self { id, path, vfds, first, is_set, paths: Mutex::default() })
    }

    /// The one file in which addresses are offsets, unless this is a set.
    pub fn vfd(&self) -> Option<&Arc<VfdFile>> {
        (!self.is_set).then_some(&self.first)
    }

    pub fn root(&self) -> Result<Header> {
        header_of(self.id.raw(), c"/")
    }

    /// Sends all that the library holds to the driver.
    pub fn flush(&self) -> Result<()> {
        api::H5Fflush(self.id.raw(), H5F_scope_t::H5F_SCOPE_LOCAL).map(drop)
    }

    /// Makes the metadata cache hold so many bytes beside its usual contents, until it finds them unused.
    pub(super) fn widen_cache(&self, bytes: u64) -> Result<()> {
        let mut config = H5AC_cache_config_t { version: 1, ..Default::default() };
        let [mut size, mut clean, mut used] = [0; 3];
        api::H5Fget_mdc_size(self.id.raw(), &mut size, &mut clean, &mut used, &mut 0)?;
        let wanted = (bytes as usize).saturating_add(METADATA_CACHE).min(MAX_METADATA_CACHE);
        if wanted > size + METADATA_CACHE / 2 {
            api::H5Fget_mdc_config(self.id.raw(), &mut config)?;
            config.set_initial_size = 1;
            config.initial_size = wanted;
            api::H5Fset_mdc_config(self.id.raw(), &config)?;
        }
        Ok(())
    }

    /// Whether the library takes metadata from an image of its cache. What is stored at the metadata's own
    /// addresses, the heap of strings included, is then out of date.
    pub fn has_cache_image(&self) -> bool {
        let mut address = 0;
        let mut size = 0;
        api::H5Fget_mdc_image_info(self.id.raw(), &mut address, &mut size).is_err() || size > 0
    }

    /// One of the shortest paths to an object. `None` if it has no name, and an error if damage may hide one.
    pub fn path_of(self: &Arc<Self>, address: Address) -> Result<Option<Vec<u8>>> {
        self.paths().get(address)
    }

    /// Every object that a path leads to.
    pub(super) fn named_objects(self: &Arc<Self>) -> Vec<Address> {
        self.paths().names.keys().copied().collect()
    }

    /// All paths are found once and kept, as the library's own search walks the whole file for every reference.
    fn paths(self: &Arc<Self>) -> Arc<Paths> {
        let known = self.paths.lock().clone();
        let paths = known.unwrap_or_else(|| Arc::new(Paths::find(self)));
        self.paths.lock().insert(paths).clone()
    }

    pub(super) fn forget_paths(&self) {
        *self.paths.lock() = None;
    }
}

/// A file access property list with h5fs's settings, and the default driver.
fn plain_access_list() -> Result<Id> {
    SET_UP.clone()?;
    let access = api::H5Pcreate(*H5P_FILE_ACCESS)?;
    limit_metadata_cache(&access, METADATA_CACHE)?;
    // h5fs has its own chunk cache.
    api::H5Pset_cache(access.raw(), 0, 0, 0, 0.75)?;
    api::H5Pset_file_locking(access.raw(), 0, 1)?;
    // SAFETY: it takes no pointer.
    h5!(unsafe { H5Pset_relax_file_integrity_checks(access.raw(), UNUSUAL_NUMBERS) })?;
    // New objects then take the oldest format that the file's superblock goes with.
    api::H5Pset_libver_bounds(access.raw(), H5F_libver_t::H5F_LIBVER_EARLIEST, H5F_LIBVER_LATEST)?;
    Ok(access)
}

/// By default the cache grows to a nominal 32 MiB, which is several times that in memory. Here it grows only
/// for a large entry, such as the names of an old-style group, which every lookup needs.
pub(super) fn limit_metadata_cache(access: &Id, size: usize) -> Result<()> {
    let mut config = H5AC_cache_config_t { version: 1, ..Default::default() };
    api::H5Pget_mdc_config(access.raw(), &mut config)?;
    config.set_initial_size = 1;
    config.initial_size = size;
    config.min_size = size;
    config.max_size = MAX_METADATA_CACHE;
    config.incr_mode = H5C_cache_incr_mode::H5C_incr__off;
    api::H5Pset_mdc_config(access.raw(), &config).map(drop)
}

pub(super) fn access_list(vfds: &Arc<dyn Opener>) -> Result<Id> {
    let access = plain_access_list()?;
    driver::select(&access, vfds, false)?;
    Ok(access)
}

/// As [`access_list`], but reuses one list. Making one costs as much as opening a small file.
fn with_access_list<T>(vfds: &Arc<dyn Opener>, work: impl FnOnce(&Id) -> Result<T>) -> Result<T> {
    static SPARE: Mutex<Option<Id>> = Mutex::new(None);
    let spare = SPARE.lock().take();
    let access = spare.map_or_else(plain_access_list, Ok)?;
    driver::select(&access, vfds, false)?;
    let outcome = work(&access);
    *SPARE.lock() = Some(access);
    outcome
}

fn open(name: &Path, flags: u32, access: &Id) -> Result<Id> {
    let name = c_string(name.as_os_str().as_bytes())?;
    // A disk that fails, or a file that changes meanwhile, is no damage.
    let open = || api::H5Fopen(&name, flags, access.raw());
    super::call::checked_with(open, |error| error.about("the file is damaged")).map(Id::own)
}

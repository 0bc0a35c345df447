//! New files and datasets.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use hdf5::globals::{H5P_DATASET_CREATE, H5P_FILE_ACCESS, H5P_FILE_CREATE};
use hdf5_sys::h5f::{H5F_ACC_TRUNC, H5F_libver_t};
use hdf5_sys::h5p::*;

use super::call::{DEFAULT, c_string};

use super::{H5Dataset, H5Object, api, space, types};
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::model::{Chunking, NewDataset};

/// Half the chunks that one node of a chunk index has room for. Each chunked dataset has at least one node,
/// which for a plain file takes 560 bytes with this value, and 2,096 with libhdf5's own of 32.
const INDEX_NODE: u32 = 8;

/// Writes an empty file in the format of HDF5 1.8, the oldest in which attributes can be large.
/// It tracks the order of creation, without which netCDF refuses to write. New objects inherit that.
pub fn create_file(path: &Path) -> Result<()> {
    let (name, access) = (c_string(path.as_os_str().as_bytes())?, api::H5Pcreate(*H5P_FILE_ACCESS)?);
    api::H5Pset_libver_bounds(access.raw(), H5F_libver_t::H5F_LIBVER_V18, H5F_libver_t::H5F_LIBVER_V18)?;
    let creation = api::H5Pcreate(*H5P_FILE_CREATE)?;
    api::H5Pset_istore_k(creation.raw(), INDEX_NODE)?;
    let order = H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED;
    api::H5Pset_link_creation_order(creation.raw(), order)?;
    api::H5Pset_attr_creation_order(creation.raw(), order)?;
    let file = api::H5Fcreate(&name, H5F_ACC_TRUNC, creation.raw(), access.raw())?;
    api::H5Fclose(file.into_raw()).map(drop)
}

impl H5Object {
    /// Makes a dataset with no name yet, to be linked into this group. If it is closed before that, it is
    /// deleted.
    pub fn create_dataset(&self, new: &NewDataset) -> Result<H5Dataset> {
        if new.space.shape.len() > space::MAX_AXES {
            return Err(Error::invalid(format!("HDF5 allows at most {} axes", space::MAX_AXES)));
        }
        let properties = api::H5Pcreate(*H5P_DATASET_CREATE)?;
        let list = properties.raw();
        api::H5Pset_obj_track_times(list, 0)?;
        let order = self.creation_order()?;
        api::H5Pset_attr_creation_order(list, order)?;
        if let Some(Chunking { shape, filters, .. }) = &new.chunking {
            // SAFETY: the rank is the length of `shape`.
            h5!(unsafe { H5Pset_chunk(list, shape.len() as i32, shape.as_ptr()) })?;
            super::filters::append(&properties, filters)?;
        }
        let stored = new.exact_type.as_ref().map_or_else(|| types::build(&new.datatype), types::decode)?;
        let space = if new.is_null { space::create_null()? } else { space::create(&new.space)? };
        if let Some(fill) = new.fill.as_ref().filter(|fill| fill.bytes.len() == new.datatype.size) {
            let mapped = types::MappedType::new(&stored)?;
            mapped.send(fill, |value| {
                // SAFETY: `value` is one element of the memory type.
                h5!(unsafe { H5Pset_fill_value(list, mapped.memory.raw(), value) }).map(drop)
            })?;
        }
        let id = api::H5Dcreate_anon(self.id.raw(), stored.raw(), space.raw(), list, DEFAULT).map_err(
            |error| error.with_kind(ErrorKind::InvalidInput).about("HDF5 cannot make such a dataset"),
        )?;
        H5Dataset::from_object(H5Object::new(id, &self.file))
    }
}

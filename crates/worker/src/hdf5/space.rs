//! Dataspaces and selections.

use std::ffi::c_void;
use std::ptr::null;

use hdf5_sys::h5::herr_t;
use hdf5_sys::h5d::{H5Dread, H5Dwrite};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5s::*;

use super::api;
use super::call::{DEFAULT, Id};
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Axes, Hyperslab, Span, element_count};
use h5fs_base::model::Dataspace;

/// HDF5's limit. Arrays of this length take any dataspace's extents.
pub const MAX_AXES: usize = 32;

/// `None` for a null dataspace.
pub fn extent(space: &Id) -> Result<Option<Dataspace>> {
    if api::H5Sget_simple_extent_type(space.raw()) == H5S_class_t::H5S_NULL {
        return Ok(None);
    }
    let (mut shape, mut most) = ([0; MAX_AXES], [0; MAX_AXES]);
    let rank = api::H5Sget_simple_extent_dims(space.raw(), &mut shape, &mut most)? as usize;
    let maxshape = most[..rank].iter().map(|&most| (most != H5S_UNLIMITED).then_some(most)).collect();
    Ok(Some(Dataspace { shape: shape[..rank].to_vec(), maxshape }))
}

/// `None` for a null dataspace.
pub fn shape(space: &Id) -> Result<Option<Vec<u64>>> {
    Ok(extent(space)?.map(|space| space.shape))
}

pub fn count(space: &Id) -> Result<u64> {
    Ok(shape(space)?.as_deref().map_or(0, element_count))
}

pub fn create_null() -> Result<Id> {
    api::H5Screate(H5S_class_t::H5S_NULL)
}

pub fn create(space: &Dataspace) -> Result<Id> {
    let most: Vec<u64> = space.maxshape.iter().map(|most| most.unwrap_or(H5S_UNLIMITED)).collect();
    // Rank 0 makes a scalar.
    // SAFETY: both arrays have at least `rank` values.
    h5_id!(unsafe {
        H5Screate_simple(most.len().min(space.shape.len()) as i32, space.shape.as_ptr(), most.as_ptr())
    })
}

/// Fails unless `len` bytes hold exactly the selected elements, each of `size` bytes.
pub fn check_length(slab: &Hyperslab, size: usize, len: usize) -> Result<()> {
    let is_exact = slab.count().checked_mul(size as u64) == Some(len as u64);
    if is_exact { Ok(()) } else { Err(Error::io("internal error: a buffer does not match its selection")) }
}

/// Some of a dataset's elements, in the file and packed in memory.
pub struct Selected {
    dataset: hid_t,
    file: Id,
    memory: Id,
}

impl Selected {
    pub fn new(dataset: hid_t, slab: &Hyperslab) -> Result<Self> {
        let space = api::H5Dget_space(dataset)?;
        let each = |part: fn(&Span) -> u64| slab.0.iter().map(part).collect::<Axes<u64>>();
        let (start, step, count) = (each(|span| span.start), each(|span| span.step), slab.shape());
        if api::H5Sget_simple_extent_ndims(space.raw())? as usize != count.len() {
            return Err(Error::io("the selection does not have the dataset's rank"));
        }
        if !count.is_empty() {
            let set = H5S_seloper_t::H5S_SELECT_SET;
            // SAFETY: the hyperslab has the dataspace's rank, as checked above.
            h5!(unsafe {
                H5Sselect_hyperslab(space.raw(), set, start.as_ptr(), step.as_ptr(), count.as_ptr(), null())
            })?;
        }
        Ok(Self { dataset, file: space, memory: create(&Dataspace::fixed(&count))? })
    }

    /// # Safety
    /// `out` has room for the selected elements, of `datatype`.
    pub unsafe fn read(&self, datatype: &Id, out: *mut c_void) -> Result<herr_t> {
        // SAFETY: as the caller promises.
        h5!(unsafe {
            H5Dread(self.dataset, datatype.raw(), self.memory.raw(), self.file.raw(), DEFAULT, out)
        })
    }

    /// # Safety
    /// `data` holds the selected elements, of `datatype`.
    pub unsafe fn write(&self, datatype: &Id, data: *const c_void) -> Result<herr_t> {
        // SAFETY: as the caller promises.
        h5!(unsafe {
            H5Dwrite(self.dataset, datatype.raw(), self.memory.raw(), self.file.raw(), DEFAULT, data)
        })
    }
}

//! References as JSON: a path, or an object with the path and a selection or an attribute.
//! One whose target has been removed is `null`. One whose target is damaged is an error.

use std::sync::Arc;

use hdf5_sys::h5r::*;
use hdf5_sys::h5s::*;
use serde_json::{Value, json};

use crate::hdf5::call::{DEFAULT, Id, sized_string};
use crate::hdf5::file::access_list;
use crate::hdf5::object::header_of;
use crate::hdf5::{H5File, api, virtual_layout};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::Address;
use h5fs_store::source::global_heap::{Collection, number};

/// The sizes of the two kinds of reference from before HDF5 1.12.
pub const OBJECT: usize = 8;
pub const REGION: usize = 12;
/// The most blocks or points of a selection that are spelled out.
const MAX_PARTS: i64 = 1 << 24;

/// # Safety
/// `reference` is as the library filled it in, or zeros.
pub unsafe fn describe(file: &Arc<H5File>, reference: &[u8]) -> Result<Value> {
    if reference.iter().all(|&byte| byte == 0) {
        return Ok(Value::Null);
    }
    let (here, pointer) = (file.id.raw(), reference.as_ptr().cast());
    match reference.first_chunk() {
        Some(&address) if reference.len() == OBJECT => path(file, Address(u64::from_le_bytes(address))),
        _ if reference.len() == REGION => {
            let region = H5R_type_t::H5R_DATASET_REGION1;
            // SAFETY: the reference has the size that its kind needs.
            let dataset = match h5_id!(unsafe { H5Rdereference2(here, DEFAULT, region, pointer) }) {
                Ok(dataset) => dataset,
                Err(error) => return null_if_removed(file, target_of_region(file, reference), error),
            };
            // SAFETY: as above.
            let space = h5_id!(unsafe { H5Rget_region(here, region, pointer) })?;
            let path = path(file, header_of(dataset.raw(), c".")?.address)?;
            Ok(json!({"path": path, "selection": selection(&space)?}))
        }
        _ => {
            // SAFETY: the bytes are an `H5R_ref_t`. This copy is aligned, and is only looked at.
            let mut copy = unsafe { pointer.cast::<H5R_ref_t>().read_unaligned() };
            // It starts with its target's token, which starts with the address.
            let target = reference.first_chunk().map(|&address| Address(u64::from_le_bytes(address)));
            // SAFETY: as the caller promises.
            unsafe { current(file, &raw mut copy, target) }
        }
    }
}

fn path(file: &Arc<H5File>, address: Address) -> Result<Value> {
    Ok(file.path_of(address)?.map(|path| lossy(&path).into_owned()).into())
}

/// For a target that cannot be opened. It has been removed if no link leads to its address.
fn null_if_removed(file: &Arc<H5File>, target: Option<Address>, error: Error) -> Result<Value> {
    match target.map(|address| file.path_of(address)).transpose()? {
        Some(None) => Ok(Value::Null),
        Some(Some(path)) => Err(error.about(format_args!("the target of a reference, {}", lossy(&path)))),
        None => Err(error.about("the target of a reference")),
    }
}

/// An old region reference names an object of the global heap, which starts with the dataset's address.
pub fn target_of_region(file: &H5File, reference: &[u8]) -> Option<Address> {
    let vfd = file.vfd().filter(|_| !file.has_cache_image())?;
    let (collection, index) = reference.split_at_checked(OBJECT)?;
    let offset = vfd.superblock()?.offset.checked_add(number(collection))?;
    let collection = Collection::read(vfd, offset).ok()??;
    Some(Address(number(collection.object(number(index))?.get(..OBJECT)?)))
}

/// # Safety
/// `reference` is as the library filled it in.
unsafe fn current(file: &Arc<H5File>, reference: *mut H5R_ref_t, address: Option<Address>) -> Result<Value> {
    let access = access_list(&file.vfds)?;
    // SAFETY: the reference is valid, and `sized_string` gives room for `size` bytes.
    let name = sized_string(|name, size| unsafe { H5Rget_file_name(reference, name, size) })?;
    // SAFETY: `sized_string` gives room for `size` bytes.
    if name != sized_string(|name, size| unsafe { hdf5_sys::h5f::H5Fget_name(file.id.raw(), name, size) })? {
        // Only the other file knows the target's path, and it is not opened for that.
        return Ok(json!({"file": lossy(&name), "path": null}));
    }

    // SAFETY: the reference is valid.
    let target = match h5_id!(unsafe { H5Ropen_object(reference, access.raw(), DEFAULT) }) {
        Ok(target) => target,
        Err(error) => return null_if_removed(file, address, error),
    };
    let mut described = json!({"path": path(file, header_of(target.raw(), c".")?.address)?});
    // SAFETY: the reference is valid.
    match h5_value!(unsafe { H5Rget_type(reference) }) {
        H5R_type_t::H5R_ATTR => {
            described["attribute"] =
                // SAFETY: the reference is valid, and `sized_string` gives room for `size` bytes.
                lossy(&sized_string(|name, size| unsafe { H5Rget_attr_name(reference, name, size) })?).into();
        }
        H5R_type_t::H5R_DATASET_REGION2 => {
            // SAFETY: the reference is valid.
            described["selection"] =
                selection(&h5_id!(unsafe { H5Ropen_region(reference, access.raw(), DEFAULT) })?)?;
        }
        _ => return Ok(described["path"].take()),
    }
    Ok(described)
}

fn selection(space: &Id) -> Result<Value> {
    let rank = (api::H5Sget_simple_extent_ndims(space.raw())? as usize).max(1);
    let room = |count: i64, corners: usize| match count {
        ..=MAX_PARTS => Ok(vec![0u64; count as usize * corners * rank]),
        _ => Err(Error::io(format!("a region has {count} parts; the limit is {MAX_PARTS}"))),
    };
    Ok(match api::H5Sget_select_type(space.raw()) {
        H5S_sel_type::H5S_SEL_ALL => "all".into(),
        H5S_sel_type::H5S_SEL_POINTS => {
            let count = api::H5Sget_select_elem_npoints(space.raw())?;
            let mut points = room(count, 1)?;
            // SAFETY: `room` holds a value for each axis of each point.
            h5!(unsafe { H5Sget_select_elem_pointlist(space.raw(), 0, count as u64, points.as_mut_ptr()) })?;
            json!({"points": points.chunks(rank).collect::<Vec<_>>()})
        }
        H5S_sel_type::H5S_SEL_HYPERSLABS => {
            // A selection without limit has no list of blocks.
            let Ok(count) = api::H5Sget_select_hyper_nblocks(space.raw()) else {
                return Ok(virtual_layout::selection(space)?.to_json());
            };
            let mut corners = room(count, 2)?;
            // SAFETY: `room` holds two corners for each block.
            h5!(unsafe {
                H5Sget_select_hyper_blocklist(space.raw(), 0, count as u64, corners.as_mut_ptr())
            })?;
            let block = |corners: &[u64]| {
                let stop: Vec<u64> = corners[rank..].iter().map(|last| last.saturating_add(1)).collect();
                json!({"start": corners[..rank], "stop": stop})
            };
            json!({"blocks": corners.chunks(2 * rank).map(block).collect::<Vec<_>>()})
        }
        _ => "none".into(),
    })
}

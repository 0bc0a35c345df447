//! The creation properties that all objects have, and the oldest format in which each can be made again.

use hdf5_sys::h5f::H5F_info2_t;
use hdf5_sys::h5f::H5F_libver_t::{self, H5F_LIBVER_EARLIEST, H5F_LIBVER_V18, H5F_LIBVER_V110};
use hdf5_sys::h5o::{H5O_INFO_TIME, H5O_NATIVE_INFO_HDR};

use super::{api, filters};
use crate::hdf5::call::Id;
use crate::hdf5::object::info_of;
use crate::hdf5::{H5File, H5Object, dataset};
use h5fs_base::error::{Error, Result};

/// The bit for header messages of a kind that the library does not know.
const UNKNOWN_MESSAGE: u64 = 1 << 0x19;
/// The flag of a header that tracks the order of its attributes.
const TRACKS_ATTRIBUTES: u32 = 0x04;

pub fn format_of_file(file: &H5File) -> Result<H5F_libver_t> {
    let mut info = H5F_info2_t::default();
    api::H5Fget_info2(file.id.raw(), &mut info)?;
    Ok(match info.super_.version {
        0 | 1 => H5F_LIBVER_EARLIEST,
        2 => H5F_LIBVER_V18,
        _ => H5F_LIBVER_V110,
    })
}

/// The format for an object's copy, in a file of the format `base`. Refuses a header with messages that
/// cannot be copied.
pub fn format_of(object: &H5Object, base: H5F_libver_t) -> Result<H5F_libver_t> {
    let header = object.native_info(H5O_NATIVE_INFO_HDR)?.header;
    if header.mesg.present & UNKNOWN_MESSAGE != 0 {
        return Err(Error::refused("its header has a message of a kind that libhdf5 does not know"));
    }
    // Only the newer header takes large attributes. An object that tracks their order gets one in any format.
    let needs_newer = header.version > 1 && header.flags & TRACKS_ATTRIBUTES == 0;
    Ok(if needs_newer && base == H5F_LIBVER_EARLIEST { H5F_LIBVER_V18 } else { base })
}

/// Makes `to` track times if the object has one. An old header has no flag for this.
pub fn copy_time_tracking(object: &H5Object, to: &Id) -> Result<()> {
    let info = info_of(object.id.raw(), c".", H5O_INFO_TIME)?;
    api::H5Pset_obj_track_times(to.raw(), (info.ctime != 0 || info.mtime != 0).into()).map(drop)
}

/// Copies a group's creation properties one by one. Its own list cannot be reused, as that holds the
/// addresses of its indexes.
pub fn copy_of_group(group: &H5Object, to: &Id) -> Result<()> {
    let list = api::H5Gget_create_plist(group.id.raw())?;
    let [mut order, mut most_compact, mut fewest_dense] = [0; 3];
    api::H5Pget_link_creation_order(list.raw(), &mut order)?;
    api::H5Pset_link_creation_order(to.raw(), order)?;
    api::H5Pget_link_phase_change(list.raw(), &mut most_compact, &mut fewest_dense)?;
    api::H5Pset_link_phase_change(to.raw(), most_compact, fewest_dense)?;
    api::H5Pget_attr_creation_order(list.raw(), &mut order)?;
    api::H5Pset_attr_creation_order(to.raw(), order)?;
    api::H5Pget_attr_phase_change(list.raw(), &mut most_compact, &mut fewest_dense)?;
    api::H5Pset_attr_phase_change(to.raw(), most_compact, fewest_dense)?;
    // These compress the names of a large group.
    filters::replace(to, &dataset::pipeline(&list)?)?;
    copy_time_tracking(group, to)
}

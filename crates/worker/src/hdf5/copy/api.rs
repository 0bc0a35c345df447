//! The functions of [`api`](crate::hdf5::api), and more of the same kind that only copying needs.

#![allow(non_snake_case)]

use std::ffi::{CStr, c_int, c_uint};

use hdf5_sys::h5::{herr_t, htri_t};
use hdf5_sys::h5d::{H5D_alloc_time_t, H5D_layout_t};
use hdf5_sys::h5f::{H5F_info2_t, H5F_libver_t};
use hdf5_sys::h5i::hid_t;

pub use crate::hdf5::api::*;
use crate::hdf5::call::locked;

safe_functions! {
    h5a {
        H5Aget_create_plist(a: hid_t) -> hid_t;
    }
    h5d {
        H5Dcreate2(a: hid_t, b: &CStr => as_ptr, c: hid_t, d: hid_t, e: hid_t, f: hid_t, g: hid_t) -> hid_t;
        H5Dget_num_chunks(a: hid_t, b: hid_t, c: &mut u64) -> herr_t;
    }
    h5f {
        H5Fget_create_plist(a: hid_t) -> hid_t;
        H5Fget_info2(a: hid_t, b: &mut H5F_info2_t) -> herr_t;
    }
    h5g {
        H5Gcreate_anon(a: hid_t, b: hid_t, c: hid_t) -> hid_t;
    }
    h5o {
        H5Oclose(a: hid_t) -> herr_t;
        H5Odecr_refcount(a: hid_t) -> herr_t;
        H5Oincr_refcount(a: hid_t) -> herr_t;
    }
    h5p {
        H5Pget_attr_creation_order(a: hid_t, b: &mut c_uint) -> herr_t;
        H5Pget_attr_phase_change(a: hid_t, b: &mut c_uint, c: &mut c_uint) -> herr_t;
        H5Pget_link_phase_change(a: hid_t, b: &mut c_uint, c: &mut c_uint) -> herr_t;
        H5Premove_filter(a: hid_t, b: c_int) -> herr_t;
        H5Pset_alloc_time(a: hid_t, b: H5D_alloc_time_t) -> herr_t;
        H5Pset_attr_phase_change(a: hid_t, b: c_uint, c: c_uint) -> herr_t;
        H5Pset_chunk_opts(a: hid_t, b: c_uint) -> herr_t;
        H5Pset_layout(a: hid_t, b: H5D_layout_t) -> herr_t;
        H5Pset_link_phase_change(a: hid_t, b: c_uint, c: c_uint) -> herr_t;
        H5Pset_userblock(a: hid_t, b: u64) -> herr_t;
    }
    h5t {
        H5Tcommit_anon(a: hid_t, b: hid_t, c: hid_t, d: hid_t) -> herr_t;
        H5Tcommitted(a: hid_t) -> htri_t;
        H5Tget_create_plist(a: hid_t) -> hid_t;
    }
}

/// The bindings lack this one.
pub fn H5Fset_libver_bounds(file: hid_t, low: H5F_libver_t, high: H5F_libver_t) -> herr_t {
    unsafe extern "C" {
        fn H5Fset_libver_bounds(file: hid_t, low: H5F_libver_t, high: H5F_libver_t) -> herr_t;
    }
    // SAFETY: the library's lock is held, and it takes no pointer.
    locked(|| unsafe { H5Fset_libver_bounds(file, low, high) })
}

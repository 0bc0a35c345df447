//! The functions of libhdf5 that are safe whatever they are given, under their own names.
//!
//! Each takes only identifiers and numbers, which the library checks, C strings, and references to values of
//! the size that it reads or writes. Any other function is called in an `unsafe` block that says why it may be.

// The bindings call comments deprecated, though the format and the library keep them.
#![allow(non_snake_case, deprecated)]

use std::ffi::{CStr, c_int, c_uint};

use hdf5_sys::h5::{hbool_t, herr_t, htri_t};
use hdf5_sys::h5ac::H5AC_cache_config_t;
use hdf5_sys::h5d::{H5D_alloc_time_t, H5D_chunk_index_t, H5D_fill_time_t, H5D_fill_value_t, H5D_layout_t};
use hdf5_sys::h5f::{H5F_info2_t, H5F_libver_t, H5F_scope_t};
use hdf5_sys::h5g::H5G_info_t;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5s::{H5S_class_t, H5S_sel_type};
use hdf5_sys::h5t::{H5T_class_t, H5T_cset_t, H5T_norm_t, H5T_order_t, H5T_sign_t, H5T_str_t};
use hdf5_sys::h5z::H5Z_filter_t;

use super::call::Id;
use super::space::MAX_AXES;
use h5fs_base::error::Result;

/// Room for a value on each axis of any dataspace or array type.
type Extents = [u64; MAX_AXES];

/// Each function names the macro that calls it and checks its result. libhdf5's manual explains the arguments.
macro_rules! safe_functions {
    ($($module:ident {
        $($name:ident($($argument:ident: $type:ty $(=> $pointer:ident)?),*) -> $result:ty = $call:ident;)*
    })*) => {$($(
        pub fn $name($($argument: $type),*) -> $result {
            // SAFETY: the library's lock is held, and the types leave no way to pass a bad pointer.
            $call!(unsafe { hdf5_sys::$module::$name($($argument $(.$pointer())?),*) })
        }
    )*)*};
}

safe_functions! {
    h5a {
        H5Acreate2(a: hid_t, b: &CStr => as_ptr, c: hid_t, d: hid_t, e: hid_t, f: hid_t) -> Result<Id> = h5_id;
        H5Adelete(a: hid_t, b: &CStr => as_ptr) -> Result<herr_t> = h5;
        H5Aexists(a: hid_t, b: &CStr => as_ptr) -> Result<htri_t> = h5;
        H5Aget_create_plist(a: hid_t) -> Result<Id> = h5_id;
        H5Aget_space(a: hid_t) -> Result<Id> = h5_id;
        H5Aget_type(a: hid_t) -> Result<Id> = h5_id;
        H5Aopen(a: hid_t, b: &CStr => as_ptr, c: hid_t) -> Result<Id> = h5_id;
    }
    h5d {
        H5Dcreate2(a: hid_t, b: &CStr => as_ptr, c: hid_t, d: hid_t, e: hid_t, f: hid_t, g: hid_t) -> Result<Id> = h5_id;
        H5Dcreate_anon(a: hid_t, b: hid_t, c: hid_t, d: hid_t, e: hid_t) -> Result<Id> = h5_id;
        H5Dget_chunk_index_type(a: hid_t, b: &mut H5D_chunk_index_t) -> Result<herr_t> = h5;
        H5Dget_create_plist(a: hid_t) -> Result<Id> = h5_id;
        H5Dget_num_chunks(a: hid_t, b: hid_t, c: &mut u64) -> Result<herr_t> = h5;
        H5Dget_offset(a: hid_t) -> u64 = h5_value;
        H5Dget_space(a: hid_t) -> Result<Id> = h5_id;
        H5Dget_storage_size(a: hid_t) -> u64 = h5_value;
        H5Dget_type(a: hid_t) -> Result<Id> = h5_id;
    }
    h5f {
        H5Fclose(a: hid_t) -> Result<herr_t> = h5;
        H5Fcreate(a: &CStr => as_ptr, b: c_uint, c: hid_t, d: hid_t) -> Result<Id> = h5_id;
        H5Fflush(a: hid_t, b: H5F_scope_t) -> Result<herr_t> = h5;
        H5Fget_access_plist(a: hid_t) -> Result<Id> = h5_id;
        H5Fget_create_plist(a: hid_t) -> Result<Id> = h5_id;
        H5Fget_info2(a: hid_t, b: &mut H5F_info2_t) -> Result<herr_t> = h5;
        H5Fget_mdc_config(a: hid_t, b: &mut H5AC_cache_config_t) -> Result<herr_t> = h5;
        H5Fget_mdc_image_info(a: hid_t, b: &mut u64, c: &mut u64) -> Result<herr_t> = h5;
        H5Fget_mdc_size(a: hid_t, b: &mut usize, c: &mut usize, d: &mut usize, e: &mut c_int) -> Result<herr_t> = h5;
        H5Fopen(a: &CStr => as_ptr, b: c_uint, c: hid_t) -> hid_t = h5_value;
        H5Fset_mdc_config(a: hid_t, b: &H5AC_cache_config_t) -> Result<herr_t> = h5;
    }
    h5g {
        H5Gcreate2(a: hid_t, b: &CStr => as_ptr, c: hid_t, d: hid_t, e: hid_t) -> Result<Id> = h5_id;
        H5Gcreate_anon(a: hid_t, b: hid_t, c: hid_t) -> Result<Id> = h5_id;
        H5Gget_create_plist(a: hid_t) -> Result<Id> = h5_id;
        H5Gget_info(a: hid_t, b: &mut H5G_info_t) -> Result<herr_t> = h5;
    }
    h5i {
        H5Idec_ref(a: hid_t) -> c_int = h5_value;
    }
    h5l {
        H5Lcopy(a: hid_t, b: &CStr => as_ptr, c: hid_t, d: &CStr => as_ptr, e: hid_t, f: hid_t) -> Result<herr_t> = h5;
        H5Lcreate_soft(a: &CStr => as_ptr, b: hid_t, c: &CStr => as_ptr, d: hid_t, e: hid_t) -> Result<herr_t> = h5;
        H5Ldelete(a: hid_t, b: &CStr => as_ptr, c: hid_t) -> Result<herr_t> = h5;
        H5Lexists(a: hid_t, b: &CStr => as_ptr, c: hid_t) -> Result<htri_t> = h5;
    }
    h5o {
        H5Oclose(a: hid_t) -> Result<herr_t> = h5;
        H5Ocopy(a: hid_t, b: &CStr => as_ptr, c: hid_t, d: &CStr => as_ptr, e: hid_t, f: hid_t) -> Result<herr_t> = h5;
        H5Odecr_refcount(a: hid_t) -> Result<herr_t> = h5;
        H5Oincr_refcount(a: hid_t) -> Result<herr_t> = h5;
        H5Olink(a: hid_t, b: hid_t, c: &CStr => as_ptr, d: hid_t, e: hid_t) -> Result<herr_t> = h5;
        H5Oset_comment(a: hid_t, b: &CStr => as_ptr) -> Result<herr_t> = h5;
    }
    h5p {
        H5Pcreate(a: hid_t) -> Result<Id> = h5_id;
        H5Pfill_value_defined(a: hid_t, b: &mut H5D_fill_value_t) -> Result<herr_t> = h5;
        H5Pget_alloc_time(a: hid_t, b: &mut H5D_alloc_time_t) -> Result<herr_t> = h5;
        H5Pget_attr_creation_order(a: hid_t, b: &mut c_uint) -> Result<herr_t> = h5;
        H5Pget_attr_phase_change(a: hid_t, b: &mut c_uint, c: &mut c_uint) -> Result<herr_t> = h5;
        H5Pget_chunk_opts(a: hid_t, b: &mut c_uint) -> Result<herr_t> = h5;
        H5Pget_external_count(a: hid_t) -> Result<c_int> = h5;
        H5Pget_fill_time(a: hid_t, b: &mut H5D_fill_time_t) -> Result<herr_t> = h5;
        H5Pget_layout(a: hid_t) -> H5D_layout_t = h5_value;
        H5Pget_link_creation_order(a: hid_t, b: &mut c_uint) -> Result<herr_t> = h5;
        H5Pget_link_phase_change(a: hid_t, b: &mut c_uint, c: &mut c_uint) -> Result<herr_t> = h5;
        H5Pget_mdc_config(a: hid_t, b: &mut H5AC_cache_config_t) -> Result<herr_t> = h5;
        H5Pget_nfilters(a: hid_t) -> Result<c_int> = h5;
        H5Pget_virtual_count(a: hid_t, b: &mut usize) -> Result<herr_t> = h5;
        H5Pget_virtual_srcspace(a: hid_t, b: usize) -> Result<Id> = h5_id;
        H5Pget_virtual_vspace(a: hid_t, b: usize) -> Result<Id> = h5_id;
        H5Premove_filter(a: hid_t, b: c_int) -> Result<herr_t> = h5;
        H5Pset_alloc_time(a: hid_t, b: H5D_alloc_time_t) -> Result<herr_t> = h5;
        H5Pset_attr_creation_order(a: hid_t, b: c_uint) -> Result<herr_t> = h5;
        H5Pset_attr_phase_change(a: hid_t, b: c_uint, c: c_uint) -> Result<herr_t> = h5;
        H5Pset_cache(a: hid_t, b: c_int, c: usize, d: usize, e: f64) -> Result<herr_t> = h5;
        H5Pset_char_encoding(a: hid_t, b: H5T_cset_t) -> Result<herr_t> = h5;
        H5Pset_chunk_cache(a: hid_t, b: usize, c: usize, d: f64) -> Result<herr_t> = h5;
        H5Pset_chunk_opts(a: hid_t, b: c_uint) -> Result<herr_t> = h5;
        H5Pset_fapl_family(a: hid_t, b: u64, c: hid_t) -> Result<herr_t> = h5;
        H5Pset_fapl_split(a: hid_t, b: &CStr => as_ptr, c: hid_t, d: &CStr => as_ptr, e: hid_t) -> Result<herr_t> = h5;
        H5Pset_file_locking(a: hid_t, b: hbool_t, c: hbool_t) -> Result<herr_t> = h5;
        H5Pset_istore_k(a: hid_t, b: c_uint) -> Result<herr_t> = h5;
        H5Pset_layout(a: hid_t, b: H5D_layout_t) -> Result<herr_t> = h5;
        H5Pset_libver_bounds(a: hid_t, b: H5F_libver_t, c: H5F_libver_t) -> Result<herr_t> = h5;
        H5Pset_link_creation_order(a: hid_t, b: c_uint) -> Result<herr_t> = h5;
        H5Pset_link_phase_change(a: hid_t, b: c_uint, c: c_uint) -> Result<herr_t> = h5;
        H5Pset_mdc_config(a: hid_t, b: &H5AC_cache_config_t) -> Result<herr_t> = h5;
        H5Pset_obj_track_times(a: hid_t, b: hbool_t) -> Result<herr_t> = h5;
        H5Pset_sieve_buf_size(a: hid_t, b: usize) -> Result<herr_t> = h5;
        H5Pset_userblock(a: hid_t, b: u64) -> Result<herr_t> = h5;
    }
    h5s {
        H5Screate(a: H5S_class_t) -> Result<Id> = h5_id;
        H5Sget_regular_hyperslab(a: hid_t, b: &mut Extents => as_mut_ptr, c: &mut Extents => as_mut_ptr, d: &mut Extents => as_mut_ptr, e: &mut Extents => as_mut_ptr) -> Result<htri_t> = h5;
        H5Sget_select_bounds(a: hid_t, b: &mut Extents => as_mut_ptr, c: &mut Extents => as_mut_ptr) -> Result<herr_t> = h5;
        H5Sget_select_elem_npoints(a: hid_t) -> Result<i64> = h5;
        H5Sget_select_hyper_nblocks(a: hid_t) -> Result<i64> = h5;
        H5Sget_select_type(a: hid_t) -> H5S_sel_type = h5_value;
        H5Sget_simple_extent_dims(a: hid_t, b: &mut Extents => as_mut_ptr, c: &mut Extents => as_mut_ptr) -> Result<c_int> = h5;
        H5Sget_simple_extent_ndims(a: hid_t) -> Result<c_int> = h5;
        H5Sget_simple_extent_type(a: hid_t) -> H5S_class_t = h5_value;
        H5Sis_regular_hyperslab(a: hid_t) -> Result<htri_t> = h5;
    }
    h5t {
        H5Tcommit2(a: hid_t, b: &CStr => as_ptr, c: hid_t, d: hid_t, e: hid_t, f: hid_t) -> Result<herr_t> = h5;
        H5Tcommit_anon(a: hid_t, b: hid_t, c: hid_t, d: hid_t) -> Result<herr_t> = h5;
        H5Tcommitted(a: hid_t) -> Result<htri_t> = h5;
        H5Tcomplex_create(a: hid_t) -> Result<Id> = h5_id;
        H5Tcopy(a: hid_t) -> Result<Id> = h5_id;
        H5Tcreate(a: H5T_class_t, b: usize) -> Result<Id> = h5_id;
        H5Tenum_create(a: hid_t) -> Result<Id> = h5_id;
        H5Tequal(a: hid_t, b: hid_t) -> Result<htri_t> = h5;
        H5Tget_array_dims2(a: hid_t, b: &mut Extents => as_mut_ptr) -> Result<c_int> = h5;
        H5Tget_class(a: hid_t) -> H5T_class_t = h5_value;
        H5Tget_create_plist(a: hid_t) -> Result<Id> = h5_id;
        H5Tget_cset(a: hid_t) -> H5T_cset_t = h5_value;
        H5Tget_ebias(a: hid_t) -> usize = h5_value;
        H5Tget_fields(a: hid_t, b: &mut usize, c: &mut usize, d: &mut usize, e: &mut usize, f: &mut usize) -> Result<herr_t> = h5;
        H5Tget_member_offset(a: hid_t, b: c_uint) -> usize = h5_value;
        H5Tget_member_type(a: hid_t, b: c_uint) -> Result<Id> = h5_id;
        H5Tget_nmembers(a: hid_t) -> Result<c_int> = h5;
        H5Tget_norm(a: hid_t) -> H5T_norm_t = h5_value;
        H5Tget_offset(a: hid_t) -> Result<c_int> = h5;
        H5Tget_order(a: hid_t) -> H5T_order_t = h5_value;
        H5Tget_precision(a: hid_t) -> usize = h5_value;
        H5Tget_sign(a: hid_t) -> H5T_sign_t = h5_value;
        H5Tget_size(a: hid_t) -> usize = h5_value;
        H5Tget_strpad(a: hid_t) -> H5T_str_t = h5_value;
        H5Tget_super(a: hid_t) -> Result<Id> = h5_id;
        H5Tinsert(a: hid_t, b: &CStr => as_ptr, c: usize, d: hid_t) -> Result<herr_t> = h5;
        H5Tis_variable_str(a: hid_t) -> Result<htri_t> = h5;
        H5Tset_cset(a: hid_t, b: H5T_cset_t) -> Result<herr_t> = h5;
        H5Tset_ebias(a: hid_t, b: usize) -> Result<herr_t> = h5;
        H5Tset_fields(a: hid_t, b: usize, c: usize, d: usize, e: usize, f: usize) -> Result<herr_t> = h5;
        H5Tset_order(a: hid_t, b: H5T_order_t) -> Result<herr_t> = h5;
        H5Tset_size(a: hid_t, b: usize) -> Result<herr_t> = h5;
        H5Tset_strpad(a: hid_t, b: H5T_str_t) -> Result<herr_t> = h5;
        H5Tset_tag(a: hid_t, b: &CStr => as_ptr) -> Result<herr_t> = h5;
        H5Tvlen_create(a: hid_t) -> Result<Id> = h5_id;
    }
    h5z {
        H5Zfilter_avail(a: H5Z_filter_t) -> Result<htri_t> = h5;
    }
    h5 {
        H5garbage_collect() -> herr_t = h5_value;
    }
}

/// The bindings lack this one.
pub fn H5Fset_libver_bounds(file: hid_t, low: H5F_libver_t, high: H5F_libver_t) -> Result<herr_t> {
    unsafe extern "C" {
        fn H5Fset_libver_bounds(file: hid_t, low: H5F_libver_t, high: H5F_libver_t) -> herr_t;
    }
    // SAFETY: it takes no pointer.
    h5!(unsafe { H5Fset_libver_bounds(file, low, high) })
}

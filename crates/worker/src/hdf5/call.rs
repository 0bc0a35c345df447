//! Calling libhdf5: the lock, failures as `Result`s, and identifiers that close themselves.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_uint, c_void};

use hdf5_sys::h5::{H5free_memory, herr_t};
use hdf5_sys::h5e::{H5E_DEFAULT, H5E_direction_t, H5E_error2_t, H5Ewalk2};
use hdf5_sys::h5i::hid_t;

pub use hdf5::sync::sync as locked;
pub use hdf5_sys::h5p::H5P_DEFAULT as DEFAULT;

use super::api;
use h5fs_base::error::{Error, Result};

/// Makes a call under the library's lock, for a function that cannot fail or whose failure is not a negative
/// number. Those of [`api`](super::api) take the lock themselves.
macro_rules! h5_value {
    ($call:expr) => {
        $crate::hdf5::call::locked(|| $call)
    };
}

/// Makes a call under the library's lock, for a function that fails with a negative number.
macro_rules! h5 {
    ($call:expr) => {
        $crate::hdf5::call::checked(|| $call)
    };
}

/// As `h5!`, for a function that returns an identifier for the caller to close.
macro_rules! h5_id {
    ($call:expr) => {
        h5!($call).map($crate::hdf5::call::Id::own)
    };
}

thread_local! {
    static CAUSE: Cell<Option<Error>> = const { Cell::new(None) };
}

/// Lets a callback say why it failed, which its return value cannot.
pub fn report(cause: Error) {
    CAUSE.set(Some(cause));
}

pub fn checked<T: Copy + Default + PartialOrd>(call: impl FnOnce() -> T) -> Result<T> {
    checked_with(call, |error| error)
}

/// `explain` gets the library's own errors, and not those that a callback has [reported](report).
pub fn checked_with<T: Copy + Default + PartialOrd>(
    call: impl FnOnce() -> T,
    explain: impl FnOnce(Error) -> Error,
) -> Result<T> {
    locked(|| {
        CAUSE.set(None);
        let status = call();
        super::heartbeat::step();
        match status < T::default() {
            true => Err(CAUSE.take().unwrap_or_else(|| explain(innermost_error()))),
            false => Ok(status),
        }
    })
}

/// The deepest entry of the error stack names the cause; the others only retrace the calls.
fn innermost_error() -> Error {
    extern "C" fn keep_first(n: c_uint, entry: *const H5E_error2_t, text: *mut c_void) -> herr_t {
        if n == 0 {
            // SAFETY: the library passes a valid entry, and `text` is the `String` below.
            unsafe { *text.cast::<String>() = String::from_utf8_lossy(bytes_of((*entry).desc)).into_owned() };
        }
        0
    }
    let mut text = String::from("the HDF5 library gives no reason");
    // SAFETY: `keep_first` takes the last argument for the string that it is.
    h5_value!(unsafe {
        H5Ewalk2(H5E_DEFAULT, H5E_direction_t::H5E_WALK_UPWARD, Some(keep_first), (&raw mut text).cast())
    });
    const PAST_THE_END: [&str; 4] = ["addr overflow", "past end of allocation", "exceeds EOA", "for EOA"];
    match PAST_THE_END.iter().any(|words| text.contains(words)) {
        true => Error::io(format!("it lies past the end of the file ({text})")),
        false => Error::io(text),
    }
}

pub struct Id(hid_t);

impl Id {
    pub fn own(raw: hid_t) -> Self {
        Self(raw)
    }

    pub fn raw(&self) -> hid_t {
        self.0
    }

    /// For a caller that closes it, and checks that this worked.
    pub fn into_raw(self) -> hid_t {
        std::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // Nothing is lost if this fails: changes reach the file by a checked flush, never by a close.
        api::H5Idec_ref(self.0);
    }
}

pub fn c_string(name: &[u8]) -> Result<CString> {
    CString::new(name).map_err(|_| Error::invalid("HDF5 cannot store a NUL in a name or a string"))
}

/// # Safety
/// `text` is null, or a C string that lives for `'a`.
pub unsafe fn bytes_of<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: as the caller promises.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// # Safety
/// `text` is null, or a C string that the library allocated for the caller.
pub unsafe fn take_string(text: *mut c_char) -> Vec<u8> {
    // SAFETY: as the caller promises; it is copied before it is freed.
    unsafe {
        let bytes = bytes_of(text).to_vec();
        H5free_memory(text.cast());
        bytes
    }
}

/// Fetches a string from a function that takes a buffer and its size, and returns the whole length.
pub fn sized_string(get: impl Fn(*mut c_char, usize) -> isize) -> Result<Vec<u8>> {
    let mut text = vec![0u8; h5!(get(std::ptr::null_mut(), 0))? as usize + 1];
    h5!(get(text.as_mut_ptr().cast(), text.len()))?;
    Ok(until_nul(&text).to_vec())
}

pub fn until_nul(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr(0, text).unwrap_or(text.len())]
}

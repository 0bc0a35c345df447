//! The virtual file driver through which libhdf5 reaches a [`VfdFile`].
//!
//! It has no `lock` callback. libhdf5 then takes no lock, and neither sets nor checks the superblock's
//! "open for write" flag.
//!
//! No file is opened in libhdf5's mode for SWMR readers. A virtual dataset would hand that mode on to its
//! sources, and it turns off the checks that keep reads inside the file. Instead, the driver tells the
//! library the real end of a file whose superblock is out of date: see [`get_eoa`].

use std::cell::Cell;
use std::ffi::{OsStr, c_char, c_int, c_uint, c_ulong, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::{ptr, slice};

use hdf5_sys::h5::{haddr_t, herr_t};
use hdf5_sys::h5f::H5F_ACC_RDWR;
use hdf5_sys::h5fd::H5FDregister;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::{H5Pget_driver_info, H5Pset_driver};

use super::call::{Id, bytes_of, report};
use super::sieve::Sieve;
use super::{heap_guard, heartbeat};
use h5fs_base::error::Result;
use h5fs_store::source::{Opener, VfdFile};

/// A callback that this driver does without.
type Unused = usize;
/// For each kind of memory, the kind whose list of free space it shares.
type FreeLists = [c_int; 7];

/// `H5FD_class_t`. The bindings' declaration does not match the bundled headers.
#[repr(C)]
struct Class {
    version: c_uint,
    value: c_int,
    name: *const c_char,
    maxaddr: haddr_t,
    close_degree: c_int,
    terminate_and_superblock: [Unused; 4],
    fapl_size: usize,
    fapl_get: unsafe extern "C" fn(*const Handle) -> *const Origin,
    fapl_copy: unsafe extern "C" fn(*const Origin) -> *const Origin,
    fapl_free: unsafe extern "C" fn(*const Origin) -> herr_t,
    dxpl: [Unused; 3],
    open: unsafe extern "C" fn(*const c_char, c_uint, hid_t, haddr_t) -> *mut Handle,
    close: unsafe extern "C" fn(*mut Handle) -> herr_t,
    cmp: extern "C" fn(&Handle, &Handle) -> c_int,
    query: extern "C" fn(Option<&Handle>, &mut c_ulong) -> herr_t,
    get_type_map: extern "C" fn(&Handle, &mut FreeLists) -> herr_t,
    allocation: [Unused; 2],
    get_eoa: extern "C" fn(&Handle, c_int) -> haddr_t,
    set_eoa: extern "C" fn(&mut Handle, c_int, haddr_t) -> herr_t,
    get_eof: extern "C" fn(&Handle, c_int) -> haddr_t,
    get_handle: Unused,
    read: unsafe extern "C" fn(&mut Handle, c_int, hid_t, haddr_t, usize, *mut u8) -> herr_t,
    write: unsafe extern "C" fn(&Handle, c_int, hid_t, haddr_t, usize, *const u8) -> herr_t,
    vectors_selections_and_flush: [Unused; 5],
    truncate: extern "C" fn(&Handle, hid_t, bool) -> herr_t,
    lock_unlock_del_and_ctl: [Unused; 4],
    free_lists: FreeLists,
}

/// What a property list tells the driver.
struct Origin {
    vfds: Arc<dyn Opener>,
    /// The file is one of a set, and its superblock, if it has one, describes them all.
    is_member: bool,
}

/// An open file: `H5FD_t`, which the library fills in, and then the driver's own fields.
#[repr(C)]
struct Handle {
    public: [u64; 10],
    origin: Arc<Origin>,
    vfd: Arc<VfdFile>,
    writable: bool,
    /// Whether the superblock may be wrong about the file's size, because the file is cut off or its writer
    /// never closed it.
    is_unfinished: bool,
    end_of_allocation: haddr_t,
    sieve: Sieve,
}

/// The H5FD_FEAT_* flags for aggregating and accumulating metadata and aggregating small data. With
/// [`SIEVING`] these are the default driver's, so that files are laid out as usual.
const FEATURES: c_ulong = 0x1 | 0x6 | 0x10;
/// The library's sieve cuts a read short at the end of allocation, and then copies bytes that it never
/// read. So it is only for the file being written, whose end is known to be right.
const SIEVING: c_ulong = 0x8;
const MAX_ADDRESS: haddr_t = i64::MAX as haddr_t;
const SUPER: c_int = 1;
const RAW: c_int = 3;
/// `H5FD_FLMAP_DICHOTOMY`, the default driver's.
const RAW_APART: FreeLists = [SUPER, SUPER, SUPER, RAW, RAW, SUPER, SUPER];

static DRIVER: LazyLock<Result<hid_t>> = LazyLock::new(|| {
    let class = Class {
        version: 1,
        // From the range that HDF5 leaves to private drivers.
        value: 505,
        name: c"h5fs".as_ptr(),
        maxaddr: MAX_ADDRESS,
        // H5F_CLOSE_WEAK: a file stays open for as long as any of its objects.
        close_degree: 1,
        terminate_and_superblock: [0; 4],
        fapl_size: size_of::<Origin>(),
        fapl_get,
        fapl_copy,
        fapl_free,
        dxpl: [0; 3],
        open,
        close,
        cmp,
        query,
        get_type_map,
        allocation: [0; 2],
        get_eoa,
        set_eoa,
        get_eof,
        get_handle: 0,
        read,
        write,
        vectors_selections_and_flush: [0; 5],
        truncate,
        lock_unlock_del_and_ctl: [0; 4],
        free_lists: RAW_APART,
    };
    // SAFETY: `Class` has the layout of `H5FD_class_t`, which a test checks. The library copies it.
    h5!(unsafe { H5FDregister((&raw const class).cast()) })
});

/// Makes files that are opened with `access` come from `vfds`. So do their virtual sources.
pub fn select(access: &Id, vfds: &Arc<dyn Opener>, is_member: bool) -> Result<()> {
    let driver = DRIVER.clone()?;
    let origin = Arc::new(Origin { vfds: vfds.clone(), is_member });
    // SAFETY: the driver takes the pointer for an `Origin` in an `Arc`, and adds a count of its own.
    h5!(unsafe { H5Pset_driver(access.raw(), driver, Arc::as_ptr(&origin).cast::<c_void>()) }).map(drop)
}

thread_local! {
    /// The buffer that [`locate`] watches, and the offset that was asked for.
    static LOCATING: Cell<Option<(*mut u8, Option<u64>)>> = const { Cell::new(None) };
}

/// Finds the offset from which `call` would read into `placeholder`, and leaves that read undone.
pub fn locate(placeholder: *mut u8, call: impl FnOnce() -> Result<()>) -> Result<Option<u64>> {
    LOCATING.set(Some((placeholder, None)));
    let outcome = call();
    let offset = LOCATING.take().and_then(|(_, offset)| offset);
    outcome.map(|()| offset)
}

// A property list holds one count of the `Arc<Origin>`.

unsafe extern "C" fn fapl_get(handle: *const Handle) -> *const Origin {
    // SAFETY: the handle came from `open`.
    Arc::into_raw(unsafe { (*handle).origin.clone() })
}

unsafe extern "C" fn fapl_copy(origin: *const Origin) -> *const Origin {
    // SAFETY: the pointer is from an `Arc` that `select` or another property list keeps alive.
    unsafe { Arc::increment_strong_count(origin) };
    origin
}

unsafe extern "C" fn fapl_free(origin: *const Origin) -> herr_t {
    // SAFETY: this gives up the count from `fapl_get` or `fapl_copy`.
    unsafe { Arc::decrement_strong_count(origin) };
    0
}

unsafe extern "C" fn open(name: *const c_char, flags: c_uint, access: hid_t, _: haddr_t) -> *mut Handle {
    // SAFETY: the library passes a C string, and a property list that `select` has set up.
    let (path, origin) = unsafe {
        let origin = Arc::from_raw(fapl_copy(H5Pget_driver_info(access).cast()));
        (Path::new(OsStr::from_bytes(bytes_of(name))), origin)
    };
    // The cause is not reported, as the library also opens files to see whether they exist.
    let Ok(vfd) = origin.vfds.open(path) else { return ptr::null_mut() };
    let writable = flags & H5F_ACC_RDWR != 0;
    let is_unfinished = !origin.is_member
        && !vfd.is_written()
        && vfd.superblock().is_some_and(|superblock| {
            superblock.is_flagged() || (origin.vfds.salvages() && superblock.end_of_file > Some(vfd.len()))
        });
    Box::into_raw(Box::new(Handle {
        public: [0; 10],
        origin,
        vfd,
        writable,
        is_unfinished,
        end_of_allocation: 0,
        sieve: Sieve::default(),
    }))
}

unsafe extern "C" fn close(handle: *mut Handle) -> herr_t {
    // SAFETY: the handle came from `open`, and the library is done with it.
    drop(unsafe { Box::from_raw(handle) });
    0
}

/// Equal handles share the library's cached metadata, so two states of one file must differ.
extern "C" fn cmp(a: &Handle, b: &Handle) -> c_int {
    (Arc::as_ptr(&a.vfd), a.writable).cmp(&(Arc::as_ptr(&b.vfd), b.writable)) as c_int
}

extern "C" fn query(handle: Option<&Handle>, flags: &mut c_ulong) -> herr_t {
    *flags = FEATURES
        | if handle.is_some_and(|handle| handle.vfd.is_written() && handle.writable) { SIEVING } else { 0 };
    0
}

/// A file being written gets one list of free space for data and metadata. A removed dataset's chunks and
/// index then merge into one gap, and a gap at the file's end is cut off at the next commit, so `rm` helps a
/// full disk. A file that may store its lists keeps the usual two.
extern "C" fn get_type_map(handle: &Handle, lists: &mut FreeLists) -> herr_t {
    let is_usual = handle.vfd.superblock().is_some_and(|superblock| !superblock.extended);
    *lists = if handle.writable && is_usual { [SUPER; 7] } else { RAW_APART };
    0
}

/// The end of allocation, for an unfinished file. The library guesses the length of some metadata and cuts
/// its guess at this end, so for metadata it is the file's real end. Raw data gets no limit, so that a
/// dataset that is cut off can still be opened.
extern "C" fn get_eoa(handle: &Handle, kind: c_int) -> haddr_t {
    match kind {
        _ if !handle.is_unfinished => handle.end_of_allocation,
        RAW => MAX_ADDRESS,
        _ => heartbeat::waiting(|| handle.vfd.source().present_len()),
    }
}

extern "C" fn set_eoa(handle: &mut Handle, _: c_int, end: haddr_t) -> herr_t {
    handle.end_of_allocation = end;
    0
}

/// For an unfinished file this is at least what the superblock says, as the library refuses a file that is
/// shorter.
extern "C" fn get_eof(handle: &Handle, _: c_int) -> haddr_t {
    let claimed = handle.vfd.superblock().and_then(|superblock| superblock.end_of_file);
    handle.vfd.len().max(claimed.filter(|_| handle.is_unfinished).unwrap_or(0))
}

unsafe extern "C" fn read(
    handle: &mut Handle,
    kind: c_int,
    _: hid_t,
    offset: haddr_t,
    len: usize,
    out: *mut u8,
) -> herr_t {
    if len == 0 {
        return 0;
    }
    if LOCATING.get().is_some_and(|(placeholder, _)| placeholder == out) {
        LOCATING.set(Some((out, Some(offset))));
        return 0;
    }
    // SAFETY: the library passes room for `len` bytes, which are initialised before they are borrowed.
    let out = unsafe {
        out.write_bytes(0, len);
        slice::from_raw_parts_mut(out, len)
    };
    let vfd = &handle.vfd;
    let read = heartbeat::transfer(len, vfd.len(), || match kind {
        // These reads may pass the end of the file: space may be allocated and not yet written, and the
        // library guesses the superblock's length.
        _ if vfd.is_written() || kind == SUPER => vfd.source().read(offset, out).map(drop),
        RAW if !vfd.has_swmr_writer() => handle.sieve.read(vfd, offset, out),
        _ => vfd.read(offset, out),
    });
    read.and_then(|()| heap_guard::check(&handle.vfd, offset, out)).map_err(report).map_or(-1, |()| 0)
}

/// Never fails, as libhdf5 does not survive a failed write. The journal reports at the commit.
unsafe extern "C" fn write(
    handle: &Handle,
    _: c_int,
    _: hid_t,
    offset: haddr_t,
    len: usize,
    data: *const u8,
) -> herr_t {
    if len > 0 {
        // SAFETY: the library passes `len` bytes.
        let data = unsafe { slice::from_raw_parts(data, len) };
        heartbeat::transfer(len, handle.vfd.len(), || handle.vfd.source().write(offset, data));
    }
    0
}

extern "C" fn truncate(handle: &Handle, _: hid_t, _: bool) -> herr_t {
    handle.vfd.source().set_len(handle.end_of_allocation);
    0
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;
    use std::process::Command;

    use super::*;

    #[test]
    fn declarations_match_the_bundled_headers() {
        macro_rules! offsets {
            ($($ours:ident: $theirs:ident),*) => {
                [$(format!("offsetof(H5FD_class_t, {}) == {}", stringify!($theirs), offset_of!(Class, $ours))),*]
            };
        }
        let mut claims = Vec::from(offsets!(name: name, close_degree: fc_degree, fapl_size: fapl_size,
            fapl_free: fapl_free, open: open, query: query, get_type_map: get_type_map, get_eoa: get_eoa, get_eof: get_eof, read: read,
            write: write, truncate: truncate, free_lists: fl_map));
        claims.push(format!("sizeof(H5FD_class_t) == {}", size_of::<Class>()));
        claims.push(format!("sizeof(H5FD_t) == {}", offset_of!(Handle, origin)));
        claims
            .push(format!("H5FD_MEM_SUPER == {SUPER} && H5FD_MEM_DRAW == {RAW} && H5FD_CLASS_VERSION == 1"));
        let checks: String =
            claims.iter().map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n")).collect();
        let source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
        std::fs::write(&source, format!("#include <stddef.h>\n#include <hdf5.h>\n{checks}")).unwrap();
        let arguments = ["-fsyntax-only", "-I", env!("H5FS_HDF5_INCLUDE")];
        let output = Command::new("cc").args(arguments).arg(source.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

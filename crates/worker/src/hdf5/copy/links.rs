//! Copying links, and with the first hard link to an object, that object.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null;

use hdf5::globals::{H5P_GROUP_CREATE, H5P_LINK_CREATE};
use hdf5_sys::h5::herr_t;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5t::H5T_cset_t;

use super::{H5Copier, api, close, properties};
use crate::hdf5::H5Object;
use crate::hdf5::call::{DEFAULT, Id, c_string, until_nul};
use crate::hdf5::group::{EXTERNAL, SOFT};
use h5fs_base::error::{Result, lossy};
use h5fs_base::model::{Address, Header, Kind, LinkTarget, NewChunks, OriginalLink};

/// `H5L_class_t`. The bindings make its kind an enum, which cannot hold a user-defined one.
#[repr(C)]
struct LinkClass {
    version: c_int,
    kind: c_int,
    comment: *const c_char,
    create_move_and_copy: [usize; 3],
    traverse: extern "C" fn(*const c_char, hid_t, *const c_void, usize, hid_t, hid_t) -> hid_t,
    delete: usize,
    query: unsafe extern "C" fn(*const c_char, *const u8, usize, *mut u8, usize) -> isize,
}

unsafe extern "C" {
    fn H5Lregister(class: *const LinkClass) -> herr_t;
    fn H5Lcreate_ud(
        group: hid_t,
        name: *const c_char,
        kind: c_int,
        value: *const u8,
        len: usize,
        creation: hid_t,
        access: hid_t,
    ) -> herr_t;
}

impl H5Object {
    /// In the order of their creation if that is tracked, and otherwise as they are stored.
    pub fn links_in_order(&self) -> Result<Vec<OriginalLink>> {
        let mut names = Vec::new();
        self.visit_links(&mut |name, target| names.push((name.to_vec(), target)))?;
        let is_tracked = self.creation_order()? != 0;
        let describe = |(name, target): (Vec<u8>, LinkTarget)| {
            let order = if is_tracked { self.link_info(&c_string(&name)?)?.creation_order } else { 0 };
            let header = matches!(target, LinkTarget::Hard(_)).then(|| self.child(&name)).transpose();
            let header = header.map_err(|error| error.about(format_args!("its member {}", lossy(&name))))?;
            Ok((order, OriginalLink { name, target, header }))
        };
        let mut links = names.into_iter().map(describe).collect::<Result<Vec<_>>>()?;
        links.sort_by_key(|(order, _)| *order);
        Ok(links.into_iter().map(|(_, link)| link).collect())
    }
}

impl H5Copier {
    /// Copies a link of `group`. If it is the first link to its object, the object is made too, with its
    /// attributes but without its members or values.
    pub fn copy_link(
        &mut self,
        group: &H5Object,
        link: &OriginalLink,
        chunks: Option<&NewChunks>,
    ) -> Result<()> {
        let name = c_string(&link.name)?;
        let info = group.link_info(&name)?;
        let parent = self.open(group.header()?.address)?;
        let naming = api::H5Pcreate(*H5P_LINK_CREATE)?;
        if info.character_set == H5T_cset_t::H5T_CSET_UTF8 as c_int {
            api::H5Pset_char_encoding(naming.raw(), H5T_cset_t::H5T_CSET_UTF8)?;
        }
        let new_link = NewLink { parent, name: &name, naming };
        match link.header {
            Some(header) => self.copy_hard_link(&new_link, header, chunks),
            None => copy_other_link(&new_link, group, info.kind),
        }
    }

    fn copy_hard_link(
        &mut self,
        new_link: &NewLink,
        header: Header,
        chunks: Option<&NewChunks>,
    ) -> Result<()> {
        if header.kind == Kind::Datatype {
            self.named_type(header.address)?;
            self.finish_type(header.address)?;
        }
        if !self.addresses.contains_key(&header.address) {
            return self.create_object(header, Some(new_link), chunks);
        }
        let copy = self.open(header.address)?;
        api::H5Olink(copy.raw(), new_link.parent.raw(), new_link.name, new_link.naming.raw(), DEFAULT)?;
        if self.pinned.remove(&header.address) {
            api::H5Odecr_refcount(copy.raw())?;
        }
        Ok(())
    }

    /// As [`copy_link`](Self::copy_link), for an object that is first reached through a reference.
    pub fn copy_target(&mut self, header: Header, chunks: Option<&NewChunks>) -> Result<()> {
        if header.kind != Kind::Datatype {
            return self.create_object(header, None, chunks);
        }
        let copy = self.named_type(header.address)?;
        self.pin(header.address, copy)?;
        self.finish_type(header.address)
    }

    fn pin(&mut self, original: Address, copy: hid_t) -> Result<()> {
        self.pinned.insert(original);
        api::H5Oincr_refcount(copy).map(drop)
    }

    /// Makes a group or a dataset.
    fn create_object(
        &mut self,
        header: Header,
        new_link: Option<&NewLink>,
        chunks: Option<&NewChunks>,
    ) -> Result<()> {
        let object = H5Object::open(&self.original, header.address)?;
        let copy = match header.kind {
            Kind::Dataset => self.create_dataset(&object, new_link, chunks)?,
            _ => Some(self.create_group(&object, new_link)?),
        };
        let Some(copy) = copy else { return Ok(()) };
        if new_link.is_none() {
            self.pin(header.address, copy.raw())?;
        }
        self.note(header.address, &copy)?;
        self.copy_attributes(&object, copy.raw())?;
        close(copy)
    }

    fn create_group(&mut self, group: &H5Object, new_link: Option<&NewLink>) -> Result<Id> {
        let list = api::H5Pcreate(*H5P_GROUP_CREATE)?;
        properties::copy_of_group(group, &list)?;
        self.use_format(properties::format_of(group, self.base_format)?)?;
        match new_link {
            Some(NewLink { parent, name, naming }) => {
                api::H5Gcreate2(parent.raw(), name, naming.raw(), list.raw(), DEFAULT)
            }
            None => api::H5Gcreate_anon(self.file.raw(), list.raw(), DEFAULT),
        }
    }

    /// Copies the attributes of the root.
    pub fn finish_root(&mut self, root: &H5Object) -> Result<()> {
        properties::format_of(root, self.base_format)?;
        let copy = self.open(root.header()?.address)?;
        self.copy_attributes(root, copy.raw())
    }
}

/// Where a new link goes.
pub(super) struct NewLink<'a> {
    pub parent: Id,
    pub name: &'a CStr,
    /// The link's creation properties.
    pub naming: Id,
}

fn copy_other_link(NewLink { parent, name, naming }: &NewLink, group: &H5Object, kind: c_int) -> Result<()> {
    if ![SOFT, EXTERNAL].contains(&kind) {
        register_kind(kind)?;
    }
    let value = group.link_value(name, &group.link_info(name)?)?;
    if kind == SOFT {
        let target = c_string(until_nul(&value))?;
        return api::H5Lcreate_soft(&target, parent.raw(), name, naming.raw(), DEFAULT).map(drop);
    }
    // SAFETY: the name is a C string, and the length is that of the value.
    h5!(unsafe {
        H5Lcreate_ud(parent.raw(), name.as_ptr(), kind, value.as_ptr(), value.len(), naming.raw(), DEFAULT)
    })
    .map(drop)
}

/// The library reads and makes a user-defined link only through a class. This one passes its bytes on.
fn register_kind(kind: c_int) -> Result<()> {
    extern "C" fn traverse(
        _: *const c_char,
        _: hid_t,
        _: *const c_void,
        _: usize,
        _: hid_t,
        _: hid_t,
    ) -> hid_t {
        -1
    }
    unsafe extern "C" fn query(
        _: *const c_char,
        value: *const u8,
        len: usize,
        out: *mut u8,
        room: usize,
    ) -> isize {
        if !out.is_null() && len > 0 {
            // SAFETY: the library passes a value of `len` bytes, and room for `room`.
            unsafe { value.copy_to_nonoverlapping(out, len.min(room)) };
        }
        len as isize
    }
    let class = LinkClass {
        version: 1,
        kind,
        comment: null(),
        create_move_and_copy: [0; 3],
        traverse,
        delete: 0,
        query,
    };
    // SAFETY: `LinkClass` has the layout of `H5L_class_t`. The library copies it.
    h5!(unsafe { H5Lregister(&raw const class) }).map(drop)
}

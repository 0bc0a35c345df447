//! Copying a file into a new one, an object at a time.
//!
//! `H5Ocopy` cannot do this: it duplicates named datatypes, and misses references that lie inside compounds
//! or variable-length data. So each object is created again from the original's properties. Addresses that are
//! passed in are always the original's.

mod attributes;
mod datasets;
mod filters;
mod links;
mod named_types;
mod output;
mod pointers;
mod properties;
mod references;
mod values;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::CStr;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use hdf5_sys::h5f::{H5F_ACC_TRUNC, H5F_LIBVER_LATEST, H5F_libver_t, H5F_scope_t};
use hdf5_sys::h5i::hid_t;

use super::call::{DEFAULT, Id};
use super::file::{access_list, limit_metadata_cache};
use super::object::{header_of, open_at};
use super::{H5File, H5Object, api};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{Address, Dangling, Remainder};
use h5fs_store::source::Opener;
use output::CopyOutput;

/// Holds the indexes that are being added to, of a few datasets and groups.
const METADATA_CACHE: usize = 2 << 20;

pub struct H5Copier {
    original: Arc<H5File>,
    /// The address of each object's copy.
    addresses: HashMap<Address, Address>,
    /// The copies of named datatypes. They stay open, as one may be used before it has a name.
    types: HashMap<Address, Id>,
    /// The named datatypes whose attributes have not been copied yet.
    bare_types: BTreeSet<Address>,
    /// Objects whose copies have no link yet. Their link count has been raised, so that closing does not
    /// delete them.
    pinned: HashSet<Address>,
    /// Empty files with the names of those that references lead to.
    namesakes: HashMap<Vec<u8>, Id>,
    dangling: Dangling,
    /// What the present call leaves to be done.
    pub remainder: Remainder,
    /// The format that the original's superblock needs, and the one in which objects are now being made.
    base_format: H5F_libver_t,
    format: H5F_libver_t,
    file: Id,
    pub output: CopyOutput,
}

impl H5Copier {
    /// Makes the empty file at `path` an HDF5 file with the properties of `original`, and a bare root group.
    pub fn begin(original: Arc<H5File>, path: &Path, dangling: Dangling) -> Result<Self> {
        let output = CopyOutput::new(fs::File::options().read(true).write(true).open(path)?)?;
        let format = properties::format_of_file(&original)?;
        let root = H5Object::open(&original, original.root()?.address)?;
        let creation = api::H5Fget_create_plist(original.id.raw())?;
        properties::copy_of_group(&root, &creation)?;
        let user_block = original.first.superblock().map_or(0, |superblock| superblock.offset);
        api::H5Pset_userblock(creation.raw(), user_block)?;
        let file = create(c"copy", &output, creation.raw(), format)?;
        let roots = (root.header()?.address, header_of(file.raw(), c"/")?.address);
        Ok(Self {
            original,
            addresses: HashMap::from([roots]),
            types: HashMap::new(),
            bare_types: BTreeSet::new(),
            namesakes: HashMap::new(),
            dangling,
            remainder: Remainder::default(),
            pinned: HashSet::new(),
            base_format: format,
            format,
            file,
            output,
        })
    }

    pub fn finish(self) -> Result<()> {
        let Self { file, output, types, .. } = self;
        drop(types);
        let file = file.into_raw();
        let closed = api::H5Fflush(file, H5F_scope_t::H5F_SCOPE_LOCAL).and_then(|_| api::H5Fclose(file));
        output.check().and(closed).map(drop)
    }

    /// Makes later objects in this format, or in the oldest newer one that can express them.
    fn use_format(&mut self, format: H5F_libver_t) -> Result<()> {
        if std::mem::replace(&mut self.format, format) != format {
            api::H5Fset_libver_bounds(self.file.raw(), format, H5F_LIBVER_LATEST)?;
        }
        Ok(())
    }

    fn note(&mut self, original: Address, copy: &Id) -> Result<()> {
        self.addresses.insert(original, header_of(copy.raw(), c".")?.address);
        Ok(())
    }

    /// Opens an object's copy.
    fn open(&self, original: Address) -> Result<Id> {
        self.open_with(original, DEFAULT)
    }

    fn open_with(&self, original: Address, access: hid_t) -> Result<Id> {
        let copy =
            self.addresses.get(&original).ok_or_else(|| Error::io("internal error: it has no copy"))?;
        open_at(&self.file, *copy, access)
    }
}

fn create(name: &CStr, output: &CopyOutput, creation: hid_t, format: H5F_libver_t) -> Result<Id> {
    let opener: Arc<dyn Opener> = Arc::new(output.clone());
    let access = access_list(&opener)?;
    api::H5Pset_libver_bounds(access.raw(), format, H5F_LIBVER_LATEST)?;
    // No sieve: it would write back stale copies of the bytes that the server writes directly, next to the
    // library's.
    api::H5Pset_sieve_buf_size(access.raw(), 0)?;
    limit_metadata_cache(&access, METADATA_CACHE)?;
    api::H5Fcreate(name, H5F_ACC_TRUNC, creation, access.raw())
}

/// Closes an object and reports a failure, since closing a dataset stores the chunk in its cache.
fn close(object: Id) -> Result<()> {
    api::H5Oclose(object.into_raw()).map(drop)
}

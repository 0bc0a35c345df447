//! HDF5 files as a tree of directories and files: the library behind h5fs.
//!
//! # Reading
//!
//! A [`Runtime`], made from [`Settings`], opens a path and gives a [`Node`]. The path may name an HDF5 file, a folder or
//! a URL, and may run on inside a file. [`OpenOptions`] has what `-o` can say. Each failure is an [`Error`] with an
//! [`ErrorKind`].
//!
//! ```
//! use h5fs_core::{ErrorKind, Runtime, Settings};
//! # let _folder = h5fs_testing::enter_example();
//!
//! let runtime = Runtime::new(Settings::default());
//! let scan = runtime.open("data.h5/scan")?;
//! let names = scan.list()?.map(|entry| Ok(entry?.name)).collect::<h5fs_core::Result<Vec<_>>>()?;
//! assert_eq!(names, [b"image"]);
//! assert_eq!(scan.lookup("image")?.summary()?.shape, "(2, 3)");
//! assert_eq!(scan.lookup("absent").unwrap_err().kind(), ErrorKind::NotFound);
//!
//! let mut text = [0; 64];
//! let len = scan.lookup("image@1.json")?.read_at(0, &mut text)?;
//! assert_eq!(serde_json::from_slice::<Vec<u8>>(&text[..len]).unwrap(), [3, 4, 5]);
//! # h5fs_core::Result::Ok(())
//! ```
//!
//! libhdf5 runs in worker processes, so the `h5fs` program has to be installed: see [`Settings::worker`].
//!
//! # What the program builds on
//!
//! [`vfs`] has the inodes and open files of a mount, which can also be written. [`diff`] compares files, and [`repack`]
//! rewrites one. [`import`] reads other formats, and [`importing`] stores them. [`location`] cuts paths.

mod array;
mod bookkeeping;
mod catalog;
mod conventions;
pub mod diff;
mod edit;
#[cfg(test)]
mod fixture;
pub mod import;
pub mod importing;
pub mod location;
mod node;
mod options;
pub mod repack;
mod runtime;
mod sync;
mod tree;
pub mod vfs;
mod view;
mod volume;
mod zarr;

/// The fuzz targets of this crate's parsers.
#[cfg(any(test, fuzzing))]
pub mod fuzz {
    pub use crate::catalog::fuzz::*;
    pub use crate::conventions::fuzz::*;
    pub use crate::tree::fuzz::*;
    pub use crate::view::delimited::fuzz::*;
}
pub use h5fs_base::error::{Error, ErrorKind, Result};
pub use h5fs_base::geometry::{Hyperslab, Span};
pub use h5fs_base::model::{
    Attribute, ByteOrder, Class, Datatype, Decoded, Driver, Elements, Endian, Heap, Member, Padding,
};
pub use h5fs_base::read_access::ReadAccess;
pub use h5fs_store::source::{Allow, ExternalPolicy};
pub use node::{Array, Axis, DirEntry, DirectoryInfo, FileForm, List, Node, Reader};
pub use options::{Consistency, OpenOptions};
pub use runtime::{Credentials, Locking, Runtime, Secrets, Settings};
pub use tree::{FileKind, ListedForm, Provenance, Summary, Versions, dead_end_target, printable};
pub use view::{ByteSink, Format};
pub use volume::recover;

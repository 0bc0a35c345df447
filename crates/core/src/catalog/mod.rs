//! What the layers above know of an HDF5 file: its links, objects, attributes and chunks, as plain data.
//!
//! libhdf5 can crash or loop on a damaged file, and it runs one call at a time. So it runs in *workers*, which
//! are processes of the `h5fs` program. A [`CatalogFile`], an [`ObjectHandle`] or a [`DatasetHandle`] here is only a name for something
//! that any worker can open.
//!
//! | Part | Job |
//! |---|---|
//! | `file`, `object`, `attributes`, `dataset` | make calls, unless `metadata_cache`, `listing` or `own_groups` has the answer |
//! | `native` | reads the commonest metadata straight from the file, which spares a call |
//! | `summaries`, `stat_ahead` | ask about a whole subtree, or about many members of a group, in few calls |
//! | `replay` | records edits, to replay them after a rollback |
//! | `copy` | copies a file into a new one, in a worker that is set aside for it |
//! | `channel` | takes a call to a worker, and decides what follows if that dies; `faults` remembers it |
//! | `pool` | starts, shares, watches and ends the workers |
//! | `context` | the [`Catalog`], which holds one runtime's pool and caches |

mod attributes;
mod call_options;
mod channel;
mod clock;
mod context;
mod copy;
mod dataset;
mod faults;
mod file;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod listing;
mod metadata_cache;
mod native;
mod object;
mod own_groups;
mod pool;
mod replay;
mod stat_ahead;
mod summaries;

pub use context::Catalog;
pub use copy::Copier;
pub use dataset::DatasetHandle;
pub use file::{CatalogFile, Replay, create_file};
pub use object::ObjectHandle;

pub use h5fs_base::model::{Address, Attribute, Driver, Header, Kind, Link, LinkTarget, NewDataset};
pub use h5fs_store::source::{ExternalPolicy, FileIdentity, SharedJournal};

//! The files under libhdf5. All its I/O comes through here, so that h5fs decides which files may be
//! opened, notices when one changes, and sends writes to the journal.

mod disk;
mod disks;
pub(super) mod driver;
pub mod global_heap;
mod reach;
mod settling;
mod sieve;

pub use disk::{Disk, Identity, SharedJournal};
pub use disks::Disks;
pub use reach::{Reach, Reaches};

//! One filter of a dataset's pipeline, as the file describes it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    /// The number under which The HDF Group registered the filter.
    pub id: u32,
    /// The name in the file, which may be empty or a whole sentence.
    pub name: String,
    /// HDF5's "client data", including what the filter's `set_local` step added.
    pub parameters: Vec<u32>,
    /// Whether a writer may skip the filter for a chunk on which it fails.
    pub optional: bool,
}

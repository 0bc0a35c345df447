//! The directory that holds a hidden name such as `.tree`.

use std::sync::Arc;

use super::{Directory, Lineage};

/// The directory in which a hidden name is looked up.
#[derive(Clone)]
pub enum Host {
    Group(Arc<Lineage>),
    /// A folder of files, wherever it is stored.
    Folder(Arc<dyn Directory>),
}

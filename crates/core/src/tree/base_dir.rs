//! The directory that holds a hidden name such as `.tree`.

use std::sync::Arc;

use super::{Directory, GroupPath};

#[derive(Clone)]
pub enum BaseDir {
    Group(Arc<GroupPath>),
    /// A folder of files, wherever it is stored.
    Folder(Arc<dyn Directory>),
}

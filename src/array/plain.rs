//! Which datasets are plain files.

use super::Dataset;
use crate::model::Class;

/// A plain file is any run of bytes that can grow without limit, and has zeros in its holes.
pub fn is_plain(dataset: &Dataset) -> bool {
    let datatype = dataset.handle().datatype();
    (datatype.size == 1 && matches!(datatype.class, Class::Integer { signed: false, .. }))
        && dataset.handle().conversion().is_some()
        && dataset.handle().layout().chunking().is_some()
        && dataset.space().is_some_and(|space| space.maxshape == [None])
        && dataset.handle().fill_value().is_ok_and(|fill| fill.bytes == [0])
}

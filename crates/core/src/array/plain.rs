//! Which datasets are shown as plain files, such as a PDF that was copied into the mount.

use super::Dataset;
use h5fs_base::model::Class;

/// Whether the dataset can act as a file: chunked unsigned bytes on one unlimited axis, with zero as the fill
/// value.
pub fn is_plain(dataset: &Dataset) -> bool {
    let datatype = dataset.handle().datatype();
    (datatype.size == 1 && matches!(datatype.class, Class::Integer { signed: false, .. }))
        && dataset.handle().conversion().is_some()
        && dataset.handle().layout().chunking().is_some()
        && dataset.space().is_some_and(|space| space.maxshape == [None])
        && dataset.handle().fill_value().is_ok_and(|fill| fill.bytes == [0])
}

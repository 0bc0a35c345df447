//! From arrays to the bytes of files, and back. `select` turns an array into another array, such as a
//! slice, and `format` turns an array into bytes, which are a [`Content`]. `parse` goes the other way,
//! for writing.
//!
//! All of them treat the axes of an HDF5 array datatype as further axes of the array, as h5py does.

mod content;
mod format;
mod parse;
mod select;
#[cfg(test)]
mod tests;
mod text;
mod value;

use std::sync::Arc;

pub use content::Content;
pub use format::{Format, Picture, dtype_text, is_image, is_raw_numbers};
pub use parse::{
    BYTE_ORDER_MARK, DateFormat, Expected, InOrder, MONTHS, NpyHeader, PositionedReader, Utf8File, cell,
    check_text, delimited, excerpt, has_replaced_text, infer_attribute, infer_typed_attribute,
    parse_attribute, parse_descr, parse_json_lines, parse_lines, parse_list, parse_rounded_float,
    parse_values, push_string, quote_non_finite, raw_file_array, store_integer, store_string, store_time,
    tick_of, typed_value,
};
pub use select::{
    Indexer, broadcast, field, field_names, for_each_tile, frame, frame_count, full_shape, indexers, select,
    slice, transposed, unfold,
};
pub use text::{ByteSink, Text};
pub use value::{
    Binary, ElemRef, Float, Nesting, NumpyTime, attribute_bytes, empty_lists, enum_name, integer, is_string,
    leaf_count, order_mark, present, stored_attribute_bytes, string, to_f64, write_float, write_json,
};

use crate::array::{Engine, Shared};
use h5fs_base::model::ByteOrder;

#[derive(Clone)]
pub struct ViewContext {
    pub engine: Arc<Engine>,
    /// The byte order of raw and `.npy` data.
    pub order: ByteOrder,
}

//! Bytes to values, for writing: attributes, lines of text, NumPy's types and its files.
//!
//! Elements come out in the host's byte order. What does not parse or fit is EINVAL with the cause.

mod attribute;
pub mod cell;
mod date;
pub mod delimited;
mod descr;
mod encoding;
mod file;
mod infer;
mod lines;
mod literal;
mod npy;
mod number;
mod reader;
mod saved_text;
mod time;
mod values;

pub use attribute::{parse_attribute, parse_list, push_string, quote_non_finite, store_string};
pub use date::MONTHS;
pub use descr::parse_descr;
pub use encoding::{Utf8File, check_text};
pub use file::raw_file_array;
pub use infer::{infer_attribute, infer_typed_attribute};
pub use lines::{has_replaced_text, parse_json_lines, parse_lines};
pub use npy::NpyHeader;
pub use number::{parse_rounded_float, store_integer};
pub use reader::PositionedReader;
pub use saved_text::{BYTE_ORDER_MARK, typed_value};
pub use time::{DateFormat, store_time, tick_of};
pub use values::{Expected, InOrder, parse_values};

/// HDF5's limit, for an array and for an array datatype.
const MAX_AXES: usize = 32;

/// The start of a text that may be long, for a message.
pub fn excerpt(text: impl ToString) -> String {
    let text = text.to_string();
    text.char_indices().nth(40).map(|(end, _)| format!("{}...", &text[..end])).unwrap_or(text)
}

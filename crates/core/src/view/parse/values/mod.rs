//! An array's `.csv`, `.tsv` or `.json`, read back as elements of the array's own type.
//!
//! Text loses some detail: JSON has no bytes outside UTF-8, and all NaNs print alike. So the parsers are
//! given the array's present values, and a cell whose text is unchanged keeps its value bit for bit.

mod cells;
mod in_order;
mod json;
mod table;

pub use in_order::InOrder;

use super::encoding::Utf8File;
use crate::array::Array;
use crate::view::Format;
use cells::Cells;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::model::{Datatype, Elements};

/// What a text has to hold. Elements are counted in C order.
pub struct Expected<'a> {
    /// The values that it replaces, with no array datatype. The text has their shape, or more rows.
    pub present: &'a dyn Array,
    /// The type to parse as. It has as many leaves as that of `present`.
    pub datatype: &'a Datatype,
    /// The element that the text starts with.
    pub first: u64,
    /// How many elements there is room for.
    pub most: u64,
}

/// Takes one element, and its index.
pub type Take<'a> = &'a mut dyn FnMut(u64, &Elements) -> Result<()>;

/// Gives `take` each element in order, and returns the index after the last. An error, also one from `take`,
/// names its line.
pub fn parse_values(text: Utf8File, format: Format, expected: Expected, take: Take) -> Result<u64> {
    let mut cells = Cells::new(&expected, take);
    match format {
        Format::Json => json::parse(&text, expected.present.shape(), &mut cells)?,
        _ => table::parse(text, format == Format::Tsv, expected.present, &mut cells)?,
    }
    Ok(cells.index)
}

fn ends_early(cause: String) -> Error {
    Error::new(ErrorKind::Incomplete, cause)
}

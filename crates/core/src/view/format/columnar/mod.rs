//! What `.parquet` and `.arrow` share. Both cut a table into groups of rows, and store each group column by
//! column: [`schema`] gives the columns their types, [`values`] converts their cells, and [`layout`] places
//! them in the file and makes them on demand.

mod layout;
mod schema;
mod unnamed;
mod values;

pub use layout::{Encoding, FileLayout, Output, RowGroup, check, is_costly};
pub use schema::{Dictionary, Field, FieldKind, Leaf, Scalar, Target};
pub use values::{Values, pack_bits, text_room};

use h5fs_base::error::{Error, ErrorKind, Result};

/// A count of the bytes or items in one column of one group, which both formats limit to 31 bits.
pub fn narrow(count: usize) -> Result<i32> {
    i32::try_from(count)
        .map_err(|_| Error::new(ErrorKind::TooLarge, "neighbouring cells of one column pass 2 GiB"))
}

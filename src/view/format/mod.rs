//! Array to bytes: one format a file, and the table that names them.

mod contrast;
mod json;
mod npy;
mod png;
mod raw;
mod table;
mod tiff;

use std::sync::Arc;

pub use raw::dtype_text;
pub use tiff::is_image;

use super::{Content, Context, Shared};
use crate::array::Array;
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Raw,
    Npy,
    Json,
    Csv,
    Tsv,
    Tiff,
    Png,
}

/// What a format's file provides. `render` is only called once `check` has passed.
struct Definition {
    check: fn(&dyn Array) -> Result<()>,
    is_costly: fn(&dyn Array) -> bool,
    render: fn(Shared, &Context) -> Result<Arc<dyn Content>>,
}

impl Format {
    pub fn from_suffix(suffix: &[u8]) -> Option<Self> {
        Some(match suffix {
            b"npy" => Self::Npy,
            b"json" => Self::Json,
            b"csv" => Self::Csv,
            b"tsv" => Self::Tsv,
            b"tif" | b"tiff" => Self::Tiff,
            b"png" => Self::Png,
            _ => return None,
        })
    }

    fn definition(self) -> Definition {
        match self {
            Self::Raw => raw::RAW,
            Self::Npy => npy::NPY,
            Self::Json => json::JSON,
            Self::Csv => table::CSV,
            Self::Tsv => table::TSV,
            Self::Tiff => tiff::TIFF,
            Self::Png => png::PNG,
        }
    }

    /// ENOENT with the reason if the view cannot exist or passes a limit. No data is read.
    pub fn check(self, array: &dyn Array) -> Result<()> {
        (self.definition().check)(array)
    }

    /// Whether [`render`](Self::render) has to read the data to learn the size.
    pub fn is_costly(self, array: &dyn Array) -> bool {
        (self.definition().is_costly)(array)
    }

    pub fn render(self, array: Shared, context: &Context) -> Result<Arc<dyn Content>> {
        self.check(&*array)?;
        (self.definition().render)(array, context)
    }
}

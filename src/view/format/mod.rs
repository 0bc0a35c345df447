//! Array to bytes: one format a file, and the table that names them.

mod json;
mod jsonl;
mod npy;
mod png;
mod raw;
mod table;
mod tiff;

use std::sync::Arc;

pub use png::Picture;
pub use raw::dtype_text;
pub use tiff::is_image;

use super::select::{Lowered, lowered};
use super::{Content, Context, Shared};
use crate::array::Array;
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Raw,
    Npy,
    Json,
    Jsonl,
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
    /// Every suffix, without its dot.
    pub const SUFFIXES: &[(&str, Self)] = &[
        ("npy", Self::Npy),
        ("json", Self::Json),
        ("jsonl", Self::Jsonl),
        ("csv", Self::Csv),
        ("tsv", Self::Tsv),
        ("tiff", Self::Tiff),
        ("tif", Self::Tiff),
        ("png", Self::Png),
    ];

    pub fn from_suffix(suffix: &[u8]) -> Option<Self> {
        Self::SUFFIXES.iter().find(|(known, _)| known.as_bytes() == suffix).map(|&(_, format)| format)
    }

    fn definition(self) -> Definition {
        match self {
            Self::Raw => raw::RAW,
            Self::Npy => npy::NPY,
            Self::Json => json::JSON,
            Self::Jsonl => jsonl::JSONL,
            Self::Csv => table::CSV,
            Self::Tsv => table::TSV,
            Self::Tiff => tiff::TIFF,
            Self::Png => png::PNG,
        }
    }

    /// ENOENT with the reason if the view cannot exist or passes a limit. No data is read.
    pub fn check(self, array: &dyn Array) -> Result<()> {
        self.ask(self.definition().check, array)
    }

    /// Whether [`render`](Self::render) has to read the data to learn the size.
    pub fn is_costly(self, array: &dyn Array) -> bool {
        self.ask(self.definition().is_costly, array)
    }

    pub fn render(self, array: Shared, context: &Context) -> Result<Arc<dyn Content>> {
        self.check(&*array)?;
        (self.definition().render)(if self.has_only_numpy_types() { lowered(array) } else { array }, context)
    }

    /// Whether the format holds only a 1-D array of records, so that any other array has to be made a table.
    pub fn wants_table(self) -> bool {
        false
    }

    /// Such a format gets its array [`lowered`].
    fn has_only_numpy_types(self) -> bool {
        matches!(self, Self::Npy | Self::Tiff)
    }

    fn ask<T>(self, question: fn(&dyn Array) -> T, array: &dyn Array) -> T {
        if self.has_only_numpy_types() { question(&Lowered::new(array)) } else { question(array) }
    }
}

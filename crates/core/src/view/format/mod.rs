//! Array to bytes: a module for each format, and [`Format`], which chooses among them.

mod arrow;
mod columnar;
mod json;
mod jsonl;
mod mtx;
mod npy;
mod npz;
mod parquet;
mod png;
mod raw;
mod table;
mod tiff;

use std::sync::Arc;

pub use npy::NPY_MAGIC;
pub use png::Picture;
pub use raw::{dtype_text, is_raw_numbers};
pub use table::{column_names, needs_guard};
pub use tiff::is_image;

use super::select::{lowered, lowered_outline};
use super::{Content, Shared, Text, ViewContext};
use crate::array::{Array, Sparse};
use h5fs_base::error::{Error, Result};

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
    Parquet,
    Arrow,
    Npz,
    Mtx,
}

/// What a format's file provides. `render` is only called once `check` has passed.
struct Definition {
    check: fn(&dyn Array) -> Result<()>,
    is_costly: fn(&dyn Array) -> bool,
    render: fn(Shared, &ViewContext) -> Result<Arc<dyn Content>>,
}

/// The array's sparse form, for `.npz` and `.mtx`, which can hold nothing else.
fn sparse_form(array: &dyn Array) -> Result<Sparse> {
    array
        .sparse()
        .unwrap_or_else(|| Err(Error::unsupported(".npz and .mtx hold only a whole sparse matrix; use .npy")))
}

impl Format {
    /// Every suffix, without its dot.
    pub const SUFFIXES: &[(&str, Self)] = &[
        ("npy", Self::Npy),
        ("json", Self::Json),
        ("jsonl", Self::Jsonl),
        ("csv", Self::Csv),
        ("tsv", Self::Tsv),
        ("parquet", Self::Parquet),
        ("arrow", Self::Arrow),
        ("npz", Self::Npz),
        ("mtx", Self::Mtx),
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
            Self::Parquet => parquet::PARQUET,
            Self::Arrow => arrow::ARROW,
            Self::Npz => npz::NPZ,
            Self::Mtx => mtx::MTX,
        }
    }

    /// ENOENT with the reason if the view cannot exist or passes a limit. No data is read.
    pub(crate) fn check(self, array: &dyn Array) -> Result<()> {
        self.ask(self.definition().check, array)
    }

    /// Whether [`render`](Self::render) has to read the data to learn the size.
    pub(crate) fn is_costly(self, array: &dyn Array) -> bool {
        self.ask(self.definition().is_costly, array)
    }

    pub(crate) fn render(self, array: Shared, context: &ViewContext) -> Result<Arc<dyn Content>> {
        self.check(&*array)?;
        (self.definition().render)(if self.has_only_numpy_types() { lowered(array) } else { array }, context)
    }

    /// The bytes of [`render`](Self::render) as a stream, without the pass that measures them. `None` if they
    /// are not text.
    pub(crate) fn text(self, array: Shared, context: &ViewContext) -> Result<Option<Text>> {
        self.check(&*array)?;
        Ok(match self {
            Self::Raw => raw::text_of(array, context),
            Self::Json => Some(json::text_of(array, context)?),
            Self::Jsonl => Some(jsonl::text_of(array, context)),
            Self::Csv => Some(table::text_of(array, context, table::TableFormat::Csv)),
            Self::Tsv => Some(table::text_of(array, context, table::TableFormat::Tsv)),
            Self::Mtx => Some(mtx::text_of(array, context)?),
            _ => None,
        })
    }

    /// Whether the format holds only a 1-D array of records, so that any other array has to be made a table.
    pub(crate) fn wants_table(self) -> bool {
        matches!(self, Self::Parquet | Self::Arrow)
    }

    /// Whether the format lacks categories and missing values, and so gets its array [`lowered`].
    fn has_only_numpy_types(self) -> bool {
        matches!(self, Self::Npy | Self::Tiff)
    }

    fn ask<T>(self, question: fn(&dyn Array) -> T, array: &dyn Array) -> T {
        if self.has_only_numpy_types() { question(&lowered_outline(array)) } else { question(array) }
    }
}

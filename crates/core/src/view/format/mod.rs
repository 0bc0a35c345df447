//! Array to bytes: a module for each format, and [`Format`], which chooses among them.

mod arrow;
mod columnar;
mod json;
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

use super::select::{lowered, lowered_outline, unfold};
use super::{Content, Shared, Text, ViewContext, text};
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

    /// `Unsupported`, with the reason, if the view cannot exist or passes a limit. No data is read.
    pub(crate) fn check(self, array: &dyn Array) -> Result<()> {
        match self {
            Self::Raw if !raw::is_text(array) => Ok(()),
            Self::Json if array.shape().contains(&0) => json::empty(array).map(drop),
            Self::Raw | Self::Json | Self::Jsonl => text::check(array),
            Self::Csv | Self::Tsv => table::check(array),
            Self::Npy => npy::check(&lowered_outline(array)),
            Self::Tiff => tiff::Directories::of(&lowered_outline(array)).map(drop),
            Self::Png => Picture::default().check(array),
            Self::Parquet | Self::Arrow => columnar::check(array),
            Self::Npz | Self::Mtx => text::check(&*sparse_form(array)?.values),
        }
    }

    /// Whether [`render`](Self::render) has to read the data to learn the size.
    pub(crate) fn is_costly(self, array: &dyn Array) -> bool {
        match self {
            Self::Raw | Self::Npy => raw::is_text(array),
            Self::Tiff => false,
            Self::Parquet | Self::Arrow => columnar::is_costly(array),
            _ => true,
        }
    }

    pub(crate) fn render(self, array: Shared, context: &ViewContext) -> Result<Arc<dyn Content>> {
        // This also checks the array, for every format.
        if let Some(text) = self.text(array.clone(), context)? {
            return text.measure(&context.engine);
        }
        match self {
            Self::Npy => npy::render(lowered(array), context),
            Self::Tiff => tiff::render(lowered(array), context),
            Self::Png => Picture::default().render(array, context),
            Self::Parquet => parquet::render(array, context),
            Self::Arrow => arrow::render(array, context),
            Self::Npz => npz::render(array, context),
            // Of these, only raw bytes that are no text come this far.
            Self::Raw | Self::Json | Self::Jsonl | Self::Csv | Self::Tsv | Self::Mtx => {
                Ok(Arc::new(raw::flat(lowered(array), context)))
            }
        }
    }

    /// The bytes of [`render`](Self::render) as a stream, without the pass that measures them. `None` if they
    /// are not text.
    pub(crate) fn text(self, array: Shared, context: &ViewContext) -> Result<Option<Text>> {
        self.check(&*array)?;
        Ok(match self {
            Self::Raw => raw::text_of(array, context),
            Self::Json => Some(json::text_of(array, context)?),
            Self::Jsonl => Some(json::lines(unfold(array), context)),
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
}

//! The user's options for what cannot be detected from the inputs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use encoding_rs::Encoding;

use crate::view::{self, DateFormat, cell::Notation, delimited::Quoting};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::Datatype;

#[derive(Default)]
pub struct Options {
    pub separator: Option<u8>,
    pub quoting: Option<Quoting>,
    pub encoding: Option<&'static Encoding>,
    /// The decimal mark. If it is given, the other of `.` and `,` may group thousands.
    pub decimal: Option<u8>,
    pub header: HeaderRow,
    /// Lines to leave out, counted from 1.
    pub skipped: Vec<u64>,
    /// Cells that are missing values, beside the usual ones.
    pub missing: Vec<Vec<u8>>,
    pub types: Vec<Retyping>,
    pub date_format: Option<DateFormat>,
    pub unnamed: Option<Unnamed>,
    /// Whether one file is all that the dataset is to hold, so that it must not be a part of something larger.
    pub is_only_source: bool,
    /// Whether sources are joined in the order in which they were named, and not in that of their paths.
    pub keeps_order: bool,
}

/// Which column has no name, if the header is one name short.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unnamed {
    First,
    Last,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum HeaderRow {
    #[default]
    Detect,
    None,
    Line(u64),
}

/// A type for one column, or for all values.
#[derive(Clone)]
pub struct Retyping {
    column: Option<Vec<u8>>,
    datatype: Datatype,
    was_used: Arc<AtomicBool>,
}

impl Retyping {
    /// `COLUMN=TYPE` or `TYPE`, where that is NumPy's name or code, or a plain word such as `text`.
    pub fn parse(text: &str) -> Result<Self> {
        let (column, name) =
            text.rsplit_once('=').map_or((None, text), |(column, name)| (Some(column), name));
        let datatype = match &*name.trim().to_ascii_lowercase() {
            "text" | "str" | "string" => Ok(Datatype::VAR_TEXT),
            "int" | "integer" => view::parse_descr(b"int64"),
            "float" | "double" => view::parse_descr(b"float64"),
            "boolean" => view::parse_descr(b"bool"),
            "date" => view::parse_descr(b"M8[D]"),
            "datetime" => view::parse_descr(b"M8[us]"),
            _ => view::parse_descr(name.as_bytes()),
        }?;
        Ok(Self { column: column.map(|column| column.trim().into()), datatype, was_used: Arc::default() })
    }
}

impl Options {
    pub(super) fn notation(&self) -> Notation {
        let (missing, date_format) = (self.missing.clone(), self.date_format.clone());
        Notation { decimal: self.decimal, missing, date_format, ..Notation::default() }
    }

    /// The type that was given for a column, or with `None` for an array. Of several, the last one given
    /// wins.
    pub(super) fn type_of(&self, column: Option<&[u8]>) -> Option<&Datatype> {
        let named = |name| self.types.iter().filter(move |it| it.column.as_deref() == name);
        named(column).for_each(|it| it.was_used.store(true, Relaxed));
        named(column).next_back().or_else(|| named(None).next_back()).map(|it| &it.datatype)
    }

    /// Call this after all inputs are opened, to catch a typo in a column's name or in a format.
    pub fn check_used(&self) -> Result<()> {
        if self.date_format.as_ref().is_some_and(|format| !format.was_used()) {
            return Err(Error::invalid("--date-format: no cell has this format"));
        }
        let mut unused = self.types.iter().filter(|it| !it.was_used.load(Relaxed));
        match unused.find_map(|it| it.column.as_ref()) {
            Some(name) => Err(Error::invalid(format!("--type: no column is named `{}`", lossy(name)))),
            None => Ok(()),
        }
    }
}

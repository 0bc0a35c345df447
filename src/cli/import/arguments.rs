//! The flags of `h5fs import`.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ValueHint, value_parser};
use encoding_rs::Encoding;

use crate::cli::options::Words;
use h5fs_core::import::{self, HeaderRow, Retyping, Unnamed};
use h5fs_core::importing::{DateFormat, Existing, Quoting};

#[derive(clap::Args)]
#[command(override_usage = "h5fs import [OPTIONS] <SOURCE>... <FILE/PATH>")]
pub struct Arguments {
    /// Files or a folder to import, with - for standard input. Then the HDF5 file and the path in it; if that
    /// ends in /, each source gets its own name there
    // One list, as clap takes no flag between two positional arguments of which the first repeats.
    #[arg(required = true, value_name = "SOURCE... FILE/PATH", value_hint = ValueHint::AnyPath)]
    pub paths: Vec<PathBuf>,

    #[command(flatten)]
    pub words: Words,

    /// Add rows or frames to PATH, if it exists
    #[arg(long, conflicts_with = "replace")]
    append: bool,

    /// Replace PATH, if it exists
    #[arg(long)]
    replace: bool,

    /// Read the files that are named as this, whatever their suffixes
    #[arg(long, ignore_case = true, value_parser = PossibleValuesParser::new(import::suffixes().chain(["plain"])))]
    pub format: Option<String>,

    /// The type of a column, or of all: text, bool, date, datetime, or NumPy's int16, float32, S8 and so on
    #[arg(long = "type", visible_alias = "dtype", value_name = "[COLUMN=]TYPE", value_parser = Retyping::parse)]
    #[arg(help_heading = "Tables")]
    types: Vec<Retyping>,

    /// What separates cells: one character, tab or space
    #[arg(long, aliases = ["sep", "delimiter"], value_name = "CHAR", value_parser = separator, help_heading = "Tables")]
    separator: Option<u8>,

    /// The line with the columns' names, counted from 1; all above it is left out
    #[arg(long, value_name = "LINE", value_parser = value_parser!(u64).range(1..), help_heading = "Tables")]
    header: Option<u64>,

    /// No line has names
    #[arg(long, conflicts_with = "header", help_heading = "Tables")]
    no_header: bool,

    /// Which column has no name, if the header has one too few
    #[arg(long, value_name = "COLUMN", conflicts_with = "no_header", help_heading = "Tables")]
    #[arg(value_parser = PossibleValuesParser::new(["first", "last"]).map(|name| unnamed(&name)))]
    unnamed: Option<Unnamed>,

    /// Leave out these lines, such as a row of units or of totals
    #[arg(long, value_name = "LINE,...", value_delimiter = ',', help_heading = "Tables")]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    skip: Vec<u64>,

    /// The encoding of text with no byte-order mark, such as windows-1252 or shift_jis [default: utf-8]
    #[arg(long, value_name = "NAME", value_parser = encoding, help_heading = "Tables")]
    encoding: Option<&'static Encoding>,

    /// The decimal mark; digits may then be grouped, as in 1.234,5
    #[arg(long, value_name = "MARK", help_heading = "Tables")]
    #[arg(value_parser = PossibleValuesParser::new([".", ","]).map(|mark| mark.as_bytes()[0]))]
    decimal: Option<u8>,

    /// How dates are written, as for strptime: %d/%m/%Y, or '%m/%d/%y %H:%M'
    #[arg(long, value_name = "FORMAT", value_parser = DateFormat::new, help_heading = "Tables")]
    date_format: Option<DateFormat>,

    /// A further word for a missing value, such as -999
    #[arg(long, value_name = "WORD", allow_hyphen_values = true, help_heading = "Tables")]
    missing: Vec<String>,

    /// How text with a separator in it is written
    #[arg(long, help_heading = "Tables")]
    #[arg(value_parser = PossibleValuesParser::new(["quotes", "backslashes", "none"]).map(|name| quoting(&name)))]
    quoting: Option<Quoting>,
}

fn unnamed(name: &str) -> Unnamed {
    if name == "first" { Unnamed::First } else { Unnamed::Last }
}

fn separator(text: &str) -> Result<u8, &'static str> {
    match text.to_ascii_lowercase().as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        b"space" => Ok(b' '),
        b"comma" => Ok(b','),
        b"semicolon" => Ok(b';'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(text.as_bytes()[0]),
        _ => Err("expected one ASCII character, tab or space"),
    }
}

fn encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    // Python's spellings, such as `latin-1` and `utf_16_le`, differ from the web's in their hyphens.
    let bare = name.to_ascii_lowercase().replace(['-', '_'], "");
    let name = match &*bare {
        "utf8sig" => "utf-8",
        "utf16" | "utf16le" => "utf-16le",
        "utf16be" => "utf-16be",
        "cp932" => "shift_jis",
        "cp936" => "gbk",
        "cp949" => "euc-kr",
        "macroman" => "macintosh",
        _ => name,
    };
    let found = [name, &name.replace('_', "-"), &bare]
        .map(|name| Encoding::for_label_no_replacement(name.as_bytes()));
    found.into_iter().flatten().next().ok_or("expected a name such as utf-8, windows-1252 or utf-16le")
}

fn quoting(name: &str) -> Quoting {
    match name {
        "quotes" => Quoting::Quotes,
        "backslashes" => Quoting::Backslashes,
        _ => Quoting::None,
    }
}

impl Arguments {
    pub fn existing(&self) -> Existing {
        match (self.append, self.replace) {
            (true, _) => Existing::Append,
            (_, true) => Existing::Replace,
            _ => Existing::Refuse,
        }
    }

    pub fn reading(&self) -> import::Options {
        import::Options {
            separator: self.separator,
            quoting: self.quoting,
            encoding: self.encoding,
            decimal: self.decimal,
            header: if self.no_header {
                HeaderRow::None
            } else {
                self.header.map_or(HeaderRow::Detect, HeaderRow::Line)
            },
            skipped: self.skip.clone(),
            missing: self.missing.iter().map(|word| word.trim().into()).collect(),
            types: self.types.clone(),
            date_format: self.date_format.clone(),
            unnamed: self.unnamed,
            keeps_order: self.append,
            is_only_source: !self.append && matches!(&self.paths[..], [source, _] if !source.is_dir()),
        }
    }
}

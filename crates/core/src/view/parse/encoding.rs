//! Text files as UTF-8.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::PositionedReader;
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result};

/// A file that should hold UTF-8 from `start` on. Whoever reads it calls [`check_text`].
#[derive(Clone)]
pub struct Utf8File {
    pub file: Arc<File>,
    /// Past any byte-order mark.
    pub start: u64,
    pub end: u64,
}

impl Utf8File {
    /// A byte-order mark overrides `encoding`. Any encoding but UTF-8 is converted into a `temporary` file.
    pub fn new(
        file: Arc<File>,
        encoding: Option<&'static Encoding>,
        temporary: &dyn Fn() -> Result<File>,
    ) -> Result<Self> {
        let mut mark = [0; 3];
        let length = file.read_at(&mut mark, 0)?;
        let (encoding, start) = Encoding::for_bom(&mark[..length]).unwrap_or((encoding.unwrap_or(UTF_8), 0));
        if encoding == UTF_8 {
            return Ok(Self { end: file.metadata()?.len(), file, start: start as u64 });
        }
        let source = PositionedReader { file, at: start as u64 };
        let mut decoder = DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(source);
        let mut converted = temporary()?;
        let mut buffer = vec![0; 64 << 10];
        loop {
            cancel::check()?;
            let length = decoder.read(&mut buffer)?;
            if length == 0 {
                return Ok(Self { end: converted.metadata()?.len(), file: converted.into(), start: 0 });
            }
            // The decoder gives whole characters, and U+FFFD for bytes that mean nothing.
            if memchr::memmem::find(&buffer[..length], "\u{fffd}".as_bytes()).is_some() {
                return Err(Error::invalid(format!("the text is not valid {}", encoding.name())));
            }
            converted.write_all(&buffer[..length])?;
        }
    }

    /// Up to `length` bytes.
    pub fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.end.saturating_sub(offset).min(length as u64) as usize];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }
}

/// Refuses what an HDF5 string cannot hold. `text` begins on line `first_line` of its file.
pub fn check_text(text: &[u8], first_line: u64) -> Result<()> {
    let line = |at: usize| first_line + memchr::memchr_iter(b'\n', &text[..at]).count() as u64;
    if let Err(error) = str::from_utf8(text) {
        return Err(Error::invalid(format!(
            "line {} is not UTF-8; save the file as UTF-8, or give h5fs import its --encoding, such as windows-1252",
            line(error.valid_up_to())
        )));
    }
    match memchr::memchr(0, text) {
        Some(at) => Err(Error::invalid(format!(
            "line {} holds a NUL; if the file is UTF-16, give h5fs import --encoding utf-16le",
            line(at)
        ))),
        None => Ok(()),
    }
}

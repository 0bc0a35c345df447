//! A file or folder to import.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Context, temporary_file};
use crate::view::{PositionedReader, Utf8File};
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result};

/// An input with a path holds no descriptor, as a stack may have more files than a process can open.
#[derive(Clone)]
pub struct Input {
    /// As the user gave it.
    path: PathBuf,
    /// The suffix to go by, in place of its own.
    pub format: Option<String>,
    unnamed: Option<Arc<File>>,
    pub(super) metadata: Arc<Metadata>,
}

impl std::fmt::Display for Input {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.path.display().fmt(f)
    }
}

impl Input {
    /// A regular file or a folder.
    pub fn at(path: &Path) -> Result<Self> {
        let metadata = path.metadata().map_err(|error| Error::from(error).about(path.display()))?;
        if !metadata.is_file() && !metadata.is_dir() {
            return Err(Error::invalid(format!("{}: it is neither a file nor a folder", path.display())));
        }
        Ok(Self { path: path.into(), format: None, unnamed: None, metadata: metadata.into() })
    }

    /// An open file, imported as if it had this name.
    pub fn unnamed(name: &[u8], file: Arc<File>) -> Result<Self> {
        let metadata = file.metadata()?.into();
        Ok(Self { path: OsStr::from_bytes(name).into(), format: None, unnamed: Some(file), metadata })
    }

    /// Copies a stream to a temporary file, as importers read more than once.
    pub fn gathered(name: &[u8], stream: &mut dyn Read, context: &Context) -> Result<Self> {
        let (mut file, mut buffer) = (temporary_file(context.destination)?, vec![0; 256 << 10]);
        loop {
            cancel::check()?;
            match stream.read(&mut buffer)? {
                0 => return Self::unnamed(name, file.into()),
                length => file.write_all(&buffer[..length])?,
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The last part of its path.
    pub fn name(&self) -> &[u8] {
        self.path.file_name().unwrap_or_default().as_bytes()
    }

    pub fn is_folder(&self) -> bool {
        self.metadata.is_dir()
    }

    pub(super) fn size(&self) -> u64 {
        self.metadata.len()
    }

    pub(super) fn file(&self) -> Result<Arc<File>> {
        self.unnamed.clone().map_or_else(|| Ok(File::open(&self.path)?.into()), Ok)
    }

    pub(super) fn reader(&self) -> Result<BufReader<PositionedReader>> {
        Ok(BufReader::new(PositionedReader { file: self.file()?, at: 0 }))
    }

    pub(super) fn text(&self, context: &Context) -> Result<Utf8File> {
        Utf8File::new(self.file()?, context.options.encoding, &|| temporary_file(context.destination))
    }

    /// Fails if the file has changed since it was opened, as what was read may then mix two states of it.
    pub(super) fn check_unchanged(&self) -> Result<()> {
        let state = |metadata: &Metadata| (metadata.len(), metadata.modified().ok());
        match self.unnamed.is_some() || state(&self.path.metadata()?) == state(&self.metadata) {
            true => Ok(()),
            false => Err(changed()),
        }
    }
}

/// The error for an input that no longer holds what the first pass found.
pub fn changed() -> Error {
    Error::io("it changed while it was being imported, or is damaged")
}

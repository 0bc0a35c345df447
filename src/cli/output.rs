//! Standard output for `ls`, `tree` and `cat`, and the loop over their paths.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::statvfs::fstatvfs;

use super::browse::Browser;
use super::free_space::FreeSpace;
use super::options::Words;
use super::report::{Exit, exit, report};
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::platform::files;
use h5fs_core::{Settings, printable};

/// A pipe of the usual 64 KiB would make both ends wait for each other sixteen times as often.
const PIPE_SIZE: i32 = 1 << 20;
/// A line that is being escaped goes out unfinished once it is this long.
const MAX_LINE: usize = 64 << 10;

/// A file is written faster into blocks that are allocated first. This bounds what a kill leaves unused.
const RESERVED_AT_ONCE: u64 = 32 << 20;

pub struct Output {
    /// Standard output, without the standard library's buffer for lines.
    file: File,
    /// On a terminal, control characters other than tabs and line ends are shown as escapes.
    pub is_terminal: bool,
    /// The start of a line that is to be escaped.
    pending: Vec<u8>,
    /// The bytes that are still to come, if that is known, and for how many of them blocks are reserved.
    expected: u64,
    reserved: u64,
    failure: Option<Error>,
}

impl Output {
    fn new() -> Result<Self> {
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        // It fails for anything but a pipe.
        let _ = fcntl(&file, FcntlArg::F_SETPIPE_SZ(PIPE_SIZE));
        let is_terminal = file.is_terminal();
        Ok(Self { is_terminal, file, pending: Vec::new(), expected: 0, reserved: 0, failure: None })
    }

    /// Says that the next writes will bring at least so many bytes. Fails if they go to a disk without room for them.
    pub fn expect(&mut self, size: u64) -> Result<()> {
        self.expected = size;
        let is_large = size >= RESERVED_AT_ONCE && self.file.metadata().is_ok_and(|it| it.is_file());
        if is_large { FreeSpace::on(fstatvfs(&self.file)).take(size) } else { Ok(()) }
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if !self.is_terminal {
            return self.write_exactly(bytes);
        }
        // Whole lines, so that no character is cut in two.
        self.pending.extend_from_slice(bytes);
        match memchr::memrchr(b'\n', &self.pending) {
            Some(last) => self.write_pending(last + 1),
            None if self.pending.len() > MAX_LINE => self.write_pending(self.pending.len()),
            None => Ok(()),
        }
    }

    fn write_pending(&mut self, len: usize) -> Result<()> {
        let mut text = String::new();
        for line in self.pending[..len].split_inclusive(|&byte| byte == b'\n') {
            let body = line.strip_suffix(b"\r\n").or_else(|| line.strip_suffix(b"\n"));
            let cells: Vec<_> = body.unwrap_or(line).split(|&byte| byte == b'\t').map(printable).collect();
            text += &cells.join("\t");
            text.extend(body.map(|_| '\n'));
        }
        self.pending.drain(..len);
        self.write_exactly(text.as_bytes())
    }

    fn write_exactly(&mut self, bytes: &[u8]) -> Result<()> {
        if self.reserved == 0 && self.expected >= RESERVED_AT_ONCE {
            files::reserve_at_end(&self.file, RESERVED_AT_ONCE);
            self.reserved = RESERVED_AT_ONCE;
        }
        self.expected = self.expected.saturating_sub(bytes.len() as u64);
        self.reserved = self.reserved.saturating_sub(bytes.len() as u64);
        self.file.write_all(bytes).map_err(|error| self.failure.insert(error.into()).clone())
    }
}

/// Calls `print` for each path. One that fails is reported, and the rest go on. A reader that has gone away
/// ends it all, and is no error.
pub fn for_each_path(
    words: &Words,
    runtime: Settings,
    paths: &[OsString],
    mut print: impl FnMut(&mut Browser, &OsStr, &mut Output) -> Result<()>,
) -> Exit {
    let mut browser = Browser::with_log(words.parse(runtime)?)?;
    let (mut output, mut is_whole) = (Output::new()?, true);
    for path in paths {
        let printed = print(&mut browser, path, &mut output);
        let outcome = printed.and(output.write_pending(output.pending.len()));
        match (output.failure.take(), outcome) {
            (Some(error), _) if error.kind() == ErrorKind::Os(libc::EPIPE) => break,
            (Some(error), _) => return Err(error.about("standard output").into()),
            (None, Err(error)) => {
                report(error);
                is_whole = false;
            }
            (None, Ok(())) => {}
        }
    }
    exit(is_whole)
}

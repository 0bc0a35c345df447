//! How a command ends: its exit status, and the line that says why it failed.

use std::io::Write;
use std::process::ExitCode;

use h5fs_base::logging::one_line;
use h5fs_core::Error;

pub const FAILURE: u8 = 1;
pub const USAGE: u8 = 2;

/// An error that ends the program, and its exit status. `?` gives it [`FAILURE`].
pub struct Fatal(pub Error, pub u8);

pub type Exit = Result<ExitCode, Fatal>;

impl From<Error> for Fatal {
    fn from(error: Error) -> Self {
        Self(error, FAILURE)
    }
}

pub fn usage(error: Error) -> Fatal {
    Fatal(error, USAGE)
}

/// The end of a command that has reported its own errors.
pub fn exit(is_whole: bool) -> Exit {
    Ok(if is_whole { ExitCode::SUCCESS } else { FAILURE.into() })
}

/// Writes one line to standard error, with control characters escaped.
pub fn report(text: impl ToString) {
    let _ = writeln!(std::io::stderr(), "h5fs: {}", one_line(&text.to_string()));
}

/// A reader that has gone away is no error.
pub fn print(text: &str) -> Exit {
    let _ = std::io::stdout().write_all(text.as_bytes());
    Ok(ExitCode::SUCCESS)
}

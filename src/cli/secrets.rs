//! Keeping the passwords and signatures of URLs out of every message.

use std::ffi::OsString;

use h5fs_core::{Result, Secrets};
use h5fs_store::source::remote;

/// Moves the secrets of each URL on a command line into `secrets`, before anything can print them. What
/// `shell` is to run stays as it is. Call this while the process has one thread.
pub fn hide_secrets(mut line: Vec<OsString>, secrets: &mut Secrets) -> Result<Vec<OsString>> {
    let is_shell = line.iter().position(|word| word == "shell");
    let command = is_shell.and_then(|at| Some(at + line[at..].iter().position(|word| word == "--")?));
    let end = command.unwrap_or(line.len());
    let mut urls = line[..end].iter_mut().filter(|word| remote::is_url(word.as_ref())).peekable();
    if urls.peek().is_some() {
        settle_file_variables();
    }
    // A command may also follow its file without `--`.
    let count = if is_shell == Some(1) { 1 } else { usize::MAX };
    for url in urls.take(count) {
        *url = secrets.admit(url)?;
    }
    Ok(line)
}

/// Makes the paths of credential files absolute, as a mount leaves the working directory before it reads
/// them.
fn settle_file_variables() {
    for name in remote::FILE_VARIABLES {
        if let Some(path) = std::env::var_os(name).and_then(|path| std::path::absolute(path).ok()) {
            // SAFETY: the process has one thread.
            unsafe { std::env::set_var(name, path) };
        }
    }
}

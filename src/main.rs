//! The `h5fs` program: the commands and the FUSE server, which are both clients of [`h5fs_core`].

mod cli;
mod fuse;

fn main() -> std::process::ExitCode {
    // SAFETY: no thread has been started, and no file opened.
    unsafe { h5fs_worker::run_if_worker() };
    cli::run()
}

//! The `h5fs` program. All of it is in the library.

fn main() -> std::process::ExitCode {
    h5fs::run()
}

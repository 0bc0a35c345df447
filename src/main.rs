fn main() -> std::process::ExitCode {
    h5fs::run()
}

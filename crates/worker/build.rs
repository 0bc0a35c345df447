fn main() {
    // For the test that compares the file driver's declarations with the headers.
    let headers = std::env::var("DEP_HDF5_INCLUDE").unwrap_or_default();
    println!("cargo::rustc-env=H5FS_HDF5_INCLUDE={headers}");
    println!("cargo::rerun-if-changed=build.rs");
}

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    // A plugin from HDF5_PLUGIN_PATH may expect the process to export libhdf5's symbols. Exporting
    // all others too would keep unused code in the binary, and slow down each start.
    let exports = format!("{}/exports", std::env::var("OUT_DIR").unwrap_or_default());
    std::fs::write(&exports, "{ H5*; };")?;
    println!("cargo::rustc-link-arg-bins=-Wl,--dynamic-list={exports}");
    // For the test that compares the file driver's declarations with the headers.
    let headers = std::env::var("DEP_HDF5_INCLUDE").unwrap_or_default();
    println!("cargo::rustc-env=H5FS_HDF5_INCLUDE={headers}");
    Ok(())
}

use std::{env, fs};

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    export_libhdf5()
}

/// A plugin from HDF5_PLUGIN_PATH may expect the process to export libhdf5's symbols. Exporting all others
/// too would keep unused code in the binary, and put h5fs's codecs in place of a plugin's own.
fn export_libhdf5() -> std::io::Result<()> {
    let path = format!("{}/exports", env::var("OUT_DIR").unwrap_or_default());
    // Zig links the wheel, and does not know `--dynamic-list`.
    if env::var("RUSTC_LINKER").is_ok_and(|linker| linker.contains("zigcc")) {
        println!("cargo::rustc-link-arg-bins=-rdynamic");
        println!("cargo::rustc-link-arg-bins=-Wl,-T,{path}");
        fs::write(&path, "VERSION { { global: H5*; local: *; }; }")
    } else {
        println!("cargo::rustc-link-arg-bins=-Wl,--dynamic-list={path}");
        fs::write(&path, "{ H5*; };")
    }
}

//! Reading /proc, in which anything may be hidden or vanish at any time.

use std::fs::{self, DirEntry};

/// A file of a process or a thread. Names in it may hold any bytes.
pub fn read(process: u32, file: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{process}/{file}")).ok()?).into_owned())
}

/// The value on the line that starts with `key`.
pub fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim)
}

/// The numbers among a folder's names: those of processes, or of descriptors.
pub fn numbers_in(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// The links to a process's open files. Following one could hang on a dead mount.
pub fn descriptors(process: u32) -> impl Iterator<Item = DirEntry> {
    fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten()
}

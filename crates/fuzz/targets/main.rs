//! The fuzz targets, as one program that `scripts/fuzz` builds and runs. A target fails by panicking.
//!
//! One that needs a crate's private items is in a `fuzz.rs` beside its parser.

#![no_main]

mod commit_log;

use std::sync::LazyLock;

type Target = fn(&[u8]);

const TARGETS: &[(&str, Target)] = &[
    #[cfg(fuzzing)]
    ("codecs", h5fs_codec::fuzz::codecs),
    ("commit-log", commit_log::commit_log),
    #[cfg(fuzzing)]
    ("csv", h5fs_core::fuzz::csv),
    #[cfg(fuzzing)]
    ("matlab", h5fs_core::fuzz::matlab),
    #[cfg(fuzzing)]
    ("native", h5fs_core::fuzz::native),
    #[cfg(fuzzing)]
    ("pickle", h5fs_core::fuzz::pickle),
    #[cfg(fuzzing)]
    ("view-names", h5fs_core::fuzz::view_names),
];

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let wanted = std::env::var("H5FS_FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|(name, _)| *name == wanted).expect("H5FS_FUZZ_TARGET names no target").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));

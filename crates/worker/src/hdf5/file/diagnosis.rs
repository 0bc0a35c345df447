//! Says in plain words why a file cannot be opened, before libhdf5 gets to try.

use h5fs_base::error::{Error, Result};
use h5fs_store::journal::Superblock;
use h5fs_store::source::VfdFile;

/// The first bytes of files that are mistaken for HDF5, and what to tell their owners.
const LOOKALIKES: [(&[u8], &str); 7] = [
    (b"CDF", "it is netCDF-3 (classic); `nccopy -k nc4` converts it"),
    (b"\x0e\x03\x13\x01", "it is HDF4; `h4toh5` converts it"),
    (b"MATLAB 5.0", "it is an older MATLAB file; save it with -v7.3"),
    (b"\x1f\x8b", "it is compressed with gzip; unpack it first"),
    (b"PK\x03\x04", "it is a zip archive; unpack it first"),
    (b"\x93NUMPY", "it is a NumPy .npy file"),
    (b"version https://git-lfs", "it is a Git LFS pointer; run `git lfs pull`"),
];

/// With `salvage`, a truncated file passes.
pub(super) fn check(vfd: &VfdFile, salvage: bool) -> Result<()> {
    let len = vfd.len();
    let Some(superblock) = vfd.superblock() else {
        let mut start = vec![0; len.min(32) as usize];
        vfd.read(0, &mut start)?;
        if let Some(inner) = Superblock::first(len, |offset, out| vfd.read(offset, out))? {
            return Err(Error::invalid(format!(
                "not an HDF5 file: it only has HDF5's signature inside, at byte {}; if it is an archive, unpack it first",
                inner.offset
            )));
        }
        return Err(Error::invalid(match LOOKALIKES.iter().find(|(magic, _)| start.starts_with(magic)) {
            Some((_, advice)) => format!("not an HDF5 file: {advice}"),
            None if len == 0 => "not an HDF5 file: it is empty".into(),
            None if start.starts_with(b"\x89HDF\r\n\x1a\n") => {
                "the file is truncated or damaged in its superblock".into()
            }
            None => "not an HDF5 file: it has no HDF5 signature".into(),
        }));
    };
    if superblock.interrupted {
        return Err(Error::io("a commit was interrupted; run `h5fs recover` on the file to finish it"));
    }
    match superblock.end_of_file {
        _ if superblock.driver.is_some() => {
            Err(Error::invalid("it is one member of a family, split or multi set of files"))
        }
        Some(end) if end > len && !superblock.is_flagged() && !salvage => Err(Error::io(format!(
            "the file is truncated: it has {len} of its {end} bytes; -o salvage mounts what is intact"
        ))),
        _ => Ok(()),
    }
}

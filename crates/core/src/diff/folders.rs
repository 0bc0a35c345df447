//! Walking two folders in step. A folder counts as a group, and an HDF5 file as a group inside it.
//!
//! Each listing is read whole and closed, and one pair of files is open at a time, so any depth and any
//! number of files need only a few descriptors.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::ops::ControlFlow::{self, Continue};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::bytes::{Files, PlainFile};
use super::text::printable_path;
use super::walk::{below, normal};
use super::{Both, Difference, Findings, Paired, Side, pair_by_name, printable};
use crate::Runtime;
use h5fs_base::error::Result;
use h5fs_store::journal::Superblock;
use h5fs_store::source::remote::{FolderContents, Resolved, Resource, Servers, is_url};

/// What a name in a folder leads to. Symbolic links are followed, as by `diff -r`.
enum FolderItem {
    /// With its device and inode. A remote folder has neither, and no symlinks.
    Folder(Option<(u64, u64)>),
    Hdf5,
    Plain(PlainFile),
    /// Something without contents, such as a FIFO, described in words. Two are the same if the words are.
    Other(String),
}

struct FolderComparison<'a> {
    roots: Both<&'a Path>,
    /// Where the comparison starts in each HDF5 file.
    objects: Both<&'a [u8]>,
    findings: &'a Findings<'a>,
    runtime: &'a Runtime,
    excluded: Vec<Vec<u8>>,
    /// Each open folder's path, in [normal] form, and the names still to come in it.
    levels: Vec<(Vec<u8>, Paired<()>)>,
    /// Each pair of folders is compared once, which ends cycles of links.
    met: HashSet<Both<(u64, u64)>>,
}

pub fn compare_folders(
    roots: Both<&Path>,
    objects: Both<&[u8]>,
    runtime: &Runtime,
    findings: &Findings,
) -> ControlFlow<()> {
    let excluded = findings.options.excluded.iter().map(|path| normal(path)).collect();
    let (levels, met) = Default::default();
    FolderComparison { roots, objects, findings, runtime, excluded, levels, met }.run()
}

impl FolderComparison<'_> {
    fn run(&mut self) -> ControlFlow<()> {
        if !self.excluded.contains(&Vec::new()) {
            self.compare(Vec::new())?;
        }
        while let Some((folder, names)) = self.levels.last_mut() {
            let Some((name, present)) = names.pop_first() else {
                self.levels.pop();
                continue;
            };
            let path = [folder, &b"/"[..], &name].concat();
            match present.iter().position(Option::is_none) {
                _ if self.excluded.contains(&path) => {}
                Some(lacking) => self.findings.report(&printable(&path), Difference::OnlyIn(1 - lacking))?,
                None => self.compare(path)?,
            }
        }
        Continue(())
    }

    fn compare(&mut self, path: Vec<u8>) -> ControlFlow<()> {
        let paths = self.roots.map(|root| match &path[..] {
            [] => root.to_owned(),
            [_slash, relative @ ..] => root.join(OsStr::from_bytes(relative)),
        });
        match self.on_both(&paths, FolderItem::at) {
            Some([FolderItem::Folder(first), FolderItem::Folder(second)]) => {
                if first.zip(second).is_none_or(|pair| self.met.insert(pair.into()))
                    && let Some(names) = self.on_both(&paths, names_in)
                {
                    self.levels.push((path, pair_by_name(names.map(Vec::into_iter))));
                }
                Continue(())
            }
            Some([FolderItem::Hdf5, FolderItem::Hdf5]) => self.compare_hdf5(&path, &paths),
            Some([FolderItem::Plain(first), FolderItem::Plain(second)]) => {
                let files = Files { files: [first, second], names: paths.map(|path| printable_path(&path)) };
                self.findings.or_fail(files.compare(&printable(&path), self.findings))
            }
            Some(entries) => match entries.map(FolderItem::into_words) {
                [first, second] if first == second => Continue(()),
                words => self.findings.report(&printable(&path), Difference::Unlike(words)),
            },
            None => Continue(()),
        }
    }

    fn compare_hdf5(&self, path: &[u8], paths: &Both<PathBuf>) -> ControlFlow<()> {
        let open = |side: usize| Side::open(&paths[side], self.objects[side], self.runtime);
        let opened = [0, 1].map(|side| open(side).map_err(|error| self.findings.fail(&error)));
        let [Ok(first), Ok(second)] = opened else { return Continue(()) };
        // An excluded path applies inside every file, and also as a path from the folders.
        let inside = self.excluded.iter().filter_map(|excluded| below(path, excluded));
        let excluded: Vec<Vec<u8>> =
            self.excluded.iter().cloned().chain(inside.map(<[u8]>::to_vec)).collect();
        super::compare_files(&[first, second], path, &excluded, self.runtime.engine(), self.findings)
    }

    /// A failure is reported with its path.
    fn on_both<T>(
        &self,
        paths: &Both<PathBuf>,
        get: impl Fn(&Arc<Servers>, &Path) -> Result<T>,
    ) -> Option<Both<T>> {
        let [first, second] = paths.each_ref().map(|path| {
            let outcome = get(&self.runtime.store().servers, path);
            outcome.map_err(|error| self.findings.fail(&error.about(printable_path(path)))).ok()
        });
        Some([first?, second?])
    }
}

fn names_in(servers: &Arc<Servers>, folder: &Path) -> Result<Vec<(Vec<u8>, ())>> {
    if is_url(folder) {
        let contents = FolderContents::of(&Resource::at(servers, folder)?)?;
        return Ok(contents.addressable_names()?.map(|name| (name.into(), ())).collect());
    }
    fs::read_dir(folder)?.map(|entry| Ok((entry?.file_name().into_vec(), ()))).collect()
}

impl FolderItem {
    fn at(servers: &Arc<Servers>, path: &Path) -> Result<Self> {
        if is_url(path) {
            return Ok(match Resource::at(servers, path)?.find()? {
                Resolved::Folder => Self::Folder(None),
                Resolved::Object(object) if object.is_hdf5()? => Self::Hdf5,
                Resolved::Object(object) => Self::Plain(PlainFile::Remote(object)),
            });
        }
        let metadata = match path.metadata() {
            Ok(metadata) => metadata,
            Err(error) => {
                let is_broken =
                    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ELOOP | libc::ENOTDIR));
                let target = path.read_link().ok().filter(|_| is_broken).ok_or(error)?;
                return Ok(Self::Other(format!("broken link to {}", printable_path(&target))));
            }
        };
        Ok(match metadata.file_type() {
            kind if kind.is_dir() => Self::Folder(Some((metadata.dev(), metadata.ino()))),
            kind if kind.is_file() => {
                let file = File::open(path)?;
                let stamp = file.metadata()?.into();
                if Superblock::find(&file)?.is_some() {
                    Self::Hdf5
                } else {
                    Self::Plain(PlainFile::Local(file, stamp))
                }
            }
            kind if kind.is_fifo() => Self::Other("FIFO".into()),
            kind if kind.is_socket() => Self::Other("socket".into()),
            _ => Self::Other(format!("device {:#x}", metadata.rdev())),
        })
    }

    fn into_words(self) -> String {
        match self {
            Self::Folder(_) => "folder".into(),
            Self::Hdf5 => "HDF5 file".into(),
            Self::Plain(_) => "plain file".into(),
            Self::Other(words) => words,
        }
    }
}

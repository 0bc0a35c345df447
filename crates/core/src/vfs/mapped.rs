//! Keeps a writable memory map from undoing what others write through another view of its dataset.
//!
//! The kernel writes back whole pages, with the bytes that the program has not touched as they were when the page was
//! read. So before another view changes the dataset, what the kernel was given is saved as a *baseline*. From then on
//! only the values in which a page differs from its baseline are written.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::nodes::Vnode;
use super::{Handle, Inode, Vfs};
use crate::array::Piece;
use crate::edit::Editor;
use crate::tree::Role;
use crate::volume::ObjectId;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::model::Class;
use h5fs_base::sync::Mutex;

/// What the kernel has read is noted in blocks of this size.
const BLOCK: u64 = 128 << 10;

/// The files that are open for writing and have pages in the kernel's cache.
#[derive(Default)]
pub struct Mappings(Mutex<HashMap<Inode, Arc<Mapping>>>);

struct Mapping {
    node: Arc<Vnode>,
    given: Mutex<Given>,
}

enum Given {
    /// Only this inode has changed the dataset, so these blocks are as the kernel knows them.
    Current(BTreeSet<u64>),
    /// A sparse temporary file with the kernel's pages, each at its offset.
    Baseline(File),
}

impl Mappings {
    pub fn remove(&self, inode: Inode) {
        self.0.lock().remove(&inode);
    }

    /// `None` while nobody has the file open for writing.
    fn of(&self, node: &Arc<Vnode>) -> Option<Arc<Mapping>> {
        let new = || Arc::new(Mapping { node: node.clone(), given: Given::Current(BTreeSet::new()).into() });
        let writers = node.writers.lock();
        (!writers.is_empty()).then(|| self.0.lock().entry(node.inode).or_insert_with(new).clone())
    }

    fn get(&self, inode: Inode) -> Option<Arc<Mapping>> {
        self.0.lock().get(&inode).cloned()
    }

    /// Call this when a file is cut short, as the kernel then zeroes the rest of its last page.
    pub fn truncate(&self, inode: Inode, size: u64) -> Result<()> {
        let Some(mapping) = self.get(inode) else { return Ok(()) };
        if let Given::Baseline(baseline) = &*mapping.given.lock() {
            baseline.set_len(size)?;
        }
        Ok(())
    }
}

impl Vfs {
    /// Reads for the kernel's page cache.
    pub fn read_pages(&self, handle: Handle, offset: u64, len: usize) -> Result<Vec<Piece>> {
        // The mapping has to be known before the read, so that a change in between gives it a baseline.
        let mapping =
            self.is_writable().then(|| self.mappings.of(&self.files.get(handle).ok()?.node)).flatten();
        let pieces = self.read(handle, offset, len, false)?;
        let Some(mapping) = mapping else { return Ok(pieces) };
        match &mut *mapping.given.lock() {
            Given::Current(blocks) => blocks.extend(offset / BLOCK..(offset + len as u64).div_ceil(BLOCK)),
            Given::Baseline(baseline) => {
                let mut page = pieces.concat();
                page.resize(len, 0);
                baseline.write_all_at(&page, offset)?;
            }
        }
        Ok(pieces)
    }

    /// Call this before a change through the vnode `by` to `dataset`, or with `None` to any dataset of its volume.
    pub(super) fn save_baselines(
        &self,
        editor: &Editor,
        by: &Vnode,
        dataset: Option<ObjectId>,
    ) -> Result<()> {
        let volume = |node: &Vnode| node.home.as_ref().map(|home| home.root);
        let is_other = |it: &&Arc<Mapping>| it.node.inode != by.inode && volume(&it.node) == volume(by);
        let others: Vec<_> = self.mappings.0.lock().values().filter(is_other).cloned().collect();
        for mapping in others {
            let Ok(role) = self.entry(editor.scope, &mapping.node).and_then(|it| it.role(editor.scope))
            else {
                continue;
            };
            let mut given = mapping.given.lock();
            if let (Given::Current(blocks), true) =
                (&*given, dataset.is_none_or(|id| role.object() == Some(id)))
            {
                let (baseline, content) = (editor.temporary_file()?, editor.content(&role)?);
                for offset in blocks.iter().map(|block| block * BLOCK) {
                    baseline.write_all_at(&read(&*content, offset, BLOCK as usize)?, offset)?;
                }
                *given = Given::Baseline(baseline);
            }
        }
        Ok(())
    }

    /// Has `write` store pages that the kernel writes back, with other programs' changes to them kept.
    pub(super) fn write_pages(
        &self,
        editor: &Editor,
        node: &Vnode,
        role: &Role,
        (offset, pages): (u64, &[u8]),
        write: impl FnOnce(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let Some(mapping) = self.mappings.get(node.inode) else { return write(pages) };
        let Given::Baseline(baseline) = &*mapping.given.lock() else { return write(pages) };
        let mut before = vec![0; pages.len()];
        let known = baseline.metadata()?.len().saturating_sub(offset).min(pages.len() as u64);
        baseline.read_exact_at(&mut before[..known as usize], offset)?;
        let content = editor.content(role)?;
        let mut merged = read(&*content, offset, pages.len())?;
        // A value is taken whole, so that two programs that set the same one do not make a third. Values are counted
        // from the end, as a header may come before them.
        let width = value_width(editor, role)?;
        let rest = content.size().saturating_sub(offset);
        let mut start = 0;
        for end in ((rest % width) as usize..pages.len()).step_by(width as usize).chain([pages.len()]) {
            let value = std::mem::replace(&mut start, end)..end;
            if pages[value.clone()] != before[value.clone()] {
                let gone =
                    || Error::new(ErrorKind::Stale, "another program has removed the rows that were mapped");
                merged.get_mut(value.clone()).ok_or_else(gone)?.copy_from_slice(&pages[value]);
            }
        }
        write(&merged)?;
        Ok(baseline.write_all_at(pages, offset)?)
    }
}

fn read(content: &dyn crate::view::Content, offset: u64, len: usize) -> Result<Vec<u8>> {
    Ok(content.read(offset, len, &Default::default())?.concat())
}

/// The bytes of one value. Records are merged byte by byte, so that two programs can each set a field.
fn value_width(editor: &Editor, role: &Role) -> Result<u64> {
    let Some((recipe, _)) = role.array() else { return Ok(1) };
    let array = recipe.array(editor.scope)?;
    let element = array.datatype().unfolded().1;
    Ok(if matches!(element.class, Class::Compound(_)) { 1 } else { element.size as u64 })
}

//! Comparing two files that are not HDF5, byte by byte.

use std::fs::File;
use std::ops::ControlFlow::{self, Break, Continue};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::{Both, Difference, Findings};
use h5fs_base::error::Result;
use h5fs_store::source::Stamp;
use h5fs_store::source::remote::RemoteObject;

const BLOCK: u64 = 256 << 10;

pub enum PlainFile {
    /// With its size and times when it was opened.
    Local(File, Stamp),
    Remote(Arc<RemoteObject>),
}

impl PlainFile {
    fn len(&self) -> u64 {
        match self {
            Self::Local(_, stamp) => stamp.len,
            Self::Remote(object) => object.stamp().len,
        }
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        match self {
            Self::Local(file, stamp) => {
                let outcome = file.read_exact_at(out, offset);
                if Stamp::from(file.metadata()?) == *stamp { Ok(outcome?) } else { Err(super::changed()) }
            }
            Self::Remote(object) => object.fetcher().read(offset, out).map(drop),
        }
    }
}

pub struct Files {
    pub files: Both<PlainFile>,
    /// For errors.
    pub names: Both<String>,
}

/// The offset and both values of each byte that differs in a block.
fn differing(start: u64, [first, second]: Both<&[u8]>) -> impl Iterator<Item = (u64, (&u8, &u8))> {
    let len = if first == second { 0 } else { first.len() };
    (start..).zip(first[..len].iter().zip(second)).filter(|(_, (first, second))| first != second)
}

impl Files {
    pub fn compare(&self, subject: &str, findings: &Findings) -> Result<ControlFlow<()>> {
        let sizes = self.files.each_ref().map(PlainFile::len);
        if sizes[0] != sizes[1] {
            let words = sizes.map(|size| format!("{size}-byte file"));
            return Ok(findings.report(subject, Difference::Unlike(words)));
        }
        findings.listener.begin(subject, sizes[0]);
        let mut count = 0;
        self.scan(sizes[0], |start, blocks| {
            findings.listener.advance(blocks[0].len() as u64);
            count += differing(start, blocks).count() as u64;
            if count > 0 && findings.options.stop_at_first { Break(()) } else { Continue(()) }
        })?;
        if count == 0 {
            return Ok(Continue(()));
        }
        let mut flow = findings.report(subject, Difference::Values(count));
        let mut left = count.min(findings.options.most_listed);
        if flow.is_continue() && left > 0 {
            self.scan(sizes[0], |start, blocks| {
                let rows: Vec<String> = differing(start, blocks)
                    .take(left.min(BLOCK) as usize)
                    .map(|(at, (first, second))| {
                        format!("[{at}]\t{first}\t{second}\t{}", first.abs_diff(*second))
                    })
                    .collect();
                left -= rows.len() as u64;
                flow = findings.listener.rows(&mut rows.iter().map(String::as_str));
                if left == 0 { Break(()) } else { flow }
            })?;
        }
        Ok(flow)
    }

    /// Calls `visit` with each block's offset and its bytes in both files, until it breaks.
    fn scan(&self, size: u64, mut visit: impl FnMut(u64, Both<&[u8]>) -> ControlFlow<()>) -> Result<()> {
        let mut blocks = [Vec::new(), Vec::new()];
        for start in (0..size).step_by(BLOCK as usize) {
            for (side, block) in blocks.iter_mut().enumerate() {
                block.resize(BLOCK.min(size - start) as usize, 0);
                self.files[side].read(start, block).map_err(|error| error.about(&self.names[side]))?;
            }
            if visit(start, [&blocks[0], &blocks[1]]).is_break() {
                break;
            }
        }
        Ok(())
    }
}

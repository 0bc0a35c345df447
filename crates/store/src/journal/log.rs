//! The commit log: the superblock's new head, then a record for each range to overwrite. It is streamed
//! both ways.

use std::io::{self, BufReader, BufWriter, Read, Write};

use super::{
    marker::{HEAD_LEN, Marker, SuperblockHead, is_superblock},
    overlay::Overwrite,
    storage::{PIECE, Storage, in_pieces},
};
use h5fs_base::error::{Error, Result};

/// Set in the length of a record that represents zeros and has no data.
const ZEROS: u64 = 1 << 63;

/// Writes a log at `offset`, taking the bytes of each change from `read`. Returns its length and checksum.
pub fn write(
    storage: &impl Storage,
    offset: u64,
    head: &SuperblockHead,
    changes: impl Iterator<Item = Overwrite>,
    read: impl Fn(u64, &mut [u8]) -> Result<()>,
) -> Result<(u64, u32)> {
    let mut log = BufWriter::with_capacity(PIECE, Stream::new(storage, offset, u64::MAX));
    log.write_all(head)?;
    for Overwrite { range, zeros } in changes {
        log.write_all(&range.start.to_le_bytes())?;
        log.write_all(&((range.end - range.start) | if zeros { ZEROS } else { 0 }).to_le_bytes())?;
        if !zeros {
            in_pieces(range, |at, piece| {
                read(at, piece)?;
                Ok(log.write_all(piece)?)
            })?;
        }
    }
    let stream = log.into_inner().map_err(io::IntoInnerError::into_error)?;
    Ok((stream.position - offset, stream.checksum.finalize()))
}

/// Hands each piece of each record to `apply`, and returns the head. The checksum is known only at the
/// end, so a log of unknown origin is first replayed with an `apply` that does nothing.
pub fn replay(
    storage: &impl Storage,
    marker: &Marker,
    apply: impl Fn(u64, &[u8]) -> io::Result<()>,
) -> Result<SuperblockHead> {
    let size = storage.size()?;
    let end = marker.log_offset.checked_add(marker.log_len).filter(|&end| end <= size);
    let end = end.ok_or_else(|| damaged("the file ends before the log does"))?;
    let head_end = marker.offset + HEAD_LEN;
    if !(head_end..=marker.log_offset).contains(&marker.file_len) {
        return Err(damaged("it gives the file an impossible size"));
    }

    let mut log = BufReader::with_capacity(PIECE, Stream::new(storage, marker.log_offset, end));
    let head: SuperblockHead = take(&mut log)?;
    let mut previous_end = 0;
    while log.get_ref().position < end || !log.buffer().is_empty() {
        let start = u64::from_le_bytes(take(&mut log)?);
        let len = u64::from_le_bytes(take(&mut log)?);
        let stop = start.saturating_add(len & !ZEROS);
        if start < previous_end || stop > marker.file_len || (start < head_end && stop > marker.offset) {
            return Err(damaged("a record is out of place"));
        }
        in_pieces(start..stop, |at, piece| {
            if len & ZEROS == 0 {
                fill(&mut log, piece)?;
            }
            Ok(apply(at, piece)?)
        })?;
        previous_end = stop;
    }
    if log.into_inner().checksum.finalize() != marker.log_checksum {
        return Err(damaged("its checksum is wrong"));
    }
    if is_superblock(&head) { Ok(head) } else { Err(damaged("it holds no superblock")) }
}

fn damaged(how: &str) -> Error {
    Error::io(format!("the commit log is damaged: {how}"))
}

fn fill(log: &mut impl Read, out: &mut [u8]) -> Result<()> {
    log.read_exact(out).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => damaged("a record is cut off"),
        _ => error.into(),
    })
}

fn take<const N: usize>(log: &mut impl Read) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    fill(log, &mut bytes).map(|()| bytes)
}

/// Reads or writes a range of a file in order, and keeps a checksum of what passes.
struct Stream<'a, S> {
    storage: &'a S,
    position: u64,
    end: u64,
    checksum: crc32fast::Hasher,
}

impl<'a, S> Stream<'a, S> {
    fn new(storage: &'a S, position: u64, end: u64) -> Self {
        Self { storage, position, end, checksum: crc32fast::Hasher::new() }
    }

    fn pass(&mut self, bytes: &[u8]) -> usize {
        self.checksum.update(bytes);
        self.position += bytes.len() as u64;
        bytes.len()
    }
}

impl<S: Storage> Read for Stream<'_, S> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = (self.end - self.position).min(out.len() as u64) as usize;
        self.storage.load(self.position, &mut out[..len])?;
        Ok(self.pass(&out[..len]))
    }
}

impl<S: Storage> Write for Stream<'_, S> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.storage.store(self.position, data)?;
        Ok(self.pass(data))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

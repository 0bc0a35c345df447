//! The messages between the server and a worker, and their framing.
//!
//! The server sends a [`WorkerRequest`]. The worker sends [`Notice`]s, some of which the server answers, until
//! [`Notice::Done`]. Each travels as a *frame*: two lengths, a message in postcard's format, and a *payload* of
//! raw bytes. Both sides are of the same [release](super::VERSION).

use std::ffi::OsString;
use std::io::{self, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::calls::Name;
use crate::journal::Superblock;
use crate::source::{FileIdentity, Stamp};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{Address, ChunkInfo, Driver};

/// Holds most frames whole, so that each takes one system call.
pub const BUFFER: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub struct WorkerRequest {
    /// Files that nobody will ask about again.
    pub forget: Vec<u64>,
    /// The call to make. Without one, the request only closes files and gets no reply.
    pub rpc: Option<Rpc>,
}

#[derive(Serialize, Deserialize)]
pub struct Rpc {
    pub call: Name,
    pub arguments: ByteBuf,
    pub file: Option<FileSpec>,
    /// The object that the call acts on.
    pub object: Address,
    /// Objects that need no longer be kept open.
    pub release: Vec<Address>,
    /// Whether to add what is likely to be asked for next.
    pub may_speculate: bool,
    /// The bytes of memory that the call may take, beyond what any may.
    pub allowance: u64,
    /// The bytes that the worker may keep afterwards.
    pub share: u64,
}

/// How to open a file, if the worker does not have it open.
#[derive(Serialize, Deserialize)]
pub struct FileSpec {
    pub number: u64,
    /// The number of its [`VfdSet`](crate::source::VfdSet).
    pub vfds: u64,
    pub path: OsString,
    pub driver: Option<Driver>,
    pub writable: bool,
    pub salvage: bool,
    /// When the request was made, on a logical clock.
    pub now: u64,
    /// What the worker has read of these files before this time is out of date.
    pub not_before: u64,
}

#[derive(Serialize, Deserialize)]
pub enum Notice {
    /// Answered with a `Result<VfdInfo>`, and a descriptor if one is wanted and can be given.
    Open {
        path: OsString,
        wants_descriptor: bool,
    },
    /// Answered with a `Result<usize>`, and the bytes as payload.
    Read {
        vfd: FileIdentity,
        offset: u64,
        len: usize,
    },
    /// Answered with a `u64`.
    PresentLen {
        vfd: FileIdentity,
    },
    /// The payload is to be written.
    Write {
        vfd: FileIdentity,
        offset: u64,
    },
    /// A part of the request's own payload is to be written, which the server still has.
    WriteBack {
        vfd: FileIdentity,
        offset: u64,
        start: usize,
        len: usize,
    },
    SetLen {
        vfd: FileIdentity,
        len: u64,
    },
    /// The locations of some of a dataset's chunks.
    Chunks(Vec<ChunkInfo>),
    Done(Done),
    /// The worker cannot go on, for this reason.
    Fatal(String),
}

#[derive(Serialize, Deserialize)]
pub struct Done {
    pub reply: Result<ByteBuf>,
    /// A read has found that one of the files has changed.
    pub is_stale: bool,
    /// A read of one of the files has failed, and libhdf5 may have taken that for damage.
    pub outage: Option<Error>,
    /// The worker's private memory, in bytes.
    pub resident: u64,
}

/// What the server tells a worker about a file that it has opened for it.
#[derive(Serialize, Deserialize)]
pub struct VfdInfo {
    pub stamp: Stamp,
    pub len: u64,
    pub superblock: Option<Superblock>,
    pub is_written: bool,
    pub is_slow: bool,
}

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_extend(value, Vec::with_capacity(256))
        .map_err(|error| Error::io(format!("internal error: {error}")))
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|error| Error::io(format!("internal error: {error}")))
}

/// The start of a frame, up to its payload.
pub fn frame_head(message: &impl Serialize, payload_len: usize) -> io::Result<Vec<u8>> {
    let mut head = Vec::with_capacity(512);
    head.resize(16, 0);
    let mut head = postcard::to_extend(message, head).map_err(io::Error::other)?;
    let message_len = head.len() - 16;
    head[..8].copy_from_slice(&(message_len as u64).to_ne_bytes());
    head[8..16].copy_from_slice(&(payload_len as u64).to_ne_bytes());
    Ok(head)
}

pub fn send(to: &mut impl Write, message: &impl Serialize, payload: &[u8]) -> io::Result<()> {
    let mut head = frame_head(message, payload.len())?;
    if payload.len() <= BUFFER {
        head.extend_from_slice(payload);
        return to.write_all(&head);
    }
    to.write_all(&head)?;
    to.write_all(payload)
}

/// A message, and the length of the payload that is to be read next.
pub fn receive<T: DeserializeOwned>(from: &mut impl Read) -> io::Result<(T, usize)> {
    receive_noting(from, |_| {})
}

/// As [`receive`]. The size of a large frame goes to `note` before memory is taken for it.
pub fn receive_noting<T: DeserializeOwned>(
    from: &mut impl Read,
    note: impl FnOnce(u64),
) -> io::Result<(T, usize)> {
    let mut lengths = [[0; 8]; 2];
    from.read_exact(lengths.as_flattened_mut())?;
    let [message_len, payload_len] = lengths.map(u64::from_ne_bytes);
    let size = message_len.saturating_add(payload_len);
    if size > 16 * BUFFER as u64 {
        note(size);
    }
    let message = receive_bytes(from, message_len as usize)?;
    Ok((postcard::from_bytes(&message).map_err(io::Error::other)?, payload_len as usize))
}

pub fn receive_bytes(from: &mut impl Read, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = h5fs_base::memory::zeroed(len as u64).map_err(io::Error::other)?;
    from.read_exact(&mut bytes).map(|()| bytes)
}

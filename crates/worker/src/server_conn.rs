//! A worker's end of its connection to the server.

use std::io::{self, BufReader, BufWriter, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use parking_lot::Mutex;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use serde::de::DeserializeOwned;

use super::memory;
use crate::hdf5::heartbeat;
use h5fs_store::protocol::wire::{self, BUFFER, Notice, WorkerRequest};
use h5fs_store::source::FileIdentity;

/// The worker's sockets. Only one thread uses them; the lock is there so that libhdf5's callbacks can share them.
pub struct ServerConn(Mutex<Sockets>);

struct Sockets {
    requests: BufReader<FdReceiver>,
    /// Notices that need no answer wait here, so that a flush of many small writes takes few system calls.
    notices: BufWriter<UnixStream>,
    payload_range: PayloadRange,
}

/// A range of this process's memory that represents the request's payload. The server still has the payload, so a write
/// from this range need not send its bytes back.
#[derive(Default)]
struct PayloadRange {
    addresses: Range<usize>,
    /// How many of its bytes have been written.
    written: usize,
}

/// A socket, and the descriptor that last came through it.
struct FdReceiver(UnixStream, Option<OwnedFd>);

impl Read for FdReceiver {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut attached = RecvAncillaryBuffer::new(&mut room);
        let received = recvmsg(&self.0, &mut [IoSliceMut::new(out)], &mut attached, RecvFlags::CMSG_CLOEXEC)?;
        for message in attached.drain() {
            if let RecvAncillaryMessage::ScmRights(mut descriptors) = message {
                self.1 = descriptors.next();
            }
        }
        Ok(received.bytes)
    }
}

impl ServerConn {
    pub fn new(requests: UnixStream, notices: UnixStream) -> Self {
        Self(Mutex::new(Sockets {
            requests: BufReader::with_capacity(BUFFER, FdReceiver(requests, None)),
            notices: BufWriter::with_capacity(BUFFER, notices),
            payload_range: PayloadRange::default(),
        }))
    }

    /// A request and its payload.
    pub fn next_request(&self) -> io::Result<(WorkerRequest, Vec<u8>)> {
        let requests = &mut self.0.lock().requests;
        let (request, payload_len) =
            wire::receive_noting(requests, |len| memory::allow_more(len.saturating_mul(4)))?;
        Ok((request, wire::receive_bytes(requests, payload_len)?))
    }

    /// Sends a notice that has no answer. If the server has gone, `finish` fails later.
    pub fn tell(&self, notice: &Notice, payload: &[u8]) {
        let _ = heartbeat::waiting(|| wire::send(&mut self.0.lock().notices, notice, payload));
    }

    /// Sends the last notice of a request.
    pub fn finish(&self, notice: &Notice, payload: &[u8]) -> io::Result<()> {
        let notices = &mut self.0.lock().notices;
        wire::send(notices, notice, payload).and_then(|()| notices.flush())
    }

    /// Sends a notice, and returns its answer with any descriptor. The answer's payload, if it has one, fills `out`.
    pub fn ask<T: DeserializeOwned>(
        &self,
        notice: &Notice,
        out: &mut [u8],
    ) -> io::Result<(T, Option<OwnedFd>)> {
        heartbeat::waiting(|| {
            self.finish(notice, &[])?;
            let requests = &mut self.0.lock().requests;
            let (answer, payload_len) = wire::receive(requests)?;
            requests.read_exact(out.get_mut(..payload_len).ok_or(io::ErrorKind::InvalidData)?)?;
            Ok((answer, requests.get_mut().1.take()))
        })
    }

    /// Runs `work`, during which a write from `memory` is sent as its offset in the request's payload.
    pub fn with_payload<T>(&self, memory: &[u8], work: impl FnOnce() -> T) -> T {
        let start = memory.as_ptr().addr();
        let before = std::mem::replace(
            &mut self.0.lock().payload_range,
            PayloadRange { addresses: start..start + memory.len(), written: 0 },
        );
        let result = work();
        self.0.lock().payload_range = before;
        result
    }

    /// How many bytes of the current payload range have been written.
    pub fn written_from_payload(&self) -> usize {
        self.0.lock().payload_range.written
    }

    pub fn write(&self, vfd: FileIdentity, offset: u64, data: &[u8]) {
        let address = data.as_ptr().addr();
        let mut sockets = self.0.lock();
        let PayloadRange { addresses, written } = &mut sockets.payload_range;
        if addresses.contains(&address) && address + data.len() <= addresses.end {
            *written += data.len();
            let start = address - addresses.start;
            drop(sockets);
            return self.tell(&Notice::WriteBack { vfd, offset, start, len: data.len() }, &[]);
        }
        drop(sockets);
        self.tell(&Notice::Write { vfd, offset }, data);
    }
}

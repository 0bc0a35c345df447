//! The connection to one worker: sends a request, and serves the worker's notices until it is done.

use std::io::{self, BufReader, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg, sockopt};

use super::process::{Children, Process};
use super::watchdog::{Cause, INTERVAL, Watchdog, Watched, WorkerFailure};
use crate::catalog::call_options::CallOpts;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::memory::zeroed;
use h5fs_store::protocol::WORKER_NAME;
use h5fs_store::protocol::wire::{self, BUFFER, Done, Notice, Rpc, VfdInfo, WorkerRequest};
use h5fs_store::source::{FileIdentity, VfdFile, VfdSet};

/// Lets a chunk cross with few switches between the two processes. The kernel may allow less.
const SOCKET_BUFFER: usize = 2 << 20;
const MAX_GREETING: usize = 256;
const NOT_H5FS: &str = "it does not answer as h5fs does";

pub struct Connection {
    /// Each direction has its own socket. With a shared one, reading a frame would needlessly wake the sender, which is
    /// by then waiting on that socket for the answer.
    requests: UnixStream,
    notices: BufReader<UnixStream>,
    /// `None` in unit tests, where the worker is a thread, as the test program cannot be started as a worker.
    process: Option<Process>,
    has_greeted: bool,
}

/// What the server needs to serve a worker during one call: the files that it may open, and the call's buffers.
pub struct Exchange<'a, 'b> {
    pub vfds: Option<&'a VfdSet>,
    /// Where the worker's writes are counted. With `None`, the worker may not write.
    pub activity: Option<&'a Activity>,
    pub opts: &'a mut CallOpts<'b>,
}

/// What a writer has done to its file.
#[derive(Default)]
pub struct Activity {
    /// Counts edits and writes.
    pub changes: AtomicU64,
    /// The greatest length that the file has had.
    pub end: AtomicU64,
}

impl Connection {
    #[cfg_attr(test, expect(unused_variables))]
    pub fn start(children: &Arc<Children>) -> Result<Self> {
        let (requests, their_requests) = UnixStream::pair()?;
        let (notices, their_notices) = UnixStream::pair()?;
        for socket in [&requests, &their_notices] {
            let _ = sockopt::set_socket_send_buffer_size(socket, SOCKET_BUFFER);
        }
        requests.set_write_timeout(Some(INTERVAL))?;
        notices.set_read_timeout(Some(INTERVAL))?;
        #[cfg(test)]
        let process = std::thread::Builder::new()
            .stack_size(8 << 20)
            .spawn(|| h5fs_worker::serve_in_thread(their_requests, their_notices))
            .map(|_| None)?;
        #[cfg(not(test))]
        let process = Some(children.start(their_requests, their_notices)?);
        Ok(Self { requests, notices: BufReader::with_capacity(BUFFER, notices), process, has_greeted: false })
    }

    /// Why an idle worker has ended, if it has.
    pub fn death(&self) -> Option<Cause> {
        self.process.as_ref()?.try_reap().map(Cause::from)
    }

    /// Tells an idle worker to close files, unless that would mean waiting. A frame this short is sent whole
    /// or not at all.
    pub fn try_forget(&self, files: &[u64]) -> bool {
        let frame = wire::frame_head(&WorkerRequest { forget: files.to_vec(), rpc: None }, 0);
        frame.is_ok_and(|frame| {
            rustix::net::send(&self.requests, &frame, SendFlags::DONTWAIT | SendFlags::NOSIGNAL).is_ok()
        })
    }

    /// Sends a request, and serves the worker's notices until it is done. After a failure the worker must be discarded.
    pub fn exchange(
        &mut self,
        request: &WorkerRequest,
        exchange: &mut Exchange,
        is_writer: bool,
    ) -> std::result::Result<Done, WorkerFailure> {
        let mut sockets = Sockets {
            requests: &self.requests,
            notices: &mut self.notices,
            watchdog: Watchdog::new(self.process.as_ref(), is_writer),
        };
        let start = Instant::now();
        if !self.has_greeted {
            if let Err(error) = sockets.read_greeting() {
                let failure = sockets.watchdog.failure(&error);
                return Err(WorkerFailure::before_start(self.explain_no_greeting(failure.cause)));
            }
            self.has_greeted = true;
        }
        let outcome = sockets.converse(request, exchange).map_err(|error| sockets.watchdog.failure(&error));
        if let Some(rpc) = request.rpc.as_ref().filter(|_| log::log_enabled!(log::Level::Debug)) {
            self.log(rpc, start.elapsed(), &outcome);
        }
        outcome
    }

    fn explain_no_greeting(&self, cause: Cause) -> Cause {
        let Some(process) = &self.process else { return cause };
        Cause::Unserved(process.children.cannot_start(match cause {
            Cause::Killed | Cause::Cancelled => return cause,
            Cause::Fatal(refusal) => refusal,
            Cause::Ended(how) => format!("{NOT_H5FS}: it {how}"),
            _ => NOT_H5FS.into(),
        }))
    }

    fn log(&self, rpc: &Rpc, took: Duration, outcome: &std::result::Result<Done, WorkerFailure>) {
        let id = self.process.as_ref().map_or(0, |process| process.id.as_raw());
        let subject = rpc.file.as_ref().map_or(String::new(), |file| {
            format!(" on object {} of {}", rpc.object.0, Path::new(&file.path).display())
        });
        let outcome = match outcome.as_ref().map(|done| &done.reply) {
            Ok(Ok(_)) => "ok".into(),
            Ok(Err(error)) => error.to_string(),
            Err(failure) => format!("the process {}", failure.cause),
        };
        log::debug!("worker {id}: {:?}{subject} took {took:.1?}: {outcome}", rpc.call);
    }
}

struct Sockets<'a> {
    requests: &'a UnixStream,
    notices: &'a mut BufReader<UnixStream>,
    watchdog: Watchdog<'a>,
}

fn nonsense() -> io::Error {
    io::ErrorKind::InvalidData.into()
}

impl Sockets<'_> {
    fn send(&mut self, message: &impl serde::Serialize, payload: &[u8]) -> io::Result<()> {
        wire::send(&mut Watched(self.requests, &mut self.watchdog), message, payload)
    }

    fn input(&mut self) -> impl Read {
        Watched(&mut *self.notices, &mut self.watchdog)
    }

    /// Fails unless the program is a worker that can serve this version. No frame is trusted before that.
    fn read_greeting(&mut self) -> io::Result<()> {
        let (mut line, mut byte) = (Vec::new(), [0]);
        while byte != *b"\n" && line.len() < MAX_GREETING {
            self.input().read_exact(&mut byte)?;
            line.extend(byte);
        }
        match lossy(&line).strip_prefix(WORKER_NAME).map(str::trim) {
            Some("") => Ok(()),
            Some(refusal) => Err(self.watchdog.stop(Cause::Fatal(refusal.into()))),
            None => Err(self.watchdog.stop(Cause::Fatal(NOT_H5FS.into()))),
        }
    }

    fn converse(&mut self, request: &WorkerRequest, exchange: &mut Exchange) -> io::Result<Done> {
        let payload = exchange.opts.payload;
        self.send(request, if exchange.opts.withholds_payload { &[] } else { payload })?;
        loop {
            let (notice, payload_len) = wire::receive(&mut self.input())?;
            match notice {
                Notice::Open { path, wants_descriptor } => {
                    let vfd = exchange.vfds.ok_or_else(nonsense)?.open(path.as_ref());
                    if let Err(error) = &vfd {
                        self.judge(error, exchange)?;
                    }
                    self.describe_vfd(vfd, wants_descriptor)?;
                }
                Notice::Read { vfd, offset, len } => {
                    let vfd = exchange.vfd(vfd)?;
                    let read = zeroed(len as u64)
                        .and_then(|mut bytes| Ok((vfd.source().read(offset, &mut bytes)?, bytes)));
                    match read {
                        Ok((inside, bytes)) => self.send(&Ok::<_, Error>(inside), &bytes)?,
                        Err(error) => {
                            self.judge(&error, exchange)?;
                            self.send(&Err::<usize, _>(error), &[])?;
                        }
                    }
                }
                Notice::PresentLen { vfd } => self.send(&exchange.vfd(vfd)?.source().present_len(), &[])?,
                Notice::Write { vfd, offset } => {
                    let data = wire::receive_bytes(&mut self.input(), payload_len)?;
                    exchange.write(vfd, offset, &data)?;
                }
                Notice::WriteBack { vfd, offset, start, len } => {
                    let data = payload.get(start..).and_then(|rest| rest.get(..len)).ok_or_else(nonsense)?;
                    exchange.write(vfd, offset, data)?;
                }
                Notice::SetLen { vfd, len } => exchange.vfd_to_change(vfd, len)?.source().set_len(len),
                Notice::Chunks(places) => exchange.opts.places.extend(places),
                Notice::Fatal(why) => return Err(self.watchdog.stop(Cause::Fatal(why))),
                Notice::Done(done) => {
                    let output = if done.reply.is_ok() { &mut *exchange.opts.output } else { &mut [] };
                    if payload_len != output.len() {
                        return Err(nonsense());
                    }
                    return self.input().read_exact(output).map(|()| done);
                }
            }
        }
    }

    fn judge(&mut self, error: &Error, exchange: &Exchange) -> io::Result<()> {
        let cut_off = exchange.vfds.filter(|vfds| vfds.is_outage(error));
        let verdict = self.watchdog.judge(error, cut_off.is_some());
        cut_off.map(|vfds| vfds.note_outage(error.clone()));
        verdict
    }

    fn describe_vfd(&mut self, vfd: Result<Arc<VfdFile>>, wants_descriptor: bool) -> io::Result<()> {
        let descriptor =
            vfd.as_ref().ok().filter(|_| wants_descriptor).and_then(|vfd| vfd.source().descriptor());
        let info = vfd.map(|vfd| VfdInfo {
            stamp: vfd.source().version(),
            len: vfd.len(),
            superblock: vfd.superblock().cloned(),
            is_written: vfd.is_written(),
            is_slow: vfd.source().is_slow(),
        });
        let frame = wire::frame_head(&info, 0)?;
        let mut sent = 0;
        if let Some(file) = descriptor {
            let descriptors = [file.as_fd()];
            let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut attached = SendAncillaryBuffer::new(&mut room);
            attached.push(SendAncillaryMessage::ScmRights(&descriptors));
            // Without the descriptor, the worker asks for each read.
            sent = sendmsg(self.requests, &[IoSlice::new(&frame)], &mut attached, SendFlags::NOSIGNAL)
                .unwrap_or(0);
        }
        Watched(self.requests, &mut self.watchdog).write_all(&frame[sent..])
    }
}

impl Exchange<'_, '_> {
    fn vfd(&self, identity: FileIdentity) -> io::Result<Arc<VfdFile>> {
        self.vfds.and_then(|vfds| vfds.get(identity)).ok_or_else(nonsense)
    }

    fn write(&self, identity: FileIdentity, offset: u64, data: &[u8]) -> io::Result<()> {
        let end = offset.saturating_add(data.len() as u64);
        self.vfd_to_change(identity, end).map(|vfd| vfd.source().write(offset, data))
    }

    fn vfd_to_change(&self, identity: FileIdentity, end: u64) -> io::Result<Arc<VfdFile>> {
        let activity = self.activity.ok_or_else(nonsense)?;
        activity.changes.fetch_add(1, SeqCst);
        activity.end.fetch_max(end, SeqCst);
        self.vfd(identity)
    }
}

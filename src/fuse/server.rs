//! Carrying out a request: handing it to the [schedule](super::schedule), logging a failure once, and replying.

use std::ffi::OsStr;
use std::fs::File;
use std::marker::PhantomData;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};

use fuser::{INodeNo, Notifier, Request};
use parking_lot::Mutex;

use super::Options;
use super::busy_poll::BusyPoll;
use super::parking::Parking;
use super::replies::Respond;
use super::schedule::{Caller, ChangeCost, Changes, ReadTask, Reads, ThreadPermits, Waiting};
use super::translate::guarded;
use h5fs_base::cancel::Token;
use h5fs_base::error::{ErrorKind, Result};
use h5fs_core::vfs::{Inode, OutdatedSize, Vfs};

pub struct Server {
    pub vfs: Arc<Vfs>,
    pub options: Options,
    /// Set once the mount is made, before any request is taken.
    pub kernel: OnceLock<Kernel>,
    pub reads: Arc<Reads>,
    pub changes: Arc<Changes>,
    pub parking: Arc<Parking>,
    permits: ThreadPermits,
    busy_poll: BusyPoll,
}

/// The ways to reach the kernel, other than by fuser's replies.
pub struct Kernel {
    pub notifier: Notifier,
    pub connection: Arc<File>,
}

impl Kernel {
    pub fn update_size(&self, inode: INodeNo, size: OutdatedSize) {
        // `sendfile` goes by the size that the kernel has, without asking. Storing the last byte raises that.
        if let Some((offset, byte)) = size.last_byte {
            let _ = self.notifier.store(inode, offset, &[byte]);
        }
        // A negative offset invalidates only the attributes.
        let _ = self.notifier.inval_inode(inode, -1, 0);
    }
}

/// What a request is about: an inode, or a name in it.
pub struct Subject {
    pub inode: Inode,
    name: Option<Box<[u8]>>,
}

impl Subject {
    /// Empty for a request about the inode itself.
    pub fn name(&self) -> &[u8] {
        self.name.as_deref().unwrap_or_default()
    }
}

impl From<INodeNo> for Subject {
    fn from(inode: INodeNo) -> Self {
        Self { inode: Inode(inode.0), name: None }
    }
}

impl From<(INodeNo, &OsStr)> for Subject {
    fn from((parent, name): (INodeNo, &OsStr)) -> Self {
        Self { inode: Inode(parent.0), name: Some(name.as_bytes().into()) }
    }
}

impl Server {
    pub fn new(vfs: Arc<Vfs>, options: Options) -> Result<Arc<Self>> {
        let reads = Reads::start()?;
        Ok(Arc::new(Self {
            vfs,
            options,
            reads,
            kernel: OnceLock::new(),
            changes: Arc::default(),
            parking: Arc::default(),
            permits: ThreadPermits::default(),
            busy_poll: BusyPoll::new(),
        }))
    }

    /// Does a request's `work` on this request thread, which then parks or polls for the next.
    pub fn serve(&self, work: impl FnOnce()) {
        self.parking.busy_with(work);
        if !self.parking.park_if_spare()
            && let Some(kernel) = self.kernel.get()
        {
            self.busy_poll.await_request(kernel.connection.as_fd());
        }
    }

    /// Answers a request that changes nothing. `work` may be cancelled, and may run more than once.
    pub fn read<T: 'static>(
        self: &Arc<Self>,
        request: &Request,
        subject: impl Into<Subject>,
        reply: impl Respond<T>,
        work: impl Fn(&Vfs, &Subject) -> Result<T> + Send + Sync + 'static,
    ) {
        self.read_for(Waiting::InCall, request, subject, reply, work);
    }

    /// [`read`](Self::read), for a caller that may not be waiting in a system call.
    pub fn read_for<T: 'static>(
        self: &Arc<Self>,
        waiting: Waiting,
        request: &Request,
        subject: impl Into<Subject>,
        reply: impl Respond<T>,
        work: impl Fn(&Vfs, &Subject) -> Result<T> + Send + Sync + 'static,
    ) {
        let task = Reading {
            server: self.clone(),
            caller: Caller::new(request.pid(), waiting),
            subject: subject.into(),
            reply: Mutex::new(Some(reply)),
            work,
            answer: PhantomData,
        };
        self.serve(|| self.reads.submit(request.request_id().0, Arc::new(task), &self.permits));
    }

    /// Answers a request that may change something. `work` runs exactly once, to its end.
    pub fn change<T>(
        self: &Arc<Self>,
        subject: impl Into<Subject>,
        reply: impl Respond<T>,
        work: impl FnOnce(&Vfs, &Subject) -> Result<T> + Send + 'static,
    ) {
        self.change_with(&[], subject, reply, |vfs, subject, _| work(vfs, subject));
    }

    /// [`change`](Self::change) with `data` from the request, which is copied only if the change has to wait.
    pub fn change_with<T>(
        self: &Arc<Self>,
        data: &[u8],
        subject: impl Into<Subject>,
        reply: impl Respond<T>,
        work: impl FnOnce(&Vfs, &Subject, &[u8]) -> Result<T> + Send + 'static,
    ) {
        let subject = subject.into();
        let change = ChangeCost { volume: self.vfs.volume_number(subject.inode), bytes: data.len() };
        let run = move |server: &Self, data: &[u8]| {
            let outcome = guarded(&server.vfs, || work(&server.vfs, &subject, data));
            server.answer(&subject, reply, outcome);
        };
        self.serve(|| {
            if let Some(_permit) = self.changes.try_begin(change, &self.permits) {
                run(self, data);
            } else {
                let (server, data) = (self.clone(), data.to_vec());
                self.changes.queue(change, move || run(&server, &data));
            }
        });
    }

    fn answer<T>(&self, subject: &Subject, reply: impl Respond<T>, outcome: Result<T>) {
        if let Some(error) = outcome.as_ref().err().filter(|error| !error.is_quiet()) {
            let level = if error.kind() == ErrorKind::Io { log::Level::Error } else { log::Level::Warn };
            log::log!(level, "{}: {error}", self.vfs.path(subject.inode, subject.name.as_deref()));
        }
        self.parking.mark_free();
        match outcome {
            Ok(answer) => reply.send(answer, &self.options),
            Err(error) => reply.fail(error.kind().errno()),
        }
    }
}

struct Reading<T, R, W> {
    server: Arc<Server>,
    caller: Caller,
    subject: Subject,
    /// Taken by whichever of `attempt` and `refuse` comes first, so that there is only one reply.
    reply: Mutex<Option<R>>,
    work: W,
    answer: PhantomData<fn() -> T>,
}

impl<T, R: Respond<T>, W: Fn(&Vfs, &Subject) -> Result<T> + Send + Sync> ReadTask for Reading<T, R, W> {
    fn caller(&self) -> &Caller {
        &self.caller
    }

    fn attempt(&self, token: &Token) -> bool {
        let vfs = &*self.server.vfs;
        let outcome = guarded(vfs, || token.run(|| (self.work)(vfs, &self.subject)));
        let stopped = token.has_stopped_work();
        let reply = if stopped { None } else { self.reply.lock().take() };
        match reply {
            Some(reply) => self.server.answer(&self.subject, reply, outcome),
            None => drop(guarded(vfs, || outcome.map(|answer| R::discard(answer, vfs)))),
        }
        !stopped
    }

    fn refuse(&self, errno: i32) {
        let reply = self.reply.lock().take();
        if let Some(reply) = reply {
            reply.fail(errno);
        }
    }
}

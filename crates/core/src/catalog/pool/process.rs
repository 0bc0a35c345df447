//! A worker's process, from its start until it has been reaped.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use memmap2::MmapRaw;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use h5fs_base::error::{Error, Result};
use h5fs_base::platform::processes::{self, ChildExit, poll_for_end};
use h5fs_base::sync::Mutex;
use h5fs_store::protocol::{Heartbeat, VERSION, WORKER_FLAG, WORKER_NAME};

/// The processes of one pool.
pub struct Children {
    program: PathBuf,
    /// Only these may be sent a signal, as another process may have taken the id of one that has been reaped.
    unreaped: Mutex<Vec<Child>>,
}

struct Child {
    id: Pid,
    is_killed: bool,
}

impl Child {
    fn kill(&mut self) {
        let _ = kill(self.id, Signal::SIGKILL);
        self.is_killed = true;
    }

    /// As [`Process::try_reap`].
    fn try_reap(&self) -> Option<Option<ChildExit>> {
        let ending = processes::try_reap(self.id)?.ok();
        match &ending {
            Some(ending) if !self.is_killed => log::debug!("worker {} ended with {}", self.id, ending.status),
            _ => log::debug!("worker {} ended", self.id),
        }
        Some(ending)
    }
}

impl Children {
    pub fn new(program: PathBuf) -> Arc<Self> {
        Arc::new(Self { program, unreaped: Mutex::default() })
    }

    /// Starts a worker, with its two sockets and its heartbeat as the standard descriptors.
    #[cfg_attr(test, expect(dead_code))]
    pub fn start(self: &Arc<Self>, requests: UnixStream, notices: UnixStream) -> Result<Process> {
        let shared = processes::shared_memory(size_of::<Heartbeat>() as u64)?;
        let heartbeat = MmapRaw::map_raw(&shared)?;
        let mut command = Command::new(&self.program);
        command.arg0(WORKER_NAME).args([WORKER_FLAG, VERSION, &std::process::id().to_string()]);
        command.stdin(OwnedFd::from(requests)).stdout(OwnedFd::from(notices)).stderr(shared);
        let id = Pid::from_raw(command.spawn()?.id() as i32);
        self.unreaped.lock().push(Child { id, is_killed: false });
        log::debug!("worker {id} started");
        Ok(Process { id, heartbeat, children: self.clone() })
    }

    pub fn cannot_start(&self, cause: impl std::fmt::Display) -> Error {
        Error::io(format!("cannot start {} to run libhdf5: {cause}", self.program.display()))
    }

    pub fn kill_all(&self) {
        self.unreaped.lock().iter_mut().for_each(Child::kill);
    }

    /// Reaps the workers that were killed. Returns whether any is still there.
    pub fn reap_killed(&self) -> bool {
        let mut unreaped = self.unreaped.lock();
        unreaped.retain(|child| !child.is_killed || child.try_reap().is_none());
        unreaped.iter().any(|child| child.is_killed)
    }

    pub fn wait_for_killed(&self) {
        poll_for_end(|| (!self.reap_killed()).then_some(()));
    }
}

/// Dropping it kills the worker.
pub struct Process {
    pub id: Pid,
    pub children: Arc<Children>,
    heartbeat: MmapRaw,
}

impl Process {
    pub fn heartbeat(&self) -> &Heartbeat {
        // SAFETY: the mapping is aligned to a page, has the size of the type, and holds only atomics.
        unsafe { &*self.heartbeat.as_ptr().cast() }
    }

    pub fn cpu_time(&self) -> Option<Duration> {
        processes::cpu_time(self.id)
    }

    /// Reaps the process if it has ended. Returns `None` while it runs, and `Some(None)` if how it ended is not known,
    /// as after an earlier call has reaped it.
    pub fn try_reap(&self) -> Option<Option<ChildExit>> {
        let mut unreaped = self.children.unreaped.lock();
        let Some(index) = unreaped.iter().position(|child| child.id == self.id) else { return Some(None) };
        unreaped[index].try_reap().inspect(|_| _ = unreaped.swap_remove(index))
    }

    /// Waits briefly for the process to end, and returns how it did. Call this once it has closed its socket.
    pub fn reap(&self) -> Option<ChildExit> {
        poll_for_end(|| self.try_reap()).flatten()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.children.unreaped.lock().iter_mut().filter(|child| child.id == self.id).for_each(Child::kill);
    }
}

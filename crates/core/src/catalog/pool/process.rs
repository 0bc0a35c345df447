//! A worker's process, from its start until it has been reaped.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Once;
use std::time::{Duration, Instant};

use memmap2::MmapRaw;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;

use h5fs_base::error::Result;
use h5fs_base::platform::processes::{self, Ending};
use h5fs_store::protocol::{Vitals, WORKER_NAME};

/// How long to wait for a killed process to end. One that is stuck in the kernel is left behind.
const MAX_WAIT: Duration = Duration::from_secs(1);

/// The workers that have not been reaped, and whether each has been killed. Only these may be sent a signal,
/// as another process may have taken the number of one that has.
static CHILDREN: Mutex<Vec<(Pid, bool)>> = Mutex::new(Vec::new());

pub struct Process {
    id: Pid,
    vitals: MmapRaw,
}

impl Process {
    /// Starts the program anew, with its two sockets and its vitals as the standard descriptors.
    #[cfg_attr(test, expect(dead_code))]
    pub fn start(requests: UnixStream, notices: UnixStream) -> Result<Self> {
        static AT_EXIT: Once = Once::new();
        let shared = processes::shared_memory(size_of::<Vitals>() as u64)?;
        let vitals = MmapRaw::map_raw(&shared)?;
        let server = std::process::id();
        let mut children = CHILDREN.lock();
        let mut command = Command::new(processes::own_program()?);
        command.arg0(WORKER_NAME).arg(server.to_string());
        command.stdin(OwnedFd::from(requests)).stdout(OwnedFd::from(notices)).stderr(shared);
        let id = Pid::from_raw(command.spawn()?.id() as i32);
        children.push((id, false));
        // SAFETY: the function takes no arguments, and does not unwind.
        AT_EXIT.call_once(|| _ = unsafe { libc::atexit(end_all) });
        Ok(Self { id, vitals })
    }

    pub fn vitals(&self) -> &Vitals {
        // SAFETY: the mapping is aligned to a page, has the size of the type, and holds only atomics.
        unsafe { &*self.vitals.as_ptr().cast() }
    }

    pub fn cpu_time(&self) -> Option<Duration> {
        processes::cpu_time(self.id)
    }

    /// Reaps the process if it has ended. Returns `None` while it runs, and `Some(None)` if how it ended is not known,
    /// as after an earlier call has reaped it.
    pub fn try_reap(&self) -> Option<Option<Ending>> {
        let mut children = CHILDREN.lock();
        let Some(index) = children.iter().position(|child| child.0 == self.id) else { return Some(None) };
        let ending = processes::try_reap(self.id)?;
        children.swap_remove(index);
        Some(ending.ok())
    }

    /// Waits briefly for the process to end, and returns how it did. Call this once it has closed its socket.
    pub fn reap(&self) -> Option<Ending> {
        patiently(|| self.try_reap()).flatten()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(child) = CHILDREN.lock().iter_mut().find(|child| child.0 == self.id) {
            let _ = kill(self.id, Signal::SIGKILL);
            child.1 = true;
        }
        super::keeper::wake();
    }
}

fn patiently<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            None if start.elapsed() < MAX_WAIT => {
                std::thread::sleep((start.elapsed() / 4).max(Duration::from_micros(100)))
            }
            outcome => return outcome,
        }
    }
}

/// Reaps the workers that were killed. Returns whether any is still there.
pub fn reap_ended() -> bool {
    let mut children = CHILDREN.lock();
    children.retain(|&(id, is_killed)| !is_killed || processes::try_reap(id).is_none());
    children.iter().any(|child| child.1)
}

pub fn wait_for_killed() {
    patiently(|| (!reap_ended()).then_some(()));
}

/// Kills and reaps all workers at exit. The kernel would kill them too, but only after this process has gone, so a
/// program that waits for h5fs could find the files still open.
extern "C" fn end_all() {
    let Some(mut children) = CHILDREN.try_lock_for(MAX_WAIT) else { return };
    for &(id, _) in children.iter() {
        let _ = kill(id, Signal::SIGKILL);
    }
    patiently(|| {
        children.retain(|&(id, _)| processes::try_reap(id).is_none());
        children.is_empty().then_some(())
    });
    // Keep the lock for good. Other threads still run, and must neither start a worker nor report these as lost.
    std::mem::forget(children);
}

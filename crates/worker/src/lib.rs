//! What runs in a worker: takes one request at a time, and carries it out with libhdf5.
//!
//! A worker opens no existing HDF5 file by its path. The server sends it a descriptor to read from, or serves
//! its reads and writes. Only external raw storage is opened by libhdf5 itself.

mod copy;
mod files;
mod handlers;
mod hdf5;
mod memory;
mod proxy;
mod server_conn;
mod summaries;
mod task;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::MmapRaw;
use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout, getppid, setsid};

pub use hdf5::version;

use files::OpenFiles;
use h5fs_base::platform::{self, processes};
use h5fs_store::protocol::wire::{Done, Notice, Rpc};
use h5fs_store::protocol::{Heartbeat, VERSION, WORKER_FLAG, WORKER_NAME};
use hdf5::heartbeat;
use memory::MemoryLimits;
use server_conn::ServerConn;
use task::Task;

/// If this process was started as a worker, closes all but the standard descriptors, serves through those until the
/// server goes away, and exits.
///
/// # Safety
/// The process has one thread, and has opened no descriptor yet.
pub unsafe fn run_if_worker() {
    let arguments: Vec<_> = std::env::args_os().collect();
    let [_, flag, version, server] = &arguments[..] else { return };
    let Some(server) = server.to_str().and_then(|id| id.parse().ok()).filter(|_| flag == WORKER_FLAG) else {
        return;
    };
    if version != VERSION {
        let version = version.display();
        let _ = writeln!(io::stdout(), "{WORKER_NAME} it is h5fs {VERSION}, but the library is {version}");
        std::process::exit(1);
    }
    // Only the server logs. It learns of a panic from a `Notice::Fatal`.
    log::set_max_level(log::LevelFilter::Off);
    std::panic::set_hook(Box::new(|_| {}));
    // SAFETY: as the caller promises.
    unsafe {
        processes::close_inherited();
        hdf5::set_environment();
    }
    let _ = catch_unwind(|| run(server));
    // SAFETY: it ends the process. libhdf5's handler at exit would close files, and so write to them.
    unsafe { libc::_exit(1) }
}

fn run(server: u32) -> io::Result<()> {
    // Only the server ends a worker. It may need this one for its last commit, whatever signal they both get.
    let _ = setsid();
    SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT, Signal::SIGTSTP])
        .thread_block()?;
    platform::signal_when_parent_ends(Signal::SIGKILL);
    if getppid().as_raw() as u32 != server {
        return Ok(());
    }
    processes::set_name(c"h5fs-worker");
    platform::tune_allocator();
    let requests = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let notices = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    let shared = Box::leak(Box::new(MmapRaw::map_raw(&io::stderr())?));
    if shared.len() != size_of::<Heartbeat>() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    // SAFETY: the mapping is aligned to a page, has the size of the type and lasts for good. It starts as zeros.
    heartbeat::show(unsafe { &*shared.as_ptr().cast() });
    // A plugin may print.
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null).and(dup2_stdout(&null)).and(dup2_stderr(&null))?;
    drop(null);
    serve(requests, notices, MemoryLimits::new())
}

/// Serves requests on the calling thread, with no limit on memory and no isolation of crashes. For tests.
pub fn serve_in_thread(requests: UnixStream, notices: UnixStream) -> io::Result<()> {
    serve(requests, notices, None)
}

/// Serves requests until the connection ends.
fn serve(requests: UnixStream, mut notices: UnixStream, mut memory: Option<MemoryLimits>) -> io::Result<()> {
    notices.write_all(format!("{WORKER_NAME}\n").as_bytes())?;
    let server = Arc::new(ServerConn::new(requests, notices));
    // Never dropped: closing a file may write to it, which must happen only on the server's request.
    let mut files = std::mem::ManuallyDrop::new(OpenFiles::new(server.clone()));
    loop {
        let (request, payload) = server.next_request()?;
        request.forget.iter().for_each(|&file| files.close(file));
        let Some(rpc) = request.rpc else { continue };
        heartbeat::begin_request();
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            carry_out(&rpc, &payload, &server, &mut files, memory.as_mut())
        }));
        match outcome.unwrap_or_else(|panic| Err(describe_panic(&*panic))) {
            Ok((done, output)) => server.finish(&Notice::Done(done), &output)?,
            Err(why) => return server.finish(&Notice::Fatal(why), &[]),
        }
    }
}

/// The reply and its payload, or why the worker cannot go on.
fn carry_out(
    rpc: &Rpc,
    payload: &[u8],
    server: &ServerConn,
    files: &mut OpenFiles,
    mut memory: Option<&mut MemoryLimits>,
) -> Result<(Done, Vec<u8>), String> {
    if let Some(memory) = &mut memory {
        memory.allow(rpc.allowance.saturating_add(4 * (rpc.arguments.len() + payload.len()) as u64));
    }
    Errno::clear();
    let mut task = Task::new(rpc, payload, server, files);
    let reply = server.with_payload(payload, || handlers::perform(rpc.call, &rpc.arguments, &mut task));
    // libhdf5 does not reliably recover from a failed allocation.
    if reply.is_err() && memory.is_some() && Errno::last() == Errno::ENOMEM {
        return Err(format!(
            "asked for more than the {} MiB of memory that it may have",
            memory::limit() >> 20
        ));
    }
    let output = if reply.is_ok() { task.output } else { Vec::new() };
    let state = files.latest.take();
    let is_stale = state.as_ref().is_some_and(|state| state.stale.load(Relaxed));
    let outage = state.and_then(|state| state.outage.get().cloned());
    let current = rpc.file.as_ref().map(|file| file.number);
    let resident = memory.map_or(0, |memory| {
        memory.settle(rpc.share + output.len() as u64 + payload.len() as u64, files, current)
    });
    Ok((Done { reply: reply.map(Into::into), is_stale, outage, resident }, output))
}

fn describe_panic(panic: &(dyn std::any::Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    format!("met an internal error ({})", text.unwrap_or("a panic"))
}

//! A runtime owns its workers, threads and caches: beside another, when it is dropped, and across a fork.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, alarm, fork};
use tempfile::TempDir;

use h5fs_base::error::{ErrorKind, Result};
use h5fs_core::runtime::{Credentials, Runtime, Settings};
use h5fs_core::vfs::{Inode, Opening, Options, Vfs};
use h5fs_core::volume;

const PROGRAM: &str = env!("CARGO_BIN_EXE_h5fs");
/// The dataset `data` has this many bytes, and each is the number of its chunk.
const LEN: usize = 16 << 20;
const CHUNK: usize = 64 << 10;
const SAMPLE: &str = "import sys, h5py, numpy as np
with h5py.File(sys.argv[1], 'w') as file:
    data = np.arange(256).astype('u1').repeat(64 << 10)
    file.create_dataset('data', data=data, chunks=(64 << 10,), compression='gzip')";

/// The tests count the threads and children of the whole process, so only one has a sample at a time.
struct Sample {
    folder: TempDir,
    _alone: MutexGuard<'static, ()>,
}

impl Sample {
    fn new() -> Self {
        static ALONE: Mutex<()> = Mutex::new(());
        let _alone = ALONE.lock().unwrap_or_else(PoisonError::into_inner);
        let sample = Self { folder: tempfile::tempdir().unwrap(), _alone };
        h5fs_testing::python(SAMPLE, &[sample.path().as_os_str()]);
        sample
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("sample.h5")
    }

    fn script(&self, name: &str, text: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::write(&path, format!("#!/bin/sh\n{text}\n")).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700)).unwrap();
        path
    }
}

fn settings(cache: u64) -> Settings {
    Settings {
        cache,
        threads: 4,
        credentials: Credentials::None,
        worker: PROGRAM.into(),
        ..Settings::default()
    }
}

fn open(runtime: &Runtime, path: &Path) -> Result<Vfs> {
    let source = volume::Settings { path: path.into(), ..Default::default() };
    Vfs::new(Options { source, ..Options::default() }, runtime)
}

/// Reads all of `data`, and checks it.
fn read(vfs: &Vfs) -> Result<()> {
    let inode = vfs.lookup(Inode::ROOT, b"data", 0)?.inode;
    let handle = vfs.open(inode, Opening { read: true, ..Opening::default() })?.handle;
    for offset in (0..LEN).step_by(CHUNK) {
        let pieces = vfs.read(handle, offset as u64, CHUNK, true)?;
        let bytes = pieces.iter().map(|piece| &piece[..]).collect::<Vec<_>>().concat();
        assert!(bytes == [(offset / CHUNK) as u8; CHUNK], "wrong bytes at {offset}");
    }
    vfs.release(handle);
    Ok(())
}

/// The words in one of the files that /proc has for each thread.
fn of_all_threads(file: &str) -> Vec<String> {
    let threads = fs::read_dir("/proc/self/task").unwrap();
    let texts = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join(file)).ok());
    texts.flat_map(|text| text.split_whitespace().map(String::from).collect::<Vec<_>>()).collect()
}

/// Those that have not been reaped count.
fn children() -> Vec<String> {
    of_all_threads("children")
}

/// The kinds of a runtime's threads that exist.
fn threads() -> Vec<&'static str> {
    let names = of_all_threads("comm");
    ["network", "prefetch", "supervisor"]
        .into_iter()
        .filter(|kind| names.iter().any(|it| it == kind))
        .collect()
}

#[test]
fn two_runtimes_have_their_own_budgets_and_workers() {
    let sample = Sample::new();
    let [small, large] = [4 << 20, 64 << 20].map(|cache| Runtime::new(settings(cache)));
    let in_large = open(&large, &sample.path()).unwrap();
    let workers_of_large = children();
    assert_eq!(workers_of_large.len(), 1);

    let in_small = open(&small, &sample.path()).unwrap();
    assert_eq!(children().len(), 2);
    let calls_of_large = large.catalog().calls();
    read(&in_small).unwrap();
    assert!(small.catalog().calls() > 0 && small.engine().chunks_decoded() > 0);
    assert_eq!((large.catalog().calls(), large.engine().cache.used()), (calls_of_large, 0));
    assert_eq!([&small, &large].map(|it| it.engine().cache.budget()), [4 << 20, 64 << 20]);

    drop((in_small, small));
    assert_eq!(children(), workers_of_large);
    read(&in_large).unwrap();
}

#[test]
fn a_runtime_starts_nothing_early_and_leaves_nothing_behind() {
    let sample = Sample::new();
    let runtime = Runtime::new(settings(64 << 20));
    assert_eq!((children(), threads()), (vec![], vec![]));

    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/absent.h5", server.local_addr().unwrap());
    thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            BufReader::new(&client).lines().map_while(|line| line.ok()).find(String::is_empty);
            let _ = client.write_all(b"HTTP/1.1 404 Not Found\r\nconnection: close\r\n\r\n");
        }
    });
    let url = runtime.store().servers.secrets().admit(url.as_ref()).unwrap();
    assert_eq!(open(&runtime, url.as_ref()).err().unwrap().kind(), ErrorKind::NotFound);

    let vfs = open(&runtime, &sample.path()).unwrap();
    drop(runtime);
    read(&vfs).unwrap();
    assert_eq!(threads(), ["network", "prefetch", "supervisor"]);
    assert!(!children().is_empty());

    drop(vfs);
    assert_eq!(children(), [""; 0]);
    // A thread that has been joined stays in /proc for a moment.
    let deadline = Instant::now() + Duration::from_secs(30);
    while !threads().is_empty() {
        assert!(Instant::now() < deadline, "{:?}", threads());
        thread::yield_now();
    }
}

/// Runs `work` in a forked child. One that hangs is ended by SIGALRM.
fn in_child(work: impl FnOnce()) -> WaitStatus {
    // SAFETY: the child runs only `work`, whose safety after a fork is what is being tested.
    match unsafe { fork() }.unwrap() {
        ForkResult::Parent { child } => waitpid(child, None).unwrap(),
        ForkResult::Child => {
            alarm::set(60);
            let has_failed = catch_unwind(AssertUnwindSafe(work)).is_err();
            // SAFETY: it ends the process.
            unsafe { libc::_exit(has_failed.into()) }
        }
    }
}

#[test]
fn a_child_forked_in_mid_read_makes_its_own_runtime_and_leaves_the_parents_alone() {
    let sample = Sample::new();
    let runtime = Runtime::new(settings(4 << 20));
    let vfs = open(&runtime, &sample.path()).unwrap();
    let workers = children();
    let (is_done, reads) = (AtomicBool::new(false), AtomicU64::new(0));
    let endings = thread::scope(|scope| {
        let reader = scope.spawn(|| {
            while !is_done.load(SeqCst) {
                read(&vfs).unwrap();
                reads.fetch_add(1, SeqCst);
            }
        });
        while reads.load(SeqCst) == 0 && !reader.is_finished() {
            thread::yield_now();
        }
        let endings = [(); 10].map(|()| {
            in_child(|| {
                for error in [read(&vfs).err(), open(&runtime, &sample.path()).err()] {
                    assert!(error.unwrap().to_string().contains("forked"));
                }
                runtime.end_workers();
                // SAFETY: the child has no reading thread, and exits without using the originals again.
                drop(unsafe { (std::ptr::read(&vfs), std::ptr::read(&runtime)) });
                let own = open(&Runtime::new(settings(4 << 20)), &sample.path()).unwrap();
                thread::scope(|scope| _ = [(); 3].map(|()| scope.spawn(|| read(&own).unwrap())));
                drop(own);
                assert_eq!(children(), [""; 0]);
            })
        });
        is_done.store(true, SeqCst);
        endings
    });
    assert!(endings.iter().all(|ending| matches!(ending, WaitStatus::Exited(_, 0))), "{endings:?}");

    // A file that is new to the runtime needs a worker.
    let (copy, calls) = (sample.folder.path().join("copy.h5"), runtime.catalog().calls());
    fs::copy(sample.path(), &copy).unwrap();
    read(&open(&runtime, &copy).unwrap()).unwrap();
    assert!(runtime.catalog().calls() > calls);
    assert!(children().contains(&workers[0]));
}

#[test]
fn a_wrong_worker_program_is_named_with_the_cause() {
    let sample = Sample::new();
    let mismatch = format!("it is h5fs {}, but the library is 0.0.0", env!("CARGO_PKG_VERSION"));
    for (worker, cause) in [
        (sample.folder.path().join("absent"), "No such file"),
        (sample.path(), "Permission denied"),
        (sample.script("silent", "exit 3"), "does not answer as h5fs does: it ended with exit status: 3"),
        (sample.script("talkative", "echo usage; exec cat"), "does not answer as h5fs does"),
        (sample.script("other", &format!("exec '{PROGRAM}' \"$1\" 0.0.0 \"$3\"")), &mismatch),
    ] {
        let runtime = Runtime::new(Settings { worker: worker.clone(), ..settings(0) });
        let error = open(&runtime, &sample.path()).err().unwrap().to_string();
        assert!(error.contains(worker.to_str().unwrap()) && error.contains(cause), "{error}");
        drop(runtime);
        assert_eq!(children(), [""; 0]);
    }
}

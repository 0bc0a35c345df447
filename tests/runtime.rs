//! A runtime owns its workers, threads and caches: beside another, when it is dropped, and across a fork.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, alarm, fork};
use tempfile::TempDir;

use h5fs_core::{Credentials, ErrorKind, Hyperslab, Node, Result, Runtime, Settings};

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

/// Reads all of `data`, and checks it.
fn read(root: &Node) -> Result<()> {
    let (data, mut bytes) = (root.lookup("data")?, vec![0; CHUNK]);
    for offset in (0..LEN).step_by(CHUNK) {
        assert_eq!(data.read_at(offset as u64, &mut bytes)?, CHUNK);
        assert!(bytes == [(offset / CHUNK) as u8; CHUNK], "wrong bytes at {offset}");
    }
    Ok(())
}

/// One of the counters of the runtime that a file was opened in.
fn counter(root: &Node, name: &str) -> u64 {
    let mut json = [0; 4096];
    let len = root.lookup(".h5fs/stats").unwrap().read_at(0, &mut json).unwrap();
    serde_json::from_slice::<serde_json::Value>(&json[..len]).unwrap()[name].as_u64().unwrap()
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
    let in_large = large.open(sample.path()).unwrap();
    let workers_of_large = children();
    assert_eq!(workers_of_large.len(), 1);

    let in_small = small.open(sample.path()).unwrap();
    assert_eq!(children().len(), 2);
    let calls_of_large = counter(&in_large, "worker_calls");
    read(&in_small).unwrap();
    assert!(counter(&in_small, "worker_calls") > 0 && counter(&in_small, "chunks_decoded") > 0);
    assert_eq!((counter(&in_large, "worker_calls"), counter(&in_large, "cache_used")), (calls_of_large, 0));
    assert_eq!([&in_small, &in_large].map(|it| counter(it, "cache_budget")), [4 << 20, 64 << 20]);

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
    assert_eq!(runtime.open(url).err().unwrap().kind(), ErrorKind::NotFound);

    let root = runtime.open(sample.path()).unwrap();
    drop(runtime);
    read(&root).unwrap();
    assert_eq!(threads(), ["network", "prefetch", "supervisor"]);
    assert!(!children().is_empty());

    drop(root);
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
    let root = runtime.open(sample.path()).unwrap();
    let (workers, array) = (children(), root.lookup("data").unwrap().array().unwrap());
    let (is_done, reads) = (AtomicBool::new(false), AtomicU64::new(0));
    let endings = thread::scope(|scope| {
        let reader = scope.spawn(|| {
            while !is_done.load(SeqCst) {
                read(&root).unwrap();
                reads.fetch_add(1, SeqCst);
            }
        });
        while reads.load(SeqCst) == 0 && !reader.is_finished() {
            thread::yield_now();
        }
        let endings = [(); 10].map(|()| {
            in_child(|| {
                let whole = Hyperslab::whole(array.shape());
                for error in
                    [read(&root).err(), array.read_elements(&whole).err(), runtime.open(sample.path()).err()]
                {
                    assert!(error.unwrap().to_string().contains("forked"));
                }
                runtime.end_workers();
                // SAFETY: the child has no reading thread, and exits without using the originals again.
                drop(unsafe { (std::ptr::read(&array), std::ptr::read(&root), std::ptr::read(&runtime)) });
                let own = Runtime::new(settings(4 << 20)).open(sample.path()).unwrap();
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
    let (copy, calls) = (sample.folder.path().join("copy.h5"), counter(&root, "worker_calls"));
    fs::copy(sample.path(), &copy).unwrap();
    read(&runtime.open(copy).unwrap()).unwrap();
    assert!(counter(&root, "worker_calls") > calls);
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
        let error = runtime.open(sample.path()).err().unwrap().to_string();
        assert!(error.contains(worker.to_str().unwrap()) && error.contains(cause), "{error}");
        drop(runtime);
        assert_eq!(children(), [""; 0]);
    }
}

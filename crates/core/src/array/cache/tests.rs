//! The cache's rules, and its races under many schedules.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::*;
use crate::sync::explore;
use h5fs_base::cancel::Token;
use h5fs_base::error::ErrorKind;

const SCHEDULES: usize = 2000;

#[test]
fn the_least_recently_used_entry_makes_room() {
    let (cache, owner) = (Cache::new(35_000), Owner::unique());
    for n in [0, 1, 2, 0, 3] {
        cache.get_or_load(CacheKey(owner, n, 0), || cache.buffer(10_000)).unwrap();
    }
    assert_eq!([0, 1, 2, 3].map(|n| cache.expects(CacheKey(owner, n, 0))), [true, false, true, true]);
    assert!(cache.used() <= cache.budget());
}

#[test]
fn an_evicted_buffer_counts_until_its_last_holder_lets_go() {
    let (cache, key) = (Cache::new(1 << 20), CacheKey(Owner::unique(), 0, 0));
    let held = cache.get_or_load(key, || cache.buffer(1000)).unwrap();
    cache.remove(key);
    assert!(cache.used() >= 1000);
    drop(held);
    assert_eq!(cache.used(), 0);
}

#[test]
fn concurrent_misses_share_one_load() {
    let (cache, key) = (Cache::new(1 << 20), CacheKey(Owner::unique(), 0, 0));
    let load = || {
        while cache.hits() < 7 {
            std::thread::yield_now();
        }
        cache.copy_of(b"chunk")
    };
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(&cache.get_or_load(key, load).unwrap()[..], b"chunk"));
        }
    });
    assert_eq!(cache.misses(), 1);
}

#[test]
fn a_cancelled_waiter_leaves_and_the_load_goes_on() {
    let cache = Cache::new(1 << 20);
    let key = CacheKey(Owner::unique(), 0, 0);
    let token = Token::default();
    token.cancel();
    let loaded = cache.get_or_load(key, || {
        let waited = token.run(|| cache.get_or_load(key, || unreachable!()));
        assert_eq!(waited.err(), Some(Error::quiet(ErrorKind::Interrupted)));
        cache.copy_of(b"chunk")
    });
    assert_eq!(&loaded.unwrap()[..], b"chunk");
}

/// Runs `work` on three of shuttle's threads, each with its number, and returns their results.
fn race<T: Send + 'static>(cache: &Arc<Cache>, work: fn(&Cache, u8) -> T) -> Vec<T> {
    let start = |n| {
        let cache = cache.clone();
        shuttle::thread::spawn(move || work(&cache, n))
    };
    let threads: Vec<_> = (0..3).map(start).collect();
    threads.into_iter().map(|thread| thread.join().unwrap()).collect()
}

const SHARED: CacheKey = CacheKey(Owner(u64::MAX), 0, 0);

/// Asks for [`SHARED`]. Other threads get a turn while it loads.
fn fetch(cache: &Cache, load: impl FnOnce() -> Result<Buffer>) -> Result<Vec<u8>> {
    let loaded = cache.get_or_load(SHARED, || {
        shuttle::thread::yield_now();
        load()
    });
    loaded.map(|buffer| buffer.to_vec())
}

#[test]
fn racing_misses_load_once() {
    explore(SCHEDULES, || {
        let cache = Arc::new(Cache::new(1 << 20));
        let got = race(&cache, |cache, n| fetch(cache, || cache.copy_of(&[n])).unwrap());
        assert!(got.iter().all(|bytes| *bytes == got[0]), "{got:?}");
        assert_eq!(cache.misses(), 1);
    });
}

#[test]
fn a_cancelled_load_is_taken_over_and_its_error_reaches_nobody_else() {
    explore(SCHEDULES, || {
        let cache = Arc::new(Cache::new(1 << 20));
        let got = race(&cache, |cache, n| {
            fetch(cache, || {
                if n < 2 { Err(Error::quiet(ErrorKind::Interrupted)) } else { cache.copy_of(b"chunk") }
            })
        });
        assert_eq!(got[2].as_deref(), Ok(&b"chunk"[..]));
        assert_eq!(cache.get(SHARED).as_deref().map(|buffer| &buffer[..]), Some(&b"chunk"[..]));
    });
}

#[test]
fn a_failed_or_panicking_load_leaves_nobody_waiting_and_is_not_kept() {
    explore(SCHEDULES, || {
        let cache = Arc::new(Cache::new(1 << 20));
        let got = race(&cache, |cache, n| {
            let load = || if n == 0 { resume_unwind(Box::new(())) } else { Err(Error::io("damaged")) };
            catch_unwind(AssertUnwindSafe(|| fetch(cache, load))).ok()
        });
        assert!(got[1..].iter().all(|got| matches!(got, Some(Err(error)) if error.kind() == ErrorKind::Io)));
        assert!(!cache.expects(SHARED));
        assert_eq!(fetch(&cache, || cache.copy_of(b"mended")).unwrap(), b"mended");
    });
}

#[test]
fn eviction_never_touches_bytes_in_use_and_the_account_comes_out_even() {
    /// Large enough to be reused after eviction.
    const LEN: usize = 128 << 10;
    explore(SCHEDULES / 10, || {
        let cache = Arc::new(Cache::new(2 * LEN as u64));
        race(&cache, |cache, n| {
            for value in [n, 3, (n + 1) % 3] {
                let key = CacheKey(SHARED.0, value.into(), 0);
                let held = cache.get_or_load(key, || cache.copy_of(&vec![value; LEN])).unwrap();
                if value == 3 {
                    cache.remove(key);
                }
                shuttle::thread::yield_now();
                assert_eq!([held[0], held[LEN - 1]], [value; 2]);
            }
        });
        while cache.free_something(LEN) {}
        assert_eq!(cache.used(), 0);
    });
}

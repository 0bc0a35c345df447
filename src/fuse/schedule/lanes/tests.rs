//! The lanes, with a made-up clock.

use super::*;
use h5fs_base::cancel;

fn start_all(lanes: &mut Lanes<()>, lane: usize, now: Instant) -> Vec<Started<()>> {
    std::iter::from_fn(|| lanes.start(lane, now)).collect()
}

fn with_requests(count: u64) -> Lanes<()> {
    let mut lanes = Lanes::new();
    (0..count).for_each(|id| lanes.add(id, ()));
    lanes
}

fn is_cancelled(started: &Started<()>) -> bool {
    started.token.run(cancel::check).is_err()
}

#[test]
fn a_lone_slow_request_is_never_run_twice() {
    let mut lanes = with_requests(1);
    let now = Instant::now();
    let started = lanes.start(0, now).unwrap();
    (1..100).for_each(|seconds| lanes.review(now + Duration::from_secs(seconds)));
    assert!(!is_cancelled(&started));
    assert_eq!(lanes.lanes[LAST].running, 1);
}

#[test]
fn a_forecast_sends_a_request_straight_to_its_lane() {
    let mut lanes = with_requests(1);
    let started = lanes.start(0, Instant::now()).unwrap();
    assert!(started.token.run(|| cancel::forecast(Duration::from_secs(60))).is_err());
    lanes.end(started.id, false);
    let again = lanes.start(LAST, Instant::now()).unwrap();
    assert_eq!(again.token.run(|| cancel::forecast(Duration::from_secs(60))), Ok(()));
}

#[test]
fn the_oldest_and_the_newest_take_turns() {
    let started = start_all(&mut with_requests(500), 0, Instant::now());
    assert_eq!(started.iter().map(|started| started.id).take(4).collect::<Vec<_>>(), [0, 499, 1, 498]);
}

#[test]
fn requests_that_ignore_cancellation_take_a_bounded_number_of_threads() {
    let mut lanes = with_requests(500);
    let mut now = Instant::now();
    let mut running = 0;
    for _ in 0..100 {
        running += start_all(&mut lanes, 0, now).len();
        now += Duration::from_secs(1);
        lanes.review(now);
    }
    let most = MAX_STUCK + LIMITS.iter().map(|limits| limits.running).sum::<usize>();
    assert!((MAX_STUCK..=most).contains(&running), "{running}");
}

#[test]
fn every_request_of_a_random_load_is_answered_or_abandoned_and_the_lanes_end_empty() {
    let mut random = fastrand::Rng::with_seed(1);
    let needs: Vec<_> = (0..300).map(|_| Duration::from_millis(1 << random.u32(..15))).collect();
    let mut lanes = with_requests(300);
    let mut now = Instant::now();
    let mut running: Vec<(Started<()>, Instant)> = Vec::new();
    let mut settled = std::collections::HashSet::new();
    while !lanes.is_empty() {
        for lane in 0..=LAST {
            running.extend(start_all(&mut lanes, lane, now).into_iter().map(|started| (started, now)));
        }
        now += Duration::from_millis(10);
        lanes.review(now);
        let victim = random.u64(..30_000);
        settled.extend(lanes.abandon(victim).map(|()| victim));
        running.retain(|(started, since)| {
            let answered = now - *since >= needs[started.id as usize];
            settled.extend(answered.then_some(started.id));
            let ends = answered || is_cancelled(started);
            if ends {
                lanes.end(started.id, answered);
            }
            !ends
        });
    }
    assert_eq!(settled.len(), 300);
    assert!(lanes.lanes.iter().all(|lane| lane.running == 0 && lane.waiting.is_empty()));
    assert_eq!(lanes.stuck, 0);
}

#[test]
fn of_many_requests_behind_one_lock_only_a_probe_keeps_its_thread() {
    let mut lanes = with_requests(10);
    let now = Instant::now();
    let mutex = parking_lot::Mutex::new(());
    let held = mutex.lock();
    let started = start_all(&mut lanes, 0, now);
    std::thread::scope(|scope| {
        let (ended, endings) = std::sync::mpsc::channel();
        for Started { id, token, .. } in &started {
            let (ended, mutex) = (ended.clone(), &mutex);
            scope.spawn(move || ended.send((*id, token.run(|| cancel::lock(mutex).is_ok()))));
        }
        while started.iter().any(|started| started.token.blocker().is_none()) {
            std::thread::yield_now();
        }
        lanes.review(now + Duration::from_millis(50));
        endings.iter().take(9).for_each(|(id, answered)| lanes.end(id, answered));
        lanes.review(now + Duration::from_secs(1000));
        assert!(lanes.lanes.iter().all(|lane| lane.running == 0 && lane.waiting.is_empty()));

        drop(held);
        let (probe, answered) = endings.recv().unwrap();
        assert!(answered);
        lanes.end(probe, answered);
    });
    assert_eq!(start_all(&mut lanes, 0, now).len(), 9);
}

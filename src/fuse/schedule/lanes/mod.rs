//! Decides which read-only requests run, wait or are cancelled. It has no threads and no clock of its own.
//!
//! Every request starts in the first lane. One that exceeds its lane's time moves to the next: without stopping if
//! there is room, and otherwise by being cancelled and queued there. So a request waits only for others that are about
//! as quick, and at most a short attempt is wasted before a long one.
//!
//! Requests that only wait for another's work, such as one slow view, would fill the lanes to no purpose. What they
//! wait for is their *blocker*. One of them, the *probe*, keeps waiting outside the lanes. The others are cancelled
//! and *parked* until the probe gets past the blocker.

#[cfg(test)]
mod tests;

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use h5fs_base::cancel::Token;

struct Limits {
    time: Duration,
    running: usize,
}

/// The first lane is for names and cached bytes, the second for decoding a window, the third for huge
/// chunks and large views, and the last for passes that take minutes. Slow work uses all cores by itself,
/// and may hold a quarter of the cache, so little of it runs at once.
const LIMITS: [Limits; 4] = [
    Limits { time: Duration::from_millis(40), running: 12 },
    Limits { time: Duration::from_millis(400), running: 12 },
    Limits { time: Duration::from_secs(10), running: 4 },
    Limits { time: Duration::MAX, running: 2 },
];
pub const LAST: usize = LIMITS.len() - 1;
/// A cancelled attempt may be stuck in a call that cannot be stopped. Up to this many such attempts do not count
/// against the first lane's limit.
const MAX_STUCK: usize = 32;
const MAX_PROBES: usize = 16;
/// An attempt that has run for longer than this is not parked, as cancelling it could throw away real work.
const MAX_PARKED_AGE: Duration = Duration::from_millis(200);

pub struct Lanes<T> {
    entries: HashMap<u64, Scheduled<T>>,
    lanes: [Lane; LIMITS.len()],
    /// The cancelled attempts in the first lane.
    stuck: usize,
    /// For each blocker that has a probe, the requests that are parked behind it.
    parked: HashMap<usize, Vec<u64>>,
}

#[derive(Default)]
struct Lane {
    waiting: VecDeque<u64>,
    running: usize,
    /// The newest and the oldest waiting request are started in turn. So a new request does not wait behind a flood,
    /// and no request starves.
    newest_is_next: bool,
}

struct Scheduled<T> {
    task: T,
    lane: usize,
    attempt: Option<Attempt>,
}

struct Attempt {
    token: Token,
    since: Instant,
    state: AttemptState,
    /// Nobody waits for it any more, so it is not run again.
    abandoned: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum AttemptState {
    InTime,
    /// Cancelled, to be run again in a later lane.
    Overdue,
    /// Waiting behind this blocker, and not counted in its lane.
    Probe(usize),
    /// Cancelled, to be parked behind this blocker.
    Parking(usize),
}

pub struct Started<T> {
    pub id: u64,
    pub task: T,
    pub token: Token,
}

impl<T: Clone> Lanes<T> {
    pub fn new() -> Self {
        Self { entries: HashMap::new(), lanes: Default::default(), stuck: 0, parked: HashMap::new() }
    }

    pub fn add(&mut self, id: u64, task: T) {
        self.entries.insert(id, Scheduled { task, lane: 0, attempt: None });
        self.lanes[0].waiting.push_back(id);
    }

    pub fn get(&self, id: u64) -> Option<&T> {
        self.entries.get(&id).map(|entry| &entry.task)
    }

    pub fn tasks(&self) -> impl Iterator<Item = (u64, &T)> {
        self.entries.iter().map(|(id, entry)| (*id, &entry.task))
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn any_waiting(&self) -> bool {
        self.lanes.iter().any(|lane| !lane.waiting.is_empty())
    }

    /// The next request of a lane, if one waits and there is room. The caller must [`end`](Self::end) it.
    pub fn start(&mut self, number: usize, now: Instant) -> Option<Started<T>> {
        let excused = if number == 0 { self.stuck.min(MAX_STUCK) } else { 0 };
        let lane = &mut self.lanes[number];
        if lane.running - excused >= LIMITS[number].running {
            return None;
        }
        let id = if lane.newest_is_next { lane.waiting.pop_back() } else { lane.waiting.pop_front() }?;
        let entry = self.entries.get_mut(&id)?;
        lane.newest_is_next = !lane.newest_is_next;
        lane.running += 1;
        let token = Token::default();
        token.allow(LIMITS[number].time);
        entry.attempt =
            Some(Attempt { token: token.clone(), since: now, state: AttemptState::InTime, abandoned: false });
        Some(Started { id, task: entry.task.clone(), token })
    }

    /// Ends an attempt. A request that is not `answered` is queued again, in a later lane if it was slow.
    pub fn end(&mut self, id: u64, answered: bool) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let Some(attempt) = entry.attempt.take() else { return };
        let is_overdue = attempt.state == AttemptState::Overdue;
        let lane = entry.lane;
        let fitting = LIMITS.iter().position(|limits| attempt.token.forecast() <= limits.time);
        entry.lane = (lane + usize::from(is_overdue)).max(fitting.unwrap_or(LAST));
        if answered || attempt.abandoned {
            self.entries.remove(&id);
        } else if let AttemptState::Parking(blocker) = attempt.state
            && let Some(parked) = self.parked.get_mut(&blocker)
        {
            parked.push(id);
        } else {
            self.lanes[entry.lane].waiting.push_back(id);
        }
        self.stuck -= usize::from(is_overdue && lane == 0);
        match attempt.state {
            AttemptState::Probe(blocker) => self.unpark(blocker),
            _ => self.lanes[lane].running -= 1,
        }
    }

    /// Moves on, parks or cancels each attempt that has exceeded its lane's time or waits behind another.
    pub fn review(&mut self, now: Instant) {
        let mut cleared = Vec::new();
        for Scheduled { lane, attempt, .. } in self.entries.values_mut() {
            let Some(attempt) = attempt else { continue };
            let age = now.saturating_duration_since(attempt.since);
            let blocker = attempt.token.blocker();
            match (attempt.state, blocker.filter(|_| age <= MAX_PARKED_AGE)) {
                (AttemptState::Overdue, _) => {}
                (AttemptState::Probe(probed), _) if blocker == Some(probed) => {}
                (AttemptState::Probe(probed), _) => {
                    cleared.push(probed);
                    attempt.state = AttemptState::InTime;
                    attempt.since = now;
                    self.lanes[*lane].running += 1;
                }
                (AttemptState::InTime, Some(blocker)) if self.parked.contains_key(&blocker) => {
                    attempt.state = AttemptState::Parking(blocker);
                    attempt.token.cancel();
                }
                (AttemptState::InTime, Some(blocker))
                    if age > LIMITS[0].time && self.parked.len() < MAX_PROBES =>
                {
                    attempt.state = AttemptState::Probe(blocker);
                    self.parked.insert(blocker, Vec::new());
                    self.lanes[*lane].running -= 1;
                }
                _ if age <= LIMITS[*lane].time => {}
                _ if self.lanes[*lane + 1].running < LIMITS[*lane + 1].running && !attempt.abandoned => {
                    self.lanes[*lane].running -= 1;
                    *lane += 1;
                    self.lanes[*lane].running += 1;
                    attempt.token.allow(LIMITS[*lane].time);
                }
                _ => {
                    attempt.state = AttemptState::Overdue;
                    attempt.token.cancel();
                    self.stuck += usize::from(*lane == 0);
                }
            }
        }
        cleared.into_iter().for_each(|blocker| self.unpark(blocker));
    }

    /// Queues the requests that are parked behind `blocker` again. They start in the first lane, as the work that they
    /// waited for is most likely done.
    fn unpark(&mut self, blocker: usize) {
        for id in self.parked.remove(&blocker).unwrap_or_default() {
            // A request that was abandoned while parked has no entry any more.
            if let Some(entry) = self.entries.get_mut(&id) {
                entry.lane = 0;
                self.lanes[0].waiting.push_back(id);
            }
        }
    }

    /// Stops a request for good, and returns it.
    pub fn abandon(&mut self, id: u64) -> Option<T> {
        let entry = self.entries.get_mut(&id)?;
        if let Some(attempt) = &mut entry.attempt {
            attempt.abandoned = true;
            attempt.token.cancel();
            return Some(entry.task.clone());
        }
        self.lanes[entry.lane].waiting.retain(|waiting| *waiting != id);
        self.entries.remove(&id).map(|entry| entry.task)
    }
}

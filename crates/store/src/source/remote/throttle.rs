//! Keeping to a server's rate limit. What one reply says of it holds for all requests to that host.

use std::time::{Duration, Instant, SystemTime};

use http::{HeaderMap, StatusCode};

use super::headers::{date, text};
use h5fs_base::sync::Mutex;

/// The longest that a request waits because a server asks it to.
pub const MAX_WAIT: Duration = Duration::from_secs(300);
/// After a 429 that names no time, the pause doubles between these.
const BACKOFF: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(15));
/// A longer pause is logged, as the program may seem to hang.
const MAX_SILENT_PAUSE: Duration = Duration::from_secs(3);

pub struct Throttle {
    host: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    paused_until: Option<Instant>,
    backoff: Duration,
    /// How many more requests the server allows, and until when that holds.
    quota: Option<(u64, Instant)>,
    /// How many it allows in each period.
    limit: Option<u64>,
    has_refused: bool,
}

impl Throttle {
    pub fn new(host: &str) -> Self {
        Self { host: host.into(), state: Mutex::default() }
    }

    /// Whether the host has shown that it counts requests.
    pub fn is_limited(&self) -> bool {
        let state = self.state.lock();
        state.has_refused || state.limit.is_some()
    }

    /// Waits until a request may be sent, and counts it.
    pub async fn admit(&self) {
        while let Some(until) = self.closed_until() {
            tokio::time::sleep_until(until.into()).await;
        }
    }

    fn closed_until(&self) -> Option<Instant> {
        let mut state = self.state.lock();
        let now = Instant::now();
        if state.is_paused(now) {
            return state.paused_until;
        }
        if state.quota.is_none_or(|(_, reset)| reset <= now) {
            // A new period has begun, and the first reply in it will tell its end.
            state.quota = state.limit.map(|limit| (limit, now + Duration::from_secs(1)));
        }
        match &mut state.quota {
            Some((0, reset)) if *reset - now <= MAX_WAIT => {
                let reset = *reset;
                self.pause(&mut state, reset - now);
            }
            Some((remaining, _)) => *remaining = remaining.saturating_sub(1),
            None => {}
        }
        state.paused_until.filter(|&until| until > now)
    }

    /// Takes in what a reply says about the limit.
    pub fn note(&self, status: StatusCode, headers: &HeaderMap) {
        let mut state = self.state.lock();
        let now = Instant::now();
        let is_refused = status == StatusCode::TOO_MANY_REQUESTS;
        state.has_refused |= is_refused;
        state.limit = limit_header(headers, "limit").map(|limit| (limit as u64).max(1)).or(state.limit);
        match wait_asked(status, headers) {
            Some(wait) if wait <= MAX_WAIT => self.pause(&mut state, wait),
            Some(_) => {}
            // Requests that were sent together are refused together, and count once.
            None if is_refused && state.is_paused(now) => {}
            None if is_refused => {
                let backoff = (state.backoff * 2).clamp(BACKOFF.0, BACKOFF.1);
                state.backoff = backoff;
                self.pause(&mut state, backoff);
            }
            None => {
                state.backoff = Duration::ZERO;
                if let (Some(remaining), Some(reset)) = (limit_header(headers, "remaining"), reset(headers)) {
                    // The server has not yet counted the requests that are in flight.
                    let own = state.quota.filter(|(_, reset)| *reset > now).map_or(u64::MAX, |(own, _)| own);
                    state.quota = now.checked_add(reset).map(|reset| (own.min(remaining as u64), reset));
                }
            }
        }
    }

    fn pause(&self, state: &mut State, wait: Duration) {
        let now = Instant::now();
        if wait > MAX_SILENT_PAUSE && !state.is_paused(now) {
            log::warn!("{} takes no more requests for now; waiting {:.0} s", self.host, wait.as_secs_f64());
        }
        state.paused_until = state.paused_until.max(Some(now + wait));
        state.quota = None;
    }
}

impl State {
    fn is_paused(&self, now: Instant) -> bool {
        self.paused_until.is_some_and(|until| until > now)
    }
}

/// How long a refusal asks the client to stay away.
pub fn wait_asked(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    let is_refused = status == StatusCode::TOO_MANY_REQUESTS;
    // Some servers put the end of their counting period in every reply's `Retry-After`.
    let has_quota = limit_header(headers, "remaining").is_some_and(|remaining| remaining > 0.0);
    if !is_refused && (has_quota || !status.is_server_error()) {
        return None;
    }
    let seconds = text(headers, "retry-after").and_then(|seconds| seconds.parse().ok()).and_then(duration);
    seconds.or_else(|| Some(time_until(date(headers, "retry-after")?, headers))).or_else(|| reset(headers))
}

/// The time until the server resets its count. It may be given in seconds, or as Unix time in seconds or
/// milliseconds.
fn reset(headers: &HeaderMap) -> Option<Duration> {
    let since_epoch = match limit_header(headers, "reset")? {
        seconds @ ..1e9 => return duration(seconds),
        seconds @ ..1e12 => seconds,
        milliseconds => milliseconds / 1000.0,
    };
    Some(time_until(SystemTime::UNIX_EPOCH.checked_add(duration(since_epoch)?)?, headers))
}

fn limit_header(headers: &HeaderMap, name: &str) -> Option<f64> {
    let value = |start| text(headers, &format!("{start}-{name}"));
    value("x-ratelimit").or_else(|| value("ratelimit"))?.split([',', ';']).next()?.trim().parse().ok()
}

fn duration(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds).ok()
}

/// By the server's clock if it tells that, as this machine's may differ.
fn time_until(moment: SystemTime, headers: &HeaderMap) -> Duration {
    moment.duration_since(date(headers, "date").unwrap_or_else(SystemTime::now)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds_asked(status: u16, pairs: &[(&'static str, &str)]) -> Option<u64> {
        let mut headers = HeaderMap::new();
        for (name, value) in [("date", "Mon, 01 Jan 2024 00:00:00 GMT")].iter().chain(pairs) {
            headers.insert(*name, value.parse().unwrap());
        }
        wait_asked(status.try_into().unwrap(), &headers).map(|wait| wait.as_secs())
    }

    #[test]
    fn a_wait_is_understood_in_each_spelling() {
        for pair in [
            ("retry-after", "90"),
            ("retry-after", "Mon, 01 Jan 2024 00:01:30 GMT"),
            ("x-ratelimit-reset", "1704067290"),
            ("x-ratelimit-reset", "1704067290000"),
            ("ratelimit-reset", "90"),
        ] {
            assert_eq!(seconds_asked(429, &[pair]), Some(90), "{pair:?}");
        }
        for nonsense in ["-1", "NaN", "inf", "soon"] {
            assert_eq!(seconds_asked(429, &[("retry-after", nonsense), ("ratelimit-reset", nonsense)]), None);
        }
    }

    #[test]
    fn only_a_refusal_asks_for_a_wait() {
        assert_eq!(seconds_asked(503, &[("retry-after", "60")]), Some(60));
        assert_eq!(seconds_asked(206, &[("retry-after", "60")]), None);
        assert_eq!(seconds_asked(502, &[("retry-after", "60"), ("x-ratelimit-remaining", "9")]), None);
    }
}

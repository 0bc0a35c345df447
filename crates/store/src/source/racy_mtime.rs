//! File systems stamp changes with a clock that ticks. A second change in the tick of the first leaves
//! the stamp as it is, so a stamp can be trusted only once its tick has passed.

use std::time::{Duration, SystemTime};

/// Linux before 6.13 stamps files with a clock that ticks up to 10 ms apart.
const FINE_TICK: Duration = Duration::from_millis(11);
/// A time further ahead of this machine's clock was set on purpose, and is not a file server's present.
const MAX_SKEW: Duration = Duration::from_secs(60);

/// How long from `now` another change might leave a file's times as they are.
///
/// `changed_nanos` is the fraction of the file's ctime. It tells a coarse file system from a file whose
/// mtime was set to a whole second, as `tar` does. FAT keeps hundredths there.
pub fn remaining(modified: SystemTime, changed_nanos: i64, now: SystemTime) -> Duration {
    let stamp = modified.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let tick = match stamp.subsec_nanos() == 0 && changed_nanos % 10_000_000 == 0 {
        // FAT counts in steps of two seconds.
        true if stamp.as_secs().is_multiple_of(2) => Duration::from_secs(2) + FINE_TICK,
        true => Duration::from_secs(1) + FINE_TICK,
        false => FINE_TICK,
    };
    match now.duration_since(modified) {
        Ok(age) => tick.saturating_sub(age),
        Err(ahead) if tick > FINE_TICK && ahead.duration() < MAX_SKEW => tick,
        Err(_) => Duration::ZERO,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fresh_file_with_coarse_times_waits_for_long() {
        let at = |millis| SystemTime::UNIX_EPOCH + Duration::from_millis(millis);
        for (modified, changed_nanos, now, wait) in [
            (100_123, 123_456_789, 100_124, 10),
            (100_123, 123_456_789, 100_200, 0),
            (100_000, 123_456_789, 100_200, 0),
            (101_000, 0, 101_200, 811),
            (100_000, 0, 101_200, 811),
            (100_000, 370_000_000, 100_400, 1611),
            (100_000, 0, 103_000, 0),
            (101_000, 0, 99_000, 1011),
            (901_000, 0, 99_000, 0),
        ] {
            assert_eq!(remaining(at(modified), changed_nanos, at(now)).as_millis(), wait, "{modified} {now}");
        }
    }
}

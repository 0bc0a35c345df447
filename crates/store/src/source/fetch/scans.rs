//! Detecting sequential reads, and deciding how much to prefetch.

use std::ops::Range;

use h5fs_base::sync::Mutex;

/// Several readers may each go through a part of their own.
const MAX_SCANS: usize = 16;
/// A scan is expected to go on for this many times its length so far, not counting its first read.
const GROWTH: u64 = 2;

/// The sequential *scans* that are under way in one file. Positions are in any unit, such as blocks or chunks.
#[derive(Default)]
pub struct Scans(Mutex<Vec<Scan>>);

struct Scan {
    length: u64,
    /// Where the furthest read ended.
    end: u64,
    /// How far it has been fetched.
    fetched: u64,
}

impl Scans {
    /// Notes a read, and returns what is now worth fetching. That is at most `most` ahead, and is often empty.
    pub fn note(&self, read: Range<u64>, most: u64) -> Range<u64> {
        let lead = |scan: &Scan| scan.length.saturating_mul(GROWTH).min(most);
        // Threads that share a scan read slightly out of order.
        let is_continued =
            |scan: &Scan| read.start <= scan.fetched && read.end.saturating_add(lead(scan)) >= scan.end;
        let mut scans = self.0.lock();
        let mut scan = match scans.iter().rposition(is_continued) {
            Some(position) => scans.remove(position),
            None => Scan { length: 0, end: read.end, fetched: read.end },
        };
        scan.length += read.end.saturating_sub(scan.end.max(read.start));
        scan.end = scan.end.max(read.end);
        scan.fetched = scan.fetched.max(scan.end);
        let mut due = scan.fetched..scan.end.saturating_add(lead(&scan));
        // Small steps would make small requests.
        if due.end.saturating_sub(due.start) < lead(&scan) / 4 || due.is_empty() {
            due.end = due.start;
        }
        scan.fetched = due.end;
        if scans.len() == MAX_SCANS {
            scans.remove(0);
        }
        scans.push(scan);
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_reads_that_follow_each_other_are_fetched_ahead_of() {
        let scans = Scans::default();
        assert!([50, 10, 90].iter().all(|&at| scans.note(at..at + 2, 8).is_empty()));
        assert_eq!(scans.note(12..14, 8), 14..18);
        assert_eq!(scans.note(52..53, 8), 53..55);
        assert_eq!(scans.note(14..17, 8), 18..25);
    }
}

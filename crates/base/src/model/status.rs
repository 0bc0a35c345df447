//! The mode and the time of a plain file or a directory, which HDF5 has no field for.
//!
//! They are kept as the last line of the object's comment, where no reader of the data meets them:
//! `h5fs: mode=0644 mtime=1700000000.000000000 size=12 stored=43`. Each field may be absent, and unknown ones are ignored.

use std::time::{Duration, SystemTime};

const PREFIX: &str = "h5fs:";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// The permission bits.
    pub mode: Option<u16>,
    pub modified: Option<SystemTime>,
    /// A file's size at that time, and the bytes that its chunks took. If either differs, some other program has
    /// changed it since.
    pub sizes: Option<(u64, u64)>,
}

/// A comment's own text, and the fields of its status if it has one.
fn split(comment: &[u8]) -> (&[u8], Option<&str>) {
    let start = memchr::memrchr(b'\n', comment).map_or(0, |newline| newline + 1);
    match str::from_utf8(&comment[start..]).ok().and_then(|line| line.strip_prefix(PREFIX)) {
        Some(fields) => (&comment[..start.saturating_sub(1)], Some(fields)),
        None => (comment, None),
    }
}

fn parse_time(text: &str) -> Option<SystemTime> {
    let (seconds, nanoseconds) = text.trim_start_matches('-').split_once('.')?;
    let span = Duration::from_secs(seconds.parse().ok()?)
        .checked_add(Duration::from_nanos(nanoseconds.parse().ok()?))?;
    match text.starts_with('-') {
        true => SystemTime::UNIX_EPOCH.checked_sub(span),
        false => SystemTime::UNIX_EPOCH.checked_add(span),
    }
}

impl Status {
    pub fn from_comment(comment: &[u8]) -> Option<Self> {
        let fields = split(comment).1?;
        let field = |key: &str| fields.split(' ').find_map(|field| field.strip_prefix(key));
        let number = |key| field(key)?.parse().ok();
        Some(Self {
            mode: field("mode=").and_then(|mode| u16::from_str_radix(mode, 8).ok()).map(|mode| mode & 0o777),
            modified: field("mtime=").and_then(parse_time),
            sizes: number("size=").zip(number("stored=")),
        })
    }

    /// `comment` with this status in place of any that it has.
    pub fn into_comment(self, comment: &[u8]) -> Vec<u8> {
        let time = |time: SystemTime| {
            let since = time.duration_since(SystemTime::UNIX_EPOCH);
            let (sign, span) = since.map_or_else(|before| ("-", before.duration()), |span| ("", span));
            format!(" mtime={sign}{}.{:09}", span.as_secs(), span.subsec_nanos())
        };
        let mut line = PREFIX.to_string();
        line.extend(self.mode.map(|mode| format!(" mode={mode:04o}")));
        line.extend(self.modified.map(time));
        line.extend(self.sizes.map(|(size, stored)| format!(" size={size} stored={stored}")));
        match split(comment).0 {
            b"" => line.into_bytes(),
            own => [own, b"\n", line.as_bytes()].concat(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_reads_back_and_leaves_the_rest_of_a_comment() {
        let span = Duration::new(1_700_000_000, 5);
        let status = Status {
            mode: Some(0o755),
            modified: Some(SystemTime::UNIX_EPOCH + span),
            sizes: Some((12, 43)),
        };
        let comment = status.into_comment(b"taken in\nthe rain");
        assert_eq!(
            comment,
            b"taken in\nthe rain\nh5fs: mode=0755 mtime=1700000000.000000005 size=12 stored=43"
        );
        assert_eq!(Status::from_comment(&comment), Some(status));
        let early = Status { modified: Some(SystemTime::UNIX_EPOCH - span), ..Status::default() };
        assert_eq!(early.into_comment(&comment), b"taken in\nthe rain\nh5fs: mtime=-1700000000.000000005");
        assert_eq!(Status::from_comment(&early.into_comment(b"")), Some(early));
        assert_eq!(Status::from_comment(b"taken in the rain"), None);
        assert_eq!(Status::from_comment(b"h5fs: mtime=99999999999999999999.0 x"), Some(Status::default()));
    }
}

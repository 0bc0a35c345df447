//! The log: a line for each warning or error, to one sink and to the ring that `.h5fs/log` shows.

use std::collections::VecDeque;
use std::ffi::CString;
use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;

use h5fs_base::logging::one_line;

const KEPT_LINES: usize = 256;
const MAX_LINE: usize = 2000;
/// The kernel and most tools repeat a request that fails. Within this time that is one event.
const REPEAT: Duration = Duration::from_secs(5);

pub enum LogSink {
    Stderr,
    File(File),
    Syslog,
}

struct Line {
    at: Instant,
    time: String,
    text: String,
}

static RECENT: Mutex<VecDeque<Line>> = Mutex::new(VecDeque::new());

pub fn start(sink: LogSink, verbose: bool) {
    if log::set_boxed_logger(Box::new(sink)).is_ok() {
        log::set_max_level(if verbose { LevelFilter::Debug } else { LevelFilter::Warn });
    }
}

/// The latest warnings and errors.
pub fn recent() -> String {
    RECENT.lock().iter().map(|line| format!("{} {}\n", line.time, line.text)).collect()
}

impl Log for LogSink {
    fn enabled(&self, metadata: &Metadata) -> bool {
        // fuser warns of every request that a file system leaves to the kernel.
        // Other crates are never logged, as those for HTTP may quote a URL with its secrets.
        let target = metadata.target();
        target.starts_with("h5fs") || (target.starts_with("fuser") && log::max_level() >= LevelFilter::Debug)
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let level = record.level().as_str().to_lowercase().replace("warn", "warning");
        let mut text = one_line(&format!("{level}: {}", record.args()));
        // Keep the end of a long line, as that is where the cause is.
        if let Some((cut, _)) = text.char_indices().nth_back(MAX_LINE) {
            text = format!("{level}: ...{}", &text[cut..]);
        }
        let time = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
        if record.level() <= Level::Warn && record.target().starts_with("h5fs") {
            let mut recent = RECENT.lock();
            if recent.iter().any(|line| line.text == text && line.at.elapsed() < REPEAT) {
                return;
            }
            if recent.len() == KEPT_LINES {
                recent.pop_front();
            }
            recent.push_back(Line { at: Instant::now(), time: time.clone(), text: text.clone() });
        }
        // There is nowhere to report that the log cannot be written.
        let _ = match self {
            Self::Stderr => std::io::stderr().write_all(format!("h5fs: {text}\n").as_bytes()),
            Self::File(file) => (&*file).write_all(format!("{time} {text}\n").as_bytes()),
            Self::Syslog => {
                let priority =
                    if record.level() <= Level::Warn { libc::LOG_WARNING } else { libc::LOG_DEBUG };
                let text = CString::new(text).unwrap_or_default();
                // SAFETY: the format takes one C string.
                unsafe { libc::syslog(libc::LOG_DAEMON | priority, c"%s".as_ptr(), text.as_ptr()) };
                Ok(())
            }
        };
    }

    fn flush(&self) {}
}

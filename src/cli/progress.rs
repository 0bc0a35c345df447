//! The progress bar of long commands. It shows only on a terminal, and only once the work has taken a while.

use std::sync::Once;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use h5fs_base::logging::one_line;

/// Work that ends sooner shows no bar.
const DELAY: Duration = Duration::from_millis(500);
const WITH_TOTAL: &str = "{bar:24} {bytes}/{total_bytes}, {eta} left  {wide_msg}";
const WITHOUT_TOTAL: &str = "{spinner} {bytes}, {bytes_per_sec}  {wide_msg}";

/// Counts bytes, from any thread. Dropping it clears the bar.
pub struct Progress {
    bar: ProgressBar,
    /// When the bar appears, if ever.
    due: Option<Instant>,
    shown: Once,
}

impl Progress {
    pub fn new() -> Self {
        Self { bar: ProgressBar::hidden(), due: Some(Instant::now() + DELAY), shown: Once::new() }
    }

    pub fn hidden() -> Self {
        Self { bar: ProgressBar::hidden(), due: None, shown: Once::new() }
    }

    /// Starts counting from zero, towards `total` bytes if that is known.
    pub fn begin(&self, subject: &str, total: Option<u64>) {
        let style = ProgressStyle::with_template(if total.is_some() { WITH_TOTAL } else { WITHOUT_TOTAL });
        self.bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        self.bar.set_length(total.unwrap_or(0));
        self.name(subject);
        self.bar.reset();
    }

    /// Says what is being worked on now. Control characters in it are escaped.
    pub fn name(&self, subject: &str) {
        self.bar.set_message(one_line(subject));
    }

    pub fn advance(&self, bytes: u64) {
        if self.due.is_some_and(|due| due <= Instant::now()) {
            self.shown.call_once(|| self.bar.set_draw_target(ProgressDrawTarget::stderr()));
        }
        self.bar.inc(bytes);
    }

    /// Takes the bar off the screen while `print` runs.
    pub fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bar.suspend(print)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

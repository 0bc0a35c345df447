//! `h5fs diff`: its arguments, and what it prints.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow::{self, Break, Continue};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use clap::ValueHint;

use super::process::{self, Reaper};
use super::progress::Progress;
use super::report::{Exit, report};
use h5fs_base::error::{Error, Result};
use h5fs_core::diff::{self, Both, DiffListener, Difference, Options, Tolerance, Verdict, printable};
use h5fs_core::{Runtime, Settings};

/// The size of the cache, which holds the chunks that span several tiles.
const CACHE: u64 = 128 << 20;
const TROUBLE: u8 = 2;

#[derive(clap::Args)]
pub struct Arguments {
    /// List each differing value: its index, both values and their difference
    ///
    /// The values come in index order, as JSON, separated by tabs. A part of an element is named as in
    /// `[7].pos.v[2]`.
    #[arg(short, long)]
    report: bool,
    /// Print nothing but errors, and stop at the first difference
    #[arg(short, long)]
    quiet: bool,
    /// With -r, list at most COUNT values for each dataset and attribute
    #[arg(short = 'n', long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Ignore differences between numbers of up to DELTA
    #[arg(short, long, value_parser = limit, allow_negative_numbers = true)]
    delta: Option<f64>,
    /// Ignore differences of up to RELATIVE times the magnitude of the number in FILE1
    ///
    /// With -d too, a difference must exceed both.
    #[arg(short = 'p', long, value_parser = limit, allow_negative_numbers = true)]
    relative: Option<f64>,
    /// Leave out this object and all below it; may be repeated
    ///
    /// PATH is absolute, or counted from the compared objects. In folders it matches both a whole path and a
    /// path inside every file.
    #[arg(long, value_name = "PATH")]
    exclude_path: Vec<OsString>,
    /// The first HDF5 file, or a folder of files
    #[arg(value_hint = ValueHint::AnyPath)]
    file1: PathBuf,
    /// The second file or folder, which may be the same
    #[arg(value_hint = ValueHint::AnyPath)]
    file2: PathBuf,
    /// The object to compare in FILE1, or in each of its HDF5 files
    #[arg(default_value = "/")]
    object1: OsString,
    /// The object to compare in FILE2 [default: OBJECT1]
    object2: Option<OsString>,
}

fn limit(text: &str) -> std::result::Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
    number.ok_or("expected a number that is not negative, such as 0.01 or 1e-6")
}

pub fn run(arguments: Arguments, runtime: Settings) -> Exit {
    process::run_guarded(TROUBLE, || match compare(&arguments, runtime) {
        Ok(Verdict::Same) => 0,
        Ok(Verdict::Different) => 1,
        Ok(Verdict::Failed) => TROUBLE,
        Err(error) => {
            report(error);
            TROUBLE
        }
    })
}

fn compare(arguments: &Arguments, runtime: Settings) -> Result<Verdict> {
    let Arguments { file1, file2, object1, object2, quiet, .. } = arguments;
    let Reaper(runtime) = &Reaper(Runtime::new(Settings { cache: CACHE, ..runtime }));
    let paths = [file1.as_path(), file2];
    let objects = [object1, object2.as_ref().unwrap_or(object1)].map(|object| object.as_bytes());
    let names = paths.map(|path| printable(path.as_os_str().as_bytes()));
    let options = Options {
        tolerance: Tolerance { absolute: arguments.delta, relative: arguments.relative },
        excluded: arguments.exclude_path.iter().map(|path| path.as_bytes().to_vec()).collect(),
        most_listed: if arguments.report { arguments.count.unwrap_or(u64::MAX) } else { 0 },
        stop_at_first: *quiet,
    };
    let bar = if *quiet { Progress::hidden() } else { Progress::new() };
    let printer = Printer { files: names.each_ref().map(String::as_str), bar, output_error: OnceLock::new() };
    let verdict = diff::compare_paths(paths, objects, &options, runtime, &printer)?;
    match printer.output_error.into_inner() {
        Some(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::from(error).about("standard output"))
        }
        _ => Ok(verdict),
    }
}

struct Printer<'a> {
    files: Both<&'a str>,
    bar: Progress,
    output_error: OnceLock<io::Error>,
}

impl Printer<'_> {
    fn print(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> ControlFlow<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        let Err(error) = self.bar.suspend(|| write(&mut out).and_then(|()| out.flush())) else {
            return Continue(());
        };
        self.output_error.get_or_init(|| error);
        Break(())
    }
}

impl DiffListener for Printer<'_> {
    fn difference(&self, subject: &str, difference: &Difference) -> ControlFlow<()> {
        let files = self.files;
        self.print(|out| match difference {
            Difference::OnlyIn(side) => writeln!(out, "{subject}: only in {}", files[*side]),
            Difference::Unlike([first, second]) => {
                writeln!(out, "{subject}: {first} in {}, but {second} in {}", files[0], files[1])
            }
            Difference::Values(1) => writeln!(out, "{subject}: 1 difference"),
            Difference::Values(count) => writeln!(out, "{subject}: {count} differences"),
        })
    }

    fn rows(&self, rows: &mut dyn Iterator<Item = &str>) -> ControlFlow<()> {
        self.print(|out| Iterator::try_for_each(&mut &mut *rows, |row| writeln!(out, "  {row}")))
    }

    fn failure(&self, error: &Error) {
        self.bar.suspend(|| report(error));
    }

    fn begin(&self, subject: &str, bytes: u64) {
        self.bar.begin(subject, Some(bytes));
    }

    fn advance(&self, bytes: u64) {
        self.bar.advance(bytes);
    }
}

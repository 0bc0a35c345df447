//! `h5fs repack`: its arguments, and what it prints.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::ValueHint;
use indicatif::HumanBytes;

use super::options::{Options, Words};
use super::progress::Progress;
use super::report::{Exit, exit, report, usage};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::logging::one_line;
use h5fs_base::model::Dangling;
use h5fs_core::Settings;
use h5fs_core::repack::{self, Overrides, RepackListener, RepackRequest, Sizes};
use h5fs_store::source::{absolute, remote};

#[derive(clap::Args)]
pub struct Arguments {
    /// Filters for the datasets, as in shuffle+gzip:4, or none [default: each keeps its own]
    #[arg(long, value_name = "SPEC")]
    filters: Option<String>,
    /// The shape of one dataset's chunks; may be repeated
    #[arg(long, value_name = "PATH=A,B,C")]
    chunks: Vec<OsString>,
    /// Overwrite OUT if it exists
    #[arg(long, requires = "out")]
    replace: bool,
    /// Leave out objects that no link leads to, and make references to them null
    #[arg(long)]
    null_dangling: bool,
    #[command(flatten)]
    options: Words,
    /// The HDF5 file, or with OUT any member of a set of files
    #[arg(value_hint = ValueHint::FilePath)]
    file: PathBuf,
    /// Where to write the copy [default: in place of FILE]
    #[arg(value_hint = ValueHint::FilePath)]
    out: Option<PathBuf>,
}

pub fn run(arguments: &Arguments, runtime: Settings) -> Exit {
    let options = arguments.options.parse(runtime)?;
    options.start_verbose_log()?;
    let request = request(arguments, options).map_err(usage)?;
    let file = &arguments.file;
    let reporter = Reporter { file, progress: Progress::new() };
    reporter.progress.begin("", None);
    let outcome = repack::run(&request, &reporter);
    drop(reporter);
    let sizes = outcome.map_err(|error| error.about(file.display()))?;
    summarise(arguments.out.as_ref().unwrap_or(file), &sizes);
    exit(true)
}

fn request(arguments: &Arguments, Options { vfs: options, runtime, .. }: Options) -> Result<RepackRequest> {
    if options.open.root != b"/" || options.open.policy.salvage {
        return Err(Error::invalid("repack copies a whole, sound file; leave out -o root= and -o salvage"));
    }
    if remote::is_url(arguments.out.as_ref().unwrap_or(&arguments.file)) {
        return Err(Error::invalid("object storage can only be read; give a local file as OUT"));
    }
    let filters = arguments.filters.as_deref().map(str::parse).transpose();
    let filters = filters.map_err(|error: Error| error.about("--filters"))?;
    let parse = |text: &OsString| {
        chunks(text.as_bytes()).map_err(|error| error.about(format_args!("--chunks {}", text.display())))
    };
    let absolute = |path: &Path| absolute(path).map_err(|error| error.about(path.display()));
    Ok(RepackRequest {
        source: options.open.source(absolute(&arguments.file)?, options.access),
        out: arguments.out.as_deref().map(absolute).transpose()?,
        replaces_out: arguments.replace,
        overrides: Overrides {
            filters: filters.or((!options.filters.is_empty()).then_some(options.filters)),
            chunks: arguments.chunks.iter().map(parse).collect::<Result<_>>()?,
        },
        dangling: if arguments.null_dangling { Dangling::MakeNull } else { Dangling::CopyTarget },
        runtime,
    })
}

/// The lengths may also be written as h5repack takes them, `1x64x64`, or as Python prints them, `(1, 64, 64)`.
fn chunks(text: &[u8]) -> Result<(Vec<u8>, Vec<u64>)> {
    let expected =
        || Error::invalid("expected a dataset's path and lengths of at least 1, as in entry/data=1,512,512");
    let equals = memchr::memrchr(b'=', text).ok_or_else(expected)?;
    let lengths = lossy(&text[equals + 1..]);
    let lengths = lengths.trim_matches([' ', '(', ')', '[', ']']).trim_end_matches(',').split([',', 'x']);
    let shape = lengths
        .map(|length| length.trim().parse().ok().filter(|&length: &u64| length > 0))
        .collect::<Option<_>>();
    Ok((text[..equals].to_vec(), shape.ok_or_else(expected)?))
}

/// Only for a person: a script can look at the file.
fn summarise(copy: &Path, Sizes { before, after }: &Sizes) {
    if io::stderr().is_terminal() {
        let before = before.map_or(String::new(), |before| format!(", from {}", HumanBytes(before)));
        let _ =
            writeln!(io::stderr(), "{}: {}{before}", one_line(&copy.to_string_lossy()), HumanBytes(*after));
    }
}

struct Reporter<'a> {
    file: &'a Path,
    progress: Progress,
}

impl RepackListener for Reporter<'_> {
    fn begin(&self, bytes: u64) {
        self.progress.begin("", Some(bytes));
    }

    fn reached(&self, path: &str) {
        self.progress.name(path);
        self.progress.advance(0);
    }

    fn advance(&self, bytes: u64) {
        self.progress.advance(bytes);
    }

    fn warn(&self, text: &str) {
        self.progress.suspend(|| report(format!("warning: {}: {text}", self.file.display())));
    }
}

//! `h5fs import`.

mod arguments;
mod destination;
mod privacy;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::options::Options;
use super::process::{Interruption, Reaper};
use super::progress::Progress;
use super::report::{Exit, exit, report, usage};
pub use arguments::Arguments;
use destination::Destination;
use h5fs_core::import::{self, Context, Input, Report};
use h5fs_core::importing::{self, Request};
use h5fs_core::location::Location;
use h5fs_core::{Error, Result, Runtime, Settings};
use h5fs_store::source::{absolute, remote};

impl Report for Progress {
    fn begin(&self, subject: &str, bytes: u64) {
        Progress::begin(self, subject, Some(bytes));
    }

    fn advance(&self, bytes: u64) {
        Progress::advance(self, bytes);
    }

    fn note(&self, text: &str) {
        self.suspend(|| report(format!("note: {text}")));
    }
}

pub fn run(arguments: Arguments, runtime: Settings) -> Exit {
    let options = arguments.words.parse(runtime)?;
    options.start_verbose_log()?;
    if arguments.paths.len() < 2 {
        return Err(usage(Error::invalid(
            "name what to import and where to, as in: table.csv data.h5/table",
        )));
    }
    // A reader that panics on a damaged file is reported as an error, in one line.
    std::panic::set_hook(Box::new(|_| ()));
    let mut interruption = None;
    let outcome = import(&arguments, &options, &mut interruption);
    // A signal that came too late to stop the commit is ignored.
    interruption.filter(|_| outcome.is_err()).into_iter().for_each(Interruption::pass_on);
    outcome?;
    exit(true)
}

fn import(
    arguments: &Arguments,
    Options { vfs: options, runtime, .. }: &Options,
    interruption: &mut Option<Interruption>,
) -> Result<()> {
    let Some((target, sources)) = arguments.paths.split_last() else { return Ok(()) };
    let Location { source: file, mut inside, .. } = Location::split(target.as_os_str());
    if target.as_os_str().as_bytes().ends_with(b"/") && inside.is_empty() {
        inside.push(b'/');
    }
    let about = |error: Error| error.about(file.display());
    let path = absolute(&file).map_err(about)?;
    remote::refuse_writing(&path).map_err(about)?;
    let (progress, reading) = (Progress::new(), arguments.reading());
    let context =
        Context { options: &reading, report: &progress, threads: runtime.threads, destination: &path };
    let open = |source: &_| open_input(source, arguments.format.as_deref(), &context);
    let inputs = sources.iter().map(|source| open(source.as_path())).collect::<Result<Vec<_>>>()?;
    let destination =
        Destination::prepare(&path, privacy::access_of(sources), runtime.locking).map_err(about)?;
    let token = &interruption.insert(Interruption::watch()?).token;
    let Reaper(runtime) = &Reaper(Runtime::new(runtime.clone()));
    let request = Request {
        inputs: &inputs,
        context: Context { destination: destination.draft().unwrap_or(&path), ..context },
        is_new: destination.draft().is_some(),
        name: &file,
        inside: &inside,
        existing: arguments.existing(),
        token,
    };
    importing::run(&request, options, runtime)?;
    destination.publish().map_err(about)
}

/// `-` is standard input. A file that the user names must have an importer, as storing its bare bytes is
/// unlikely to be what they want.
fn open_input(path: &Path, format: Option<&str>, context: &Context) -> Result<Input> {
    let about_path = |error| Error::from(error).about(path.display());
    let is_stdin = path == OsStr::new("-");
    let kind = if is_stdin { None } else { Some(path.metadata().map_err(about_path)?.file_type()) };
    if kind.is_some_and(|kind| kind.is_dir()) {
        return Input::at(path);
    }
    if format.is_none() && import::stem(path.file_name().unwrap_or_default().as_bytes()).is_none() {
        let suffixes: Vec<_> = import::suffixes().collect();
        return Err(Error::invalid(format!(
            "{}: its suffix is none of {}; give its --format, or --format plain to store its bytes",
            path.display(),
            suffixes.join(", ")
        )));
    }
    let mut input = match kind {
        Some(kind) if kind.is_file() => Input::at(path)?,
        Some(_) => Input::gathered(
            path.as_os_str().as_bytes(),
            &mut std::fs::File::open(path).map_err(about_path)?,
            context,
        )?,
        None => Input::gathered(b"stdin", &mut std::io::stdin(), context)?,
    };
    input.format = format.map(Into::into);
    Ok(input)
}

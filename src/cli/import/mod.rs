//! `h5fs import`.

mod arguments;
mod destination;
mod privacy;

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use super::location::{self, Location};
use super::options::Options;
use super::process::{Interruption, Reaper};
use super::progress::Progress;
use super::{USAGE, fail, finish};
pub use arguments::Arguments;
use destination::Destination;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::logging::one_line;
use h5fs_core::array::Engine;
use h5fs_core::edit::{self, Editor, Importing};
use h5fs_core::import::{self, Context, Input, Report};
use h5fs_core::tree::{Item, Role, Root, Scope, Style};
use h5fs_core::volume::{Access, Settings, Volume};
use h5fs_core::{runtime, vfs, view};
use h5fs_store::source::remote;

impl Report for Progress {
    fn begin(&self, subject: &str, bytes: u64) {
        Progress::begin(self, subject, Some(bytes));
    }

    fn advance(&self, bytes: u64) {
        Progress::advance(self, bytes);
    }

    fn note(&self, text: &str) {
        let _ = self.suspend(|| writeln!(std::io::stderr(), "h5fs: note: {}", one_line(text)));
    }
}

pub fn run(arguments: Arguments, runtime: runtime::Settings) -> ExitCode {
    let options = match arguments.words.parse(runtime) {
        Ok(options) => options,
        Err(error) => return fail(&error, USAGE),
    };
    if arguments.paths.len() < 2 {
        return fail(
            &Error::invalid("name what to import and where to, as in: table.csv data.h5/table"),
            USAGE,
        );
    }
    // A reader that panics on a damaged file is reported as an error, in one line.
    std::panic::set_hook(Box::new(|_| ()));
    let mut interruption = None;
    let outcome = import(&arguments, &options, &mut interruption);
    // A signal that came too late to stop the commit is passed over.
    interruption.filter(|_| outcome.is_err()).into_iter().for_each(Interruption::pass_on);
    finish(outcome)
}

fn import(
    arguments: &Arguments,
    Options { vfs: options, runtime, .. }: &Options,
    interruption: &mut Option<Interruption>,
) -> Result<()> {
    let Some((target, sources)) = arguments.paths.split_last() else { return Ok(()) };
    let Location { source: file, mut inside } = Location::split(target.as_os_str());
    if target.as_os_str().as_bytes().ends_with(b"/") && inside.is_empty() {
        inside.push(b'/');
    }
    let path = location::absolute(&file)?;
    remote::refuse_writing(&path).map_err(|error| error.about(file.display()))?;
    let (progress, reading) = (Progress::new(), arguments.reading());
    let context =
        Context { options: &reading, report: &progress, threads: runtime.threads, destination: &path };
    let open = |source: &_| open_input(source, arguments.format.as_deref(), &context);
    let inputs = sources.iter().map(|source| open(source.as_path())).collect::<Result<Vec<_>>>()?;
    let destination = Destination::prepare(&path, privacy::access_of(sources), runtime.locking)
        .map_err(|error| error.about(file.display()))?;
    let token = interruption.insert(Interruption::watch()?).token();
    let Reaper(runtime) = &Reaper::new(runtime.clone());
    let open_volume = || {
        let settings = Settings {
            path: destination.create(runtime)?.into(),
            access: Access::Write,
            ..options.source.clone()
        };
        Volume::open(settings, runtime).map(Arc::new)
    };
    let volume = open_volume().map_err(|error| error.about(file.display()))?;
    let context = Context { destination: volume.path(), ..context };
    let stored = store(&volume, options, runtime.engine(), |editor| {
        let Role::Group(root) = Root::new(volume.clone()).role(editor.scope)? else {
            return Err(Error::quiet(ErrorKind::NotADirectory));
        };
        token.run(|| {
            Importing { editor, context, existing: arguments.existing() }.run(root, &inside, &inputs)?;
            reading.check_used().and_then(|()| h5fs_base::cancel::check())
        })
    });
    // After a failure too, as libhdf5 may write when it closes the file, and that has to be taken back.
    let closed = volume.close().into_iter().next().map_or(Ok(()), Err);
    stored.and(closed).map_err(|error| match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => error.about(file.display()),
        _ => error,
    })?;
    destination.publish().map_err(|error| error.about(file.display()))
}

/// Runs `work` as one commit.
fn store(
    volume: &Volume,
    options: &vfs::Options,
    engine: &Arc<Engine>,
    work: impl FnOnce(&Editor) -> Result<()>,
) -> Result<()> {
    let transaction = volume.begin("the import".into())?;
    transaction.make_durable()?;
    let style = Style {
        views: view::Context { engine: engine.clone(), order: options.order },
        root: options.root.clone(),
        list: options.list.clone(),
        is_writable: true,
        derivations: Arc::default(),
        versions: None,
    };
    work(&Editor {
        transaction: &transaction,
        scope: Scope { style: &style, snapshot: Some(&transaction) },
        options: &edit::Options { filters: options.filters.clone() },
        notes: &Default::default(),
        mounted_at: &|| None,
        drop_cached: &|| (),
        being_read: &Vec::new,
    })?;
    transaction.finish().map(drop)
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

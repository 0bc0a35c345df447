//! The names of `.index`: its slices, its fields and its formats.

use std::sync::Arc;

use super::table::{self, IndexRecords};
use super::{Overview, gather};
use crate::array::InMemory;
use crate::conventions::{self, Shared};
use crate::tree::base_dir::BaseDir;
use crate::tree::listing::Names;
use crate::tree::recipe::Step;
use crate::tree::view_names::{Suffix, readings};
use crate::tree::{Directory, Entry, File, Listing, Provenance, Scope};
use crate::view::{self, Content, Format};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::Elements;

/// More rows than an overview has memory for.
const MAX_ROWS: u64 = 1 << 24;

struct Rendered(Vec<Step>, Format);

struct Fields(Vec<Step>);

pub fn find(scope: Scope, dir: &BaseDir, ending: &[u8]) -> Result<Option<Entry>> {
    view_of(scope, dir, Vec::new(), ending)
}

/// What an ending such as `@:10.csv` makes of the part of the index that `steps` select.
fn view_of(scope: Scope, dir: &BaseDir, mut steps: Vec<Step>, ending: &[u8]) -> Result<Option<Entry>> {
    let (stem, suffix) = Suffix::split(ending);
    let Some((_, words)) = readings(stem).find(|(base, _)| base.is_empty()) else { return Ok(None) };
    steps.extend(words.iter().filter_map(Step::of));
    let format = match suffix {
        None => Format::Raw,
        Some(Suffix::Format(format)) => format,
        Some(Suffix::Fields) => {
            let has_fields = view::field_names(&*select(scope, empty_table(), &steps)?).is_some();
            return Ok(has_fields.then(|| Entry::directory(Overview(dir.clone(), Fields(steps)))));
        }
        Some(_) => return Ok(None),
    };
    steps.extend(format.wants_table().then_some(Step::Table));
    format.check(&*select(scope, empty_table(), &steps)?)?;
    Ok(Some(Entry::file(Overview(dir.clone(), Rendered(steps, format)))))
}

/// An empty table of the index's type, which is never read. A lookup checks names against it, as making the
/// index would be slow. So a row past the end is found only by `stat` or `open`.
fn empty_table() -> InMemory {
    InMemory { datatype: table::datatype(), shape: vec![MAX_ROWS], elements: Elements::default() }
}

fn select(scope: Scope, index: InMemory, steps: &[Step]) -> Result<Shared> {
    let mut name: &[u8] = b"value";
    steps.iter().try_fold(Arc::new(index) as Shared, |array, step| match step {
        Step::Slice(text) => view::slice(array, text),
        Step::Frame(number) => view::frame(array, *number),
        Step::Field(field) => {
            name = field;
            view::field(array, field)
        }
        Step::Table if conventions::is_table(&*array) => Ok(array),
        Step::Table => conventions::long_form(&[], vec![(name.to_vec(), array)], &scope.style.views.engine),
    })
}

impl File for Overview<Rendered> {
    fn open(&self, scope: Scope) -> Result<Arc<dyn Content>> {
        Ok(self.export(scope)?.0)
    }

    fn export(&self, scope: Scope) -> Result<(Arc<dyn Content>, Provenance)> {
        let Self(dir, Rendered(steps, format)) = self;
        let (sinks, provenance) = gather(scope, dir, None)?;
        Ok((format.render(select(scope, IndexRecords::join(sinks), steps)?, &scope.style.views)?, provenance))
    }
}

fn column_names() -> Vec<Vec<u8>> {
    view::field_names(&empty_table()).unwrap_or_default()
}

impl Directory for Overview<Fields> {
    fn lookup(&self, scope: Scope, name: &[u8]) -> Result<Entry> {
        let Self(dir, Fields(steps)) = self;
        let absent = || Error::not_found();
        let column = column_names().into_iter().find(|column| name.starts_with(column)).ok_or_else(absent)?;
        let ending = &name[column.len()..];
        let steps = [&steps[..], &[Step::Field(column)]].concat();
        view_of(scope, dir, steps, ending)?.ok_or_else(absent)
    }

    fn list(self: Arc<Self>, _: Scope) -> Result<Box<dyn Listing>> {
        Ok(Names::of(self, column_names()))
    }
}

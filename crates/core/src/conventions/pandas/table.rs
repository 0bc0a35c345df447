//! The `table` format: one dataset of records, with a member for the index, each block and each data column.

use std::sync::Arc;

use super::blocks::RowBlock;
use super::periods::Frequency;
use super::strings::strings;
use super::types::{missing_in_index, periods, typed};
use super::{Frame, arrange, attribute, is_true, labels_of, name_of, unsupported, word};
use crate::array::InMemory;
use crate::conventions::coded::categorical;
use crate::conventions::pickle::{Pickle, PyValue};
use crate::conventions::{Object, Shared, is_table};
use crate::view;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::{Class, Datatype, Elements};

struct Records<'a> {
    group: Object<'a>,
    dataset: Object<'a>,
    stored: Shared,
    rows: Arc<RowBlock>,
    /// A dict for each member, with its time zone and the like.
    info: Pickle,
}

pub fn frame(group: &Object) -> Result<Frame> {
    let records = Records::open(group)?;
    let axes = attribute(group, "non_index_axes")?;
    let order = match *list(&axes, axes.root, "non_index_axes")? {
        [axis] => match *list(&axes, axis, "non_index_axes")? {
            [PyValue::Integer(1), labels] => labels_of(&axes, list(&axes, labels, "non_index_axes")?)?,
            _ => return Err(unsupported("a table whose records are the frame's columns")),
        },
        _ => return Err(unsupported("a table that does not have two axes")),
    };
    let mut columns = Vec::new();
    let members = attribute(group, "values_cols")?;
    for member in labels_of(&members, list(&members, members.root, "values_cols")?)? {
        let name = lossy(&member.name);
        let kind = attribute(&records.dataset, format!("{name}_kind"))?;
        let labels = labels_of(&kind, list(&kind, kind.root, &format!("{name}_kind"))?)?;
        let values = records.values(&name).and_then(|values| records.with_categories(&name, values));
        let values = values.map_err(|error| error.about(&name))?;
        if labels.len() != values.len() {
            return Err(Error::io(format!("{name} has {} columns and {} names", values.len(), labels.len())));
        }
        columns.extend(labels.into_iter().zip(values));
    }
    let mut columns = arrange(order, columns)?;
    // An index of several levels is stored as columns, beside a count of the rows.
    let levels = attribute(group, "levels")?;
    let mut index = Vec::new();
    for level in labels_of(&levels, levels.items(levels.root).unwrap_or_default())? {
        let at = columns.iter().position(|(name, _)| *name == level.name);
        let at =
            at.ok_or_else(|| Error::io(format!("the index's level {} is missing", lossy(&level.name))))?;
        index.push((Some(level.name), columns.remove(at).1));
    }
    if index.is_empty() {
        index.push((name_of(&records.info, records.detail("index", "index_name"))?, records.index()?));
    }
    Ok(Frame { index, columns })
}

/// The dataset `table`, with its members where they are and each decoded.
pub fn records(group: &Object) -> Result<Shared> {
    let records = Records::open(group)?;
    let mut members = Vec::new();
    for member in view::field_names(&*records.stored).unwrap_or_default() {
        let values = match &*lossy(&member) {
            "index" => records.index()?,
            name => {
                let stored = vec![view::field(records.stored.clone(), &member)?];
                records.with_categories(name, records.with_type(name, stored)?)?.remove(0)
            }
        };
        members.push((member, values));
    }
    group.table(members)
}

fn list<'a>(pickle: &'a Pickle, value: PyValue, name: &str) -> Result<&'a [PyValue]> {
    pickle.items(value).ok_or_else(|| {
        let cause = pickle.plain(value).err();
        cause.unwrap_or_else(|| Error::io("it is not a pickled list")).about(format_args!("attribute {name}"))
    })
}

impl<'a> Records<'a> {
    fn open(group: &Object<'a>) -> Result<Self> {
        let dataset = group.require("table")?;
        let stored = dataset.array()?;
        if !is_table(&*stored) || stored.datatype().is_variable() {
            return Err(Error::io("the dataset `table` does not hold records of a fixed size"));
        }
        let info = attribute(group, "info")?;
        if info.text(info.root).is_some() {
            return Err(Error::io("the attribute info is a damaged pickle"));
        }
        let rows = RowBlock::new(&stored, None, group.reader.engine);
        Ok(Self { group: group.clone(), dataset, stored, rows, info })
    }

    fn detail(&self, member: &str, key: &str) -> PyValue {
        self.info.get(self.info.get(self.info.root, member), key)
    }

    /// A member's columns, of which there is at least one, as they are stored.
    fn columns(&self, name: &str) -> Result<Vec<Shared>> {
        let member = match &self.stored.datatype().class {
            Class::Compound(members) => members.iter().find(|member| member.name == name.as_bytes()),
            _ => None,
        };
        let member = member.ok_or_else(|| Error::io(format!("the records lack the member {name}")))?;
        let base = member.datatype.unfolded().1;
        if member.datatype.size / base.size > 1 << 20 {
            return Err(unsupported("a block of more than a million columns"));
        }
        let offsets = (member.offset..member.offset + member.datatype.size).step_by(base.size);
        Ok(offsets.map(|offset| self.rows.column(offset, base)).collect())
    }

    fn index(&self) -> Result<Shared> {
        let stored = self.columns("index")?.remove(0);
        let kind = word(&self.dataset, "index_kind")?.unwrap_or_default();
        let index = match (&kind[..], self.detail("index", "freq")) {
            (b"string", _) => {
                strings(stored, &self.group, missing_in_index(&self.dataset, "index_nan_rep")?)?
            }
            (b"integer", freq) if freq != PyValue::None => {
                periods(stored, Frequency::pickled(&self.info, freq)?, 0)?
            }
            _ => typed(stored, &kind, self.info.zone(self.detail("index", "tz"))?)?,
        };
        Ok(self.with_categories("index", vec![index])?.remove(0))
    }

    fn values(&self, name: &str) -> Result<Vec<Shared>> {
        self.with_type(name, self.columns(name)?)
    }

    fn with_type(&self, name: &str, columns: Vec<Shared>) -> Result<Vec<Shared>> {
        let dtype = word(&self.dataset, format!("{name}_dtype"))?.unwrap_or_default();
        let zone = self.info.zone(self.detail(name, "tz"))?;
        let missing = self.missing(name)?;
        let decode = |column: Shared| match column.datatype().class {
            Class::Text { .. } => strings(column, &self.group, missing.clone()),
            _ => typed(column, &dtype, zone.clone()),
        };
        columns.into_iter().map(decode).collect()
    }

    /// The text that marks a missing string. Newer versions of pandas choose one for each member that needs it.
    fn missing(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let is_marked = |marker| attribute(&self.group, marker).map(|it| is_true(it.root));
        let levels = attribute(&self.group, "levels")?;
        let mut names = levels.items(levels.root).unwrap_or_default().iter().map(|&level| levels.text(level));
        let is_level = names.any(|level| level == Some(name.as_bytes()));
        if is_marked("data_col_nan_rep")? || (is_level && is_marked("mi_level_nan_rep")?) {
            return word(&self.dataset, format!("{name}_nan_rep"));
        }
        Ok(word(&self.group, "nan_rep")?.or(Some(b"nan".into())))
    }

    /// Categories are a series of their own, which pandas leaves out if it is empty.
    fn with_categories(&self, name: &str, columns: Vec<Shared>) -> Result<Vec<Shared>> {
        if word(&self.dataset, format!("{name}_meta"))?.as_deref() != Some(b"category") {
            return Ok(columns);
        }
        let categories: Shared = match self.group.get(format!("meta/{name}/meta"))? {
            Some(series) => Self::open(&series)?.values("values")?.remove(0),
            None => InMemory::shared(Datatype::VAR_TEXT, &[0], Elements::default()),
        };
        let is_ordered = is_true(self.detail(name, "ordered"));
        columns.into_iter().map(|codes| categorical(codes, &categories, is_ordered)).collect()
    }
}

//! A group that follows no convention is a table if all its datasets of one axis have one length. A dataset with
//! more axes is a column of arrays if its first has that length.

use super::{Object, Shared, in_column, leads_nowhere, scales};
use crate::array::is_plain;
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result};

/// Each member is opened to learn its shape.
const MAX_MEMBERS: usize = 1 << 16;

struct Column {
    is_scale: bool,
    is_plain: bool,
    name: Vec<u8>,
    values: Shared,
}

impl Column {
    fn is_vector(&self) -> bool {
        !self.is_plain && self.values.shape().len() == 1
    }
}

/// `None` for a link that names nothing. One whose file cannot be reached may be a column, and so is an error.
fn member<'a>(group: &Object<'a>, name: &[u8]) -> Result<Option<Object<'a>>> {
    let (member, snapshot) = (group.get(name)?, group.reader.snapshot);
    if member.is_none()
        && let Some(link) = snapshot.link(group.id(), name)?
        && !leads_nowhere(snapshot, &group.found, &link)
    {
        snapshot.follow(&group.found, &link).map_err(|error| in_column(name, error))?;
    }
    Ok(member)
}

/// A dimension scale comes first, as it is the index. The others follow by name.
pub fn table(group: &Object) -> Result<Shared> {
    let no_table = |reason: &str| Error::unsupported(format!("the group is no array or table: {reason}"));
    let names = group.names()?;
    if names.len() > MAX_MEMBERS {
        return Err(no_table(&format!("it has more than {MAX_MEMBERS} members")));
    }
    let mut columns = Vec::new();
    for name in names {
        cancel::check()?;
        let Some(member) = member(group, &name)?.filter(Object::is_dataset) else { continue };
        let dataset = group.reader.snapshot.dataset(member.id())?;
        // A null dataspace has no axis.
        if dataset.space().is_none_or(|space| space.shape.is_empty()) {
            continue;
        }
        let is_scale = scales::is_scale(&member)?;
        if is_scale && scales::is_only_a_dimension(&member)? {
            continue;
        }
        let values = member.values().map_err(|error| in_column(&name, error))?;
        // An array of characters has one axis more than its strings do. Empty cells hold nothing to show.
        if values.shape().split_first().is_some_and(|(_, cell)| !cell.contains(&0)) {
            columns.push(Column { is_scale, is_plain: is_plain(&dataset), name, values });
        }
    }
    // The datasets of one axis say how long the table is or, without any, all the others do. Plain files do not count.
    let has_vectors = columns.iter().any(Column::is_vector);
    let sets_length = |column: &Column| if has_vectors { column.is_vector() } else { !column.is_plain };
    let rows = columns.iter().find(|column| sets_length(column)).map(|column| column.values.shape()[0]);
    let rows = rows.ok_or_else(|| no_table("it has no datasets with an axis"))?;
    columns.retain(|column| sets_length(column) || column.values.shape()[0] == rows);
    columns.sort_by_key(|column| !column.is_scale);
    let columns = columns.into_iter().map(|column| (column.name, column.values)).collect();
    // Nothing has claimed that the group is a table, so unequal lengths are unsupported rather than damage.
    group.table(columns).map_err(|error| no_table(&error.to_string()))
}

//! A group that follows no convention is a table if all its datasets of one axis have one length.

use std::sync::Arc;

use super::{Object, Shared, scales};
use crate::array::{Table, is_plain};
use crate::cancel;
use crate::error::{Error, Result};

/// Each member is opened to learn its shape.
const MOST_MEMBERS: usize = 1 << 16;

/// A dimension scale comes first, as it is the index. The others follow by name.
pub fn table(group: &Object) -> Result<Shared> {
    let no_table =
        |reason: &str| Error::new(libc::ENOENT, format!("the group is no array or table: {reason}"));
    let names = group.names()?;
    if names.len() > MOST_MEMBERS {
        return Err(no_table(&format!("it has more than {MOST_MEMBERS} members")));
    }
    let mut columns = Vec::new();
    for name in names {
        cancel::check()?;
        let Some(member) = group.get(&name)?.filter(Object::is_dataset) else { continue };
        let dataset = group.reader.snapshot.dataset(member.id())?;
        // A null dataspace has no axis. An array of characters has one more than its strings do.
        let rank = dataset.space().map_or(0, |space| space.shape.len());
        if !(1..=2).contains(&rank) || is_plain(&dataset) {
            continue;
        }
        let is_scale = member.text("CLASS")?.is_some_and(|class| class == b"DIMENSION_SCALE");
        if is_scale && scales::is_only_a_dimension(&member)? {
            continue;
        }
        let values = member.decoded()?;
        if values.shape().len() == 1 {
            columns.push((is_scale, name, values));
        }
    }
    if columns.is_empty() {
        return Err(no_table("it has no datasets of one axis"));
    }
    columns.sort_by_key(|(is_scale, ..)| !is_scale);
    let columns = columns.into_iter().map(|(_, name, values)| (name, values)).collect();
    // ENOENT rather than EIO: nothing has claimed that the group is a table, so unequal lengths are no
    // damage.
    Ok(Arc::new(Table::new(columns, group.reader.engine).map_err(|error| no_table(&error.to_string()))?))
}

//! Whether two references have the same target.

use serde_json::Value;

use super::Both;
use h5fs_base::error::lossy;

/// `references` are as JSON describes them. Targets match if they have one path, counted either from the
/// roots or from the objects at `starts`, so that a group is the same as its copy.
pub fn same_target(references: Both<&[u8]>, starts: &Both<Vec<u8>>) -> bool {
    let from_start = |side: usize| {
        let mut reference: Value = serde_json::from_slice(references[side]).ok()?;
        let path = if reference.is_object() { reference.get_mut("path")? } else { &mut reference };
        let rest = path.as_str()?.trim_end_matches('/').strip_prefix(&*lossy(&starts[side]))?;
        *path = (rest.is_empty() || rest.starts_with('/')).then_some(rest)?.into();
        Some(reference)
    };
    references[0] == references[1] || from_start(0).is_some_and(|first| Some(first) == from_start(1))
}

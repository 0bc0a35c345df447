//! The root's `zarr.json`, which repeats the metadata of all below it so that a reader opens one file.

use std::collections::{HashSet, VecDeque};

use super::group::ZarrGroup;
use super::{JsonObject, ZarrNode, array};
use crate::conventions::ObjReader;
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result};

const MAX_SIZE: usize = 256 << 20;
/// The most members of groups that are reached by a second path. Such links can multiply a small file's names
/// without end.
const MAX_REPEATED: usize = 20_000;

/// `None` past a limit, and readers then open each member's own file.
pub fn all_below(
    reader: &ObjReader,
    root: &ZarrGroup,
    omission: &mut Option<Error>,
) -> Result<Option<Vec<u8>>> {
    let refuse = |cause: String| {
        log::warn!("{}: .zarr has no consolidated metadata, as {cause}", root.found.path_text());
        Ok(None)
    };
    let mut all = JsonObject::new();
    let mut seen = HashSet::new();
    let mut repeated = 0;
    // zarr-python needs the members of a group to follow each other, so this goes level by level.
    let mut pending = VecDeque::from([(String::new(), root.members(reader)?, false)]);
    while let Some((prefix, members, is_repeated)) = pending.pop_front() {
        repeated += if is_repeated { members.nodes.len() } else { 0 };
        if repeated > MAX_REPEATED {
            return refuse(format!("links repeat more than {MAX_REPEATED} objects"));
        }
        for (name, member) in &members.nodes {
            cancel::check()?;
            let path = format!("{prefix}{name}");
            let json = member.clone().and_then(|node| match node {
                ZarrNode::Array(array) => array.metadata(reader, omission).map(Some),
                ZarrNode::Group(group) => {
                    // Without an empty list of its own, zarr-python would not know an empty group to be so.
                    let json = group.metadata(reader, Some(b"{}"), omission)?;
                    let is_repeated = !seen.insert(group.found.object.id);
                    pending.push_back((format!("{path}/"), group.members(reader)?, is_repeated));
                    Ok(Some(json))
                }
                _ => Ok(None),
            });
            match json {
                Ok(json) => json.iter().for_each(|json| all.add_text(&path, json)),
                Err(error) if cancel::caused(&error) => return Err(error),
                Err(error) => {
                    all.add_text(&path, &array::unreadable(&error));
                    omission.get_or_insert_with(|| error.about(&path));
                }
            }
            if all.len() > MAX_SIZE {
                return refuse(format!("it would pass {} MiB", MAX_SIZE >> 20));
            }
        }
    }
    Ok(Some(all.finish()))
}

//! Telling a link that names nothing from one whose data cannot be reached.

use crate::volume::{Found, Snapshot, components};
use h5fs_base::model::{Kind, Link, LinkTarget};

/// A chain of this many soft links is a loop.
const MAX_HOPS: usize = 16;

/// For a link that cannot be followed: whether it ends within its own file, at a name that does not exist or in a
/// loop. Nothing is lost with such a link. Any other leads to another file, or through damage.
pub fn leads_nowhere(snapshot: &Snapshot, group: &Found, link: &Link) -> bool {
    let (mut at, mut link) = (group.clone(), link.clone());
    'hops: for _ in 0..MAX_HOPS {
        let LinkTarget::Soft(path) = link.target else { return false };
        if path.starts_with(b"/") {
            let Ok(root) = snapshot.resolve(&at, b"/") else { return false };
            at = root;
        }
        for name in components(&path) {
            let is_group = at.object.kind == Kind::Group;
            link = match if is_group { snapshot.link(at.object.id, name) } else { Ok(None) } {
                Ok(Some(link)) => link,
                found => return found.is_ok(),
            };
            match snapshot.follow(&at, &link) {
                Ok(next) => at = next,
                Err(_) => continue 'hops,
            }
        }
        return false;
    }
    true
}

//! The directory that represents an HDF5 file: its root group, or the group that `root=` names.

use std::sync::Arc;
use std::time::SystemTime;

use super::{Details, Directory, Entry, EntryOps, Group, Listing, Role, Scope, group_path};
use crate::volume::{Version, Volume};
use h5fs_base::error::Result;
use h5fs_base::sync::Mutex;

pub struct Root {
    volume: Arc<Volume>,
    group: Mutex<Option<(Version, Arc<Group>)>>,
}

impl Root {
    /// The file is not opened until something in it is asked for.
    pub fn new(volume: Arc<Volume>) -> Self {
        Self { volume, group: Mutex::default() }
    }

    fn group(&self, scope: Scope) -> Result<Arc<Group>> {
        let snapshot = scope.snapshot()?;
        let now = snapshot.links_version();
        let known = self.group.lock().clone();
        // An edit of links cannot change which group is the file's root.
        let lasts =
            |then: Version| then == now || (then.generation == now.generation && scope.style.root == b"/");
        if let Some((_, group)) = known.filter(|known| lasts(known.0)) {
            return Ok(group);
        }
        let group = Arc::new(Group(group_path::root(snapshot, &scope.style.root)?));
        *self.group.lock() = Some((now, group.clone()));
        Ok(group)
    }
}

impl EntryOps for Root {
    fn role(&self, scope: Scope) -> Result<Role> {
        self.group(scope)?.role(scope)
    }

    /// This takes no snapshot, so that `ls -l` of a folder opens none of its files.
    fn details(&self, _: Scope) -> Result<Details> {
        let of_open_file = self.volume.latest().ok().and_then(|snapshot| {
            let known = self.group.lock().clone().filter(|known| known.0.generation == snapshot.generation());
            let modified = known
                .map_or(Some(snapshot.main().modified()), |known| snapshot.modified(known.1.0.id()).ok())?;
            Some(Details { access: snapshot.main().vfds().access(), ..Details::at(modified) })
        });
        Ok(of_open_file.unwrap_or_else(|| {
            let unknown = Details::at(SystemTime::UNIX_EPOCH);
            self.volume.stamp().map_or(unknown, |stamp| unknown.with_source(stamp))
        }))
    }
}

impl Directory for Root {
    fn lookup(&self, scope: Scope, name: &[u8]) -> Result<Entry> {
        self.group(scope)?.lookup(scope, name)
    }

    fn list(self: Arc<Self>, scope: Scope) -> Result<Box<dyn Listing>> {
        self.group(scope)?.list(scope)
    }

    fn volume(&self) -> Option<&Arc<Volume>> {
        Some(&self.volume)
    }
}

//! External raw storage. libhdf5 opens and reads its files by itself, so they are checked before and after.

use super::Dataset;
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_base::geometry::{Hyperslab, Span, element_count};
use h5fs_base::model::Layout;

impl Dataset {
    /// Fails if a file of external storage may not be opened, or has changed. A missing file is an error only with
    /// `also_absent`.
    pub(super) fn check_storage(&self, also_absent: bool) -> Result<()> {
        let Layout::External(segments) = self.handle.layout() else { return Ok(()) };
        let file = self.file();
        let mut failures =
            segments.iter().filter_map(|segment| file.vfds().admit_raw(file.path(), &segment.file).err());
        failures
            .find(|error| also_absent || !error.is_absent())
            .map_or(Ok(()), |error| Err(error.with_kind(ErrorKind::Io)))
    }

    /// Call this after a read. Fails if a file that holds `slab` has changed, or ends too early. libhdf5 makes up zeros
    /// for the rest, whether it was never written or has been cut off.
    pub(super) fn check_raw_read(&self, shape: &[u64], slab: &Hyperslab) -> Result<()> {
        let Layout::External(segments) = self.handle.layout() else { return Ok(()) };
        let file = self.file();
        if slab.count() == 0 {
            return self.check_storage(false);
        }
        // An element of an odd type is widened in memory.
        let size = self.handle.datatype().size as u64;
        let size = match self.handle.conversion() {
            Some(_) => size,
            None => size.min(self.handle.stored_size() / element_count(shape).max(1)).max(1),
        };
        let offset = |index: fn(Span) -> u64| {
            let step =
                |so_far: u64, (&span, &extent)| so_far.saturating_mul(extent).saturating_add(index(span));
            slab.0.iter().zip(shape).fold(0, step).saturating_mul(size)
        };
        let (first, end) =
            (offset(|span| span.start), offset(|span| span.at(span.count - 1)).saturating_add(size));
        let fills_missing = self.sources.upgrade().is_some_and(|sources| sources.fills_missing());
        let mut next = 0u64;
        for segment in segments {
            let start = next;
            next = start.saturating_add(segment.size);
            if next.min(end) <= start.max(first) {
                continue;
            }
            let needed = segment.offset.saturating_add(next.min(end) - start);
            match file.vfds().admit_raw(file.path(), &segment.file) {
                Err(error) if !error.is_absent() => return Err(error.with_kind(ErrorKind::Io)),
                Ok(stamp) if stamp.len < needed && !fills_missing => {
                    return Err(Error::io(format!(
                        "external storage {} ends after {} bytes, before the data does; \
                         -o missing=fill reads the rest as zeros",
                        lossy(&segment.file),
                        stamp.len
                    )));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

//! Summarising many objects in one call: those that are named, and their descendants.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::Task;
use crate::hdf5::{self, heartbeat};
use h5fs_base::error::Result;
use h5fs_base::model::{Address, Detail, LinkTarget, ObjBody, ObjSummary};

/// One call stops after this, so that other calls need not wait long and the reply stays small.
const MAX_BATCH: Duration = Duration::from_millis(30);

/// Goes depth first, for as long as there is time. An object that fails has `None`, and is left for a call of its own.
pub fn many(
    task: &mut Task,
    first: &[Address],
    detail: Detail,
) -> Result<Vec<(Address, Option<ObjSummary>)>> {
    let mut summaries = Vec::new();
    if !task.may_speculate() {
        return Ok(summaries);
    }
    let file = task.file()?;
    let start = Instant::now();
    let mut seen: HashSet<Address> = first.iter().copied().collect();
    let mut pending: Vec<Address> = first.iter().rev().copied().collect();
    while let Some(address) = pending.pop() {
        let summary = heartbeat::speculating(|| hdf5::summary(&file, address, detail)).ok();
        if let Some(ObjSummary { body: Ok(ObjBody::Group(links)), .. }) = &summary {
            pending.extend(links.iter().rev().filter_map(|(_, target)| match target {
                LinkTarget::Hard(child) => seen.insert(*child).then_some(*child),
                _ => None,
            }));
        }
        summaries.push((address, summary));
        if start.elapsed() >= MAX_BATCH {
            break;
        }
    }
    Ok(summaries)
}

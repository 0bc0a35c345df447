//! The numbers of netCDF's dimensions, each of which is unique in its file.

use std::collections::{BTreeSet, HashMap};

use super::{CLASSIC, COORDINATES, ID};
use crate::bookkeeping::values::{INT32, NewAttr, integers};
use crate::bookkeeping::{HookCtx, parents, scales};
use h5fs_base::error::Result;
use h5fs_base::model::Address;

pub fn stored_numbers(ctx: &HookCtx, dataset: Address, name: &[u8]) -> Result<Vec<i32>> {
    Ok(ctx.text(dataset, name)?.and_then(|text| integers(&text)).unwrap_or_default())
}

pub fn id_of(ctx: &HookCtx, dimension: Address) -> Result<Option<i32>> {
    Ok(stored_numbers(ctx, dimension, ID)?.first().copied())
}

/// The number that a copied dimension had in the file that it came from.
pub fn original_id(ctx: &HookCtx, dimension: Address) -> Option<i32> {
    integers(&ctx.noted(dimension, ID)?)?.first().copied()
}

/// A number that no dimension has: the wanted one if possible, as the numbers give dimensions their order.
pub fn take_id(ctx: &HookCtx, wanted: Option<i32>) -> Result<i32> {
    /// netCDF allocates a table as long as the highest number.
    const MAX_WANTED: i32 = 1 << 16;
    let take = |used: &mut BTreeSet<i32>, wanted: Option<i32>| {
        let wanted = wanted.filter(|id| (0..=MAX_WANTED).contains(id) && !used.contains(id));
        let id = wanted.unwrap_or_else(|| used.last().map_or(0, |last| last.saturating_add(1)));
        used.insert(id);
        id
    };
    let known = ctx.state.borrow_mut().dimension_ids.take();
    let mut used = known.clone().unwrap_or_default();
    if known.is_none() {
        let mut unnumbered = Vec::new();
        for dimension in scales::reached_by(ctx, ctx.walk(ctx.root()?))? {
            match id_of(ctx, dimension)? {
                Some(id) => drop(used.insert(id)),
                None => unnumbered.push(dimension),
            }
        }
        // Number these now. netCDF would number them as it opens the file, and might reuse the new
        // dimension's number.
        for dimension in unnumbered {
            ctx.put(dimension, ID, &NewAttr::scalar(take(&mut used, None), &INT32)?)?;
        }
    }
    let id = take(&mut used, wanted);
    ctx.state.borrow_mut().dimension_ids = Some(used);
    Ok(id)
}

/// In the classic model, renumbers all dimensions except `leaving` from 0 up, as programs expect no gaps.
pub fn close_gaps(ctx: &HookCtx, leaving: Option<Address>) -> Result<()> {
    let root = ctx.root()?;
    if !ctx.has(root, CLASSIC)? {
        return Ok(());
    }
    let mut numbered = Vec::new();
    for dimension in scales::reached_by(ctx, ctx.walk(root))?.into_iter().filter(|&it| Some(it) != leaving) {
        numbered.extend(id_of(ctx, dimension)?.map(|id| (id, dimension)));
    }
    numbered.sort_by_key(|&(id, dimension)| (original_id(ctx, dimension).unwrap_or(id), id));
    let new_ids: HashMap<i32, i32> = numbered.iter().map(|&(id, _)| id).zip(0..).collect();
    ctx.state.borrow_mut().dimension_ids = None;
    if new_ids.iter().all(|(old, new)| old == new) {
        return Ok(());
    }
    for (&(_, dimension), id) in numbered.iter().zip(0..) {
        ctx.put(dimension, ID, &NewAttr::scalar(id, &INT32)?)?;
    }
    for dataset in parents::datasets(ctx.walk(root))? {
        let old = stored_numbers(ctx, dataset, COORDINATES)?;
        if !old.is_empty() {
            let ids: Vec<i32> = old.iter().map(|id| *new_ids.get(id).unwrap_or(id)).collect();
            ctx.put(dataset, COORDINATES, &NewAttr::list(&ids))?;
        }
    }
    Ok(())
}

//! HDF5's dimension scales, as h5py and libhdf5's `H5DS` functions use them.
//!
//! A scale has `CLASS` and `NAME`. A variable's `DIMENSION_LIST` refers to its scales, and each scale's
//! `REFERENCE_LIST` refers back. h5fs attaches what a `DIMENSION_LIST` names, and derives the other side.

use super::parents::{Parents, datasets};
use super::values::NewAttr;
use super::{Handled, HookCtx, Untyped, WriteHooks, kept_by};
use crate::view;
use crate::volume::{Walk, components};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{Address, Dataspace, Datatype};

pub const CLASS: &[u8] = b"CLASS";
pub const NAME: &[u8] = b"NAME";
pub const SCALES: &[u8] = b"DIMENSION_LIST";
pub const USERS: &[u8] = b"REFERENCE_LIST";
const LABELS: &[u8] = b"DIMENSION_LABELS";
pub const NAMES: [&[u8]; 4] = [CLASS, NAME, SCALES, LABELS];
const SCALE_CLASS: &[u8] = b"DIMENSION_SCALE";

pub struct Scales;

/// Which scales a variable may be attached to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScaleScope {
    Anywhere,
    /// Those that fit its axes, in its own group or in one above it.
    InScope,
}

impl WriteHooks for Scales {
    fn keeps(&self, ctx: &HookCtx, object: Address, name: &[u8]) -> Result<bool> {
        match name {
            SCALES | USERS | LABELS => ctx.is_dataset(object),
            CLASS => is_scale(ctx, object),
            _ => Ok(false),
        }
    }

    fn set(&self, ctx: &HookCtx, object: Address, name: &[u8], text: &[u8]) -> Result<Handled> {
        if ![CLASS, NAME, SCALES, USERS, LABELS].contains(&name) || !ctx.is_dataset(object)? {
            return Ok(Handled::No);
        }
        match name {
            CLASS if is_scale(ctx, object)? => return Err(kept_by("libhdf5")),
            CLASS if text == SCALE_CLASS => {
                if !ctx.open(object).scales()?.is_empty() || ctx.has(object, CLASS)? {
                    return Err(Error::refused("a dataset with scales or another CLASS cannot be a scale"));
                }
                ctx.note(object, name, text)?;
            }
            NAME if is_scale(ctx, object)? || is_to_be_scale(ctx, object) => {
                NewAttr::terminated_text(text)?;
                if ctx.has(object, NAME)? {
                    return Ok(Handled::No);
                }
                ctx.note(object, name, text)?;
            }
            SCALES => {
                parse_paths(text)?;
                if is_scale(ctx, object)? {
                    return Err(Error::refused("a dimension scale cannot have scales"));
                }
                ctx.entry(object).is_attached_for_now = false;
                ctx.note(object, name, text)?;
            }
            // A copy's list names the users of the original. Its own are added as they are attached.
            USERS if is_copy(ctx, object) => {}
            USERS => return Err(kept_by("libhdf5")),
            LABELS if !ctx.has(object, LABELS)? => {
                view::parse_list(text, &Datatype::VAR_TEXT)?;
                ctx.note(object, name, text)?;
            }
            _ => return Ok(Handled::No),
        }
        Ok(Handled::Yes)
    }

    fn remove(&self, ctx: &HookCtx, object: Address, name: &[u8]) -> Result<Handled> {
        if name == LABELS || !self.keeps(ctx, object, name)? {
            return Ok(Handled::No);
        }
        if name == SCALES {
            attach(ctx, object, &[])?;
        } else if !users(ctx, object)?.is_empty() {
            return Err(in_use());
        }
        ctx.strip(object, &[name])?;
        ctx.entry(object).noted.remove(name);
        Ok(Handled::Yes)
    }

    fn give_type(&self, ctx: &HookCtx, object: Address, attribute: Untyped) -> Result<Option<NewAttr>> {
        // libhdf5 reads any dataset's `CLASS` as a fixed string, to tell whether it is a scale or an image.
        let is_text = str::from_utf8(attribute.text).is_ok_and(|text| !text.contains('\0'));
        let is_read = attribute.name == CLASS || (attribute.name == NAME && is_scale(ctx, object)?);
        (is_read && is_text).then(|| NewAttr::terminated_text(attribute.text)).transpose()
    }

    fn settle(&self, ctx: &HookCtx, dataset: Address) -> Result<Handled> {
        store_labels(ctx, dataset)?;
        if is_to_be_scale(ctx, dataset) {
            make_scale(ctx, dataset)?;
            announce(ctx, dataset)?;
            return Ok(Handled::Yes);
        }
        attach_noted(ctx, dataset, ScaleScope::Anywhere)?;
        Ok(Handled::No)
    }

    fn moved(&self, ctx: &HookCtx, dataset: Address, _: &Parents, _: &Parents) -> Result<()> {
        if is_scale(ctx, dataset)? {
            return announce(ctx, dataset);
        }
        let is_waiting = ctx.state.borrow().waiting.contains(&dataset);
        if is_waiting { ctx.settle(dataset) } else { Ok(()) }
    }

    fn removing(&self, ctx: &HookCtx, dataset: Address, _: &Parents) -> Result<()> {
        if !users(ctx, dataset)?.is_empty() {
            return Err(in_use());
        }
        attach(ctx, dataset, &[])
    }

    fn replacing(&self, ctx: &HookCtx, old: Address, new: Address) -> Result<()> {
        for user in users(ctx, old)? {
            let mut scales = ctx.open(user).scales()?;
            scales.iter_mut().flatten().filter(|scale| **scale == old).for_each(|scale| *scale = new);
            ctx.open_to_change(user)?.set_scales(&scales)?;
        }
        let scales = ctx.open(old).scales()?;
        attach(ctx, old, &[])?;
        attach(ctx, new, &scales)?;
        // libhdf5 reads a label for each axis.
        let rank = ctx.form(new)?.1.shape.len() as u64;
        match ctx.open(new).attribute_form(LABELS)? {
            Some((_, count)) if count != rank => ctx.strip(new, &[LABELS]),
            _ => Ok(()),
        }
    }

    fn copied(&self, ctx: &HookCtx, original: Address, copy: Address) -> Result<()> {
        ctx.strip(copy, &[USERS])?;
        let scales = ctx.open(original).scales()?;
        if scales.is_empty() {
            return Ok(());
        }
        ctx.strip(copy, &[SCALES])?;
        attach(ctx, copy, &scales)
    }
}

pub fn in_use() -> Error {
    Error::refused("it is a dimension scale that a variable is attached to")
}

pub fn is_scale(ctx: &HookCtx, object: Address) -> Result<bool> {
    Ok(ctx.text(object, CLASS)?.is_some_and(|class| class == SCALE_CLASS) && ctx.is_dataset(object)?)
}

/// The scales that a walk reaches, the nearest first.
pub fn reached_by(ctx: &HookCtx, walk: Walk) -> Result<Vec<Address>> {
    let mut found = Vec::new();
    for dataset in datasets(walk)? {
        found.extend(is_scale(ctx, dataset)?.then_some(dataset));
    }
    Ok(found)
}

pub fn is_to_be_scale(ctx: &HookCtx, dataset: Address) -> bool {
    ctx.noted(dataset, CLASS).is_some_and(|class| class == SCALE_CLASS)
}

/// Whether the attributes that a dataset is given come from another one.
pub fn is_copy(ctx: &HookCtx, dataset: Address) -> bool {
    let by_copier = ctx.is_copier(ctx.process);
    let entry = ctx.entry(dataset);
    by_copier || entry.is_untyped || entry.is_arriving
}

/// The variables that a scale is attached to, without the removed ones that h5py leaves on its list.
pub fn users(ctx: &HookCtx, scale: Address) -> Result<Vec<Address>> {
    let mut users = Vec::new();
    for (user, _) in ctx.open(scale).scale_users()? {
        users.extend(ctx.parents_of(user)?.map(|_| user));
    }
    Ok(users)
}

/// Stores the noted `CLASS` and `NAME`.
pub fn make_scale(ctx: &HookCtx, dataset: Address) -> Result<()> {
    ctx.put(dataset, CLASS, &NewAttr::terminated_text(SCALE_CLASS)?)?;
    match ctx.noted(dataset, NAME) {
        Some(name) if !ctx.has(dataset, NAME)? => ctx.put(dataset, NAME, &NewAttr::terminated_text(&name)?),
        _ => ctx.guess_again(dataset),
    }
}

pub fn store_labels(ctx: &HookCtx, dataset: Address) -> Result<()> {
    let Some(text) = ctx.entry(dataset).noted.remove(LABELS) else { return Ok(()) };
    let rank = ctx.form(dataset)?.1.shape.len() as u64;
    ctx.put(dataset, LABELS, &view::parse_attribute(&text, &Datatype::VAR_TEXT, &[rank])?.into())
}

/// Makes these the scales of a variable's axes, in the lists of both sides.
pub fn attach(ctx: &HookCtx, variable: Address, scales: &[Vec<Address>]) -> Result<()> {
    let present = ctx.open(variable).scales()?;
    if present == scales {
        return Ok(());
    }
    for &scale in present.iter().chain(scales).flatten() {
        // If other software has removed a scale, its address may hold anything by now.
        if !is_scale(ctx, scale).unwrap_or(false) {
            continue;
        }
        let mut users = ctx.open(scale).scale_users()?;
        users.retain(|&(user, _)| user != variable);
        let axes = (0..).zip(scales).filter(|(_, attached)| attached.contains(&scale));
        users.extend(axes.map(|(axis, _)| (variable, axis)));
        ctx.open_to_change(scale)?.set_scale_users(&users)?;
    }
    ctx.open_to_change(variable)?.set_scales(scales)
}

/// Lets the datasets that wait for a scale try again, now that there is this one.
pub fn announce(ctx: &HookCtx, scale: Address) -> Result<()> {
    let waiting: Vec<Address> = ctx.state.borrow().waiting.iter().copied().collect();
    let Some(parents) = (if waiting.is_empty() { None } else { ctx.parents_of(scale)? }) else {
        return Ok(());
    };
    for dataset in waiting {
        let paths = ctx.noted(dataset, SCALES).and_then(|text| parse_paths(&text).ok());
        let names_it = |path: &String| components(path.as_bytes()).last() == Some(&parents.name);
        let may_need_it = paths.is_none_or(|paths| paths.iter().flatten().any(names_it));
        if may_need_it
            && ctx.state.borrow_mut().waiting.remove(&dataset)
            && ctx.parents_of(dataset)?.is_some()
        {
            ctx.settle(dataset)?;
        }
    }
    Ok(())
}

/// The paths of the scales of each axis.
fn parse_paths(text: &[u8]) -> Result<Vec<Vec<String>>> {
    let axes: Vec<Vec<Option<String>>> = serde_json::from_slice(text)
        .map_err(|_| Error::invalid(r#"expected the scales of each axis, such as [["/time"],["/x"]]"#))?;
    Ok(axes.into_iter().map(|paths| paths.into_iter().flatten().collect()).collect())
}

/// Attaches the scales of the noted `DIMENSION_LIST`: all of them, or none. If one is missing, a copy in
/// progress waits for it, and any other dataset fails.
pub fn attach_noted(ctx: &HookCtx, variable: Address, scope: ScaleScope) -> Result<()> {
    let (Some(text), Some(parents)) = (ctx.noted(variable, SCALES), ctx.parents_of(variable)?) else {
        return Ok(());
    };
    let paths = parse_paths(&text)?;
    let space = ctx.form(variable)?.1;
    let is_arriving = ctx.entry(variable).is_arriving;
    let is_netcdf = scope == ScaleScope::InScope;
    let is_detaching = paths.iter().all(Vec::is_empty);
    if paths.len() != space.shape.len()
        || (is_netcdf && !is_detaching && paths.iter().any(|axis| axis.len() != 1))
    {
        let each = if is_netcdf { "one scale" } else { "a list" };
        return Err(Error::invalid(format!("expected {each} for each of its {} axes", space.shape.len())));
    }
    let mut scales = vec![Vec::new(); paths.len()];
    let mut is_final = true;
    for (axis, path) in
        paths.iter().enumerate().flat_map(|(axis, paths)| paths.iter().map(move |it| (axis, it)))
    {
        let search = Search { ctx, variable, parents: &parents, space: &space, axis, scope };
        match search.find(path.as_bytes(), is_arriving)? {
            Some(found) => {
                scales[axis].push(found.scale);
                is_final &= found.is_final;
            }
            None if is_arriving => {
                ctx.wait_for_scales(variable);
                return Ok(());
            }
            None => {
                let what = if is_netcdf {
                    "no dimension of that length in this group or above"
                } else {
                    "not a dimension scale"
                };
                return Err(Error::invalid(format!("{path} is {what}")));
            }
        }
    }
    attach(ctx, variable, &scales)?;
    ctx.entry(variable).is_attached_for_now = !is_final;
    if is_final {
        ctx.entry(variable).noted.remove(SCALES);
    } else {
        ctx.wait_for_scales(variable);
    }
    Ok(())
}

/// Whether a scale has the length of an axis, or both can grow.
pub fn fits(ctx: &HookCtx, scale: Address, space: &Dataspace, axis: usize) -> Result<bool> {
    let own = ctx.form(scale)?.1;
    let both_grow = own.maxshape.first() == Some(&None) && space.maxshape.get(axis) == Some(&None);
    Ok(both_grow || own.shape.first() == space.shape.get(axis))
}

/// The search for the scale of one axis of a variable.
struct Search<'a> {
    ctx: &'a HookCtx<'a>,
    variable: Address,
    parents: &'a Parents,
    space: &'a Dataspace,
    axis: usize,
    scope: ScaleScope,
}

struct Found {
    scale: Address,
    /// Whether no scale that is yet to arrive would be a better one.
    is_final: bool,
}

impl Search<'_> {
    /// Finds the scale that `path` means. A copy brings the paths of its original, but if a whole group is
    /// copied, the copies of its scales are meant. So each suffix of the path is tried in each group above
    /// the variable.
    fn find(&self, path: &[u8], is_copy: bool) -> Result<Option<Found>> {
        let Self { ctx, parents, .. } = *self;
        let names: Vec<&[u8]> = components(path).collect();
        let named = ctx.below(ctx.root()?, &names)?;
        let longest = if self.scope == ScaleScope::InScope { names.len().saturating_sub(1) } else { 0 };
        let mut candidates = Vec::new();
        for &group in &parents.groups {
            for start in longest..names.len() {
                let Some(scale) = ctx.below(group, &names[start..])? else { continue };
                let is_named = Some(scale) == named;
                if scale == self.variable || !(is_named || is_copy) || !is_scale(ctx, scale)? {
                    continue;
                }
                if (is_named && self.scope == ScaleScope::Anywhere)
                    || fits(ctx, scale, self.space, self.axis)?
                {
                    let has_arrived = ctx.entry(scale).is_arriving;
                    let is_final = !is_copy || (has_arrived && (is_named || group == parents.group()));
                    candidates.push(((!has_arrived, !is_named), Found { scale, is_final }));
                }
            }
        }
        // If the scale that is attached for now has been renamed since, keep it, rather than switch to a new
        // one of the old name.
        let present = ctx.open(self.variable).scales()?.into_iter().nth(self.axis).unwrap_or_default();
        let is_retry = ctx.entry(self.variable).is_attached_for_now;
        if let (true, &[scale]) = (is_retry, &present[..])
            && candidates.iter().all(|(_, found)| found.scale != scale)
        {
            return Ok(Some(Found { scale, is_final: true }));
        }
        Ok(candidates.into_iter().min_by_key(|(rank, _)| *rank).map(|(_, found)| found))
    }
}

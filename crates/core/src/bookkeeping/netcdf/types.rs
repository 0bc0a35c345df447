//! netCDF's user-defined types, which are named datatypes.
//!
//! netCDF reads a group's links in the order of their creation, and passes over a variable or a type that uses a type
//! which it has not met yet. A copy brings them in any order.

use crate::bookkeeping::HookCtx;
use crate::bookkeeping::parents::Parents;
use crate::volume::{ObjectStat, Visit};
use h5fs_base::error::Result;
use h5fs_base::model::{Address, Class, Datatype, Kind};

/// If `object` is a named datatype that has just got its name, relinks its users in that group after it.
pub fn put_before_users(ctx: &HookCtx, object: Address, parents: &Parents) -> Result<()> {
    if ctx.open(object).header()?.kind != Kind::Datatype {
        return Ok(());
    }
    let used = ctx.open(object).named_type()?.0;
    let mut users = Vec::new();
    for visit in ctx.walk(parents.group()).max_depth(1) {
        let Visit { link, object: Ok(Some(ObjectStat { id, kind, .. })), .. } = visit? else { continue };
        let user = match (kind, id.address()) {
            (Kind::Dataset, other) => ctx.form(other).map(|form| (true, form.0)),
            (Kind::Datatype, other) if other != object => {
                ctx.open(other).named_type().map(|named| (false, named.0))
            }
            _ => continue,
        };
        // Variables come last, and types after those that they are made of.
        let user = user.ok().filter(|(_, datatype)| contains(datatype, &used));
        users.extend(user.map(|(is_variable, datatype)| (is_variable, depth(&datatype), link.name)));
    }
    users.sort();
    for (_, _, name) in users {
        let group = ctx.transaction.edit_links(ctx.id(parents.group()))?;
        let aside = [&name[..], b"\x01"].concat();
        group.move_link(&name, &group, &aside)?;
        group.move_link(&aside, &group, &name)?;
    }
    Ok(())
}

fn parts(datatype: &Datatype) -> Vec<&Datatype> {
    match &datatype.class {
        Class::Compound(members) => members.iter().map(|member| &member.datatype).collect(),
        Class::Array { base, .. } | Class::Sequence(base) => vec![base],
        _ => Vec::new(),
    }
}

fn contains(whole: &Datatype, part: &Datatype) -> bool {
    whole == part || parts(whole).into_iter().any(|inner| contains(inner, part))
}

fn depth(datatype: &Datatype) -> usize {
    parts(datatype).into_iter().map(|part| depth(part) + 1).max().unwrap_or(0)
}

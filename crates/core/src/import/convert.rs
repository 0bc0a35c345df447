//! Converting values to another type, exactly or not at all, and finding a common type for two.

use super::incoming::{Form, Incoming, RegionSink};
use super::{Options, cells, records};
use crate::view::{self, excerpt};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::memory::zeroed;
use h5fs_base::model::{Class, Datatype, Elements, Heap, Member};

fn is_text(datatype: &Datatype) -> bool {
    matches!(datatype.class, Class::Text { .. } | Class::VarText)
}

fn is_number(datatype: &Datatype) -> bool {
    matches!(datatype.class, Class::Integer { .. } | Class::Float { .. } | Class::Bool)
}

/// Whether elements of the two are the same bytes in memory, however they are stored.
pub fn same_layout(a: &Datatype, b: &Datatype) -> bool {
    let same_member = |(a, b): (&Member, &Member)| {
        a.name == b.name && a.offset == b.offset && same_layout(&a.datatype, &b.datatype)
    };
    a.size == b.size
        && match (&a.class, &b.class) {
            (Class::Integer { signed: a, .. }, Class::Integer { signed: b, .. }) => a == b,
            (Class::Float { .. }, Class::Float { .. })
            | (Class::Complex { .. }, Class::Complex { .. })
            | (Class::Text { .. }, Class::Text { .. }) => true,
            // This is how a complex number is stored, and what Parquet and Arrow make of one.
            (Class::Compound(parts), Class::Complex { .. }) => matches!(&parts[..], [r, i]
                if r.name == b"r" && i.name == b"i" && r.offset == 0 && r.datatype.size * 2 == a.size
                    && r.datatype == i.datatype && matches!(r.datatype.class, Class::Float { .. })),
            (Class::Compound(a), Class::Compound(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(same_member)
            }
            (Class::Array { shape, base }, Class::Array { shape: other_shape, base: other }) => {
                shape == other_shape && same_layout(base, other)
            }
            (Class::Sequence(a), Class::Sequence(b)) => same_layout(a, b),
            (a, b) => a == b,
        }
}

/// Rebuilds a compound. Each member's type is what `each` makes of its own and of the type of `other`'s
/// member of that name.
fn by_members(
    members: &[Member],
    other: &Datatype,
    each: impl Fn(&Datatype, &Datatype) -> Result<Datatype>,
) -> Result<Datatype> {
    let column = |own: &Member| {
        let other = records::member(Some(other), &own.name).unwrap_or(&own.datatype);
        Ok((own.name.clone(), each(&own.datatype, other)?))
    };
    records::compound(members.iter().map(column).collect::<Result<Vec<_>>>()?.into_iter())
}

/// A type that holds the values of both. Where there is none it is `a`, and the conversion to `a` then
/// reports why.
pub fn common(a: &Datatype, b: &Datatype) -> Result<Datatype> {
    Ok(match (&a.class, &b.class) {
        _ if same_layout(a, b) => a.clone(),
        (Class::Compound(members), _) => by_members(members, b, common)?,
        (Class::Text { .. }, Class::Text { .. }) => records::fixed_text(a.size.max(b.size)),
        _ if is_text(a) || is_text(b) => Datatype::VAR_TEXT,
        (Class::Integer { signed, .. }, Class::Integer { signed: other, .. }) => match signed == other {
            true => records::integer(a.size.max(b.size), *signed),
            false => records::integer(8, if *signed { b.size < 8 } else { a.size < 8 }),
        },
        _ if is_number(a) && is_number(b) => records::FLOAT,
        _ => match (view::tick_of(a), view::tick_of(b)) {
            (Some(tick), Some(other)) if other < tick => b.clone(),
            // A column with nothing but missing values comes as floats.
            (None, Some(_)) if matches!(a.class, Class::Float { .. }) => b.clone(),
            _ => a.clone(),
        },
    })
}

/// `own` with its fixed strings widened to hold those of `other`, or `None` if they are wide enough.
pub fn with_wider_text(own: &Datatype, other: &Datatype) -> Result<Option<Datatype>> {
    Ok(match &own.class {
        Class::Text { .. } if is_text(other) => Some(common(own, other)?).filter(|it| !same_layout(it, own)),
        Class::Compound(members) => {
            let is_changed = std::cell::Cell::new(false);
            let wider = by_members(members, other, |own, other| {
                let wider = with_wider_text(own, other)?;
                is_changed.set(is_changed.get() || wider.is_some());
                Ok(wider.unwrap_or_else(|| own.clone()))
            })?;
            is_changed.get().then_some(wider)
        }
        _ => None,
    })
}

/// Columns are matched by name. A value that `to` cannot hold exactly fails when it is read.
pub fn converted(mut incoming: Incoming, to: &Datatype) -> Result<Incoming> {
    if same_layout(&incoming.datatype, to) {
        return Ok(Incoming { datatype: to.clone(), ..incoming });
    }
    check_columns(&incoming.datatype, to)?;
    if let Some(sparse) = &mut incoming.sparse {
        if to.is_variable() {
            return Err(Error::invalid("an image with absent tiles can only become numbers"));
        }
        sparse.fill = convert(&incoming.datatype, to, &sparse.fill, &mut Heap::default())?;
    }
    let subject = incoming.subject.clone();
    let (from, datatype, read) = (incoming.datatype, to.clone(), incoming.read);
    let read = move |part, sink: RegionSink| {
        read(part, &mut |slab, Elements { bytes, mut heap }| {
            let bytes =
                convert(&from, &datatype, &bytes, &mut heap).map_err(|error| error.about(&subject))?;
            sink(slab, Elements { bytes, heap })
        })
    };
    Ok(Incoming { datatype: to.clone(), read: Box::new(read), ..incoming })
}

fn check_columns(from: &Datatype, to: &Datatype) -> Result<()> {
    let lacking = |one: &Datatype, other| {
        let Class::Compound(members) = &one.class else { return None };
        let member = members.iter().find(|member| records::member(Some(other), &member.name).is_none())?;
        Some(excerpt(lossy(&member.name)))
    };
    match (lacking(to, from), lacking(from, to)) {
        (Some(name), _) => Err(Error::invalid(format!("it has no column `{name}`"))),
        (_, Some(name)) => Err(Error::invalid(format!("what it is to join has no column `{name}`"))),
        _ => Ok(()),
    }
}

fn convert(from: &Datatype, to: &Datatype, source: &[u8], heap: &mut Heap) -> Result<Vec<u8>> {
    if same_layout(from, to) {
        return Ok(source.to_vec());
    }
    let mut out = zeroed((source.len() / from.size * to.size) as u64)?;
    match (&from.class, &to.class) {
        (Class::Compound(members), Class::Compound(targets)) => {
            check_columns(from, to)?;
            for member in members {
                let Some(target) = targets.iter().find(|target| target.name == member.name) else { continue };
                let cells: Vec<u8> =
                    source.chunks_exact(from.size).flat_map(|it| member.of(it)).copied().collect();
                let cells = convert(&member.datatype, &target.datatype, &cells, heap)
                    .map_err(|error| error.about(format_args!("column `{}`", lossy(&member.name))))?;
                for (record, cell) in
                    out.chunks_exact_mut(to.size).zip(cells.chunks_exact(target.datatype.size))
                {
                    record[target.offset..][..cell.len()].copy_from_slice(cell);
                }
            }
        }
        (Class::Array { shape, base }, Class::Array { shape: other, base: target }) if shape == other => {
            return convert(base, target, source, heap);
        }
        _ => {
            for (value, out) in source.chunks_exact(from.size).zip(out.chunks_exact_mut(to.size)) {
                convert_one(from, to, value, out, heap)?;
            }
        }
    }
    Ok(out)
}

fn convert_one(from: &Datatype, to: &Datatype, value: &[u8], out: &mut [u8], heap: &mut Heap) -> Result<()> {
    let is_stored = match (&from.class, &to.class) {
        (Class::Sequence(base) | Class::Array { base, .. }, Class::Sequence(target)) => {
            let items = if let Class::Array { .. } = from.class { value } else { heap.get(value) }.to_vec();
            let items = convert(base, target, &items, heap)?;
            out[..Heap::SLOT].copy_from_slice(&heap.push(&items));
            true
        }
        _ if is_text(from) && is_text(to) => {
            let text = view::string(from, value, heap).unwrap_or_default().to_vec();
            return view::store_string(&text, to, out, heap);
        }
        // NaN is a missing value, which is NaT among times and the empty string among text.
        (Class::Float { .. }, Class::Text { .. } | Class::VarText) if view::to_f64(value).is_nan() => {
            return view::store_string(b"", to, out, heap);
        }
        (Class::Float { .. }, Class::Opaque { .. }) if view::to_f64(value).is_nan() => {
            view::store_time(None, to, out)
        }
        (Class::Integer { signed, .. }, _) if is_number(to) => {
            cells::store_integer(view::integer(value, *signed), to, out)
        }
        (Class::Bool, _) if is_number(to) => cells::store_integer(value[0].into(), to, out),
        (Class::Float { .. }, Class::Float { .. } | Class::Integer { .. }) if from.size <= 8 => {
            cells::store_float(view::to_f64(value), to, out)
        }
        _ => match (view::tick_of(from), view::tick_of(to)) {
            (Some(tick), Some(_)) => {
                let count = view::integer(value, true);
                view::store_time((count != i64::MIN.into()).then(|| count * tick), to, out)
            }
            _ => false,
        },
    };
    if is_stored {
        return Ok(());
    }
    let mut json = Vec::new();
    view::write_json(from, value, heap, &mut json);
    // All other pairs of types are converted by way of JSON. For these, that would round a number or misread
    // a time.
    let is_opaque = |datatype: &Datatype| matches!(datatype.class, Class::Opaque { .. });
    let is_rounded = is_number(from) && matches!(to.class, Class::Float { .. }) && to.size < 16;
    if is_rounded || is_opaque(from) || is_opaque(to) {
        return Err(cells::does_not_fit(&json, to));
    }
    match serde_json::from_slice::<String>(&json) {
        Ok(text) if is_text(to) => view::store_string(text.as_bytes(), to, out, heap),
        _ => cells::store_json(&json, to, out, heap),
    }
}

impl Options {
    /// Converts values that came with types of their own. Importers of text have parsed theirs as asked.
    pub(super) fn retyped(&self, incoming: Incoming) -> Result<Incoming> {
        let retyped = |column, own: &Datatype| match self.type_of(column) {
            Some(Datatype { class: Class::VarText, .. }) if matches!(own.class, Class::Text { .. }) => {
                own.clone()
            }
            given => given.unwrap_or(own).clone(),
        };
        let datatype = match &incoming.datatype.class {
            _ if self.types.is_empty() || matches!(incoming.form, Form::Text | Form::Plain) => {
                return Ok(incoming);
            }
            Class::Compound(members) => records::compound(
                members.iter().map(|it| (it.name.clone(), retyped(Some(&it.name[..]), &it.datatype))),
            )?,
            _ => retyped(None, &incoming.datatype),
        };
        converted(incoming, &datatype)
    }
}

//! `.jsonl`: a record or a value on each line.
//!
//! Objects become compounds, lists of one length arrays, and lists of numbers that vary in length sequences.
//! Anything less regular is kept as its JSON text. As for CSV, one pass finds the types and a second stores.

use std::collections::HashMap;

use serde_json::Value;

use super::cells::{self, ColumnStats};
use super::incoming::Batcher;
use super::input::changed;
use super::{Context, Form, Incoming, Input, Item, records};
use crate::view::cell::{DecimalMarks, Kinds, Notation};
use crate::view::delimited::{Delimited, Hints, Quoting};
use crate::view::{quote_non_finite, store_string};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::geometry::element_count;
use h5fs_base::model::{Class, Datatype, Heap};

/// What is known of the values at one position in the records, such as one key, over all lines.
#[derive(Default)]
struct FieldStats {
    scalars: ColumnStats,
    /// Each key, with the line and the position at which it first came.
    keys: HashMap<String, ((u64, usize), FieldStats)>,
    objects: u64,
    items: Option<Box<FieldStats>>,
    lists: u64,
    shortest: Option<usize>,
    longest: usize,
    item_count: u64,
}

/// The kind of a scalar, and its text. JSON has types of its own, so a string is text unless it is a time,
/// NaN or an infinity.
fn scalar<'a>(value: &'a Value, notation: &Notation) -> (Kinds, &'a str) {
    match value {
        Value::Bool(truth) => (Kinds::BOOL, if *truth { "true" } else { "false" }),
        Value::Number(number) => (notation.kinds(number.as_str().as_bytes()), number.as_str()),
        Value::String(text) => match notation.kinds(text.as_bytes()) {
            kinds if kinds.has(Kinds::TIME) || matches!(&**text, "NaN" | "Infinity" | "-Infinity") => {
                (kinds, text)
            }
            kinds if kinds.has(Kinds::IN_FORMAT) => (kinds, text),
            _ => (Kinds::TEXT, text),
        },
        _ => (Kinds::EMPTY, ""),
    }
}

impl FieldStats {
    fn see(&mut self, value: &Value, notation: &Notation, line: u64, depth: usize) -> Result<()> {
        records::check_depth(depth)?;
        match value {
            Value::Object(object) => {
                self.objects += 1;
                for (position, (key, value)) in object.iter().enumerate() {
                    if !self.keys.contains_key(key) {
                        records::check_string(key.as_bytes())
                            .and(records::check_columns(self.keys.len() + 1))?;
                        self.keys.insert(key.clone(), ((line, position), FieldStats::default()));
                    }
                    self.keys
                        .get_mut(key)
                        .map_or(Ok(()), |(_, field)| field.see(value, notation, line, depth + 1))?;
                }
            }
            Value::Array(items) => {
                self.lists += 1;
                self.item_count += items.len() as u64;
                self.shortest = Some(self.shortest.unwrap_or(usize::MAX).min(items.len()));
                self.longest = self.longest.max(items.len());
                let field = self.items.get_or_insert_default();
                items.iter().try_for_each(|item| field.see(item, notation, line, depth + 1))?;
            }
            Value::Null => {}
            _ => {
                let (kinds, text) = scalar(value, notation);
                records::check_string(text.as_bytes())?;
                self.scalars.see(kinds, text.as_bytes(), line);
            }
        }
        Ok(())
    }

    fn merge(&mut self, other: Self) -> Result<()> {
        self.scalars.merge(other.scalars);
        self.objects += other.objects;
        self.lists += other.lists;
        self.item_count += other.item_count;
        self.shortest = self.shortest.into_iter().chain(other.shortest).min();
        self.longest = self.longest.max(other.longest);
        other.items.map_or(Ok(()), |items| self.items.get_or_insert_default().merge(*items))?;
        for (key, (first, field)) in other.keys {
            let own = self.keys.entry(key).or_insert_with(|| (first, FieldStats::default()));
            own.0 = own.0.min(first);
            own.1.merge(field)?;
        }
        records::check_columns(self.keys.len().max(1))
    }
}

struct Plan<'a> {
    input: &'a Input,
    context: &'a Context<'a>,
    notation: &'a Notation,
}

impl Plan<'_> {
    /// `count` is how many values the field has, null and absent ones included.
    fn datatype(
        &self,
        field: &FieldStats,
        count: u64,
        path: &[&str],
        joined: Option<&Datatype>,
    ) -> Result<Datatype> {
        let given = match path {
            [name] => self.context.options.type_of(Some(name.as_bytes())),
            [] if field.objects + field.lists == 0 => self.context.options.type_of(None),
            _ => None,
        };
        let scalars = field.scalars.count();
        if field.objects + field.lists == 0 {
            let mut stats = field.scalars.clone();
            stats.kinds |= Kinds::EMPTY.when(scalars < count);
            let notation = self.notation.of_column(stats.kinds, DecimalMarks::default());
            let subject = if path.is_empty() { "it".into() } else { format!("`{}`", path.join(".")) };
            let inferred = || stats.inferred(&notation, &subject, self.input, self.context);
            return Ok(stats.imposed(given, joined).unwrap_or_else(inferred));
        }
        if scalars + field.lists == 0 && !field.keys.is_empty() && !field.keys.contains_key("") {
            let mut keys: Vec<_> = field.keys.iter().collect();
            keys.sort_by_key(|(_, (first, _))| *first);
            let member = |(key, (_, field)): (&String, &(_, FieldStats))| {
                let (path, joined) = ([path, &[key]].concat(), records::member(joined, key.as_bytes()));
                Ok((key.clone().into_bytes(), self.datatype(field, count, &path, joined)?))
            };
            return records::compound(keys.into_iter().map(member).collect::<Result<Vec<_>>>()?.into_iter());
        }
        let (Some(items), 0) = (&field.items, scalars + field.objects) else { return Ok(Datatype::VAR_TEXT) };
        let joined_item = match joined.map(|it| &it.class) {
            Some(Class::Array { base, .. } | Class::Sequence(base)) => Some(&**base),
            Some(Class::Complex { .. }) => return Ok(joined.cloned().unwrap_or(records::FLOAT)),
            _ => joined.filter(|_| path.iter().all(|name| *name == "[]")),
        };
        let item = self.datatype(items, field.item_count, &[path, &["[]"]].concat(), joined_item)?;
        match item.class {
            _ if field.lists == count && field.shortest == Some(field.longest) && field.longest > 0 => {
                records::array(field.longest, item)
            }
            Class::Integer { .. } | Class::Float { .. } => Ok(records::sequence(item)),
            _ => Ok(Datatype::VAR_TEXT),
        }
    }
}

/// `field` is the value's statistics if it may contain times, as each field has its own order of day and month.
fn store(
    value: &Value,
    field: Option<&FieldStats>,
    datatype: &Datatype,
    notation: &Notation,
    out: &mut [u8],
    heap: &mut Heap,
) -> Result<()> {
    match (&datatype.class, value) {
        (Class::Compound(members), Value::Object(_) | Value::Null) => members.iter().try_for_each(|member| {
            let (name, out) = (lossy(&member.name), &mut out[member.offset..][..member.datatype.size]);
            let is_simple = matches!(
                member.datatype.class,
                Class::Integer { .. } | Class::Float { .. } | Class::Text { .. }
            );
            let field = field.filter(|_| !is_simple).and_then(|field| Some(&field.keys.get(&*name)?.1));
            store(&value[&*name], field, &member.datatype, notation, out, heap)
                .map_err(|error| error.about(format_args!("`{name}`")))
        }),
        (Class::Array { shape, base }, _) => store_nested(value, field, shape, base, notation, out, heap),
        (Class::Sequence(_), Value::Null) => Ok(()),
        (Class::Sequence(base), Value::Array(items)) => {
            let mut packed = vec![0; items.len() * base.size];
            store_nested(value, field, &[items.len() as u64], base, notation, &mut packed, heap)?;
            out[..Heap::SLOT].copy_from_slice(&heap.push(&packed));
            Ok(())
        }
        (_, Value::Object(_) | Value::Array(_)) => {
            cells::store(notation, value.to_string().as_bytes(), datatype, out, heap)
        }
        (Class::Text { .. } | Class::VarText, Value::String(text)) => {
            store_string(text.as_bytes(), datatype, out, heap)
        }
        (Class::Opaque { .. }, Value::String(text)) => {
            let own = field.map(|field| notation.of_column(field.scalars.kinds, DecimalMarks::default()));
            cells::store(own.as_ref().unwrap_or(notation), text.as_bytes(), datatype, out, heap)
        }
        _ => cells::store(notation, scalar(value, notation).1.as_bytes(), datatype, out, heap),
    }
}

fn store_nested(
    value: &Value,
    field: Option<&FieldStats>,
    shape: &[u64],
    base: &Datatype,
    notation: &Notation,
    out: &mut [u8],
    heap: &mut Heap,
) -> Result<()> {
    let [length, inner @ ..] = shape else { return store(value, field, base, notation, out, heap) };
    let items = value.as_array().filter(|items| items.len() as u64 == *length);
    let items = items.ok_or_else(|| Error::invalid(format!("expected a list of {length}")))?;
    let parts = out.chunks_exact_mut(element_count(inner) as usize * base.size);
    let field = field.and_then(|field| field.items.as_deref());
    items
        .iter()
        .zip(parts)
        .try_for_each(|(item, out)| store_nested(item, field, inner, base, notation, out, heap))
}

fn each_value(file: &Delimited, block: u64, mut visit: impl FnMut(&Value, u64) -> Result<()>) -> Result<()> {
    file.rows(block as usize, |row| {
        let Some(text) = row.cells().next().filter(|_| !row.is_blank) else { return Ok(()) };
        // Python writes `NaN` and `Infinity` without quotes.
        let value = serde_json::from_slice(text).or_else(|error| {
            serde_json::from_slice(&quote_non_finite(text)).map_err(|_| {
                let cause = error.to_string().replace(" at line 1 ", " at ");
                Error::invalid(format!("it is not one JSON value: {cause}"))
            })
        });
        value
            .and_then(|value| visit(&value, row.line))
            .map_err(|error| error.about(format_args!("line {}", row.line)))
    })
}

pub fn open(input: &Input, context: &Context, wanted: Option<&Datatype>) -> Result<Item> {
    // With NUL as the separator each line is one cell, as no text holds a NUL.
    let lines = Hints { separator: Some(0), quoting: Some(Quoting::None), ..Hints::default() };
    let file = Delimited::open(input.text(context)?, lines)?;
    let notation = Notation { date_format: context.options.date_format.clone(), ..Notation::default() };
    let mut all = FieldStats::default();
    context.report.begin(&input.to_string(), input.size());
    let of_block = |block| {
        let (mut field, mut count) = (FieldStats::default(), 0);
        each_value(&file, block, |value, line| {
            count += 1;
            field.see(value, &notation, line, 0)
        })?;
        Ok((count, field))
    };
    let (starts, rows) = context.prescan(file.blocks() as u64, of_block, |block, field| {
        context.report.advance(file.length(block as usize) as u64);
        all.merge(field)
    })?;
    if rows == 0 {
        return Err(Error::invalid("it has no rows"));
    }
    let record = Plan { input, context, notation: &notation }.datatype(&all, rows, &[], wanted)?;
    // Lists on the lines are further axes.
    let (axes, datatype) = record.unfolded();
    let (shape, datatype) = ([&[rows][..], &axes].concat(), datatype.clone());
    let form = if matches!(record.class, Class::Compound(_)) { Form::Table } else { Form::Array };
    let (whole, size) = (shape.clone(), datatype.size);
    Ok(Item::Dataset(Incoming::new(form, datatype, shape, starts.len() as u64, move |block, sink| {
        let first = starts.get(block as usize).ok_or_else(changed)? * element_count(&axes);
        let mut batcher = Batcher::new(&whole, size, first, sink);
        each_value(&file, block, |value, _| {
            let (out, heap) = batcher.extend(record.size);
            store(value, Some(&all), &record, &notation, out, heap)?;
            batcher.pause()
        })?;
        batcher.flush()
    })))
}

//! A datatype as NumPy's `descr`, the Python literal in a `.npy` header.

use std::fmt::Write;

use h5fs_base::model::{ByteOrder, Class, Datatype, Decoded, Endian, Member};

pub fn order_mark(endian: Endian) -> char {
    if endian == Endian::Big { '>' } else { '<' }
}

/// The `descr` of a type that is not variable, or of what its array type holds. A simple one is unquoted.
pub fn descr(datatype: &Datatype, order: ByteOrder) -> String {
    let Datatype { size, class } = datatype;
    let number =
        |kind, stored| format!("{}{kind}{size}", if *size == 1 { '|' } else { order_mark(order.of(stored)) });
    let time = |kind, unit| format!("{}[{unit}]", number(kind, Endian::HOST));
    match *class {
        Class::Integer { signed, stored } | Class::Enum { signed, stored, .. } => {
            number(if signed { 'i' } else { 'u' }, stored)
        }
        Class::Float { stored } => number('f', stored),
        Class::Complex { stored } => number('c', stored),
        Class::Bool => "|b1".into(),
        Class::Text { .. } => format!("|S{size}"),
        Class::Opaque { numpy: Some(ref tagged) } => tagged.clone(),
        Class::Compound(ref members) => structure(members, *size, order),
        Class::Array { ref base, .. } => descr(base, order),
        Class::Decoded(Decoded::Instant { unit, .. }) => time('M', unit.symbol()),
        Class::Decoded(Decoded::Duration { unit }) => time('m', unit.symbol()),
        _ => format!("|V{size}"),
    }
}

/// The `descr` as it is written within another literal.
pub fn descr_literal(datatype: &Datatype, order: ByteOrder) -> String {
    match datatype.unfolded().1.class {
        Class::Compound(_) => descr(datatype, order),
        _ => quoted(descr(datatype, order).as_bytes()),
    }
}

fn structure(members: &[Member], size: usize, order: ByteOrder) -> String {
    let mut members: Vec<_> = members.iter().collect();
    members.sort_by_key(|member| member.offset);
    let padding = |from, to: usize| (from < to).then(|| format!("('', '|V{}')", to - from));
    let (mut entries, mut end) = (Vec::new(), 0);
    for Member { name, offset, datatype } in members {
        let axes = datatype.unfolded().0;
        let shape = if axes.is_empty() { String::new() } else { format!(", {}", tuple(&axes)) };
        entries.extend(padding(end, *offset));
        entries.push(format!("({}, {}{shape})", quoted(name), descr_literal(datatype, order)));
        end = offset + datatype.size;
    }
    entries.extend(padding(end, size));
    format!("[{}]", entries.join(", "))
}

pub fn tuple(numbers: &[u64]) -> String {
    match numbers {
        [only] => format!("({only},)"),
        _ => format!("({})", numbers.iter().map(u64::to_string).collect::<Vec<_>>().join(", ")),
    }
}

/// A Python string literal. Bytes that are not UTF-8 become surrogates, as in Python's file names.
fn quoted(name: &[u8]) -> String {
    let quote = if name.contains(&b'\'') && !name.contains(&b'"') { '"' } else { '\'' };
    let mut out = String::from(quote);
    for chunk in name.utf8_chunks() {
        for character in chunk.valid().chars() {
            let _ = match character {
                '\\' | '\n' | '\r' | '\t' => write!(out, "{}", character.escape_default()),
                _ if character == quote => write!(out, "\\{quote}"),
                _ if character.is_control() => write!(out, "\\x{:02x}", u32::from(character)),
                _ => out.write_char(character),
            };
        }
        out.extend(chunk.invalid().iter().map(|byte| format!("\\udc{byte:02x}")));
    }
    out.push(quote);
    out
}

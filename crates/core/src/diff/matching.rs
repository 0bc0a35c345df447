//! How the values of two types correspond, whatever their widths and layouts, and which of them differ.

use std::ops::Range;

use super::numbers::Gap;
use super::references::same_target;
use super::{Both, Tolerance, printable, text};
use crate::view::{enum_name, integer, string, write_json};
use h5fs_base::model::{Class, Datatype, Heap, Member};

/// Elements are compared in blocks of about this many bytes, and a block whose bytes are equal is skipped.
const BLOCK: usize = 2048;

/// A run of elements, or a part of one element.
#[derive(Clone, Copy)]
pub struct ElementSlice<'a> {
    pub bytes: &'a [u8],
    pub heap: &'a Heap,
}

pub struct Matching<'a> {
    types: Both<&'a Datatype>,
    rule: Rule<'a>,
    tolerance: Tolerance,
    /// Whether equal bytes mean equal values. Unequal bytes may still be equal values.
    same_layout: bool,
}

enum Rule<'a> {
    Integers { signed: Both<bool> },
    Floats,
    Complex,
    Enums,
    Strings,
    Opaque,
    References { starts: &'a Both<Vec<u8>> },
    Members(Vec<(Both<&'a Member>, Matching<'a>)>),
    Array(&'a [u64], Box<Matching<'a>>),
    Sequence(Box<Matching<'a>>),
}

impl<'a> Matching<'a> {
    /// `None` if the types are of different classes, or have parts that are.
    pub fn new(types: Both<&'a Datatype>, tolerance: Tolerance, starts: &'a Both<Vec<u8>>) -> Option<Self> {
        use Class::*;
        let inner = |first, second| Self::new([first, second], tolerance, starts);
        let (rule, alike) = match types.map(|datatype| &datatype.class) {
            [&Integer { signed: first, .. }, &Integer { signed: second, .. }] => {
                (Rule::Integers { signed: [first, second] }, first == second)
            }
            [Float { .. }, Float { .. }] => (Rule::Floats, true),
            [Complex { .. }, Complex { .. }] => (Rule::Complex, true),
            [Bool | Enum { .. }, Bool | Enum { .. }] => (Rule::Enums, types[0] == types[1]),
            [Text { .. }, Text { .. }] => (Rule::Strings, true),
            [Text { .. } | VarText, Text { .. } | VarText] => (Rule::Strings, false),
            [Opaque { .. }, Opaque { .. }] if types[0] == types[1] => (Rule::Opaque, true),
            [Reference, Reference] => (Rule::References { starts }, false),
            [Compound(first), Compound(second)] if first.len() == second.len() => {
                let pair = |member: &'a Member| {
                    let other = second.iter().find(|other| other.name == member.name)?;
                    Some(([member, other], inner(&member.datatype, &other.datatype)?))
                };
                let members: Vec<_> = first.iter().map(pair).collect::<Option<_>>()?;
                let alike = members
                    .iter()
                    .all(|([one, other], inner)| one.offset == other.offset && inner.same_layout);
                (Rule::Members(members), alike)
            }
            [Array { shape, base }, Array { shape: other_shape, base: other }] if shape == other_shape => {
                let base = inner(base, other)?;
                let alike = base.same_layout;
                (Rule::Array(shape, base.into()), alike)
            }
            [Sequence(first), Sequence(second)] => (Rule::Sequence(inner(first, second)?.into()), false),
            _ => return None,
        };
        Some(Self { types, rule, tolerance, same_layout: alike && types[0].size == types[1].size })
    }

    /// The number of elements in the first run.
    pub fn length(&self, runs: Both<ElementSlice>) -> usize {
        runs[0].bytes.len() / self.types[0].size
    }

    #[inline]
    pub fn slice<'v>(&self, runs: Both<ElementSlice<'v>>, elements: Range<usize>) -> Both<ElementSlice<'v>> {
        let cut = |run: ElementSlice<'v>, size| ElementSlice {
            bytes: &run.bytes[elements.start * size..elements.end * size],
            ..run
        };
        [cut(runs[0], self.types[0].size), cut(runs[1], self.types[1].size)]
    }

    /// How many values differ between two runs of one length. Each member and item counts by itself.
    pub fn count(&self, runs: Both<ElementSlice>) -> u64 {
        let (length, step) = (self.length(runs), (BLOCK / self.types[0].size).max(1));
        (0..length)
            .step_by(step)
            .map(|start| self.slice(runs, start..length.min(start + step)))
            .filter(|block| !self.same_layout || block[0].bytes != block[1].bytes)
            .map(|block| self.count_block(block))
            .sum()
    }

    fn count_block(&self, block: Both<ElementSlice>) -> u64 {
        let (single, double) = (|bytes| f64::from(f32::from_ne_bytes(bytes)), f64::from_ne_bytes);
        match (&self.rule, self.types[0].size, self.types[1].size) {
            (Rule::Floats, 4, 4) => self.count_floats(block, single, single),
            (Rule::Floats, 4, 8) => self.count_floats(block, single, double),
            (Rule::Floats, 8, 4) => self.count_floats(block, double, single),
            (Rule::Floats, 8, 8) => self.count_floats(block, double, double),
            _ => (0..self.length(block)).map(|n| self.count_element(self.slice(block, n..n + 1))).sum(),
        }
    }

    /// A loop of its own for each pair of the usual widths, which the compiler can vectorise.
    fn count_floats<const A: usize, const B: usize>(
        &self,
        [first, second]: Both<ElementSlice>,
        read_first: impl Fn([u8; A]) -> f64,
        read_second: impl Fn([u8; B]) -> f64,
    ) -> u64 {
        let (pairs, tolerance) =
            (first.bytes.as_chunks().0.iter().zip(second.bytes.as_chunks().0), self.tolerance);
        let gaps = pairs.map(|(&first, &second)| Gap::of_doubles(read_first(first), read_second(second)));
        gaps.map(|gap| u64::from(tolerance.is_exceeded(gap))).sum()
    }

    fn count_element(&self, element: Both<ElementSlice>) -> u64 {
        let (bytes, tolerance) = ([element[0].bytes, element[1].bytes], self.tolerance);
        u64::from(match &self.rule {
            Rule::Integers { signed } => {
                tolerance.integers_differ([integer(bytes[0], signed[0]), integer(bytes[1], signed[1])])
            }
            Rule::Floats => tolerance.is_exceeded(Gap::of_floats(bytes)),
            Rule::Complex => tolerance.is_exceeded(Gap::of_complex(bytes)),
            Rule::Enums => label(self.types[0], bytes[0]) != label(self.types[1], bytes[1]),
            Rule::Strings => {
                string(self.types[0], bytes[0], element[0].heap)
                    != string(self.types[1], bytes[1], element[1].heap)
            }
            Rule::Opaque => bytes[0] != bytes[1],
            Rule::References { starts } => {
                !same_target(element.map(|part| part.heap.get(part.bytes)), starts)
            }
            Rule::Members(members) => {
                return members
                    .iter()
                    .map(|(pair, inner)| inner.count_element(members_of(*pair, element)))
                    .sum();
            }
            Rule::Array(_, base) => return base.count(element),
            Rule::Sequence(base) => return base.items(element).map_or(1, |items| base.count(items)),
        })
    }

    /// The items of two sequences of these types, if they are as many.
    fn items<'v>(&self, sequences: Both<ElementSlice<'v>>) -> Option<Both<ElementSlice<'v>>> {
        let items = sequences.map(|part| ElementSlice { bytes: part.heap.get(part.bytes), ..part });
        (self.length(items) == items[1].bytes.len() / self.types[1].size).then_some(items)
    }

    /// Appends a line for each value that differs within one element, whose index is `position`.
    pub fn write_rows(&self, element: Both<ElementSlice>, position: &mut String, out: &mut String) {
        let length = position.len();
        let mut descend = |inner: &Self, parts: Both<ElementSlice>, step: &dyn Fn() -> String| {
            if inner.count_element(parts) > 0 {
                position.push_str(&step());
                inner.write_rows(parts, position, out);
                position.truncate(length);
            }
        };
        let mut each_item = |base: &Self, items: Both<ElementSlice>, shape: &[u64]| {
            for n in 0..base.length(items) {
                descend(base, base.slice(items, n..n + 1), &|| text::index(&text::unravel(shape, n as u64)));
            }
        };
        match &self.rule {
            Rule::Array(shape, base) => each_item(base, element, shape),
            Rule::Sequence(base) => match base.items(element) {
                Some(items) => each_item(base, items, &[base.length(items) as u64]),
                None => self.write_row(element, position, out),
            },
            Rule::Members(members) => {
                for (pair, inner) in members {
                    descend(inner, members_of(*pair, element), &|| format!(".{}", printable(&pair[0].name)));
                }
            }
            _ => self.write_row(element, position, out),
        }
    }

    fn write_row(&self, values: Both<ElementSlice>, position: &str, out: &mut String) {
        let (bytes, width) = (values.map(|value| value.bytes), self.types[0].size.max(self.types[1].size));
        let mut columns = [Vec::new(), Vec::new(), Vec::new()];
        for side in 0..2 {
            write_json(self.types[side], bytes[side], values[side].heap, &mut columns[side]);
        }
        match self.rule {
            Rule::Integers { signed } => {
                let distance = integer(bytes[0], signed[0]).abs_diff(integer(bytes[1], signed[1]));
                columns[2] = distance.to_string().into();
            }
            Rule::Floats => columns[2] = Gap::of_floats(bytes).map_or(Vec::new(), |gap| gap.text(width)),
            Rule::Complex => {
                columns[2] = Gap::of_complex(bytes).map_or(Vec::new(), |gap| gap.text(width / 2))
            }
            _ => {}
        }
        out.push_str(position);
        for column in columns.iter().filter(|column| !column.is_empty()) {
            out.push('\t');
            out.push_str(&printable(column));
        }
        out.push('\n');
    }
}

fn members_of<'v>(members: Both<&Member>, element: Both<ElementSlice<'v>>) -> Both<ElementSlice<'v>> {
    [0, 1].map(|side| ElementSlice { bytes: members[side].of(element[side].bytes), ..element[side] })
}

/// An enum value's name, or its number if it has none.
#[derive(PartialEq)]
enum Label<'a> {
    Name(&'a [u8]),
    Unnamed(i128),
}

fn label<'a>(datatype: &'a Datatype, element: &[u8]) -> Label<'a> {
    match datatype.class {
        Class::Enum { signed, .. } => {
            enum_name(datatype, element).map_or_else(|| Label::Unnamed(integer(element, signed)), Label::Name)
        }
        _ => Label::Name(if element[0] == 0 { b"FALSE" } else { b"TRUE" }),
    }
}

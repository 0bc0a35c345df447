//! Converting elements between their stored form and their form in memory: byte order and string padding.

use std::ops::Range;

use super::{ByteOrder, Class, Datatype, Padding, Swaps};

#[derive(Clone, Debug)]
pub struct Conversion {
    element_size: usize,
    swaps: Swaps,
    /// The fixed strings that the file does not pad with NULs.
    strings: Vec<(Range<usize>, Padding)>,
}

impl Conversion {
    pub fn new(datatype: &Datatype) -> Self {
        let mut strings = Vec::new();
        datatype.for_each_leaf(0, &mut |offset, leaf| {
            if let Class::Text { stored: padding @ (Padding::Terminated | Padding::Spaces) } = leaf.class {
                strings.push((offset..offset + leaf.size, padding));
            }
        });
        Self { element_size: datatype.size, swaps: Swaps::new(datatype, ByteOrder::File), strings }
    }

    pub fn after_reading(&self, elements: &mut [u8]) {
        self.swaps.apply(elements);
        self.for_each_string(elements, |text, padding| {
            let end = match padding {
                Padding::Spaces => end_before(text, b' '),
                _ => memchr::memchr(0, text).unwrap_or(text.len()),
            };
            text[end..].fill(0);
        });
    }

    pub fn before_writing(&self, elements: &mut [u8]) {
        self.swaps.apply(elements);
        self.for_each_string(elements, |text, padding| {
            if padding == Padding::Spaces {
                let end = end_before(text, 0);
                text[end..].fill(b' ');
            }
        });
    }

    pub fn changes_nothing(&self) -> bool {
        self.swaps.is_empty() && self.strings.is_empty()
    }

    /// The width of the numbers, if the conversion does nothing but reverse the bytes of each.
    pub fn as_reversal(&self) -> Option<usize> {
        self.swaps.uniform_width()
    }

    /// Whether some strings are stored with spaces or a terminator, so that not every value reads back as
    /// written.
    pub fn alters_strings(&self) -> bool {
        !self.strings.is_empty()
    }

    fn for_each_string(&self, elements: &mut [u8], change: impl Fn(&mut [u8], Padding)) {
        for (range, padding) in &self.strings {
            for element in elements.chunks_exact_mut(self.element_size) {
                change(&mut element[range.clone()], *padding);
            }
        }
    }
}

fn end_before(text: &[u8], padding: u8) -> usize {
    text.iter().rposition(|&byte| byte != padding).map_or(0, |last| last + 1)
}

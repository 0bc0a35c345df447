//! Byte orders, and the swaps that take elements between one of them and the host's.

use serde::{Deserialize, Serialize};

use super::{Class, Datatype, Decoded};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Endian {
    Little,
    Big,
}

impl Endian {
    pub const HOST: Self = if cfg!(target_endian = "big") { Self::Big } else { Self::Little };
}

/// The byte order in which numbers are shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ByteOrder {
    #[default]
    Native,
    File,
    Little,
    Big,
}

impl ByteOrder {
    /// The order of a number that the file keeps in `stored` order.
    pub fn of(self, stored: Endian) -> Endian {
        match self {
            Self::Native => Endian::HOST,
            Self::File => stored,
            Self::Little => Endian::Little,
            Self::Big => Endian::Big,
        }
    }
}

/// The numbers in an element whose bytes are to be reversed. Applying it twice changes nothing.
#[derive(Clone, Debug)]
pub struct Swaps {
    element_size: usize,
    runs: Vec<Run>,
}

/// Adjacent numbers of one width.
#[derive(Clone, Debug)]
struct Run {
    bytes: std::ops::Range<usize>,
    width: usize,
}

impl Swaps {
    pub fn new(datatype: &Datatype, order: ByteOrder) -> Self {
        let mut runs: Vec<Run> = Vec::new();
        datatype.for_each_leaf(0, &mut |offset, leaf| {
            let (width, stored) = match leaf.class {
                Class::Integer { stored, .. } | Class::Float { stored } | Class::Enum { stored, .. } => {
                    (leaf.size, stored)
                }
                Class::Complex { stored } => (leaf.size / 2, stored),
                Class::Decoded(Decoded::Instant { .. } | Decoded::Duration { .. }) => {
                    (leaf.size, Endian::HOST)
                }
                _ => return,
            };
            if width == 1 || order.of(stored) == Endian::HOST {
                return;
            }
            match runs.last_mut() {
                Some(last) if last.width == width && last.bytes.end == offset => last.bytes.end += leaf.size,
                _ => runs.push(Run { bytes: offset..offset + leaf.size, width }),
            }
        });
        Self { element_size: datatype.size, runs }
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// The width of the numbers, if they have one width and fill the elements.
    pub fn uniform_width(&self) -> Option<usize> {
        match self.runs.as_slice() {
            [run] if run.bytes.len() == self.element_size => Some(run.width),
            _ => None,
        }
    }

    /// `elements` holds whole elements.
    pub fn apply(&self, elements: &mut [u8]) {
        match self.uniform_width() {
            Some(width) => reverse_each(elements, width),
            None if self.is_empty() => {}
            None => {
                for element in elements.chunks_exact_mut(self.element_size) {
                    for run in &self.runs {
                        reverse_each(&mut element[run.bytes.clone()], run.width);
                    }
                }
            }
        }
    }
}

fn reverse_each(numbers: &mut [u8], width: usize) {
    // Swapping whole integers lets the compiler use vector instructions.
    match width {
        2 => numbers.as_chunks_mut().0.iter_mut().for_each(|n| *n = u16::from_be_bytes(*n).to_le_bytes()),
        4 => numbers.as_chunks_mut().0.iter_mut().for_each(|n| *n = u32::from_be_bytes(*n).to_le_bytes()),
        8 => numbers.as_chunks_mut().0.iter_mut().for_each(|n| *n = u64::from_be_bytes(*n).to_le_bytes()),
        _ => numbers.chunks_exact_mut(width).for_each(<[u8]>::reverse),
    }
}

//! The type of an element in memory: the stored layout, with numbers of unusual sizes widened.

use serde::{Deserialize, Serialize};

use super::Endian;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Datatype {
    /// Bytes in one element; never 0.
    pub size: usize,
    pub class: Class,
}

/// Numbers in memory are in the host's byte order. `stored` is the order that the file uses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Class {
    /// 1, 2, 4 or 8 bytes. Bitfields and times are integers too.
    Integer {
        signed: bool,
        stored: Endian,
    },
    /// IEEE in 2, 4 or 8 bytes, or in 16 the host's `long double`: x87 on x86-64, IEEE on aarch64.
    Float {
        stored: Endian,
    },
    /// Two floats of 4, 8 or 16 bytes each, the real part first.
    Complex {
        stored: Endian,
    },
    /// h5py's boolean, in one byte.
    Bool,
    Enum {
        signed: bool,
        stored: Endian,
        names: Vec<(Vec<u8>, i128)>,
    },
    /// A fixed string. In memory it is padded with NULs, whatever the file does.
    Text {
        stored: Padding,
    },
    /// Bytes as stored. `numpy` is the `descr` in h5py's tag, as on a date: `<M8[s]`.
    Opaque {
        numpy: Option<String>,
    },
    /// Members do not overlap, but need not be in the order of their offsets.
    Compound(Vec<Member>),
    Array {
        shape: Vec<u64>,
        base: Box<Datatype>,
    },
    /// A slot that names the string's bytes in a [`Heap`](super::Heap).
    VarText,
    /// A slot that names packed elements in a heap.
    Sequence(Box<Datatype>),
    /// A slot that names JSON text in a heap, which describes the target.
    Reference,
    /// Never stored: only a convention gives it.
    #[serde(skip)]
    Decoded(super::Decoded),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Padding {
    Terminated,
    Nuls,
    Spaces,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub name: Vec<u8>,
    pub offset: usize,
    pub datatype: Datatype,
}

impl Member {
    /// This member's part of one element of its compound.
    #[inline]
    pub fn of<'a>(&self, element: &'a [u8]) -> &'a [u8] {
        &element[self.offset..self.offset + self.datatype.size]
    }
}

impl Datatype {
    pub const BYTE: Self = Self { size: 1, class: Class::Integer { signed: false, stored: Endian::HOST } };
    pub const VAR_TEXT: Self = Self { size: super::Heap::SLOT, class: Class::VarText };

    /// Whether elements hold slots into a heap, and so have no raw form.
    #[inline]
    pub fn is_variable(&self) -> bool {
        match &self.class {
            Class::VarText | Class::Sequence(_) | Class::Reference => true,
            Class::Compound(members) => members.iter().any(|member| member.datatype.is_variable()),
            Class::Array { base, .. } => base.is_variable(),
            Class::Decoded(super::Decoded::Nullable(base)) => base.is_variable(),
            _ => false,
        }
    }

    /// Whether elements hold references, at any depth.
    pub fn has_references(&self) -> bool {
        match &self.class {
            Class::Compound(members) => members.iter().any(|member| member.datatype.has_references()),
            Class::Array { base, .. } | Class::Sequence(base) => base.has_references(),
            class => *class == Class::Reference,
        }
    }

    /// The axes of an array type, nested ones too, and the type inside them.
    pub fn unfolded(&self) -> (Vec<u64>, &Self) {
        let (mut axes, mut inner) = (Vec::new(), self);
        while let Class::Array { shape, base } = &inner.class {
            axes.extend(shape);
            inner = base;
        }
        (axes, inner)
    }

    /// Calls `visit` with the offset and type of each part of an element that is no compound or array.
    pub fn for_each_leaf<'a>(&'a self, offset: usize, visit: &mut impl FnMut(usize, &'a Self)) {
        match &self.class {
            Class::Compound(members) => {
                for member in members {
                    member.datatype.for_each_leaf(offset + member.offset, visit);
                }
            }
            Class::Array { base, .. } => {
                for at in (0..self.size).step_by(base.size) {
                    base.for_each_leaf(offset + at, visit);
                }
            }
            _ => visit(offset, self),
        }
    }
}

//! One MATLAB value in the file: its class, its size, and the values inside it.

use std::cell::OnceCell;
use std::rc::Rc;

use super::objects::{ClassInstance, INSTANCE_TAG, Subsystem};
use super::{array, numbers};
use crate::array::Keep;
use crate::conventions::whole_value::ValueWalk;
use crate::conventions::{Object, Shared, counts, each, held, integer, real, texts};
use crate::view::transposed;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::geometry::{Hyperslab, element_count};
use h5fs_base::model::{Class, Datatype};

/// HDF5's own limit.
pub const MAX_AXES: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum MatKind {
    /// Logicals too.
    Numbers,
    Sparse {
        rows: u64,
    },
    Char,
    Cell,
    Struct,
    Enumeration,
    /// Of any other class.
    Object,
}

#[derive(Clone)]
pub struct MatValue<'a> {
    pub node: Object<'a>,
    pub class: String,
    pub kind: MatKind,
    /// The size of a value that has no elements stored. Its dataset holds that size instead.
    pub empty_shape: Option<Vec<u64>>,
    /// Whether it lies among an object's properties, where another object looks like a column of `uint32`.
    is_property: bool,
    subsystem: LazySubsystem<'a>,
}

/// Read once for a variable and all that is inside it.
type LazySubsystem<'a> = Rc<OnceCell<Result<Subsystem<'a>>>>;

impl<'a> MatValue<'a> {
    /// `None` unless the object is a MATLAB value.
    pub fn of(node: &Object<'a>) -> Result<Option<Self>> {
        Self::new(node, false, Rc::default())
    }

    fn new(node: &Object<'a>, is_property: bool, subsystem: LazySubsystem<'a>) -> Result<Option<Self>> {
        let Some(class) = node.text("MATLAB_class")? else { return Ok(None) };
        let class = lossy(&class).into_owned();
        let number = |name| Ok::<_, Error>(node.integers(name)?.and_then(|it| it.first().copied()));
        let is_empty = node.is_dataset() && number("MATLAB_empty")?.is_some_and(|flag| flag != 0);
        let rows = if node.is_group() { number("MATLAB_sparse")? } else { None };
        // Among properties, an enumeration has the class of the struct that it is stored as.
        let may_be_enumeration = node.is_group() && (is_property || class != "struct");
        let kind = match (&class[..], rows) {
            _ if may_be_enumeration && node.get("EnumerationInstanceTag")?.is_some() => MatKind::Enumeration,
            ("char", _) => MatKind::Char,
            ("cell", _) => MatKind::Cell,
            ("struct", _) => MatKind::Struct,
            (class, _) if numbers::datatype(class).is_none() => MatKind::Object,
            (_, Some(rows)) => MatKind::Sparse {
                rows: rows.try_into().map_err(|_| Error::io(format!("a sparse matrix has {rows} rows")))?,
            },
            ("uint32", _) if is_property && !is_empty && starts_with_tag(node)? => MatKind::Object,
            _ => MatKind::Numbers,
        };
        let empty_shape = is_empty.then(|| stored_size(node, kind)).transpose()?;
        Ok(Some(Self { node: node.clone(), class, kind, empty_shape, is_property, subsystem }))
    }

    /// A value that this one holds.
    pub fn inner(&self, node: &Object<'a>) -> Result<Self> {
        Self::new(node, self.is_property, self.subsystem.clone())?
            .ok_or_else(|| node.damaged("has no MATLAB_class"))
    }

    /// A property of the object that this value is.
    pub fn property(&self, node: &Object<'a>) -> Result<Self> {
        Self { is_property: true, ..self.clone() }.inner(node)
    }

    pub fn damaged(&self, reason: impl std::fmt::Display) -> Error {
        Error::io(format!("the {} at {} {reason}", self.class, self.node.found.path_text()))
    }

    pub fn subsystem(&self) -> Result<&Subsystem<'a>> {
        self.subsystem.get_or_init(|| Subsystem::read(&self.node)).as_ref().map_err(Clone::clone)
    }

    pub fn object(&self) -> Result<ClassInstance<'a>> {
        ClassInstance::of(self)
    }

    /// MATLAB's size of a cell array, and what it refers to, in C order.
    pub fn items(&self, walk: &mut ValueWalk) -> Result<(Vec<u64>, Vec<Object<'a>>)> {
        match &self.empty_shape {
            _ if self.kind != MatKind::Cell => Err(self.damaged("should be a cell array")),
            Some(shape) => Ok((shape.clone(), Vec::new())),
            None => targets(&self.node, walk),
        }
    }

    /// The names of a struct's fields, in MATLAB's order.
    pub fn field_names(&self) -> Result<Vec<Vec<u8>>> {
        let stored = if self.node.is_group() { self.node.names()? } else { Vec::new() };
        let Some(mut listed) = self.node.attribute("MATLAB_fields")? else { return Ok(stored) };
        // A list that is too long for an attribute is a dataset.
        if listed.datatype.class == Class::Reference {
            let Some(Some(dataset)) = self.node.follow(&listed)?.pop() else { return Ok(stored) };
            listed = held(&dataset.array()?)?;
        }
        let spell = |datatype: &Datatype, name: &[u8]| {
            let is_letters = matches!(&datatype.class, Class::Sequence(letter) if letter.size == 1);
            is_letters.then(|| listed.elements.heap.get(name).to_vec())
        };
        let names = each(&listed, spell).or_else(|| texts(&listed)).unwrap_or_default();
        let mut sorted = names.clone();
        sorted.sort();
        // The list gives only the order. Another program may have added or removed a member since.
        Ok(if sorted == stored || self.node.is_dataset() { names } else { stored })
    }

    pub fn fields(&self, walk: &mut ValueWalk) -> Result<Vec<(Vec<u8>, Object<'a>)>> {
        if self.empty_shape.is_some() {
            return Ok(Vec::new());
        }
        if !self.node.is_group() {
            return Err(self.damaged("is neither a group nor empty"));
        }
        let names = self.field_names()?;
        walk.take_steps(names.len() as u64)?;
        names.into_iter().map(|name| self.node.require(&name).map(|node| (name, node))).collect()
    }

    /// Whether it is a 1×1 struct, whose fields are values. Those of a struct array are references with no class.
    pub fn is_one_struct(&self) -> Result<bool> {
        if self.kind != MatKind::Struct || !self.node.is_group() {
            return Ok(false);
        }
        let Some(name) = self.node.names()?.pop() else { return Ok(true) };
        let field = self.node.require(name)?;
        Ok(field.is_group()
            || field.text("MATLAB_class")?.is_some()
            || field.array()?.datatype().class != Class::Reference)
    }

    /// A field of a 1×1 struct.
    pub fn field(&self, name: &str) -> Result<Option<Self>> {
        let node = if self.node.is_group() { self.node.get(name)? } else { None };
        node.map(|node| self.inner(&node)).transpose()
    }

    pub fn required_field(&self, name: &str) -> Result<Self> {
        self.field(name)?.ok_or_else(|| self.damaged(format_args!("has no field {name}")))
    }

    /// One real number or logical.
    pub fn number(&self) -> Result<f64> {
        let array = numbers::dense(self)?;
        let value = (element_count(array.shape()) == 1).then(|| held(&array)).transpose()?;
        value
            .and_then(|value| real(&value.datatype, &value.elements.bytes))
            .ok_or_else(|| self.damaged("should be one number"))
    }

    /// The strings of a `char` array, or of a cell array of them.
    pub fn strings(&self, walk: &mut ValueWalk) -> Result<Vec<Vec<u8>>> {
        match &self.empty_shape {
            Some(_) => Ok(Vec::new()),
            None => texts(&held(&array(self, walk)?)?).ok_or_else(|| self.damaged("should be text")),
        }
    }
}

/// MATLAB's size of a dataset of references, and their targets in C order.
pub fn targets<'a>(dataset: &Object<'a>, walk: &mut ValueWalk) -> Result<(Vec<u64>, Vec<Object<'a>>)> {
    let references = transposed(dataset.array()?);
    walk.take_steps(element_count(references.shape()))?;
    let nodes: Option<_> = dataset.follow(&held(&references)?)?.into_iter().collect();
    let lost = || dataset.damaged("holds a reference that leads nowhere");
    Ok((references.shape().to_vec(), nodes.ok_or_else(lost)?))
}

fn stored_size(node: &Object, kind: MatKind) -> Result<Vec<u64>> {
    let stored: Shared = node.array()?;
    let is_short = (1..=MAX_AXES as u64).contains(&element_count(stored.shape()));
    let shape = if is_short { counts::<u64>(&held(&stored)?) } else { None };
    // A struct with no fields has nothing to store at any size.
    let shape = shape.filter(|shape| shape.contains(&0) || matches!(kind, MatKind::Struct | MatKind::Object));
    shape.ok_or_else(|| node.damaged("is marked empty, but holds no size with a 0 in it"))
}

fn starts_with_tag(node: &Object) -> Result<bool> {
    let stored = node.array()?;
    if !matches!(stored.shape(), [1, (3..)]) {
        return Ok(false);
    }
    let first = stored.elements(&Hyperslab::whole(&[1, 1]), Keep::Nothing)?;
    Ok(integer(stored.datatype(), &first.bytes) == Some(INSTANCE_TAG.into()))
}

//! A node's values, and the names and coordinates of their axes.

use std::sync::Arc;

use super::walk::Node;
use crate::array::{Keep, Shared};
use crate::conventions::{self, NameInGroup};
use crate::tree::{self, Entry, Recipe, Role, Scope};
use crate::view;
use crate::volume::Pin;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Hyperslab, Span};
use h5fs_base::model::{Datatype, Elements};
use h5fs_base::platform::fork::ProcessLocal;

/// Elements of one type on a grid, in the host's byte order. As in h5py, the axes of an HDF5 array type count as the
/// last axes. Clones are cheap, and can be read from many threads at once.
///
/// ```
/// use h5fs_core::{Hyperslab, Runtime, Settings, Span};
/// # let _folder = h5fs_testing::enter_example();
///
/// let image = Runtime::new(Settings::default()).open("data.h5/scan/image")?.array()?;
/// assert_eq!((image.shape(), image.datatype().size), (&[2, 3][..], 1));
///
/// // image[:, ::2]
/// let selection = Hyperslab::from_iter([Span::dense(0, 2), Span { start: 0, step: 2, count: 2 }]);
/// let mut corners = [0; 4];
/// image.read(&selection, &mut corners)?;
/// assert_eq!(corners, [0, 2, 3, 5]);
/// # h5fs_core::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct Array {
    values: Arc<ProcessLocal<Shared>>,
    chunks: Option<Vec<u64>>,
    _pin: Option<Pin>,
    node: Node,
}

/// One axis of an [`Array`], by HDF5's dimension scales and labels or by a convention such as netCDF's.
#[derive(Clone)]
pub struct Axis {
    /// The name of its dimension.
    pub name: Option<Vec<u8>>,
    /// A decoded value for each index. An error if the file names a coordinate that cannot be used.
    pub coordinate: Result<Option<Array>>,
}

impl Node {
    /// The values of a dataset, of an attribute under `.attrs/`, or of a view such as `image@0` or `t2m.decoded`. A
    /// format's suffix makes no difference. Any other node gives `InvalidInput`.
    pub fn array(&self) -> Result<Array> {
        self.with_entry(|scope, entry| {
            let recipe = recipe_of(scope, entry)?;
            let values = recipe.array(scope)?;
            // This records the version of a linked file.
            tree::read_access(scope, &entry.depends_on())?;
            let mut chunks = None;
            if recipe.is_whole_dataset()
                && let Some(chunking) = scope.snapshot()?.dataset(recipe.object)?.handle().layout().chunking()
            {
                chunks = Some([&chunking.shape[..], &values.datatype().unfolded().0].concat());
            }
            Ok(Array { chunks, ..self.array_of(values) })
        })
    }

    /// One for each axis of the [`array`](Self::array).
    pub fn axes(&self) -> Result<Vec<Axis>> {
        let axes = self.with_entry(|scope, entry| match (entry.role(scope)?, self.parent()) {
            (Role::Dataset(_), Some(parent)) => {
                tree::axes(scope, &linked_dataset(scope, parent, self.name())?)
            }
            _ => tree::axes(scope, &recipe_of(scope, entry)?),
        })?;
        let axis = |conventions::Axis { name, labels, fault, .. }| {
            let coordinate = labels.into_iter().next().map(|values| self.array_of(values));
            Axis { name, coordinate: fault.map_or(Ok(coordinate), Err) }
        };
        Ok(axes.into_iter().map(axis).collect())
    }

    fn array_of(&self, values: Shared) -> Array {
        let values = Arc::new(ProcessLocal::new(view::unfold(values)));
        Array { values, chunks: None, _pin: self.pin(), node: self.clone() }
    }
}

fn recipe_of(scope: Scope, entry: &Entry) -> Result<Recipe> {
    match entry.role(scope)? {
        Role::Attribute(owner, name) => Ok(Recipe { attribute: Some(name), ..Recipe::dataset(owner) }),
        role => role.array().map(|(recipe, _)| recipe).ok_or_else(|| Error::invalid("it is not an array")),
    }
}

/// A dataset's recipe with its path and link, which its entry lacks. Conventions look at its name and its neighbours.
fn linked_dataset(scope: Scope, parent: &Node, name: &[u8]) -> Result<Recipe> {
    let snapshot = scope.snapshot()?;
    let Role::Group(group) = parent.entry(scope)?.role(scope)? else { return Err(Error::not_found()) };
    let link = tree::link_named(snapshot, &group, name)?.ok_or(Error::not_found())?;
    let found = snapshot.follow(&group.found, &link)?;
    let name = NameInGroup::of_link(&group.found, &link.name, &found);
    Ok(Recipe::of(found, name))
}

impl Array {
    /// The type of an element in memory.
    pub fn datatype(&self) -> &Datatype {
        self.values.datatype()
    }

    /// The length of each axis. It is empty for a scalar, and `[0]` for a null dataspace.
    pub fn shape(&self) -> &[u64] {
        self.values.shape()
    }

    /// The shape of the chunks, if this is the whole of a chunked dataset.
    pub fn chunks(&self) -> Option<&[u64]> {
        self.chunks.as_deref()
    }

    /// Fills `out` with the selected elements, in C order. It gives `InvalidInput` if the selection leaves the shape, if
    /// `out` has another size than those elements, or if they have [variable length](Datatype::is_variable).
    pub fn read(&self, selection: &Hyperslab, out: &mut [u8]) -> Result<()> {
        let slab = self.checked(selection)?;
        if self.datatype().is_variable() {
            return Err(Error::invalid("elements of variable length fit no buffer; use `read_elements`"));
        }
        let size = slab.count().saturating_mul(self.datatype().size as u64);
        if size != out.len() as u64 {
            let cause = format!("the selection has {size} bytes, but the buffer {}", out.len());
            return Err(Error::invalid(cause));
        }
        self.node.reading(|_| if size == 0 { Ok(()) } else { self.values.read(&slab, out, Keep::Unfinished) })
    }

    /// As [`read`](Self::read), for elements of any type. Their parts of variable length are in the heap.
    pub fn read_elements(&self, selection: &Hyperslab) -> Result<Elements> {
        let slab = self.checked(selection)?;
        self.node.reading(|_| match slab.count() {
            0 => Ok(Elements::default()),
            _ => self.values.elements(&slab, Keep::Unfinished),
        })
    }

    /// The selection in the form that the layers below rely on: inside the shape, with no step that could overflow.
    fn checked(&self, selection: &Hyperslab) -> Result<Hyperslab> {
        let (shape, spans) = (self.shape(), &selection.0);
        let fits = |(span, &length): (&Span, &u64)| match span.count.checked_sub(1) {
            _ if span.step == 0 => false,
            Some(steps) => steps.saturating_mul(span.step).saturating_add(span.start) < length,
            None => span.start <= length,
        };
        if spans.len() != shape.len() || !spans.iter().zip(shape).all(fits) {
            return Err(Error::invalid(format!("{spans:?} is no selection from the shape {shape:?}")));
        }
        Ok(Hyperslab::whole(shape).select(selection))
    }
}

//! Which objects of a file its references lead to. HDF5 keeps no count of those, so the whole file is searched.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

use super::{H5Dataset, H5File, H5Object};
use h5fs_base::error::{Result, lossy};
use h5fs_base::geometry::Grid;
use h5fs_base::model::{Address, Class, DIMENSION_LIST, Datatype, Elements, Heap, Kind, REFERENCE_LIST};

/// How many elements of a dataset are read at a time.
const TILE: u64 = 1 << 16;

/// The targets of all references but those of dimension scales. A reference that cannot be read has none.
pub fn referenced_objects(file: &Arc<H5File>) -> Result<Vec<Address>> {
    let objects = file.named_objects();
    let mut paths = HashSet::new();
    for &address in &objects {
        let Ok(object) = H5Object::open(file, address) else { continue };
        let _ = search_attributes(&object, &mut paths);
        let _ = search_values(object, &mut paths);
    }
    let is_target = |&address: &Address| {
        !paths.is_empty() && matches!(file.path_of(address), Ok(Some(path)) if paths.contains(&*lossy(&path)))
    };
    Ok(objects.into_iter().filter(is_target).collect())
}

fn search_attributes(object: &H5Object, paths: &mut HashSet<String>) -> Result<()> {
    for name in
        object.attribute_names()?.iter().filter(|name| ![DIMENSION_LIST, REFERENCE_LIST].contains(&&name[..]))
    {
        if let Ok(Some(attribute)) = object.attribute_if(name, |datatype, _| datatype.has_references()) {
            collect(&attribute.datatype, &attribute.elements.bytes, &attribute.elements.heap, paths);
        }
    }
    Ok(())
}

fn search_values(object: H5Object, paths: &mut HashSet<String>) -> Result<()> {
    if object.header()?.kind != Kind::Dataset {
        return Ok(());
    }
    let dataset = H5Dataset::from_object(object)?;
    if !dataset.datatype().has_references() || dataset.stored_size() == 0 {
        return Ok(());
    }
    let shape = dataset.space()?.map_or(vec![0], |space| space.shape);
    let Some(tiles) = Grid::of_tiles(&shape, &vec![1; shape.len()], TILE) else { return Ok(()) };
    for tile in 0..tiles.count() {
        let Elements { bytes, heap } = dataset.read_elements(&tiles.extent(tile))?;
        collect(dataset.datatype(), &bytes, &heap, paths);
    }
    Ok(())
}

/// Adds the path of each reference in these elements.
fn collect(datatype: &Datatype, elements: &[u8], heap: &Heap, paths: &mut HashSet<String>) {
    for element in elements.chunks_exact(datatype.size) {
        datatype.for_each_leaf(0, &mut |offset, leaf| match &leaf.class {
            Class::Sequence(base) => collect(base, heap.get(&element[offset..]), heap, paths),
            Class::Reference => {
                let target: Value = serde_json::from_slice(heap.get(&element[offset..])).unwrap_or_default();
                paths.extend(target.get("path").unwrap_or(&target).as_str().map(String::from));
            }
            _ => {}
        });
    }
}

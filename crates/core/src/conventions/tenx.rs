//! 10x Genomics' count matrices: a group for each genome up to Cell Ranger 2, and `matrix` since 3.
//!
//! The file holds genes by barcodes in CSC form. The same arrays are barcodes by genes in CSR form, which is
//! how scanpy reads them, and how they are shown here.

use super::{Axis, Convention, Object, Shared, counts, held, sparse_matrix};
use crate::array::Sparse;
use h5fs_base::error::{Error, Result};

pub struct TenX;

impl Convention for TenX {
    fn name(&self) -> &'static str {
        "10x"
    }

    fn decode(&self, object: &Object) -> Result<Option<Shared>> {
        if gene_labels(object)?.is_some() {
            let part = |name| object.require(name)?.array();
            let (starts, indices, values) = (part("indptr")?, part("indices")?, part("data")?);
            let stored = Sparse { is_by_rows: true, starts, indices, values };
            return sparse_matrix(shape(object)?, stored, object.reader.engine).map(Some);
        }
        if !object.is_group() || object.name() != b"features" {
            return Ok(None);
        }
        match object.parent()? {
            Some(matrix) if gene_labels(&matrix)?.is_some() => features(object).map(Some),
            _ => Ok(None),
        }
    }

    fn axes(&self, object: &Object) -> Result<Option<Vec<Axis>>> {
        let Some(gene_labels) = gene_labels(object)? else { return Ok(None) };
        let axis = |name: &str, paths: &[&str], length: u64| {
            let labels = paths.iter().map(|path| match object.require(path)?.array()? {
                labels if labels.shape() == [length] => Ok(labels),
                labels => Err(Error::io(format!(
                    "{path} has the shape {:?}, where the matrix needs {length} labels",
                    labels.shape()
                ))),
            });
            let labels = labels.collect::<Result<_>>();
            labels.map(|labels| Axis { name: Some(name.into()), labels, ..Axis::default() })
        };
        let [barcodes, genes] = shape(object)?;
        Ok(Some(vec![axis("obs", &["barcodes"], barcodes)?, axis("var", &gene_labels, genes)?]))
    }
}

/// The paths of the genes' ids and names. `None` unless the object is a count matrix.
fn gene_labels(object: &Object) -> Result<Option<[&'static str; 2]>> {
    if !object.is_group() || object.get("barcodes")?.is_none() || object.get("indptr")?.is_none() {
        return Ok(None);
    }
    if object.get("features")?.is_some_and(|features| features.is_group()) {
        return Ok(Some(["features/id", "features/name"]));
    }
    Ok(object.get("genes")?.map(|_| ["genes", "gene_names"]))
}

/// Barcodes, then genes.
fn shape(matrix: &Object) -> Result<[u64; 2]> {
    match counts(&held(&matrix.require("shape")?.array()?)?).as_deref() {
        Some(&[genes, barcodes]) => Ok([barcodes, genes]),
        _ => Err(Error::io("shape does not hold two lengths")),
    }
}

/// The id, name and type of each feature, and then its tags.
fn features(group: &Object) -> Result<Shared> {
    let mut names = group.names()?;
    names.retain(|name| name != b"_all_tag_keys");
    let leading = ["id", "name", "feature_type"];
    names.sort_by_key(|name| leading.iter().position(|it| it.as_bytes() == name).unwrap_or(leading.len()));
    let mut columns = Vec::new();
    for name in names {
        if let Some(dataset) = group.get(&name)?.filter(Object::is_dataset) {
            columns.push((name, dataset.array()?));
        }
    }
    group.table(columns)
}

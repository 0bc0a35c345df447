//! Comparing two objects of one kind: their types, shapes, values and attributes.

use std::ops::ControlFlow::{self, Continue};
use std::sync::Arc;

use super::arrays::Arrays;
use super::matching::Matching;
use super::{Both, Comparison, Difference, Findings, pair_by_name, printable, text};
use crate::array::{Array, Dataset, InMemory};
use crate::catalog;
use crate::volume::ObjectStat;
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{Attribute, Kind};

/// What a dataset or an attribute holds.
struct Contents {
    array: Arc<dyn Array>,
    null: bool,
}

impl Contents {
    fn of_dataset(dataset: &Arc<Dataset>) -> Self {
        Self { array: dataset.array(), null: dataset.space().is_none() }
    }

    fn of_attribute(Attribute { datatype, shape, elements }: Attribute) -> Self {
        let null = shape.is_none();
        Self { array: Arc::new(InMemory { datatype, shape: shape.unwrap_or(vec![0]), elements }), null }
    }

    fn shape(&self) -> Option<&[u64]> {
        (!self.null).then(|| self.array.shape())
    }
}

impl Comparison<'_> {
    /// A group's members are left to the walk.
    pub(super) fn objects(&self, subject: &str, objects: Both<ObjectStat>) -> ControlFlow<()> {
        let snapshot = |side: usize| &self.sides[side].snapshot;
        if objects[0].kind == Kind::Dataset {
            let Some(datasets) = self.on_both(subject, |side| snapshot(side).dataset(objects[side].id))
            else {
                return Continue(());
            };
            self.contents(subject, datasets.each_ref().map(Contents::of_dataset))?;
            return self.attributes(subject, datasets.each_ref().map(|dataset| dataset.handle().object()));
        }
        let Some(opened) = self.on_both(subject, |side| snapshot(side).object(objects[side].id)) else {
            return Continue(());
        };
        if objects[0].kind == Kind::Datatype
            && let Some(words) = self.on_both(subject, |side| Ok(opened[side].named_type()?.1))
            && words[0] != words[1]
        {
            self.findings
                .report(subject, Difference::Unlike(words.map(|words| printable(words.as_bytes()))))?;
        }
        self.attributes(subject, opened.each_ref())
    }

    fn attributes(&self, owner: &str, objects: Both<&catalog::ObjectHandle>) -> ControlFlow<()> {
        let Some(names) = self.on_both(owner, |side| objects[side].attribute_names()) else {
            return Continue(());
        };
        for (name, present) in pair_by_name(names.map(|names| names.into_iter().map(|name| (name, ())))) {
            let subject = format!("{owner}, attribute {}", printable(&name));
            let read = |side: usize| objects[side].attribute(&name)?.ok_or(Error::not_found());
            if let Some(lacking) = present.iter().position(Option::is_none) {
                self.findings.report(&subject, Difference::OnlyIn(1 - lacking))?;
            } else if let Some(attributes) = self.on_both(&subject, read) {
                self.contents(&subject, attributes.map(Contents::of_attribute))?;
            }
        }
        Continue(())
    }

    fn contents(&self, subject: &str, contents: Both<Contents>) -> ControlFlow<()> {
        let types = contents.each_ref().map(|contents| contents.array.datatype());
        let matching = Matching::new(types, self.findings.options.tolerance, &self.starts);
        let Some(matching) = matching.filter(|_| contents[0].shape() == contents[1].shape()) else {
            let words = [0, 1].map(|side| text::array_words(types[side], contents[side].shape()));
            return self.findings.report(subject, Difference::Unlike(words));
        };
        let arrays = Arrays {
            arrays: contents.each_ref().map(|contents| &*contents.array),
            files: self.sides.each_ref().map(|side| &*side.name),
            subject,
            matching: &matching,
            engine: self.engine,
            listener: self.findings.listener,
        };
        self.findings.or_fail(compare_values(&arrays, self.findings))
    }
}

fn compare_values(arrays: &Arrays, findings: &Findings) -> Result<ControlFlow<()>> {
    let tally = (!arrays.shape().contains(&0)).then(|| arrays.count(findings.options)).transpose()?;
    let Some(tally) = tally.filter(|tally| tally.count > 0) else { return Ok(Continue(())) };
    match findings.report(arrays.subject, Difference::Values(tally.count)) {
        Continue(()) => arrays.list(tally, findings.options.most_listed),
        stop => Ok(stop),
    }
}

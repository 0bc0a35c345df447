//! The filters that a user asks for on new datasets, as in `shuffle+gzip:4`.

use std::str::FromStr;

use super::catalog::{self, KINDS};
use super::filter::FilterInput;
use super::pipeline::MAX_FILTERS;
use h5fs_base::error::{Error, Result};
use h5fs_base::model::Filter;

const ALIASES: [(&str, &str); 10] = [
    ("deflate", "gzip"),
    ("zlib", "gzip"),
    ("gz", "gzip"),
    ("zstandard", "zstd"),
    ("bz2", "bzip2"),
    ("bshuf", "bitshuffle"),
    ("fletcher", "fletcher32"),
    ("fletcher-32", "fletcher32"),
    ("n-bit", "nbit"),
    ("scale-offset", "scaleoffset"),
];

/// Each filter's id, with the parameters that do not depend on the dataset.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec(Vec<(u32, Vec<u32>)>);

impl Spec {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The filters for a new dataset, with all that their `set_local` steps would store. One that
    /// cannot apply to such chunks is left out.
    pub fn filters(&self, element_size: usize, chunk: &[u64]) -> Vec<Filter> {
        let Ok(element_size @ 1..) = u32::try_from(element_size) else { return Vec::new() };
        let mut input = FilterInput { shape: chunk, element_size, whole_elements: true };
        let complete = |(id, parsed): &(u32, Vec<u32>)| {
            let kind = catalog::kind(*id)?;
            let parameters = (kind.complete)(parsed, &input)?;
            let growth = (kind.open)(&parameters).ok()?.growth();
            input.whole_elements &= growth.unwrap_or(1).is_multiple_of(element_size as usize);
            // As in libhdf5, a checksum is the one filter that a writer may not skip.
            let optional = *id != super::fletcher32::FILTER.id;
            Some(Filter { id: *id, name: kind.name.to_owned(), parameters, optional })
        };
        self.0.iter().filter_map(complete).collect()
    }
}

impl FromStr for Spec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_lowercase();
        if text.is_empty() || text == "none" {
            return Ok(Self::default());
        }
        let filters: Vec<_> = text.split(['+', ',']).map(parse_filter).collect::<Result<_>>()?;
        if filters.len() > MAX_FILTERS {
            return Err(Error::invalid(format!("a dataset has at most {MAX_FILTERS} filters")));
        }
        Ok(Self(filters))
    }
}

fn parse_filter(text: &str) -> Result<(u32, Vec<u32>)> {
    let mut words = text.split([':', '=']).map(|word| {
        let word = word.trim();
        ALIASES.iter().find(|(alias, _)| *alias == word).map_or(word, |(_, name)| name)
    });
    let name = words.next().unwrap_or_default();
    let Some(kind) = KINDS.into_iter().find(|kind| kind.name == name) else {
        let choices = KINDS.map(|kind| kind.name).join(", ");
        return Err(Error::invalid(format!(
            "{name:?} is not a filter for new datasets; join any of {choices} as in shuffle+gzip:4"
        )));
    };
    let parsed = (kind.parse)(&words.collect::<Vec<_>>()).map_err(|error| error.about(name))?;
    Ok((kind.id, parsed))
}

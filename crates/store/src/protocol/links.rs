//! A group's links, packed so that a million take some 40 MB. They answer lookups without a worker.

use std::collections::HashMap;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use h5fs_base::model::{Address, Link, LinkTarget};

#[derive(Serialize, Deserialize)]
pub struct PackedLinks {
    pub group: Address,
    #[serde(with = "serde_bytes")]
    names: Vec<u8>,
    /// Where each name ends, and the address of a hard link's object.
    entries: Vec<(usize, Address)>,
    /// The links that are not hard, by position.
    others: HashMap<usize, LinkTarget>,
    /// Positions, sorted by name.
    #[serde(skip)]
    by_name: OnceLock<Vec<u32>>,
}

impl PackedLinks {
    pub fn new(group: Address) -> Self {
        let (names, entries, others, by_name) = Default::default();
        Self { group, names, entries, others, by_name }
    }

    pub fn push(&mut self, name: &[u8], target: LinkTarget) {
        self.names.extend_from_slice(name);
        let address = match target {
            LinkTarget::Hard(address) => address,
            other => {
                self.others.insert(self.entries.len(), other);
                Address(0)
            }
        };
        self.entries.push((self.names.len(), address));
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// About the bytes of memory that it takes.
    pub fn weight(&self) -> usize {
        self.names.len() + self.len() * 20 + self.others.len() * 160
    }

    pub fn name(&self, position: usize) -> &[u8] {
        let start = position.checked_sub(1).map_or(0, |before| self.entries[before].0);
        self.names.get(start..self.entries[position].0).unwrap_or_default()
    }

    pub fn target(&self, position: usize) -> LinkTarget {
        self.others.get(&position).cloned().unwrap_or(LinkTarget::Hard(self.entries[position].1))
    }

    /// `None` unless the link is hard.
    pub fn address(&self, position: usize) -> Option<Address> {
        (!self.others.contains_key(&position)).then(|| self.entries[position].1)
    }

    pub fn links(&self) -> Vec<Link> {
        (0..self.len()).map(|at| Link { name: self.name(at).to_vec(), target: self.target(at) }).collect()
    }

    pub fn position(&self, name: &[u8]) -> Option<usize> {
        let by_name = self.by_name.get_or_init(|| {
            let mut positions: Vec<u32> = (0..self.len() as u32).collect();
            positions.sort_unstable_by_key(|&at| self.name(at as usize));
            positions
        });
        let found = by_name.binary_search_by_key(&name, |&at| self.name(at as usize));
        found.ok().map(|index| by_name[index] as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_are_found_by_name_in_any_order() {
        let links = [
            Link { name: b"z".into(), target: LinkTarget::Hard(Address(7)) },
            Link { name: b"soft".into(), target: LinkTarget::Soft(b"/z".into()) },
            Link { name: b"a".into(), target: LinkTarget::Hard(Address(9)) },
        ];
        let mut packed = PackedLinks::new(Address(1));
        links.iter().for_each(|link| packed.push(&link.name, link.target.clone()));
        assert_eq!(packed.links(), links);
        assert_eq!(
            [&b"a"[..], b"soft", b"z", b"zs"].map(|name| packed.position(name)),
            [Some(2), Some(1), Some(0), None]
        );
        assert_eq!([0, 1].map(|at| packed.address(at)), [Some(Address(7)), None]);
    }
}

//! Aliases: substitutes for the few names that Linux cannot hold.
//!
//! An alias is the name's first 200 bytes, with `_` for `/`, then `~` and eight hex digits: the name's
//! CRC-32, plus one for as long as a sibling has that name already.

use std::collections::{BTreeSet, HashMap, HashSet};

use h5fs_base::error::Result;

pub const MAX_NAME: usize = 255;
/// Leaves room for a view's suffix.
const KEPT: usize = 200;

pub fn is_holdable(name: &[u8]) -> bool {
    name.len() <= MAX_NAME && !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/')
}

pub fn looks_like_alias(name: &[u8]) -> bool {
    name.last_chunk::<9>()
        .is_some_and(|[mark, digits @ ..]| *mark == b'~' && digits.iter().all(u8::is_ascii_hexdigit))
}

/// The aliases among one set of siblings, by real name.
#[derive(Default)]
pub struct Aliases(HashMap<Vec<u8>, Vec<u8>>);

impl Aliases {
    /// For the entries of a directory.
    pub fn of_files<'a>(siblings: impl Iterator<Item = &'a [u8]> + Clone) -> Self {
        Self::new(siblings, is_holdable)
    }

    pub fn new<'a>(
        siblings: impl Iterator<Item = &'a [u8]> + Clone,
        holdable: impl Fn(&[u8]) -> bool,
    ) -> Self {
        let awkward: BTreeSet<&[u8]> = siblings.clone().filter(|name| !holdable(name)).collect();
        let mut taken: HashSet<Vec<u8>> = siblings
            .filter(|name| !awkward.is_empty() && looks_like_alias(name))
            .map(<[u8]>::to_vec)
            .collect();
        let alias = |name: &[u8]| {
            // Not in the middle of a UTF-8 character.
            let cut =
                (0..=KEPT.min(name.len())).rfind(|&at| name.get(at).is_none_or(|byte| byte & 0xc0 != 0x80));
            let start: Vec<u8> =
                name[..cut.unwrap_or(0)].iter().map(|&byte| if byte == b'/' { b'_' } else { byte }).collect();
            let mut number = crc32fast::hash(name);
            loop {
                let alias = [&start[..], format!("~{number:08x}").as_bytes()].concat();
                if taken.insert(alias.clone()) {
                    return (name.to_vec(), alias);
                }
                number = number.wrapping_add(1);
            }
        };
        Self(awkward.into_iter().map(alias).collect())
    }

    pub fn shown<'a>(&'a self, name: &'a [u8]) -> &'a [u8] {
        self.0.get(name).map_or(name, Vec::as_slice)
    }

    pub fn real(self, shown: &[u8]) -> Option<Vec<u8>> {
        self.0.into_iter().find(|(_, alias)| alias == shown).map(|(name, _)| name)
    }
}

/// The real name behind a directory entry's alias. `siblings` is called only if `shown` looks like one.
pub fn find_real(shown: &[u8], siblings: impl FnOnce() -> Result<Vec<Vec<u8>>>) -> Result<Option<Vec<u8>>> {
    if !looks_like_alias(shown) {
        return Ok(None);
    }
    Ok(Aliases::of_files(siblings()?.iter().map(Vec::as_slice)).real(shown))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alias_gives_way_to_a_sibling_of_that_name() {
        let alone = Aliases::of_files([&b".."[..]].into_iter());
        assert_eq!(alone.shown(b".."), b"..~9608161c");
        let crowded = Aliases::of_files([&b".."[..], b"..~9608161c"].into_iter());
        assert_eq!(crowded.shown(b".."), b"..~9608161d");
        assert_eq!(crowded.shown(b"..~9608161c"), b"..~9608161c");
    }

    #[test]
    fn a_long_name_is_cut_between_characters() {
        let name = "€".repeat(100);
        let shown = Aliases::of_files([name.as_bytes()].into_iter()).shown(name.as_bytes()).to_vec();
        assert!(String::from_utf8(shown).unwrap().starts_with(&format!("{}~", "€".repeat(66))));
    }
}

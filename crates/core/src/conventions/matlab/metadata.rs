//! The first cell of `#subsystem#/MCOS`: the class of each object, and where its properties are.
//!
//! MathWorks does not publish this format. It is little-endian words of 32 bits: a version, the number of names
//! and eight offsets; then the names, each ended by a NUL; then tables, which start at the offsets. Everything
//! is numbered from 1, and the tables begin with a blank entry.

use h5fs_base::error::{Error, Result, lossy};

const HEADER: usize = 40;

pub struct Metadata {
    names: Vec<String>,
    /// The names of a package and a class, and two words that are not used.
    classes: Vec<[u32; 4]>,
    /// A class, two words that are not used, a list in `saved` or else in `plain`, and one more word.
    objects: Vec<[u32; 6]>,
    /// The properties of objects that have a `saveobj` method, and of those that do not.
    saved: Vec<Vec<PropertyRecord>>,
    plain: Vec<Vec<PropertyRecord>>,
}

/// A property's name, the kind of its value, and a number that encodes the value.
type PropertyRecord = [u32; 3];

#[derive(Debug, PartialEq)]
pub enum PropertyValue {
    /// A position among the cells of `MCOS`.
    Cell(u64),
    /// A logical or a small integer.
    Number(u32),
    Other,
}

fn damaged(reason: impl std::fmt::Display) -> Error {
    Error::io(format!("the metadata in #subsystem# {reason}"))
}

fn words(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
}

impl Metadata {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let header = words(bytes.get(..HEADER).ok_or_else(|| damaged("is cut short"))?);
        let (version, name_count, offsets) = (header[0], header[1], &header[2..]);
        if !(2..=4).contains(&version) {
            let reason = format!("#subsystem# has version {version}, and h5fs reads versions 2 to 4");
            return Err(Error::unsupported(reason));
        }
        let part = |start: u32, end: u32| {
            bytes
                .get(start as usize..end as usize)
                .ok_or_else(|| damaged("has offsets out of order or range"))
        };
        let table = |n: usize| part(offsets[n], offsets[n + 1]).map(words);
        let names = part(HEADER as u32, offsets[0])?.split(|&byte| byte == 0).take(name_count as usize);
        Ok(Self {
            names: names.map(|name| lossy(name).into_owned()).collect(),
            classes: table(0)?.as_chunks().0.to_vec(),
            saved: lists(&table(1)?)?,
            objects: table(2)?.as_chunks().0.to_vec(),
            plain: lists(&table(3)?)?,
        })
    }

    pub fn name(&self, number: u32) -> Result<&str> {
        let name = number.checked_sub(1).and_then(|index| self.names.get(index as usize));
        name.map(String::as_str).ok_or_else(|| damaged(format_args!("has no name {number}")))
    }

    /// With its package, as in `containers.Map`.
    pub fn class_name(&self, class: u32) -> Result<String> {
        match self.classes.get(class as usize) {
            None => Err(damaged(format_args!("has no class {class}"))),
            Some(&[0, name, ..]) => self.name(name).map(str::to_owned),
            Some(&[package, name, ..]) => Ok(format!("{}.{}", self.name(package)?, self.name(name)?)),
        }
    }

    /// `None` if the object has no value of its own for the property, and so has its class's default.
    pub fn property(&self, class: u32, object: u32, name: &str) -> Result<Option<PropertyValue>> {
        let list = match self.objects.get(object as usize) {
            Some(&[its_class, ..]) if its_class != class => None,
            Some(&[_, _, _, 0, plain, _]) => self.plain.get(plain as usize),
            Some(&[_, _, _, saved, ..]) => self.saved.get(saved as usize),
            None => None,
        };
        let list = list.ok_or_else(|| damaged(format_args!("has no object {object} of class {class}")))?;
        for &[its_name, kind, number] in list {
            if self.name(its_name)? == name {
                return Ok(Some(match kind {
                    // The first two cells are this metadata and a blank.
                    1 => PropertyValue::Cell(u64::from(number) + 2),
                    2 => PropertyValue::Number(number),
                    _ => PropertyValue::Other,
                }));
            }
        }
        Ok(None)
    }
}

/// Each list is a count and that many entries, padded to an even number of words.
fn lists(mut words: &[u32]) -> Result<Vec<Vec<PropertyRecord>>> {
    let mut lists = Vec::new();
    while let Some((&count, rest)) = words.split_first() {
        let entries = rest.as_chunks().0.get(..count as usize);
        let entries = entries.ok_or_else(|| damaged("has a list of properties that is cut short"))?;
        words = words.get((1 + 3 * entries.len()).next_multiple_of(2)..).unwrap_or_default();
        lists.push(entries.to_vec());
    }
    Ok(lists)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conventions::matlab::fuzz::matlab;

    /// Two objects: a `p.C` with `x` in a cell and `y` as a number, and a `C` whose `saveobj` gave `x`.
    fn sample() -> Vec<u8> {
        let tables: [&[u32]; 4] = [
            &[0, 0, 0, 0, 1, 2, 0, 0, 0, 2, 0, 0],
            &[0, 0, 1, 3, 1, 1],
            &[0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1, 1, 2, 0, 0, 1, 0, 2],
            &[0, 0, 2, 3, 1, 0, 4, 2, 7, 0],
        ];
        let names = b"p\0C\0x\0y\0";
        let mut header = vec![4, 4, (HEADER + names.len()) as u32];
        for n in 0..7 {
            header.push(header[n + 2] + tables.get(n).map_or(0, |table| 4 * table.len() as u32));
        }
        let bytes = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
        [bytes(&header), names.to_vec(), bytes(&tables.concat())].concat()
    }

    #[test]
    fn objects_have_classes_and_properties() {
        let metadata = Metadata::parse(&sample()).unwrap();
        assert_eq!(metadata.class_name(1).unwrap(), "p.C");
        assert_eq!(metadata.property(1, 1, "x"), Ok(Some(PropertyValue::Cell(2))));
        assert_eq!(metadata.property(1, 1, "y"), Ok(Some(PropertyValue::Number(7))));
        assert_eq!(metadata.property(2, 2, "x"), Ok(Some(PropertyValue::Cell(3))));
        assert_eq!(metadata.property(2, 2, "y"), Ok(None));
        assert!(metadata.property(2, 1, "x").is_err());
    }

    #[test]
    fn damaged_metadata_is_read_or_refused_in_bounded_memory() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut refused = 0;
        for _ in 0..20_000 {
            let mut bytes = sample();
            for _ in 0..random.usize(1..5) {
                let at = random.usize(..bytes.len() / 4) * 4;
                let word = [random.u32(..12), random.u32(..256), u32::MAX, random.u32(..)][random.usize(..4)];
                bytes[at..at + 4].copy_from_slice(&word.to_le_bytes());
            }
            bytes.truncate(random.usize(..8 * bytes.len()));
            let Ok(metadata) = Metadata::parse(&bytes) else {
                refused += 1;
                continue;
            };
            let entries: usize = metadata.saved.iter().chain(&metadata.plain).map(Vec::len).sum();
            assert!(entries * size_of::<PropertyRecord>() <= bytes.len());
            matlab(&bytes);
        }
        assert!((2_000..18_000).contains(&refused), "{refused}");
    }

    #[test]
    fn damaged_strings_are_refused_or_fill_their_shape() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let mut words = vec![1, 2, 1, 3, 2, u64::MAX, 3, 0x0064_0063_0062_0061, 0x65];
            words[random.usize(..9)] =
                [random.u64(..6), u64::MAX, 1 << 63, random.u64(..)][random.usize(..4)];
            words.truncate(random.usize(..40));
            matlab(&words.into_iter().flat_map(u64::to_le_bytes).collect::<Vec<_>>());
        }
    }
}

//! `.npz`: a group of its arrays. A name with slashes, as in `savez(file, **{"layer/bias": b})`, makes groups.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::BufReader;
use std::rc::Rc;

use zip::ZipArchive;

use super::{Context, Input, Item, MemberOpener, damaged, records};
use crate::view::PositionedReader;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::Datatype;

struct Archive {
    input: Input,
    zip: RefCell<ZipArchive<BufReader<PositionedReader>>>,
}

/// The names on a file's path that are still to be followed, the last first, and its number in the archive.
type ZipMember = (Vec<Vec<u8>>, usize);

pub fn open(input: &Input, _: &Context, _: Option<&Datatype>) -> Result<Item> {
    let zip = ZipArchive::new(input.reader()?).map_err(damaged)?;
    if zip.has_duplicate_names() {
        return Err(Error::invalid("two of its arrays have the same name"));
    }
    let mut entries = Vec::new();
    for (number, path) in zip.file_names_raw().enumerate().filter(|(_, path)| !path.ends_with(b"/")) {
        let names = path.strip_suffix(b".npy").unwrap_or(path).split(|&byte| byte == b'/');
        let names: Vec<Vec<u8>> = names.filter(|name| !name.is_empty()).map(<[u8]>::to_vec).rev().collect();
        let is_odd = |name: &Vec<u8>| matches!(&name[..], b"." | b"..") || name.contains(&0);
        if !(1..=records::MAX_DEPTH).contains(&names.len()) || names.iter().any(is_odd) {
            return Err(Error::invalid(format!("`{}` cannot be a path in HDF5", lossy(path))));
        }
        entries.push((names, number));
    }
    group(&Rc::new(Archive { input: input.clone(), zip: zip.into() }), entries)
}

fn group(archive: &Rc<Archive>, entries: Vec<ZipMember>) -> Result<Item> {
    let (mut children, mut positions) = (Vec::<(Vec<u8>, Vec<ZipMember>)>::new(), HashMap::new());
    for (mut path, number) in entries {
        let Some(name) = path.pop() else {
            return Err(Error::invalid(format!(
                "{}: an array has the name of another's group",
                archive.input
            )));
        };
        let position = *positions.entry(name.clone()).or_insert(children.len());
        children.extend((position == children.len()).then(|| (name, Vec::new())));
        children[position].1.push((path, number));
    }
    let member = |entries: Vec<ZipMember>| -> MemberOpener {
        let archive = archive.clone();
        Box::new(move |context, wanted| match &entries[..] {
            [(path, number)] if path.is_empty() => {
                super::open(&archive.extract(*number, context)?, context, wanted)
            }
            _ => group(&archive, entries.clone()),
        })
    };
    Ok(Item::Group(children.into_iter().map(|(name, entries)| (name, member(entries))).collect()))
}

impl Archive {
    /// Extracts a member into a temporary file, which verifies its checksum and lets it be read in any order.
    fn extract(&self, number: usize, context: &Context) -> Result<Input> {
        let mut zip = self.zip.borrow_mut();
        let mut file = zip.by_index(number).map_err(|error| damaged(error).about(&self.input))?;
        let name = format!("{}/{}", self.input, lossy(file.name_raw()));
        let mut input =
            Input::gathered(name.as_bytes(), &mut file, context).map_err(|error| error.about(&name))?;
        input.format = Some(if name.ends_with(".npy") { "npy" } else { "plain" }.into());
        self.input.check_unchanged().map_err(|error| error.about(&self.input))?;
        Ok(input)
    }
}

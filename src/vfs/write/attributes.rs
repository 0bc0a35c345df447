//! Setting and removing extended attributes.

use std::sync::Arc;

use super::plain::{self, parse_shape};
use super::{Manner, Session, Vfs, manner};
use crate::catalog::Attribute;
use crate::error::{Error, Result, lossy};
use crate::vfs::Inode;
use crate::vfs::nodes::Node;
use crate::vfs::tree::Target;
use crate::vfs::xattr::{Name, Trait, attribute_bytes, real_name};
use crate::view;
use crate::volume::{ObjectId, Snapshot};

/// Parses `value` as the attribute's present type, unless there is none or it `is_new`.
pub fn set(snapshot: &Snapshot, id: ObjectId, name: &[u8], value: &[u8], is_new: bool) -> Result<()> {
    Snapshot::check_editable(id)?;
    // Tools that copy xattrs set even those that could not be parsed, such as references.
    if attribute_bytes(snapshot, id, name)?.is_some_and(|present| present == value) {
        return Ok(());
    }
    let object = snapshot.object(id)?;
    let set = || {
        let parsed = match object.attribute(name)?.filter(|_| !is_new) {
            Some(Attribute { datatype, shape: Some(shape), .. }) => {
                view::parse_attribute(value, &datatype, &shape)?
            }
            Some(_) => return Err(Error::invalid("its dataspace is null, so it has no room for a value")),
            None => view::infer_attribute(value),
        };
        snapshot.edit(id)?;
        object.set_attribute(name, &parsed.datatype, &parsed.shape, &parsed.elements)
    };
    set().map_err(|error| error.about(format_args!("attribute {}", lossy(name))))
}

pub fn remove(snapshot: &Snapshot, id: ObjectId, name: &[u8]) -> Result<()> {
    snapshot.edit(id)?;
    snapshot.object(id)?.remove_attribute(name)
}

fn owner(target: &Target) -> Result<ObjectId> {
    target
        .attribute_owner()
        .ok_or_else(|| Error::refused("only groups, datasets and datatypes have attributes"))
}

impl Vfs {
    /// With `must_exist`, the attribute has to be there, or has not to be.
    pub fn set_xattr(&self, inode: Inode, name: &[u8], value: &[u8], must_exist: Option<bool>) -> Result<()> {
        let (parsed, node) = (Name::parse(name), self.node(inode)?);
        let parsed = match parsed {
            Some(parsed) => parsed,
            None if name.starts_with(b"user.") => {
                return Err(Error::invalid(format!("{} is reserved", lossy(name))));
            }
            None => return Err(Error::quiet(libc::EOPNOTSUPP)),
        };
        self.writing(|snapshot, session| {
            let target = self.target(snapshot, &node)?;
            match (&target, parsed) {
                (Target::Import(..), _) => {
                    for file in self.writers(&node) {
                        file.with_writer(|writer| {
                            writer.stage.as_mut().map(|stage| stage.xattrs.push((name.into(), value.into())))
                        });
                    }
                    Ok(())
                }
                (_, Name::Trait(which)) => self.set_trait(snapshot, session, &node, &target, which, value),
                (_, Name::Attribute(shown)) => {
                    let (id, object) = (owner(&target)?, snapshot.object(owner(&target)?)?);
                    let name = real_name(&object, shown)?;
                    match (must_exist, object.has_attribute(&name)?) {
                        (Some(true), false) => Err(Error::quiet(libc::ENODATA)),
                        (Some(false), true) => Err(Error::quiet(libc::EEXIST)),
                        _ => set(snapshot, id, &name, value, false),
                    }
                }
            }
        })
    }

    fn set_trait(
        &self,
        snapshot: &Snapshot,
        session: &mut Session,
        node: &Arc<Node>,
        target: &Target,
        which: Trait,
        value: &[u8],
    ) -> Result<()> {
        let present = self.trait_of(snapshot, target, which)?;
        let unchanged = present.as_ref().is_some_and(|present| present.as_bytes() == value.trim_ascii());
        let writers = self.writers(node);
        let is_replacing = writers.iter().any(|file| {
            file.with_writer(|writer| writer.stage.as_ref().is_some_and(|stage| stage.is_pending()))
        });
        let id = match target {
            Target::Dataset(object) if !is_replacing => object.id,
            // `cp -a` describes the new content before closing. It has to be of the same kind.
            Target::Dataset(_) if !unchanged && matches!(which, Trait::Dtype | Trait::Shape) => {
                let rows_differ = || {
                    Ok::<_, Error>(
                        parse_shape::<Vec<u64>>(value)?.get(1..)
                            != Some(
                                view::full_shape(&*snapshot.dataset(owner(target)?)?.array())
                                    .get(1..)
                                    .unwrap_or_default(),
                            ),
                    )
                };
                if which == Trait::Shape && !rows_differ()? {
                    return Ok(());
                }
                let error = Error::invalid(format!(
                    "the new content is {}, and the dataset is {}",
                    lossy(value),
                    present.unwrap_or_default()
                ));
                writers.iter().for_each(|file| {
                    file.with_writer(|writer| {
                        writer.stage.iter_mut().for_each(|stage| drop(stage.fail(error.clone())))
                    })
                });
                return Err(error);
            }
            _ if unchanged || is_replacing => return Ok(()),
            _ => return Err(Error::refused("only a dataset itself can be described")),
        };
        Snapshot::check_editable(id)?;
        let dataset = snapshot.dataset(id)?;
        let is_layout = matches!(which, Trait::Chunks | Trait::Maxshape | Trait::Filters);
        if plain::is_plain(&dataset) || (is_layout && !unchanged && session.described.contains_key(&id)) {
            let description = session.described.entry(id).or_default();
            description.set(which, value)?;
            if !plain::is_plain(&dataset) {
                description.set(
                    Trait::Shape,
                    self.trait_of(snapshot, target, Trait::Shape)?.unwrap_or_default().as_bytes(),
                )?;
            }
            // While it is being written, more of the description may follow.
            return if self.is_being_written(node) {
                Ok(())
            } else {
                self.become_described(snapshot, session, node, id)
            };
        }
        match which {
            _ if unchanged => Ok(()),
            Trait::Shape => {
                let (shape, inner) =
                    (parse_shape::<Vec<u64>>(value)?, dataset.handle().datatype().unfolded().0);
                let rank = dataset.array().shape().len();
                let shape = shape.strip_suffix(&inner[..]).filter(|shape| shape.len() == rank);
                let shape = shape.ok_or_else(|| Error::invalid("a dataset keeps its number of axes"))?;
                match dataset.handle().layout().chunking() {
                    _ if shape == dataset.array().shape() => Ok(()),
                    Some(_) => snapshot.edit_data(id)?.resize(shape),
                    None => Err(Error::invalid("it is not chunked, so it cannot be resized")),
                }
            }
            _ => Err(Error::refused(
                "a dataset keeps its dtype, chunks, maxshape and filters; replace it with a .npy",
            )),
        }
    }

    pub fn remove_xattr(&self, inode: Inode, name: &[u8]) -> Result<()> {
        let (name, node) = (Name::parse(name).ok_or(Error::quiet(libc::ENODATA))?, self.node(inode)?);
        self.alone(|snapshot, session| {
            let target = self.target(snapshot, &node)?;
            let id = owner(&target)?;
            let Name::Attribute(shown) = name else {
                // `rsync -X` removes what a new file has and its original lacks.
                let was_plain =
                    manner(snapshot, &target) == Ok(Manner::Plain) || session.described.contains_key(&id);
                return if was_plain { Ok(()) } else { Err(Error::refused("user.h5fs.* cannot be removed")) };
            };
            let object = snapshot.object(id)?;
            let name = real_name(&object, shown)?;
            if object.has_attribute(&name)? {
                remove(snapshot, id, &name)
            } else {
                Err(Error::quiet(libc::ENODATA))
            }
        })
    }
}

//! What a request to change something means. This only decides: it sees plain facts, and changes nothing.

use crate::tree::xattr::Property;
use h5fs_base::error::{Error, ErrorKind, Result};

/// What a request acts on, classified by how it can be changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Absent,
    /// A group, a named datatype or a symlink.
    Link,
    /// A dataset that is a resizable run of bytes, and behaves as an ordinary file.
    Plain,
    /// Any other dataset, under its own name.
    Dataset(ValueForm),
    /// The `.npy` of a whole dataset.
    Npy(ValueForm),
    /// A slice, a field or a frame, raw or as `.npy`.
    Part(ValueForm),
    /// The `.csv`, `.tsv` or `.json` of an array, which takes its values as text.
    TextView,
    Attribute,
    /// A `.npy` or a file in `.import/` that is being written, and is not a dataset yet.
    Arriving,
    /// Anything that is only read.
    View,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueForm {
    /// Elements of a fixed size, so that each has a fixed offset in the file.
    Fixed,
    /// Strings, or one sequence.
    Text,
    /// Other values of variable length, which show as JSON Lines.
    Json,
}

/// The kind of directory that a new name is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inside {
    Group,
    Attributes,
    View,
}

/// A name that a file is to get.
#[derive(Clone, Copy, Debug)]
pub struct NewName {
    pub inside: Inside,
    /// What has the name now, or had it until an editor moved it aside as a backup.
    pub holds: Operand,
    /// Whether a new file of this name is parsed into a dataset: a `.npy`, or a file in `.import/` that has
    /// an importer.
    pub is_parsed: bool,
}

/// What is renamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moved {
    Plain,
    /// The temporary file of `rsync -X`, which has just been given the destination's type and shape.
    Twin,
    /// A dataset that was made as a plain file during this mount.
    Retyped,
    /// An attribute, to another name among its owner's.
    Attribute,
    ForeignAttribute,
    /// A text view, to a name that editors give to backups.
    ViewToBackup,
    Other,
}

/// A request to set one of `user.h5fs.*`.
pub struct Describing {
    pub property: Property,
    /// Whether the xattr has this value already.
    pub is_unchanged: bool,
    /// Whether the file is open with a replacement under way.
    pub is_being_replaced: bool,
    /// Whether the dataset was made as a plain file during this mount.
    pub was_plain: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    Nothing,
    /// Write the values where they are stored, growing by whole rows.
    InPlace,
    Resize,
    /// Give new content to what is there, which keeps its type, attributes and links.
    Replace,
    /// Make a dataset of a `.npy`, in place of any of that name, or import a file in `.import/`.
    Import,
    NewPlain,
    NewAttribute,
    /// Make a plain file with a view's content.
    Copy,
    /// Give a link or an attribute another name.
    Move,
    /// Make a plain file into the dataset that its xattrs describe.
    Retype,
    /// Check that the dtype or shape given for a replacement under way suits the dataset.
    Compare,
}

pub fn truncate(operand: Operand, shrinks: bool) -> Result<Intent> {
    Ok(match (write(operand)?, operand) {
        (Intent::InPlace, Operand::Plain) => Intent::Resize,
        (Intent::InPlace, _) if !shrinks => Intent::Resize,
        (Intent::InPlace, Operand::Npy(_)) => Intent::Import,
        (Intent::InPlace, _) => Intent::Replace,
        (whole, _) => whole,
    })
}

pub fn write(operand: Operand) -> Result<Intent> {
    use {Operand::*, ValueForm::*};
    match operand {
        Plain | Dataset(Fixed) | Npy(Fixed) | Part(Fixed) => Ok(Intent::InPlace),
        Dataset(Text) | TextView | Attribute => Ok(Intent::Replace),
        Npy(_) | Arriving => Ok(Intent::Import),
        Dataset(Json) | Part(_) => Err(Error::refused(
            "of variable-length data, only a whole dataset of strings has a raw form to write; use .json or .csv",
        )),
        Absent | Link | View => Err(Error::refused(
            "only raw data, .npy, .csv, .tsv, .json and attributes can be written, and through .decoded only CF's values",
        )),
    }
}

pub fn create(to: NewName) -> Result<Intent> {
    match (to.holds, to.inside) {
        (Operand::Dataset(_) | Operand::Attribute, _) => Ok(Intent::Replace),
        (Operand::Absent, Inside::Attributes) => Ok(Intent::NewAttribute),
        (Operand::Absent, Inside::Group) if to.is_parsed => Ok(Intent::Import),
        (Operand::Absent, Inside::Group) => Ok(Intent::NewPlain),
        (Operand::Absent, Inside::View) => Err(Error::refused("this directory is a view")),
        _ => Err(Error::quiet(ErrorKind::AlreadyExists)),
    }
}

/// `sed -i`, `rsync` and editors save by renaming a file of new content over the old.
pub fn rename(moved: Moved, to: NewName) -> Result<Intent> {
    Ok(match (moved, to.holds, to.inside) {
        // On EXDEV, `mv` copies the value and removes the original.
        (Moved::ForeignAttribute, ..) => return Err(Error::quiet(ErrorKind::CrossesFiles)),
        (Moved::ViewToBackup, Operand::Absent | Operand::Plain, Inside::Group) => Intent::Copy,
        (Moved::Other | Moved::ViewToBackup, ..) => Intent::Move,
        (_, Operand::Attribute | Operand::TextView, _) => Intent::Replace,
        (Moved::Attribute, ..) => Intent::Move,
        (_, Operand::Absent, Inside::Attributes) => Intent::NewAttribute,
        (Moved::Plain | Moved::Twin, Operand::Dataset(_), _) => write(to.holds).and(Ok(Intent::Replace))?,
        (Moved::Plain, Operand::Npy(_), _) => Intent::Import,
        (Moved::Plain, Operand::Part(_), _) => write(to.holds).and(Ok(Intent::Replace))?,
        (Moved::Plain, Operand::Absent, Inside::Group) if to.is_parsed => Intent::Import,
        _ => Intent::Move,
    })
}

pub fn describe(operand: Operand, it: Describing) -> Result<Intent> {
    let is_dataset = matches!(operand, Operand::Plain | Operand::Dataset(_));
    Ok(match it.property {
        // `cp -a` sets `user.h5fs.*` for the new content before it closes the file.
        Property::Dtype | Property::Shape if it.is_being_replaced && is_dataset && !it.is_unchanged => {
            Intent::Compare
        }
        _ if it.is_being_replaced => Intent::Nothing,
        _ if operand == Operand::Plain => Intent::Retype,
        _ if it.is_unchanged => Intent::Nothing,
        _ if !is_dataset => return Err(Error::refused("only a dataset itself can be described")),
        Property::Chunks | Property::Maxshape | Property::Filters if it.was_plain => Intent::Retype,
        Property::Shape => Intent::Resize,
        _ => {
            return Err(Error::refused(
                "a dataset keeps its dtype, chunks, maxshape and filters; replace it with a .npy",
            ));
        }
    })
}

#[cfg(test)]
mod tests {
    use h5fs_base::error::ErrorKind::{AlreadyExists, CrossesFiles, Refused};

    use super::Intent::*;
    use super::Operand::*;
    use super::ValueForm::*;
    use super::*;

    type Outcome = std::result::Result<Intent, ErrorKind>;

    fn outcome(decision: Result<Intent>) -> Outcome {
        decision.map_err(|error| error.kind())
    }

    fn to(inside: Inside, holds: Operand, name: &str) -> NewName {
        NewName { inside, holds, is_parsed: name.ends_with(".npy") }
    }

    #[test]
    fn writes_and_truncations() {
        // What it is; a write; a truncation downwards; one upwards.
        let table: [(Operand, [Outcome; 3]); 13] = [
            (Plain, [Ok(InPlace), Ok(Resize), Ok(Resize)]),
            (Dataset(Fixed), [Ok(InPlace), Ok(Replace), Ok(Resize)]),
            (Dataset(Text), [Ok(Replace); 3]),
            (Dataset(Json), [Err(Refused); 3]),
            (Npy(Fixed), [Ok(InPlace), Ok(Import), Ok(Resize)]),
            (Npy(Text), [Ok(Import); 3]),
            (Part(Fixed), [Ok(InPlace), Ok(Replace), Ok(Resize)]),
            (Part(Text), [Err(Refused); 3]),
            (TextView, [Ok(Replace); 3]),
            (Attribute, [Ok(Replace); 3]),
            (Arriving, [Ok(Import); 3]),
            (View, [Err(Refused); 3]),
            (Link, [Err(Refused); 3]),
        ];
        for (operand, expected) in table {
            let decisions = [write(operand), truncate(operand, true), truncate(operand, false)];
            assert_eq!(decisions.map(outcome), expected, "{operand:?}");
        }
    }

    #[test]
    fn new_files() {
        for (destination, expected) in [
            (to(Inside::Group, Absent, "notes.txt"), Ok(NewPlain)),
            (to(Inside::Group, Absent, "a.npy"), Ok(Import)),
            (to(Inside::Group, Dataset(Text), "moved-aside"), Ok(Replace)),
            (to(Inside::Group, View, "a.csv"), Err(AlreadyExists)),
            (to(Inside::Attributes, Absent, "a.npy"), Ok(NewAttribute)),
            (to(Inside::Attributes, Attribute, "moved-aside"), Ok(Replace)),
            (to(Inside::View, Absent, "0"), Err(Refused)),
        ] {
            assert_eq!(outcome(create(destination)), expected, "{destination:?}");
        }
    }

    #[test]
    fn renames() {
        let in_group = |holds, name| to(Inside::Group, holds, name);
        for (moved, destination, expected) in [
            (Moved::Plain, in_group(Absent, "b"), Ok(Move)),
            (Moved::Plain, in_group(Plain, "b"), Ok(Move)),
            (Moved::Plain, in_group(Link, "b"), Ok(Move)),
            (Moved::Plain, in_group(Dataset(Fixed), "b"), Ok(Replace)),
            (Moved::Plain, in_group(Dataset(Json), "b"), Err(Refused)),
            (Moved::Plain, in_group(Absent, "b.npy"), Ok(Import)),
            (Moved::Plain, in_group(Npy(Fixed), "b.npy"), Ok(Import)),
            (Moved::Plain, in_group(Part(Fixed), "b@0.npy"), Ok(Replace)),
            (Moved::Plain, to(Inside::Attributes, Attribute, "units"), Ok(Replace)),
            (Moved::Plain, to(Inside::Attributes, Absent, "units"), Ok(NewAttribute)),
            (Moved::Plain, in_group(TextView, "b.csv"), Ok(Replace)),
            (Moved::ViewToBackup, in_group(Absent, "b.csv~"), Ok(Copy)),
            (Moved::ViewToBackup, in_group(Link, "b.csv~"), Ok(Move)),
            (Moved::Twin, in_group(Dataset(Fixed), "b"), Ok(Replace)),
            (Moved::Retyped, in_group(Dataset(Fixed), "b"), Ok(Move)),
            (Moved::Retyped, in_group(Absent, "b.npy"), Ok(Move)),
            (Moved::Other, in_group(Dataset(Fixed), "b"), Ok(Move)),
            (Moved::Attribute, to(Inside::Attributes, Absent, "b"), Ok(Move)),
            (Moved::Attribute, to(Inside::Attributes, Attribute, "b"), Ok(Replace)),
            (Moved::ForeignAttribute, in_group(Absent, "b"), Err(CrossesFiles)),
        ] {
            assert_eq!(outcome(rename(moved, destination)), expected, "{moved:?} to {destination:?}");
        }
    }

    #[test]
    fn descriptions() {
        for (operand, property, state, expected) in [
            (Plain, Property::Dtype, "", Ok(Retype)),
            (Plain, Property::Shape, "unchanged", Ok(Retype)),
            (Dataset(Fixed), Property::Shape, "", Ok(Resize)),
            (Dataset(Fixed), Property::Dtype, "", Err(Refused)),
            (Dataset(Fixed), Property::Dtype, "unchanged", Ok(Nothing)),
            (Dataset(Fixed), Property::Chunks, "", Err(Refused)),
            (Dataset(Fixed), Property::Chunks, "was plain", Ok(Retype)),
            (Dataset(Fixed), Property::Dtype, "was plain", Err(Refused)),
            (Dataset(Fixed), Property::Dtype, "being replaced", Ok(Compare)),
            (Dataset(Fixed), Property::Chunks, "being replaced", Ok(Nothing)),
            (Npy(Fixed), Property::Shape, "being replaced", Ok(Nothing)),
            (Npy(Fixed), Property::Shape, "", Err(Refused)),
            (Part(Fixed), Property::Dtype, "unchanged", Ok(Nothing)),
        ] {
            let describing = Describing {
                property,
                is_unchanged: state == "unchanged",
                is_being_replaced: state == "being replaced",
                was_plain: state == "was plain",
            };
            assert_eq!(outcome(describe(operand, describing)), expected, "{operand:?}, {state}");
        }
    }
}

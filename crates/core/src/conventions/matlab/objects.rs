//! Instances of classes. The variable holds only their numbers, and their properties are under `#subsystem#`.

use super::metadata::{Metadata, PropertyValue};
use super::value::MatValue;
use super::{categories, tables, text, times};
use crate::array::{InMemory, Keep};
use crate::conventions::whole_value::ValueWalk;
use crate::conventions::{Object, Shared, counts, held};
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Hyperslab, cover, element_count};

/// The first of the words that refer to objects. The rank, the size, the objects and their class follow.
pub const INSTANCE_TAG: u32 = 0xDD00_0000;
pub const MAP: &str = "containers.Map";
/// The largest metadata. That of a million objects takes some 80 MB.
const MAX_METADATA: u64 = 256 << 20;

type Decode = fn(&ClassInstance, &mut ValueWalk) -> Result<Shared>;

const CLASSES: [(&str, Decode); 9] = [
    ("string", |object, _| text::strings(&object.require("any")?)),
    ("datetime", times::datetime),
    ("duration", |object, _| times::duration(object)),
    ("calendarDuration", |object, _| times::calendar_duration(object)),
    ("categorical", categories::categorical),
    ("dictionary", tables::dictionary),
    ("table", tables::table),
    ("timetable", tables::timetable),
    (MAP, tables::map),
];

pub struct Subsystem<'a> {
    pub metadata: Metadata,
    /// References to the metadata, to the values of properties, and last to each class's defaults.
    cells: Object<'a>,
}

impl<'a> Subsystem<'a> {
    /// The subsystem of the file that holds `node`.
    pub fn read(node: &Object<'a>) -> Result<Self> {
        let cells = node.require("/#subsystem#/MCOS")?;
        let bytes = target(&cells, 0)?.array()?;
        if bytes.datatype().size != 1 || element_count(bytes.shape()) > MAX_METADATA {
            return Err(Error::io("the metadata in #subsystem# is not bytes, or is larger than 256 MiB"));
        }
        Ok(Self { metadata: Metadata::parse(&held(&bytes)?.elements.bytes)?, cells })
    }

    /// The struct of the values that a class's properties have unless they are set.
    fn defaults(&self, class: u32) -> Result<Object<'a>> {
        let count = element_count(self.cells.array()?.shape());
        target(&target(&self.cells, count.saturating_sub(1))?, class.into())
    }
}

/// What one of a dataset's references leads to.
fn target<'a>(dataset: &Object<'a>, position: u64) -> Result<Object<'a>> {
    let references = dataset.array()?;
    let lacking = || dataset.damaged(format_args!("has no cell {position}"));
    let slab: Hyperslab = cover(references.shape(), position..position + 1).pop().ok_or_else(lacking)?;
    let elements = references.elements(&slab, Keep::All)?;
    let one = InMemory { datatype: references.datatype().clone(), shape: Vec::new(), elements };
    dataset.follow(&one)?.pop().flatten().ok_or_else(lacking)
}

/// An instance of one of the classes that h5fs decodes. An array of such a class, such as many `datetime`s,
/// is a single instance.
pub struct ClassInstance<'a> {
    pub value: MatValue<'a>,
    pub class: String,
    class_number: u32,
    number: u32,
    decode: Decode,
}

fn decoder(class: &str) -> Result<Decode> {
    let known = CLASSES.iter().find(|(name, _)| *name == class).map(|&(_, decode)| decode);
    known.ok_or_else(|| Error::unsupported(format!("h5fs does not decode the class {class}")))
}

impl<'a> ClassInstance<'a> {
    /// `Unsupported` for any other class.
    pub fn of(value: &MatValue<'a>) -> Result<Self> {
        // An object that is a property is stored as `uint32`, and only the metadata tells its class.
        if value.class != "uint32" {
            decoder(&value.class)?;
        }
        let malformed = || value.damaged("does not name an object");
        let words: Vec<u64> = counts(&held(&value.node.array()?)?).ok_or_else(malformed)?;
        let words: Vec<u32> = words.into_iter().map_while(|word| word.try_into().ok()).collect();
        let [INSTANCE_TAG, .., class_number] = words[..] else { return Err(malformed()) };
        let class = value.subsystem()?.metadata.class_name(class_number)?;
        let decode = decoder(&class)?;
        let [_, 2, 1, 1, number, _] = words[..] else {
            return Err(Error::unsupported(format!("h5fs does not decode an array of {class} objects")));
        };
        let mut value = value.clone();
        value.class.clone_from(&class);
        Ok(Self { value, class, class_number, number, decode })
    }

    pub fn array(&self, walk: &mut ValueWalk) -> Result<Shared> {
        (self.decode)(self, walk)
    }

    fn property(&self, name: &str) -> Result<Option<PropertyValue>> {
        self.value.subsystem()?.metadata.property(self.class_number, self.number, name)
    }

    pub fn get(&self, name: &str) -> Result<Option<MatValue<'a>>> {
        let subsystem = self.value.subsystem()?;
        match self.property(name)? {
            Some(PropertyValue::Cell(position)) => {
                self.value.property(&target(&subsystem.cells, position)?).map(Some)
            }
            Some(_) => Err(self.value.damaged(format_args!("has no array for its property {name}"))),
            None => self.value.property(&subsystem.defaults(self.class_number)?)?.field(name),
        }
    }

    pub fn require(&self, name: &str) -> Result<MatValue<'a>> {
        self.get(name)?.ok_or_else(|| self.value.damaged(format_args!("lacks its property {name}")))
    }

    /// A logical property, which is false if it is absent.
    pub fn flag(&self, name: &str) -> Result<bool> {
        match self.property(name)? {
            Some(PropertyValue::Number(number)) => Ok(number != 0),
            _ => self.get(name)?.map_or(Ok(false), |flag| Ok(flag.number()? != 0.0)),
        }
    }
}

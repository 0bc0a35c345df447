//! A dataset's description, from that of an earlier dataset of the same *form*.
//!
//! The form is the bytes that give the datatype, the fill value, the filters and the kind of layout. Only libhdf5
//! interprets those, once for each form. The shape and the location of the data, which differ from one dataset to the
//! next, are read here.

use std::sync::Arc;

use super::chunks::{Chunks, DatasetParams};
use super::header::{DATASPACE, DATATYPE, FILL, FILTERS, LAYOUT, Messages, OLD_FILL};
use super::{NOWHERE, NativeReader, number, take};
use h5fs_base::geometry::Grid;
use h5fs_base::model::{Address, ChunkInfo, Dataspace, Kind, Layout};
use h5fs_store::protocol::calls::Description;
use h5fs_store::protocol::wire::encode;

const MAX_FORM: usize = 2048;
const MAX_AXES: u8 = 32;

/// What a dataset's header says.
struct Stored {
    form: Vec<u8>,
    /// Whether the fill value is absent, or all zeros.
    has_blank_fill: bool,
    space: Dataspace,
    /// The bytes of an element in the file.
    element: u64,
    storage: Storage,
}

#[derive(Default)]
struct Storage {
    offset: Option<u64>,
    size: u64,
    chunks: Option<Chunks>,
}

impl Stored {
    fn describe_like(self, example: &Description) -> Description {
        let mut description = Description {
            space: Ok(Some(self.space)),
            offset: self.storage.offset,
            stored_size: Some(self.storage.size),
            chunk_bytes: 0,
            properties: Ok(()),
            ..example.clone()
        };
        if let (Layout::Chunked(chunking), Some(chunks)) = (&mut description.layout, self.storage.chunks) {
            let element = self.element.max(example.datatype.size as u64);
            description.chunk_bytes =
                chunks.grid.chunk().iter().fold(element, |size, &n| size.saturating_mul(n));
            chunking.shape = chunks.grid.chunk().to_vec();
        }
        description
    }
}

impl NativeReader {
    /// Describes a dataset. `None` if it is unusual, or no dataset of its form has been [seen](Self::learn) yet.
    pub fn description(&self, dataset: Address) -> Option<Description> {
        let stored = self.stored(&self.messages(dataset)?)?;
        let example = self.cache.examples.lock().get(&stored.form)?.clone();
        Some(stored.describe_like(&example))
    }

    /// Takes libhdf5's description of a dataset as the example for its form, if it is what would be made here.
    pub fn learn(&self, dataset: Address, description: &Arc<Description>) {
        let Some(stored) = self.messages(dataset).and_then(|messages| self.stored(&messages)) else { return };
        // A fill value of variable length is elsewhere in the file, so its bytes mean nothing in another.
        let is_self_contained = stored.has_blank_fill || !description.datatype.is_variable();
        let form = stored.form.clone();
        if is_self_contained && encode(&stored.describe_like(description)) == encode(description) {
            self.cache.examples.lock().put(form, description.clone());
        }
    }

    /// Whether an object is a group, or a dataset that needs no worker once its form is known.
    pub fn can_describe(&self, object: Address) -> bool {
        self.messages(object).is_some_and(|it| it.kind() == Some(Kind::Group) || self.stored(&it).is_some())
    }

    /// The length of the variable-length string whose element is at this offset of the file.
    pub fn string_len(&self, offset: u64) -> Option<u64> {
        number(&mut &self.read(offset.checked_sub(self.base)?, 4)?[..], 4)
    }

    /// The written chunks of a dataset that is known to have this grid, by number.
    pub fn chunk_places(&self, dataset: Address, grid: &Grid) -> Option<Vec<ChunkInfo>> {
        let chunks = self.stored(&self.messages(dataset)?)?.storage.chunks?;
        (chunks.grid == *grid).then_some(chunks.places)
    }

    fn stored(&self, messages: &Messages) -> Option<Stored> {
        messages.kind().filter(|&kind| kind == Kind::Dataset)?;
        let space = read_space(messages.only(DATASPACE)?)?;
        let element = number(&mut messages.only(DATATYPE)?.get(4..)?, 4)?;
        let layout = messages.only(LAYOUT)?;
        let storage = self
            .storage(layout, &DatasetParams { space: &space, element, is_filtered: messages.has(FILTERS) })?;
        // The layout's version and class.
        let mut form = layout.get(..2)?.to_vec();
        for kind in [DATATYPE, OLD_FILL, FILL, FILTERS] {
            for message in messages.all(kind) {
                form.extend([kind, message.len() as u16].map(u16::to_le_bytes).as_flattened());
                form.extend(message);
            }
        }
        // In every version of both messages, the value itself starts no sooner than this.
        let mut fills = messages.all(OLD_FILL).chain(messages.all(FILL));
        let has_blank_fill = fills.all(|fill| fill.iter().skip(4).all(|&byte| byte == 0));
        (form.len() <= MAX_FORM).then_some(Stored { form, has_blank_fill, space, element, storage })
    }

    fn storage(&self, mut layout: &[u8], params: &DatasetParams) -> Option<Storage> {
        const COMPACT: u8 = 0;
        const CONTIGUOUS: u8 = 1;
        const CHUNKED: u8 = 2;
        let DatasetParams { space, element, .. } = *params;
        let size = space.shape.iter().try_fold(element, |size, &n| size.checked_mul(n))?;
        let is_fixed = params.is_fixed_from(0);
        match *take(&mut layout, 2)? {
            [3..=5, COMPACT] if is_fixed && size > 0 => {
                number(&mut layout, 2).filter(|&stored| stored == size)?;
                take(&mut layout, size).map(|_| Storage { size, ..Storage::default() })
            }
            [3..=5, CONTIGUOUS] if is_fixed => {
                let address = number(&mut layout, 8)?;
                number(&mut layout, 8).filter(|&stored| stored == size)?;
                if address == NOWHERE {
                    return Some(Storage::default());
                }
                let offset = (size > 0 && self.holds(address, size)).then(|| self.base + address)?;
                Some(Storage { offset: Some(offset), size, ..Storage::default() })
            }
            [version @ 3..=5, CHUNKED] => {
                let chunks = self.chunks(version, layout, params)?;
                let size = chunks.places.iter().map(|place| u64::from(place.size)).sum();
                Some(Storage { offset: None, size, chunks: Some(chunks) })
            }
            _ => None,
        }
    }
}

/// Parses a dataspace message. `None` if it is unusual, damaged or a null dataspace.
fn read_space(mut message: &[u8]) -> Option<Dataspace> {
    const SCALAR: u8 = 0;
    const SIMPLE: u8 = 1;
    let (rank, has_maxshape) = match *take(&mut message, 4)? {
        [1, rank @ ..=MAX_AXES, flags @ ..=1, _] => take(&mut message, 4).map(|_| (rank, flags == 1))?,
        [2, rank @ 0, flags @ ..=1, SCALAR] | [2, rank @ 1..=MAX_AXES, flags @ ..=1, SIMPLE] => {
            (rank, flags == 1)
        }
        _ => return None,
    };
    let mut extents = || (0..rank).map(|_| number(&mut message, 8)).collect::<Option<Vec<_>>>();
    let shape = extents()?;
    let most = if has_maxshape { extents()? } else { shape.clone() };
    let is_sound = shape.iter().zip(&most).all(|(n, most)| n <= most && *n <= i64::MAX as u64);
    let maxshape = most.into_iter().map(|most| (most != u64::MAX).then_some(most)).collect();
    is_sound.then_some(Dataspace { shape, maxshape })
}

//! The fuzz target for the names of views, with their slices and labels.

use std::sync::{Arc, LazyLock};

use super::view_names::{ListedForm, Suffix, ViewWord, may_be_view, readings};
use crate::array::InMemory;
use crate::conventions::{Axis, AxisTraits, select_by_labels};
use crate::view::{Indexer, Picture};
use h5fs_base::model::{Class, Datatype, Decoded, Endian, Padding, TimeUnit};

/// Each axis but the last has a kind of labels of its own.
const SHAPE: [u64; 6] = [4, 4, 4, 4, 4, i64::MAX as u64];

static AXES: LazyLock<[Axis; 6]> = LazyLock::new(|| {
    let axis = |name: &str, class, labels: [[u8; 8]; 4], numbers| {
        let datatype = Datatype { size: 8, class };
        let labels = InMemory { datatype, shape: vec![4], elements: labels.concat().into() };
        Axis { name: Some(name.into()), labels: vec![Arc::new(labels)], numbers, ..Axis::default() }
    };
    let (stored, plain) = (Endian::HOST, AxisTraits::default());
    let degrees = [0.0, 90.0, 180.0, 270.0].map(f64::to_ne_bytes);
    let integers = [i64::MIN, 0, 1_600_000_000, i64::MAX].map(i64::to_ne_bytes);
    let instant = Decoded::Instant { unit: TimeUnit::Seconds, zone: Some("+01:00".into()) };
    [
        axis("time", Class::Decoded(instant), integers, plain),
        axis("n", Class::Integer { signed: true, stored }, integers, plain),
        axis("lon", Class::Float { stored }, degrees, AxisTraits { are_longitudes: true, ..plain }),
        axis("x", Class::Float { stored }, degrees, AxisTraits { are_ascending: true, ..plain }),
        axis(
            "id",
            Class::Text { stored: Padding::Nuls },
            [*b"aaaaaaaa", *b"a..b,c/d", *b"bbbbbbbb", *b"bbbbbbbb"],
            plain,
        ),
        Axis::default(),
    ]
});

/// Takes a name apart in every way, and checks that each slice stays within the array.
pub fn view_names(name: &[u8]) {
    if name.len() > super::names::MAX_NAME {
        return;
    }
    ListedForm::parse(&String::from_utf8_lossy(name));
    for (stem, _) in Picture::readings(Suffix::split(name).0).flatten() {
        for (base, words) in readings(stem) {
            assert!(name.starts_with(base) && (words.is_empty() || may_be_view(stem)));
            let Some(ViewWord::Slice(text)) = words.first() else { continue };
            let Ok(mut indexers) = select_by_labels(text, &*AXES, &SHAPE) else { continue };
            indexers.retain(|indexer| !matches!(indexer, Indexer::New));
            assert_eq!(indexers.len(), SHAPE.len());
            assert!(indexers.iter().zip(SHAPE).all(|(indexer, extent)| match indexer {
                Indexer::Index(index) => *index < extent,
                Indexer::Range(span) | Indexer::Reversed(span) =>
                    span.count == 0 || span.at(span.count - 1) < extent,
                Indexer::List(indices) => indices.iter().all(|&index| index < extent),
                Indexer::New => true,
            }));
        }
    }
}

//! The fuzz targets for the formats that conventions store inside datasets.

pub use super::matlab::fuzz::matlab;
use super::pickle::Pickle;
use h5fs_base::geometry::element_count;

/// Takes a pickle as a plain value, as a time zone and as an array of objects.
pub fn pickle(input: &[u8]) {
    let Ok(pickle) = Pickle::parse(input) else { return };
    let _ = (pickle.plain(pickle.root).map(|plain| plain.to_literal()), pickle.zone(pickle.root));
    if let Ok((shape, objects)) = pickle.object_array(pickle.root) {
        assert_eq!(element_count(&shape), objects.len() as u64);
    }
}

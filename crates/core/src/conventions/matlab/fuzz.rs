//! The fuzz target for MATLAB's own binary formats.

use super::metadata::Metadata;
use super::text::unpack;
use h5fs_base::geometry::element_count;

/// Takes the input as the metadata of objects, and as a `string` array.
pub fn matlab(input: &[u8]) {
    if let Ok(metadata) = Metadata::parse(input) {
        for number in (0..8).chain([u32::MAX]) {
            let name = metadata.name(number).unwrap_or_default();
            let properties =
                [0, 1, 2, number].into_iter().map(|class| metadata.property(class, number, name).err());
            let mut errors = properties.chain([metadata.class_name(number).err()]).flatten();
            assert!(errors.all(|error| error.to_string().contains("#subsystem#")));
        }
    }
    let words: Vec<_> = input.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
    if let Some(strings) = unpack(&words) {
        let count = element_count(&strings.shape) as usize;
        assert_eq!(strings.elements.bytes.len(), count * strings.datatype.size);
    }
}

//! The samples of an image, from their stored form.

use h5fs_base::model::Endian;

/// The most bytes in what has to be held whole: an interlaced PNG, or a compressed strip or a row of tiles of
/// a TIFF.
pub const MAX_PART: u64 = 1 << 30;

/// Appends `count` samples of `bits` each in the host's byte order. Those that are not whole bytes are
/// packed from the highest bit on, have fewer than 16 bits, and are widened without scaling.
pub fn unpack(row: &[u8], bits: usize, count: usize, order: Endian, out: &mut Vec<u8>) {
    let start = out.len();
    if bits.is_multiple_of(8) {
        out.extend_from_slice(&row[..count * bits / 8]);
        match bits {
            _ if order == Endian::HOST => {}
            16 => out[start..].as_chunks_mut::<2>().0.iter_mut().for_each(|sample| sample.reverse()),
            _ => out[start..].chunks_exact_mut(bits / 8).for_each(<[u8]>::reverse),
        }
        return;
    }
    for at in (0..count * bits).step_by(bits) {
        let byte = |n| u32::from(row.get(at / 8 + n).copied().unwrap_or(0));
        let sample = (byte(0) << 16 | byte(1) << 8 | byte(2)) >> (24 - at % 8 - bits) & ((1 << bits) - 1);
        if bits < 8 { out.push(sample as u8) } else { out.extend((sample as u16).to_ne_bytes()) }
    }
}

/// Colours as the value of an attribute.
pub fn palette(colours: impl Iterator<Item = [u16; 3]>) -> (&'static str, String) {
    ("palette", serde_json::json!(colours.collect::<Vec<_>>()).to_string())
}

/// Whether an attribute says what the values mean, so that images which differ in it cannot share a dataset.
pub fn changes_meaning(attribute: &str) -> bool {
    matches!(attribute, "palette" | "photometric" | "nodata" | "calibration" | "orientation")
}

/// Whether an attribute is one that the import of an image has made. Users have their own under some of these names.
pub fn describes_image(name: &[u8], value: &[u8]) -> bool {
    match name {
        b"imagej" | b"gdal_metadata" => true,
        b"palette" | b"transparency" => value.starts_with(b"["),
        b"photometric" => value == b"WhiteIsZero",
        b"orientation" => matches!(value, [b'2'..=b'8']),
        b"calibration" => value.starts_with(b"<Item") || matches!(value, [b'c', _, b'=', ..]),
        b"axes" => value.iter().all(u8::is_ascii_uppercase) && value.windows(2).any(|pair| pair == b"YX"),
        _ => false,
    }
}

//! HDF5's filters as the codecs of zarr-python that read the same bytes.

use serde_json::{Value, json};

use h5fs_base::model::{Endian, Filter};

const GZIP: u32 = 1;
const SHUFFLE: u32 = 2;
const FLETCHER32: u32 = 3;
const BZIP2: u32 = 307;
const BLOSC: u32 = 32001;
const ZSTD: u32 = 32015;

/// By their codes. numcodecs is built without Snappy.
const BLOSC_COMPRESSORS: [Option<&str>; 6] =
    [Some("blosclz"), Some("lz4"), Some("lz4hc"), None, Some("zlib"), Some("zstd")];
const BLOSC_SHUFFLES: [&str; 3] = ["noshuffle", "shuffle", "bitshuffle"];

fn codec(name: &str, configuration: Value) -> Value {
    json!({"name": name, "configuration": configuration})
}

/// The first codec of elements of a fixed size.
pub fn bytes(endian: Endian) -> Value {
    codec("bytes", json!({"endian": if endian == Endian::Big { "big" } else { "little" }}))
}

/// The one codec of elements of variable length.
pub fn variable(name: &str) -> Value {
    codec(name, json!({}))
}

/// The codecs that follow [`bytes`], for chunks of this many bytes. `None` unless every filter has one.
pub fn of_filters(filters: &[Filter], chunk_bytes: u64) -> Option<Vec<Value>> {
    // The length of what the next filter gets, until a compressor makes that vary.
    let mut length = Some(chunk_bytes);
    let of_filter = |filter: &Filter| {
        let parameter = |index: usize, default: u32| filter.parameters.get(index).copied().unwrap_or(default);
        let input = length.take();
        Some(match filter.id {
            // HDF5's gzip is a zlib stream, which Zarr's `gzip` is not.
            GZIP => codec("numcodecs.zlib", json!({"level": parameter(0, 4).min(9)})),
            SHUFFLE => {
                // HDF5 leaves a last, partial element as it is, where numcodecs refuses the chunk.
                let size = parameter(0, 0);
                length = Some(input.filter(|input| size > 0 && input.is_multiple_of(size.into()))?);
                codec("numcodecs.shuffle", json!({"elementsize": size}))
            }
            FLETCHER32 => {
                length = input.and_then(|input| input.checked_add(4));
                codec("numcodecs.fletcher32", json!({}))
            }
            BZIP2 => codec("numcodecs.bz2", json!({"level": parameter(0, 9).clamp(1, 9)})),
            ZSTD => {
                let level = parameter(0, 3).cast_signed().clamp(-(1 << 17), 22);
                codec("zstd", json!({"level": level, "checksum": false}))
            }
            BLOSC => codec(
                "blosc",
                json!({
                    "cname": (*BLOSC_COMPRESSORS.get(parameter(6, 0) as usize)?)?,
                    "clevel": parameter(4, 5).min(9),
                    "shuffle": BLOSC_SHUFFLES.get(parameter(5, 1) as usize)?,
                    "typesize": parameter(2, 1).max(1),
                    "blocksize": 0,
                }),
            ),
            _ => return None,
        })
    };
    filters.iter().map(of_filter).collect()
}

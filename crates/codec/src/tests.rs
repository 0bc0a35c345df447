//! Tests of the filters through the pipeline. `tests/reading/test_filters.py` checks them against h5py.

use fastrand::Rng;

use super::catalog::is_lossy;
use super::*;
use h5fs_base::error::ErrorKind;
use h5fs_base::model::Filter;

const SPECS: [&str; 29] = [
    "gzip:0",
    "gzip:4",
    "shuffle",
    "fletcher32",
    "szip:nn:8",
    "szip:ec:32",
    "szip:nn:10",
    "lzf",
    "lz4",
    "lz4:64",
    "zstd:-5",
    "bzip2:1",
    "blosc:blosclz:5:shuffle",
    "blosc:lz4:9:bitshuffle",
    "blosc:snappy:5:noshuffle",
    "blosc:zlib:1:shuffle",
    "blosc:zstd:1:shuffle",
    "bitshuffle",
    "bitshuffle:lz4",
    "bitshuffle:zstd:1",
    "blosc2:blosclz:5:shuffle",
    "blosc2:lz4:9:bitshuffle",
    "blosc2:lz4hc:0:shuffle",
    "blosc2:zlib:1:delta",
    "blosc2:zstd:1:noshuffle",
    "vbz:1",
    "vbz:0",
    "vbz:1:v1",
    "vbz:0:v1:nodelta",
];

fn filter(id: u32, parameters: &[u32]) -> Filter {
    Filter { id, name: String::new(), parameters: parameters.to_vec(), optional: true }
}

fn filters(spec: &str, element_size: usize, chunk: &[u64]) -> Vec<Filter> {
    spec.parse::<Spec>().unwrap().filters(element_size, chunk)
}

fn encode(filters: &[Filter], chunk: &[u8]) -> Vec<u8> {
    Pipeline::new(filters).unwrap().encode(chunk, &mut Scratch::default()).unwrap()
}

fn decode(filters: &[Filter], stored: &[u8], len: usize) -> h5fs_base::error::Result<Vec<u8>> {
    let mut out = vec![0xA5; len];
    Pipeline::new(filters)
        .unwrap()
        .decode(stored, 0, &mut out, Joining::default(), &mut Scratch::default())
        .map(|()| out)
}

/// Noise, or stretches of constants, sparse ones, small numbers, repeats and noise.
fn data(rng: &mut Rng, len: usize) -> Vec<u8> {
    let only_noise = rng.u8(..4) == 0;
    let mut bytes = Vec::new();
    while bytes.len() < len {
        let (kind, constant, period) =
            (if only_noise { 0 } else { rng.u8(..6) }, rng.u8(..), rng.usize(1..40));
        for _ in 0..rng.usize(1..1500) {
            bytes.push(match kind {
                0 => rng.u8(..),
                1 => 0,
                2 => constant,
                3 => u8::from(rng.u8(..8) == 0),
                4 => rng.u8(..16),
                _ => bytes.len().checked_sub(period).map_or(constant, |earlier| bytes[earlier]),
            });
        }
    }
    bytes.truncate(len);
    bytes
}

/// Filters as in `spec` for a random shape, and a chunk for them.
fn sample(rng: &mut Rng, spec: &str) -> (Vec<Filter>, Vec<u8>) {
    let size = rng.choice([1, 2, 3, 4, 8, 12, 300]).unwrap();
    let shape = [rng.u64(1..5), rng.u64(1..4000 / size as u64)];
    (filters(spec, size, &shape), data(rng, size * (shape[0] * shape[1]) as usize))
}

#[test]
fn every_filter_returns_what_it_was_given() {
    let rng = &mut Rng::with_seed(1);
    for spec in SPECS {
        for _ in 0..40 {
            let (filters, chunk) = sample(rng, spec);
            let stored = encode(&filters, &chunk);
            assert_eq!(decode(&filters, &stored, chunk.len()).as_ref(), Ok(&chunk), "{filters:?}");
            for Filter { id, parameters, .. } in &filters {
                assert_eq!(encode_one(*id, parameters, &chunk).as_ref(), Ok(&stored), "{filters:?}");
                assert_eq!(
                    decode_one(*id, parameters, &stored, usize::MAX).as_ref(),
                    Ok(&chunk),
                    "{filters:?}"
                );
            }
        }
    }
}

#[test]
fn gzip_loses_little_by_storing_noise_as_it_is() {
    let (rng, filters) = (&mut Rng::with_seed(9), filters("gzip:4", 1, &[1 << 20]));
    let mut plain = libdeflater::Compressor::new(libdeflater::CompressionLvl::new(4).unwrap());
    for _ in 0..150 {
        // Noise, of fewer and fewer values, into which earlier parts are copied ever more often.
        let (len, values, gap) = (rng.usize(..200_000), 256 - rng.u32(..4).pow(3), 30 << rng.u32(..14));
        let mut chunk: Vec<u8> = (0..len).map(|_| rng.u32(..values) as u8).collect();
        for at in (gap..len).step_by(gap) {
            let (from, copied) = (at - rng.usize(1..at.min(40_000)), rng.usize(..gap / 4).min(len - at));
            chunk.copy_within(from..from + copied, at);
        }
        let rest = rng.usize(..2) * rng.usize(..50_000);
        chunk.extend(data(rng, rest));
        let stored = encode(&filters, &chunk);
        assert_eq!(decode(&filters, &stored, chunk.len()).as_ref(), Ok(&chunk));
        let least = plain.zlib_compress(&chunk, &mut vec![0; 300_000]).unwrap();
        assert!(stored.len() <= least + least / 40, "{} against {least}", stored.len());
    }
}

#[test]
fn filters_chain_in_any_order_and_a_mask_skips_any_of_them() {
    let rng = &mut Rng::with_seed(2);
    let scratch = &mut Scratch::default();
    for _ in 0..600 {
        let specs: Vec<_> = (0..rng.usize(..5)).map(|_| rng.choice(SPECS).unwrap()).collect();
        let (filters, chunk) = sample(rng, &specs.join("+"));
        let skipped = rng.u32(..) & rng.u32(..);
        let applied = filters.iter().enumerate().filter(|(index, _)| skipped >> index & 1 == 0);
        let stored = encode(&applied.map(|(_, filter)| filter.clone()).collect::<Vec<_>>(), &chunk);
        let mut out = vec![0xA5; chunk.len()];
        let (pipeline, width) = (Pipeline::new(&filters).unwrap(), rng.choice([2, 3, 4, 8, 12]).unwrap());
        let how =
            Joining { reversed: pipeline.can_reverse(skipped, width), streamed: rng.bool(), margins: (0, 0) };
        pipeline.decode(&stored, skipped, &mut out, how, scratch).unwrap();
        if how.reversed {
            out.chunks_mut(width).for_each(<[u8]>::reverse);
        }
        assert_eq!(out, chunk, "{filters:?} without {skipped:b}");
    }
}

#[test]
fn a_chunk_of_another_length_is_an_error() {
    let chunk = data(&mut Rng::with_seed(3), 1024);
    for spec in SPECS.into_iter().chain(["none", "shuffle+gzip", "fletcher32+lzf", "lz4+zstd"]) {
        let filters = filters(spec, 4, &[256]);
        let stored = encode(&filters, &chunk);
        for len in [0, 1020, 1023, 1025, 1028] {
            assert_eq!(
                decode(&filters, &stored, len).map_err(|error| error.kind()),
                Err(ErrorKind::Io),
                "{spec}"
            );
        }
    }
}

#[test]
fn decoding_stops_at_the_limit() {
    let chunk = vec![7; 100_000];
    for spec in SPECS {
        let Filter { id, parameters, .. } = filters(spec, 4, &[25_000]).remove(0);
        let stored = encode_one(id, &parameters, &chunk).unwrap();
        assert_eq!(decode_one(id, &parameters, &stored, chunk.len()).as_ref(), Ok(&chunk), "{spec}");
        assert!(decode_one(id, &parameters, &stored, chunk.len() - 1).is_err(), "{spec}");
    }
}

#[test]
fn a_bomb_between_two_compressors_is_refused_in_little_memory() {
    let bomb = encode(&filters("zstd", 1, &[1 << 24]), &vec![0; 1 << 24]);
    let scratch = &mut Scratch::default();
    let pipeline = Pipeline::new(&filters("gzip+zstd", 1, &[100])).unwrap();
    assert!(pipeline.decode(&bomb, 0, &mut [0; 100], Joining::default(), scratch).is_err());
    assert!(scratch.capacity() < 1 << 20);
}

#[test]
fn a_truncated_chunk_is_an_error() {
    let rng = &mut Rng::with_seed(4);
    for spec in SPECS {
        let (filters, chunk) = (filters(spec, 2, &[300]), data(rng, 600));
        let stored = encode(&filters, &chunk);
        for len in 0..stored.len() {
            assert!(decode(&filters, &stored[..len], chunk.len()).is_err(), "{spec} cut to {len}");
        }
    }
}

#[test]
fn damaged_data_and_parameters_give_eio_or_bytes_but_no_panic() {
    let rng = &mut Rng::with_seed(5);
    for spec in SPECS {
        for _ in 0..200 {
            let (mut filters, chunk) = sample(rng, spec);
            let Some(filter) = filters.first_mut() else { continue };
            let mut stored = encode_one(filter.id, &filter.parameters, &chunk).unwrap();
            let len = stored.len();
            match rng.u8(..4) {
                0 => stored[rng.usize(..len.min(20))] = rng.u8(..),
                1 => stored[rng.usize(..len)] ^= 1 << rng.u8(..8),
                2 => rng.fill(&mut stored[rng.clone().usize(..len)..]),
                _ => {
                    let value = rng.u32(..) >> rng.u8(..32);
                    rng.choice(&mut filter.parameters).into_iter().for_each(|parameter| *parameter = value);
                }
            }
            match decode_one(filter.id, &filter.parameters, &stored, 1 << 20) {
                Ok(bytes) => assert!(bytes.len() <= 1 << 20),
                Err(error) => assert!(error.kind() == ErrorKind::Io || needs_plugin(&error)),
            }
        }
    }
}

#[test]
fn fletcher32_matches_its_definition_and_accepts_the_old_byte_order() {
    let rng = &mut Rng::with_seed(6);
    let fletcher = [filter(3, &[])];
    let lengths = [1, 2, 33, 8192, 20_001];
    for chunk in lengths.into_iter().flat_map(|len| [vec![0; len], vec![0xFF; len], data(rng, len)]) {
        let add = |a: u32, b: u32| ((a + b) & 0xFFFF) + ((a + b) >> 16);
        let (low, high) = chunk.chunks(2).fold((0, 0), |(low, high), word| {
            let low = add(low, u32::from(word[0]) << 8 | u32::from(*word.get(1).unwrap_or(&0)));
            (low, add(high, low))
        });
        let [a, b, c, d] = (high << 16 | low).to_le_bytes();
        let with = |sum: [u8; 4]| [&chunk[..], &sum].concat();
        assert_eq!(encode(&fletcher, &chunk), with([a, b, c, d]));
        assert_eq!(decode(&fletcher, &with([b, a, d, c]), chunk.len()).as_ref(), Ok(&chunk));
        let error = decode(&fletcher, &with([a ^ 1, b, c, d]), chunk.len()).unwrap_err();
        assert_eq!(error.to_string(), "fletcher32: the checksum does not match");
    }
}

#[test]
fn szip_keeps_samples_of_any_width_and_order_and_refuses_wider_values() {
    let rng = &mut Rng::with_seed(7);
    for bits in 1..=24u32 {
        let size = bits.div_ceil(8).next_power_of_two() as usize;
        for options in [4 | 8, 4 | 16, 32 | 8, 32 | 16] {
            let szip = [filter(4, &[options, 8, bits, 100])];
            let mut chunk = Vec::new();
            for _ in 0..950 {
                let value = rng.u32(..1 << bits) >> (chunk.len() / 200 % 4 * 7);
                let (little, big) = (value.to_le_bytes(), value.to_be_bytes());
                chunk.extend(if options & 16 == 0 { &little[..size] } else { &big[4 - size..] });
            }
            assert_eq!(decode(&szip, &encode(&szip, &chunk), chunk.len()), Ok(chunk));
        }
    }
    assert!(encode_one(4, &[32 | 8, 8, 12, 8], &[0xFF; 16]).is_err());
}

#[test]
fn a_pipeline_takes_only_filters_that_it_can_run() {
    for other in
        [filter(5, &[]), filter(6, &[2, 0]), filter(32013, &[]), filter(2, &[0]), filter(4, &[32, 7, 8, 8])]
    {
        assert!(Pipeline::new(&[filter(1, &[4]), other]).is_none());
    }
    assert!(Pipeline::new(&vec![filter(3, &[]); 33]).is_none());
}

#[test]
fn a_description_parses_back_to_the_same_filters() {
    for spec in SPECS.into_iter().chain(["none", "shuffle+gzip:4+fletcher32"]) {
        assert_eq!(describe(&filters(spec, 4, &[10, 100])), spec);
    }
}

#[test]
fn specs_take_aliases_defaults_and_any_case() {
    for (typed, meant) in [
        ("", "none"),
        (" None\n", "none"),
        ("Shuffle + DEFLATE", "shuffle+gzip:4"),
        ("shuffle,zlib=9", "shuffle+gzip:9"),
        ("Zstandard", "zstd:3"),
        ("szip:16", "szip:nn:16"),
        ("blosc", "blosc:lz4:5:shuffle"),
        ("blosc:bitshuffle:zlib", "blosc:zlib:5:bitshuffle"),
        ("bshuf:zstandard", "bitshuffle:zstd:3"),
    ] {
        assert_eq!(describe(&filters(typed, 4, &[100])), meant);
    }
}

#[test]
fn a_bad_spec_names_its_fault() {
    for (typed, fault) in [
        ("gzip:10", "gzip: the level must be from 0 to 9"),
        ("gzip:4:4", "unexpected setting"),
        ("gzip+", "\"\" is not a filter"),
        ("zfp", "\"zfp\" is not a filter"),
        ("lz4:9", "there are no levels"),
        ("szip:nn:7", "must be even"),
        ("blosc:5:1", "repeats a setting"),
        ("blosc:brotli", "lz4hc"),
        ("blosc2:snappy", "only blosc has snappy"),
        ("blosc2:truncate", "not a level"),
        ("vbz:v2", "not a level"),
        ("bitshuffle:gzip", "lz4 or zstd"),
    ] {
        let error = typed.parse::<Spec>().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(fault), "{typed}: {error}");
    }
}

#[test]
fn new_filters_have_the_parameters_that_h5py_stores() {
    for (spec, parameters) in [
        ("shuffle", &[4][..]),
        ("lzf", &[4, 261, 4000]),
        ("szip", &[169, 8, 32, 50]),
        ("blosc", &[2, 2, 4, 4000, 5, 1, 1]),
        ("blosc2:lz4", &[1, 0, 4, 4000, 5, 1, 1, 2, 20, 50]),
        ("vbz", &[0, 4, 1, 1]),
        ("bitshuffle:zstd", &[0, 4, 4, 0, 3, 3]),
    ] {
        assert_eq!(filters(spec, 4, &[20, 50])[0].parameters, parameters);
    }
}

#[test]
fn a_filter_that_cannot_apply_is_left_out() {
    assert_eq!(describe(&filters("szip+fletcher32", 12, &[100])), "fletcher32");
    assert_eq!(describe(&filters("szip", 4, &[2, 3])), "none");
    assert_eq!(describe(&filters("fletcher32+bitshuffle", 8, &[100])), "fletcher32");
    assert_eq!(describe(&filters("blosc+zstd", 8, &[1 << 28])), "zstd:3");
}

#[test]
fn other_filters_are_named_and_taken_as_lossy_unless_known_not_to_be() {
    let named = |name: &str| Filter { name: name.to_owned(), ..filter(400, &[]) };
    let others = [filter(32013, &[]), named("my filter; see\nthere"), named("\x1b[0m")];
    assert_eq!(describe(&others), "zfp+my filter+400");
    assert!(
        missing(&others[0]).to_string().contains("zfp (id 32013) is missing: run `pip install hdf5plugin`")
    );
    assert!(others.iter().chain(&[filter(6, &[0, 2]), filter(6, &[2, 7])]).all(is_lossy));
    assert!(![filter(1, &[4]), filter(5, &[]), filter(6, &[2, 0]), filter(305, &[])].iter().any(is_lossy));
}

#[test]
fn libhdf5_is_offered_every_filter_that_it_lacks() {
    let lacking = catalog::KINDS.iter().map(|kind| kind.id).filter(|&id| id > 3);
    let lacking = lacking.chain(catalog::READERS.map(|reader| reader.id));
    assert_eq!(lacking.collect::<Vec<_>>(), ABSENT_FROM_LIBHDF5);
    assert!(["szip", "nbit", "scaleoffset"].iter().all(|name| built_in().contains(name)));
}

#[test]
fn blosc_encodes_with_any_element_size_that_a_file_claims() {
    let chunk = data(&mut Rng::with_seed(0), 1000);
    for size in [0, 255, 256, 1 << 31, 0xd8d8_d8d8, u32::MAX] {
        let filters = [filter(blosc::FILTER.id, &[2, 2, size, 1000, 5, 1, 1])];
        assert_eq!(decode(&filters, &encode(&filters, &chunk), chunk.len()).unwrap(), chunk);
    }
}

//! h5fs's own routes against `H5Dread`.

use std::path::Path;
use std::sync::{Arc, Weak};

use super::{Dataset, Sources};
use crate::array::{Cursor, Engine, Flat, Keep};
use crate::catalog;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Hyperslab, Span, element_count};
use h5fs_testing::python;

const EVERY_FILTER_AND_TYPE: &str = r#"
import sys, h5py, hdf5plugin as p, numpy as np
filters = {
    "none": {}, "gzip": dict(compression="gzip"), "shuffle": dict(shuffle=True, compression="gzip", fletcher32=True),
    "szip": dict(compression="szip"), "lzf": dict(compression="lzf"), "lz4": p.LZ4(), "zstd": p.Zstd(),
    "bzip2": p.BZip2(), "blosc": p.Blosc(), "bitshuffle": p.Bitshuffle(cname="none"), "bslz4": p.Bitshuffle(),
    "bszstd": p.Bitshuffle(cname="zstd"), "scaleoffset": dict(scaleoffset=0),
}
padded = np.dtype({"names": ["a", "b", "c"], "formats": ["u1", (">i2", 3), ">f8"], "offsets": [0, 2, 16], "itemsize": 28})
random = np.random.default_rng(1)
with h5py.File(sys.argv[1], "w", libver=sys.argv[2], userblock_size=512) as file:
    for name, options in filters.items():
        for n, dtype in enumerate(map(np.dtype, ["u1", ">i2", "<i4", ">f4", "<f8", "<f2", ">c16", "S5", "?", padded])):
            if (name == "szip" and dtype.kind not in "iuf") or (name == "scaleoffset" and dtype.kind not in "iu"):
                continue
            maxshape = [None, (None, 13, 23), (11, None, 23), (None, None, None), (20, 20, 30)][n % 5]
            fill = 7 if dtype.kind in "iuf" else None
            data = file.create_dataset(f"{name}-{n}", (11, 13, 23), dtype, chunks=(4, 5, 8), maxshape=maxshape, fillvalue=fill, **options)
            data[:7] = random.integers(0, 2 if dtype.kind == "b" else 99, 7 * 13 * 23 * dtype.itemsize, "u1").view(dtype).reshape(7, 13, 23)
    file["contiguous"] = random.random((9, 70, 600)).astype(">f8")
    file.create_dataset("never-written", (5, 6), "i4", chunks=(2, 2), fillvalue=3)
"#;

struct NoSources;

impl Sources for NoSources {
    fn source(&self, _: &Arc<catalog::CatalogFile>, _: &[u8], _: &[u8]) -> Result<Arc<Dataset>> {
        Err(Error::not_found())
    }

    fn fills_missing(&self) -> bool {
        false
    }
}

fn datasets(path: &Path, engine: &Arc<Engine>) -> Vec<(String, Arc<Dataset>)> {
    let file = catalog::CatalogFile::open_main(
        crate::Runtime::for_tests().catalog(),
        path,
        Default::default(),
        None,
        None,
    )
    .unwrap();
    let root = catalog::ObjectHandle::open(&file, file.root().unwrap().address);
    let open = |link: h5fs_base::model::Link| {
        let handle = catalog::DatasetHandle::open(&file, root.child(&link.name).unwrap().address).unwrap();
        (
            String::from_utf8(link.name).unwrap(),
            Dataset::new(handle, engine, Weak::<NoSources>::new()).unwrap(),
        )
    };
    root.links().unwrap().into_iter().map(open).collect()
}

fn made_by(script: &str, argument: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    python(script, &[file.path().as_os_str(), argument.as_ref()]);
    file
}

fn by_library(dataset: &Dataset, slab: &Hyperslab) -> Vec<u8> {
    dataset.handle.read_elements(slab).unwrap().bytes
}

fn bytes(flat: &Flat, offset: usize, len: usize, cursor: &Cursor) -> Vec<u8> {
    flat.read(offset as u64, len, cursor).unwrap().iter().flat_map(|piece| piece.to_vec()).collect()
}

#[test]
fn every_filter_type_and_index_reads_as_by_the_library() {
    let mut random = fastrand::Rng::with_seed(1);
    for (format, budget) in [("earliest", 64 << 20), ("latest", 4096)] {
        let (file, engine) = (made_by(EVERY_FILTER_AND_TYPE, format), Engine::new(budget, 3));
        let datasets = datasets(file.path(), &engine);
        assert!(datasets.len() > 110);
        for (name, dataset) in datasets {
            let array = dataset.array();
            let (whole, flat) =
                (by_library(&dataset, &Hyperslab::whole(array.shape())), Flat::new(array.clone(), &engine));
            for _ in 0..12 {
                let (offset, len) = (random.usize(..whole.len()), random.usize(1..whole.len().min(50_000)));
                let wanted = &whole[offset..whole.len().min(offset + len)];
                assert!(
                    bytes(&flat, offset, len, &Cursor::default()) == wanted,
                    "{format} {name}: {len} at {offset}"
                );

                let mut span = |&extent: &u64| {
                    let (start, step) = (random.u64(..extent), random.u64(1..10));
                    Span { start, step, count: random.u64(1..=(extent - start).div_ceil(step)) }
                };
                let slab: Hyperslab = array.shape().iter().map(&mut span).collect();
                let keep = [Keep::All, Keep::Unfinished, Keep::Nothing][random.usize(..3)];
                assert!(
                    array.elements(&slab, keep).unwrap().bytes == by_library(&dataset, &slab),
                    "{format} {name}: {slab:?}"
                );
            }
        }
    }
}

#[test]
fn a_scan_decodes_each_chunk_once_for_each_pass_that_the_cache_needs() {
    let script = "import sys, h5py, numpy as np
with h5py.File(sys.argv[1], 'w') as file:
    file.create_dataset('d', data=np.arange(60 * 250 * 400, dtype='i4').reshape(60, 250, 400), chunks=(60, 25, 40), compression='lzf')";
    let file = made_by(script, "");
    for (budget, passes) in [(64 << 20, 1), (6 << 20, 4)] {
        let engine = Engine::new(budget, 2);
        let array = datasets(file.path(), &engine).remove(0).1.array();
        let (size, flat, cursor) =
            (element_count(array.shape()) as usize * 4, Flat::new(array, &engine), Cursor::default());
        let all: Vec<u8> = (0..size)
            .step_by(1_000_003)
            .flat_map(|offset| bytes(&flat, offset, 1_000_003, &cursor))
            .collect();
        assert!(all.as_chunks().0.iter().map(|number| i32::from_ne_bytes(*number)).eq(0..6_000_000));
        assert_eq!(engine.chunks_decoded(), 100 * passes);
        assert!(engine.cache.used() <= budget);
    }
}

#[test]
fn long_scans_read_as_by_the_library_at_any_alignment() {
    let script = "import sys, h5py, hdf5plugin, numpy as np
values = np.random.default_rng(1).integers(0, 9999, (37, 251, 263))
with h5py.File(sys.argv[1], 'w') as file:
    file['contiguous'] = values.astype('f4')
    for dtype in '<u2', '>i4', '>c8':
        for chunks in (1, 251, 263), (10, 60, 70):
            for n, options in enumerate([dict(shuffle=True, compression='lzf'), hdf5plugin.Bitshuffle()]):
                file.create_dataset(f'{dtype} {chunks} {n}', data=values.astype(dtype), chunks=chunks, **options)";
    let (file, engine) = (made_by(script, ""), Engine::new(64 << 20, 2));
    for (name, dataset) in datasets(file.path(), &engine) {
        let whole = by_library(&dataset, &Hyperslab::whole(dataset.array().shape()));
        for step in [1 << 20, 999_999] {
            let (flat, cursor) = (Flat::new(dataset.array(), &engine), Cursor::default());
            for (offset, wanted) in (0..).step_by(step).zip(whole.chunks(step)) {
                assert!(bytes(&flat, offset, step, &cursor) == wanted, "{name}: {step} at {offset}");
            }
        }
    }
}

#[test]
fn a_random_read_decodes_only_the_chunks_that_it_touches() {
    let script = "import sys, h5py, numpy as np
with h5py.File(sys.argv[1], 'w') as file:
    file.create_dataset('d', data=np.ones((40, 512, 512), 'f4'), chunks=(1, 512, 512), compression='lzf')";
    let (file, engine) = (made_by(script, ""), Engine::new(64 << 20, 2));
    let (flat, cursor) =
        (Flat::new(datasets(file.path(), &engine).remove(0).1.array(), &engine), Cursor::default());
    for frame in [30, 4, 17, 4] {
        assert_eq!(bytes(&flat, frame << 20, 1 << 20, &cursor), 1f32.to_ne_bytes().repeat(512 * 512));
    }
    assert_eq!(engine.chunks_decoded(), 3);
}

#[test]
fn strings_come_from_the_global_heap_as_by_the_library() {
    let script = "import sys, h5py
chunked = dict(chunks=(7, 90), maxshape=(None, 400))
layouts = [{}, chunked, dict(chunked, compression='gzip'), dict(chunked, shuffle=True, compression='lzf')]
with h5py.File(sys.argv[1], 'w', userblock_size=1024) as file:
    for number, layout in enumerate(layouts):
        for name, fill in [('empty', None), ('filled', 'n/a')]:
            data = file.create_dataset(f'{name}{number}', (50, 400), h5py.string_dtype(), fillvalue=fill, **layout)
            data[:40] = [['é' * (n * m % 37) for m in range(400)] for n in range(40)]
            data[3, ::7] = 'rewritten' * 9000";
    let (file, engine) = (made_by(script, ""), Engine::new(1 << 20, 2));
    for (name, dataset) in datasets(file.path(), &engine) {
        let state = dataset.state.read();
        let route = super::strings::Strings::new(&dataset, &state).expect(&name);
        // Only chunks that were never written are left to the library.
        let rows: u64 = if dataset.handle.layout().chunking().is_some() { 42 } else { 50 };
        let strided = Hyperslab::from_iter([
            Span { start: 3, step: 9, count: (rows - 3).div_ceil(9) },
            Span { start: 0, step: 14, count: 20 },
        ]);
        for slab in [&Hyperslab::whole(&[rows, 400]), &strided] {
            let direct = route.read(&dataset, &state, slab, Keep::All);
            assert!(direct == Some(dataset.handle.read_elements(slab).unwrap()), "{name}");
        }
        drop(state);
        let with_unwritten_chunks = Hyperslab::whole(&[50, 400]);
        let ours = dataset.array().elements(&with_unwritten_chunks, Keep::Nothing).ok();
        assert!(ours == dataset.handle.read_elements(&with_unwritten_chunks).ok(), "{name}");
    }
}

//! libhdf5 is the oracle: whatever is read without it must be what it says.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::*;
use crate::Runtime;
use crate::catalog::CatalogFile;
use crate::catalog::call_options::CallOpts;
use h5fs_base::geometry::Grid;
use h5fs_base::model::LinkTarget;
use h5fs_store::protocol::calls;
use h5fs_store::protocol::wire::encode;
use h5fs_store::source::VfdSet;
use h5fs_testing::python;

/// Everything in the `plain` groups is to be read without libhdf5, and nothing in `other`.
const SAMPLE: &str = "import sys, h5py, numpy as np
libver, ordered, user_block = sys.argv[2], sys.argv[3] == 'true', int(sys.argv[4])
with h5py.File(sys.argv[1], 'w', libver=libver, track_order=ordered, userblock_size=user_block) as file:
    plain = file.create_group('plain', track_order=ordered)
    plain['scalar'] = 1.5
    plain['text'] = 'words'
    plain['größe'] = np.arange(6, dtype='>i2').reshape(3, 2)
    plain['again'] = plain['größe']
    plain['soft'] = h5py.SoftLink('/plain/text')
    plain.create_dataset('unwritten', (4, 5), 'f4', fillvalue=7)
    plain['records'] = np.zeros(3, [('a', 'u1'), ('b', 'S5')])
    more = plain.create_group('more', track_order=ordered)
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_layout(h5py.h5d.COMPACT)
    more.create_dataset('compact', data=np.arange(4), dcpl=properties)
    more.create_dataset('timed', data=np.arange(9), track_times=True)
    for number in range(6):
        more['timed'].attrs[f'a{number}'] = np.arange(20)
    chunked = file.create_group('plain-chunked', track_order=ordered)
    for size in (1, 3, 25, 60):
        for compression in (None, 'gzip'):
            for most in (2 * size, None):
                options = dict(chunks=(2, 3), maxshape=(most, 3), compression=compression)
                chunked.create_dataset(f'{size} {compression} {most}', data=np.ones((2 * size, 3), 'u1'), **options)
    chunked.create_dataset('unwritten', (9, 9), 'u1', chunks=(4, 4))
    chunked.create_dataset('sparse', (9, 9), 'u1', chunks=(4, 4))[5, 8] = 1
    chunked.create_dataset('gap', (60,), 'u1', chunks=(1,), maxshape=(None,))[[2, 55]] = 1
    for count in (9, 70):
        many = file.create_group(f'plain-{count}', track_order=ordered)
        for number in range(count):
            many[f'the link with the number {number}'] = h5py.SoftLink('/plain')
    other = file.create_group('other')
    other['type'] = np.dtype('i4')
    other.create_dataset('typed', (2,), other['type'])
    other['null'] = h5py.Empty('f4')
    other.create_dataset('outside', (2,), 'u1', external=[('raw', 0, 2)])
    other.create_dataset('many', data=np.arange(200), chunks=(1,))
    other.create_dataset('filled', (2,), h5py.string_dtype(), fillvalue='none')
    other['link'] = h5py.ExternalLink('elsewhere.h5', '/')";

const FORMATS: [(&str, bool, u32); 4] =
    [("earliest", false, 0), ("earliest", true, 512), ("v108", true, 0), ("latest", false, 1024)];

/// What is known of an object, each part encoded so that it can be compared.
type Facts = BTreeMap<(String, &'static str), Vec<u8>>;

fn write_sample(path: &Path, (libver, is_ordered, user_block): (&str, bool, u32)) {
    let words = [libver.to_owned(), is_ordered.to_string(), user_block.to_string()];
    python(SAMPLE, &[path.as_ref(), words[0].as_ref(), words[1].as_ref(), words[2].as_ref()]);
}

fn open(path: &Path) -> Option<Arc<CatalogFile>> {
    CatalogFile::open_main(Runtime::for_tests().catalog(), path, Default::default(), None, None).ok()
}

/// Every object's path and address, by libhdf5.
fn objects(file: &CatalogFile, path: &str, address: Address, found: &mut Vec<(String, Address)>) {
    found.push((path.to_owned(), address));
    for link in file.channel.ask(address, &calls::Links {}).map_or(Vec::new(), |listing| listing.links()) {
        if let LinkTarget::Hard(member) = link.target {
            objects(file, &format!("{path}/{}", String::from_utf8_lossy(&link.name)), member, found);
        }
    }
}

fn links_as_text(listing: &h5fs_store::protocol::PackedLinks) -> Vec<u8> {
    format!("{:?}", listing.links()).into()
}

fn grid_of(native: &NativeReader, dataset: Address) -> Option<Grid> {
    let description = native.description(dataset)?;
    Grid::new(&description.space.clone().ok()??.shape, &description.layout.chunking()?.shape)
}

fn by_plain(native: &NativeReader, objects: &[(String, Address)]) -> Facts {
    let mut facts = Facts::new();
    for (path, address) in objects {
        let parts = [
            ("header", native.header(*address).map(|header| encode(&header).unwrap())),
            ("links", native.listing(*address).map(|listing| links_as_text(&listing))),
            (
                "chunks",
                grid_of(native, *address)
                    .and_then(|grid| encode(&native.chunk_places(*address, &grid)?).ok()),
            ),
            ("description", native.description(*address).map(|description| encode(&description).unwrap())),
        ];
        facts.extend(parts.into_iter().filter_map(|(part, fact)| Some(((path.clone(), part), fact?))));
    }
    facts
}

fn by_library(file: &CatalogFile, objects: &[(String, Address)], path: &str, part: &str) -> Option<Vec<u8>> {
    let address_of = |path: &str| objects.iter().find(|object| object.0 == path).unwrap().1;
    let address = address_of(path);
    match part {
        // Asked as a lookup asks, which does not open the object.
        "header" => match path.rsplit_once('/') {
            Some((group, name)) => {
                let look_up = calls::LookUp { name: name.as_bytes().to_vec().into() };
                encode(&file.channel.ask(address_of(group), &look_up).ok()?.header?.ok()?).ok()
            }
            None => encode(&file.channel.ask(address, &calls::Root {}).ok()?).ok(),
        },
        "chunks" => {
            let call = calls::IndexChunks { grid: grid_of(file.native.as_ref()?, address)? };
            let mut opts = CallOpts::default();
            file.channel.ask_with(address, &call, &mut opts).ok().filter(|&is_whole| is_whole)?;
            encode(&opts.places).ok()
        }
        "links" => Some(links_as_text(&file.channel.ask(address, &calls::Links {}).ok()?)),
        _ => encode(&file.channel.ask(address, &calls::Describe {}).ok()?).ok(),
    }
}

/// Opens a sample, and learns the form of each of its datasets.
fn learnt(path: &Path) -> (Arc<CatalogFile>, Vec<(String, Address)>) {
    let file = open(path).unwrap();
    let mut found = Vec::new();
    objects(&file, "", file.channel.ask(Address(0), &calls::Root {}).unwrap().address, &mut found);
    for (_, address) in &found {
        if let Ok(description) = file.channel.ask(*address, &calls::Describe {}) {
            file.native.as_ref().unwrap().learn(*address, &description.into());
        }
    }
    (file, found)
}

#[test]
fn common_objects_are_read_as_the_library_reads_them() {
    let folder = tempfile::tempdir().unwrap();
    for format in FORMATS {
        let path = folder.path().join(format!("{format:?}"));
        write_sample(&path, format);
        let (file, objects) = learnt(&path);
        let native = file.native.as_ref().unwrap();
        let opened = file.channel.ask(Address(0), &calls::Open {}).unwrap();
        assert_eq!(encode(&native.opened(&path).unwrap()), encode(&opened));
        let facts = by_plain(native, &objects);
        for (name, _) in &objects {
            let fact = |part| facts.get(&(name.clone(), part));
            for part in
                ["header", "links", "description", "chunks"].into_iter().filter(|part| fact(part).is_some())
            {
                assert_eq!(
                    fact(part),
                    by_library(&file, &objects, name, part).as_ref(),
                    "{format:?} {name} {part}"
                );
            }
            let is_read = fact("links").or(fact("description")).is_some();
            assert_eq!(is_read, !name.starts_with("/other"), "{format:?} {name}");
        }
    }
}

#[test]
fn damage_gives_what_the_library_gives_or_what_was_written_or_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut changed = 0;
    for format in FORMATS {
        let path = folder.path().join(format!("{format:?}"));
        write_sample(&path, format);
        let (file, objects) = learnt(&path);
        let written = by_plain(file.native.as_ref().unwrap(), &objects);
        let bytes = fs::read(&path).unwrap();
        let in_use: Vec<usize> = (0..bytes.len()).filter(|&at| bytes[at] != 0).collect();
        // Written first and all at once, as opening a file that has just changed takes a moment.
        let copies = (0..1000).map(|number| {
            let mut damaged = bytes.clone();
            let at = (in_use[random.usize(..in_use.len())] + random.usize(..3)).min(bytes.len() - 1);
            damaged[at] ^= 1 << random.u8(..8);
            let copy = path.with_extension(number.to_string());
            fs::write(&copy, damaged).unwrap();
            (copy, at)
        });
        for (copy, at) in copies.collect::<Vec<_>>() {
            let catalog = Runtime::for_tests().catalog();
            let vfd = VfdSet::new(&catalog.store, Default::default(), None).open(&copy).unwrap();
            let Some(native) = NativeReader::new(&catalog.native, vfd) else { continue };
            let facts = by_plain(&native, &objects);
            for (key, fact) in facts.iter().filter(|(key, fact)| written.get(key) != Some(fact)) {
                let library = open(&copy).and_then(|file| by_library(&file, &objects, &key.0, key.1));
                assert_eq!(Some(fact), library.as_ref(), "{format:?} {key:?}, damaged at {at}");
                changed += 1;
            }
        }
    }
    // The oldest format has no checksums, so some damage has to go unnoticed by both.
    assert!(changed > 20, "{changed}");
}

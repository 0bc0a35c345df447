//! The small API: paths, listings, bytes, attributes, arrays and axes. h5py makes the files and judges what is read.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use h5fs_core::{
    Array, Class, Consistency, Credentials, ErrorKind, FileKind, Hyperslab, Node, OpenOptions, Result,
    Runtime, Settings, Span,
};

const SAMPLE: &str = "
with h5py.File(path, 'w') as file:
    cube = np.arange(5 * 6 * 7, dtype='>i4').reshape(5, 6, 7)
    cube = file.create_dataset('scan/cube', data=cube, chunks=(2, 4, 3), compression='gzip')
    cube.attrs.update(units='counts', limits=np.array([-1, 300], '>i4'))
    file['scan/x'] = np.arange(7, dtype='i4') * 10
    file['scan/x'].make_scale('x')
    cube.dims[2].attach_scale(file['scan/x'])
    cube.dims[0].label = 'frame'
    file['words'] = np.array(['one', '', 'três'], h5py.string_dtype())
    file['link'] = h5py.SoftLink('/scan/cube')
    file['loop'] = h5py.SoftLink('/loop')";

struct Sample {
    runtime: Runtime,
    folder: TempDir,
}

impl Sample {
    fn new() -> Self {
        let worker = env!("CARGO_BIN_EXE_h5fs").into();
        let runtime =
            Runtime::new(Settings { worker, credentials: Credentials::None, ..Settings::default() });
        let sample = Self { runtime, folder: tempfile::tempdir().unwrap() };
        sample.python(SAMPLE);
        sample
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn python(&self, script: &str) -> String {
        let script = format!("import json, sys, h5py, numpy as np\npath = sys.argv[1]\n{script}");
        h5fs_testing::python(&script, &[self.path("data.h5").as_os_str()])
    }

    /// The value of a Python expression about the open `file`.
    fn h5py(&self, expression: &str) -> Value {
        let script = format!("file = h5py.File(path)\nprint(json.dumps({expression}))");
        serde_json::from_str(&self.python(&script)).unwrap()
    }

    fn open(&self, inside: &str) -> Node {
        self.runtime.open(self.path("data.h5").join(inside)).unwrap()
    }
}

fn kind<T>(outcome: Result<T>) -> Option<ErrorKind> {
    outcome.err().map(|error| error.kind())
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.to_vec()).unwrap()
}

fn integers(bytes: &[u8]) -> Vec<i32> {
    bytes.chunks(4).map(|bytes| i32::from_ne_bytes(bytes.try_into().unwrap())).collect()
}

fn slab(spans: &[[u64; 3]]) -> Hyperslab {
    spans.iter().map(|&[start, step, count]| Span { start, step, count }).collect()
}

fn read(array: &Array, selection: &Hyperslab) -> Result<Vec<i32>> {
    let mut bytes = vec![0; selection.count() as usize * 4];
    array.read(selection, &mut bytes).map(|()| integers(&bytes))
}

fn read_all(array: &Array) -> Result<Vec<i32>> {
    read(array, &Hyperslab::whole(array.shape()))
}

fn stream(node: &Node) -> Vec<u8> {
    let mut all = Vec::new();
    let mut sink = |bytes: &[u8]| {
        all.extend(bytes);
        Ok(())
    };
    node.reader().unwrap().read(&mut sink).unwrap();
    all
}

#[test]
fn a_path_leads_through_folders_files_and_links() {
    let sample = Sample::new();
    let root = sample.open("");
    let names: Vec<_> = root.list().unwrap().map(|entry| text(&entry.unwrap().name)).collect();
    assert_eq!(json!(names), sample.h5py("list(file)"));

    let link = root.child("link").unwrap();
    assert_eq!((link.kind(), link.link_text().unwrap()), (FileKind::Symlink, b"scan/cube".to_vec()));
    let folder = sample.runtime.open(sample.folder.path()).unwrap();
    let scan = folder.lookup("data.h5/scan").unwrap();
    for cube in [link.follow(), scan.lookup("/link"), scan.lookup("../scan/./cube"), Ok(sample.open("link"))]
    {
        let cube = cube.unwrap();
        assert_eq!((cube.name(), &cube.summary().unwrap().shape[..]), (&b"cube"[..], "(5, 6, 7)"));
    }

    let options = OpenOptions { root: b"/scan".to_vec(), ..OpenOptions::default() };
    assert_eq!(sample.runtime.open_with(sample.path("data.h5/x"), &options).unwrap().size(), Ok(28));
    fs::write(sample.path("notes"), "plain").unwrap();
    assert_eq!(stream(&sample.runtime.open(sample.path("notes")).unwrap()), b"plain");
    assert!(text(&stream(&sample.runtime.open(sample.path(".tree")).unwrap())).contains("data.h5"));
}

#[test]
fn a_wrong_request_has_its_kind_of_error() {
    use ErrorKind::*;
    let sample = Sample::new();
    let (root, cube) = (sample.open(""), sample.open("scan/cube"));
    assert_eq!(kind(sample.runtime.open(sample.path("absent.h5"))), Some(NotFound));
    for (path, expected) in
        [("absent", NotFound), ("..", NotFound), ("a\0", NotFound), ("words/x", NotADirectory)]
    {
        assert_eq!(kind(root.lookup(path)), Some(expected), "{path}");
    }
    assert!(root.lookup("loop").is_err());
    assert_eq!(kind(root.child("scan/cube")), Some(NotFound));
    assert_eq!(kind(root.child("x".repeat(5000))), Some(NameTooLong));
    assert_eq!(
        [kind(root.size()), kind(root.reader()), kind(root.read_at(0, &mut [0]))],
        [Some(IsADirectory); 3]
    );
    assert_eq!([kind(cube.list()), kind(cube.tree(None))], [Some(NotADirectory); 2]);
    assert_eq!([kind(root.array()), kind(root.axes()), kind(cube.link_text())], [Some(InvalidInput); 3]);
    assert_eq!([kind(cube.attr("absent")), kind(cube.attr(""))], [Some(NoSuchAttribute); 2]);
    assert_eq!(kind(cube.reader().unwrap().read_range(0..u64::MAX, &mut |_| Ok(()))), Some(InvalidInput));
}

#[test]
fn bytes_are_the_same_at_any_offset_and_as_a_stream() {
    let sample = Sample::new();
    let expected = sample.h5py("file['scan/cube'][:].tolist()");
    assert_eq!(serde_json::from_slice::<Value>(&stream(&sample.open("scan/cube.json"))).unwrap(), expected);
    for name in ["scan/cube", "scan/cube.json", "scan/cube.npy", "words"] {
        let node = sample.open(name);
        let (all, mut part) = (stream(&node), [0; 100]);
        assert_eq!(node.size(), Ok(all.len() as u64));
        for offset in [0, 3, all.len() - 1, all.len()] {
            let len = node.read_at(offset as u64, &mut part).unwrap();
            assert_eq!(part[..len], all[offset..all.len().min(offset + 100)], "{name} at {offset}");
        }
        assert_eq!(node.read_at(u64::MAX, &mut part), Ok(0));
    }
}

#[test]
fn attributes_have_their_types() {
    let sample = Sample::new();
    let cube = sample.open("scan/cube");
    let names: Vec<_> = cube.attrs().unwrap().iter().map(|(name, _)| text(name)).collect();
    assert_eq!(json!(names), sample.h5py("list(file['scan/cube'].attrs)"));
    let (units, limits) = (cube.attr("units").unwrap(), cube.attr("limits").unwrap());
    assert_eq!((units.datatype.class, units.shape), (Class::VarText, Some(vec![])));
    assert_eq!(units.elements.heap.get(&units.elements.bytes), b"counts");
    assert_eq!((limits.shape, integers(&limits.elements.bytes)), (Some(vec![2]), vec![-1, 300]));
    assert_eq!(read_all(&sample.open("scan/cube.attrs/limits").array().unwrap()).unwrap(), [-1, 300]);
}

#[test]
fn selections_read_as_in_h5py_from_many_threads() {
    let sample = Sample::new();
    let cube = sample.open("scan/cube").array().unwrap();
    assert_eq!(
        json!([cube.shape(), cube.chunks()]),
        sample.h5py("[file['link'].shape, file['link'].chunks]")
    );
    let mut random = fastrand::Rng::with_seed(1);
    let mut span = |&length: &u64| {
        let (start, step) = (random.u64(..length), random.u64(1..4));
        [start, step, random.u64(..=(length - start).div_ceil(step))]
    };
    let selections: Vec<Vec<_>> = (0..100).map(|_| cube.shape().iter().map(&mut span).collect()).collect();
    let index = "tuple(slice(start, start + step * count, step) for start, step, count in spans)";
    let expected =
        sample.h5py(&format!("[file['link'][{index}].ravel().tolist() for spans in {selections:?}]"));
    let check = || {
        let values: Vec<_> = selections.iter().map(|spans| read(&cube, &slab(spans)).unwrap()).collect();
        assert_eq!(json!(values), expected);
    };
    std::thread::scope(|scope| _ = [(); 3].map(|()| scope.spawn(check)));

    let view = sample.open("scan/cube@1,::-1").array().unwrap();
    assert_eq!(json!(read_all(&view).unwrap()), sample.h5py("file['link'][1][::-1].ravel().tolist()"));
    let words = sample.open("words").array().unwrap();
    let elements = words.read_elements(&Hyperslab::whole(words.shape())).unwrap();
    let texts = elements.bytes.chunks(words.datatype().size).map(|slot| text(elements.heap.get(slot)));
    assert_eq!(json!(texts.collect::<Vec<_>>()), sample.h5py("list(file['words'].asstr())"));
}

#[test]
fn a_wrong_selection_or_buffer_is_invalid_input() {
    let sample = Sample::new();
    let (x, invalid) = (sample.open("scan/x").array().unwrap(), Some(ErrorKind::InvalidInput));
    let huge = u64::MAX;
    for span in
        [[7, 1, 1], [0, 1, 8], [0, 0, 2], [1, 3, 3], [8, 1, 0], [huge, 1, 2], [1, huge, 2], [0, 2, huge]]
    {
        assert_eq!(kind(x.read_elements(&slab(&[span]))), invalid, "{span:?}");
    }
    assert_eq!([kind(read(&x, &slab(&[]))), kind(read(&x, &slab(&[[0, 1, 1]; 2])))], [invalid; 2]);
    assert_eq!([3, 5].map(|len| kind(x.read(&slab(&[[0, 1, 1]]), &mut vec![0; len]))), [invalid; 2]);
    assert_eq!(kind(sample.open("words").array().unwrap().read(&slab(&[[0, 1, 1]]), &mut [0; 8])), invalid);
    assert_eq!(read(&x, &slab(&[[6, huge, 1]])), Ok(vec![60]));
    assert_eq!(read(&x, &slab(&[[7, 1, 0]])), Ok(vec![]));
}

#[test]
fn axes_have_names_and_coordinates_also_in_a_slice() {
    let sample = Sample::new();
    let axes = |name| {
        let axes = sample.open(name).axes().unwrap().into_iter();
        let values = |array: Array| read_all(&array).unwrap();
        let axes =
            axes.map(|axis| json!([axis.name.as_deref().map(text), axis.coordinate.unwrap().map(values)]));
        Value::from_iter(axes)
    };
    let x = sample.h5py("file['link'].dims[2][0][:].tolist()");
    assert_eq!(axes("scan/cube"), json!([["frame", null], [null, null], ["x", x]]));
    assert_eq!(axes("scan/cube@0,0,1:3"), json!([["x", [10, 20]]]));
    assert_eq!(axes("words"), json!([[null, null]]));
}

#[test]
fn a_node_keeps_to_one_version_unless_it_is_told_to_follow() {
    let sample = Sample::new();
    let options = OpenOptions { consistency: Consistency::Follow, ..OpenOptions::default() };
    let following = sample.runtime.open_with(sample.path("data.h5/scan/x.csv"), &options).unwrap();
    let (x, cube) = (sample.open("scan/x"), sample.open("scan/cube").array().unwrap());
    sample.python("with h5py.File(path, 'w') as file: file['scan/x'] = np.array([1, 2], 'i4')");

    assert_eq!([kind(read_all(&cube)), kind(x.read_at(0, &mut [0; 4]))], [Some(ErrorKind::Stale); 2]);
    assert_eq!(read_all(&sample.open("scan/x").array().unwrap()), Ok(vec![1, 2]));
    assert_eq!(stream(&following), b"1\r\n2\r\n");
}

#[test]
fn an_error_from_the_sink_ends_a_stream_though_its_file_has_changed() -> Result<()> {
    let sample = Sample::new();
    let options = OpenOptions { consistency: Consistency::Follow, ..OpenOptions::default() };
    let file = sample.runtime.open_with(sample.path("data.h5"), &options)?;
    let mut calls = 0;
    let outcome = file.lookup("scan/cube.csv")?.reader()?.read(&mut |_| {
        calls += 1;
        fs::File::open(sample.path("data.h5"))?.set_modified(std::time::UNIX_EPOCH)?;
        file.lookup("words")?.read_at(0, &mut [0; 3])?;
        Err(h5fs_core::Error::refused("no room"))
    });
    assert_eq!((outcome.map_err(|error| error.kind()), calls), (Err(ErrorKind::Refused), 1));
    Ok(())
}

#[test]
fn a_plain_file_is_not_read_under_the_size_of_an_earlier_version() -> Result<()> {
    let sample = Sample::new();
    fs::write(sample.path("notes.txt"), "1111")?;
    let notes = sample.runtime.open(sample.folder.path())?.lookup("notes.txt")?;
    fs::write(sample.path("notes.txt"), "22222222")?;
    assert_eq!(notes.size()?, 4);
    assert_eq!(notes.read_at(0, &mut [0; 4]).unwrap_err().kind(), ErrorKind::Stale);
    Ok(())
}

#[test]
fn a_size_past_63_bits_is_an_error() -> Result<()> {
    let sample = Sample::new();
    sample.python(
        "with h5py.File(path, 'a') as file: file.create_dataset('huge', (2**40, 2**20), 'f8', chunks=(1, 9))",
    );
    let huge = sample.runtime.open(sample.path("data.h5/huge"))?;
    assert_eq!(huge.size().unwrap_err().kind(), ErrorKind::TooLarge);
    assert_eq!(huge.array()?.shape(), [1 << 40, 1 << 20]);
    Ok(())
}

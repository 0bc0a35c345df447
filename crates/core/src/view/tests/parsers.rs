//! Attributes, lines, dtypes and `.npy` files on their way in.

use super::*;
use h5fs_base::error::ErrorKind;
use h5fs_base::model::{Endian, Padding};

fn every_class() -> (Datatype, &'static str) {
    let names = vec![(b"RED".to_vec(), -1)];
    let colour = Datatype { size: 2, class: Class::Enum { signed: true, stored: Endian::Big, names } };
    let datatype = compound(&[
        ("b", dtype("bool")),
        ("c", dtype("c8")),
        ("e", array_of(&[2], colour)),
        ("s", dtype("S4")),
        ("o", dtype("V2")),
        ("q", sequence(compound(&[("t", Datatype::VAR_TEXT), ("h", dtype("f2"))]))),
    ]);
    (datatype, r#"[{"b":true,"c":[1.5,"NaN"],"e":["RED",7],"s":"é\"","o":"00ff","q":[{"t":"x","h":0.1}]}]"#)
}

#[test]
fn an_attribute_of_every_class_reads_back_as_it_was_set() {
    let (datatype, json) = every_class();
    let value = parse_attribute(format!("{json}\n").as_bytes(), &datatype, &[1]).unwrap();
    assert_eq!((attribute_bytes(&value), value.datatype), (json.into(), datatype));
    assert_eq!(attribute_bytes(&parse_attribute(b"5", &dtype("i4"), &[1, 1]).unwrap()), b"[[5]]");
    assert_eq!(attribute_bytes(&parse_attribute(b"[[],[]]", &dtype("i4"), &[2, 0]).unwrap()), b"[[],[]]");
    assert_eq!(attribute_bytes(&parse_attribute(b"True\n", &dtype("bool"), &[]).unwrap()), b"true");
}

#[test]
fn a_value_that_does_not_fit_says_why() {
    let (datatype, json) = every_class();
    for (from, to, reason) in [
        ("true", "2", "b: expected true or false"),
        ("\"RED\"", "\"BLUE\"", "e: expected one of the enum's names"),
        (",7]", "]", "e: expected a list of 2"),
        ("é", "ééé", "s: a string of 7 bytes does not fit in 4"),
        ("00ff", "00", "o: expected 2 bytes"),
        ("\"x\"", "\"\\u0000\"", "q: t: a NUL"),
        ("\"b\"", "\"B\"", "b is missing"),
        ("}]}]", "}]}", "not JSON"),
    ] {
        let error = parse_attribute(json.replace(from, to).as_bytes(), &datatype, &[1]).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(reason), "{error}");
    }
    let reference = Datatype { size: 8, class: Class::Reference };
    assert_eq!(parse_attribute(b"null", &reference, &[]).unwrap_err().kind(), ErrorKind::Refused);
}

#[test]
fn opaque_data_that_h5py_tagged_as_a_string_is_one() {
    let tagged = Datatype { size: 3, class: Class::Opaque { numpy: Some("|S3".into()) } };
    for (bytes, shape) in [(&b"ab"[..], &[][..]), (br#"["ab"]"#, &[1])] {
        let value = parse_attribute(bytes, &tagged, shape).unwrap();
        assert_eq!((&attribute_bytes(&value)[..], &value.elements.bytes[..]), (bytes, &b"ab\0"[..]));
    }
}

#[test]
fn a_fixed_string_grows_but_never_shrinks() {
    let size = |stored, bytes: &[u8], shape: &[u64]| {
        let value = parse_attribute(bytes, &Datatype { size: 4, class: Class::Text { stored } }, shape)?;
        assert_eq!(attribute_bytes(&value), bytes);
        Ok::<_, h5fs_base::error::Error>(value.datatype.size)
    };
    assert_eq!(size(Padding::Nuls, b"a\n", &[]), Ok(4));
    assert_eq!(size(Padding::Nuls, b"\xffbcdef", &[]), Ok(6));
    assert_eq!(size(Padding::Terminated, br#"["a","bcdefg"]"#, &[2]), Ok(6));
    assert!(size(Padding::Spaces, b"a ", &[]).is_err());
}

#[test]
fn a_new_attribute_is_numbers_only_if_it_reads_back_the_same() {
    for (bytes, want) in [
        (&b"-5"[..], "<i8"),
        (b"[[1,2],[3,18446744073709551615]]", "<u8"),
        (b"[0.5,\"NaN\"]", "<f8"),
        (b"007", "text"),
        (b"1.10", "text"),
        (b"[1, 2]", "text"),
        (b"[1,2.5]", "text"),
        (b"[[1],[2,3]]", "text"),
        (b"5\n", "text"),
        (b"", "text"),
        (b"a\0", "|V2"),
        (b"\xff", "|V1"),
    ] {
        let value = infer_attribute(bytes);
        assert_eq!((&dtype_text(&value, ByteOrder::Little)[..], &attribute_bytes(&value)[..]), (want, bytes));
    }
}

#[test]
fn lines_parse_back_to_their_strings() {
    let strings = |text: &[u8]| {
        let elements = parse_lines(text).unwrap();
        let shape = vec![(elements.bytes.len() / Datatype::VAR_TEXT.size) as u64];
        Arc::new(InMemory { datatype: Datatype::VAR_TEXT, shape, elements }) as Shared
    };
    for lines in [&b""[..], b"\n", b"a\\\\n\\nb\n\n\xff\r\n"] {
        assert_eq!(bytes(Format::Raw, &strings(lines)), lines);
    }
    assert_eq!(text(Format::Json, &strings(b"a\\nb\nC:\\data\\")), "[\"a\\nb\",\"C:\\\\data\\\\\"]\n");
    assert!(parse_lines(b"a\nb\0").unwrap_err().to_string().contains("line 2"));
}

const AWKWARD: &str =
    r#"[('id', '>i4'), ('', '|V4'), ("it's", [('é\n\\\udcff', '<M8[10ms]')], (2, 3)), ('', '|V1')]"#;

#[test]
fn a_descr_reads_back_as_it_was_given() {
    for descr in ["<f4", ">u2", "|b1", "|i1", "<c16", "|S3", "|V5", ">m8[ns]", AWKWARD] {
        let value = InMemory { datatype: dtype(descr), shape: vec![0], elements: Elements::default() };
        assert_eq!(dtype_text(&value, ByteOrder::File), descr);
    }
    assert_eq!(dtype("float32\n"), dtype("=f4"));
    let deep = "[('a', ".repeat(1000);
    for descr in ["", "|O", "<U3", "[('a', '<U3')]", "<i3", "|S0", "[]", "[('a', 'u1'), ('a', 'u1')]", &deep]
    {
        assert_eq!(parse_descr(descr.as_bytes()).unwrap_err().kind(), ErrorKind::InvalidInput, "{descr}");
    }
}

#[test]
fn ordinary_npy_files_come_in_and_go_out_with_their_values() {
    let folder = tempfile::tempdir().unwrap();
    let cases = r#"
rng = np.random.default_rng(5)
padded = np.dtype([("é", ">i2"), ("温", [("v", ">f8", (2,))]), (("title", "b"), "?")], align=True)
records = np.zeros((3, 2), padded)
records["é"], records["温"]["v"] = rng.integers(99, size=(3, 2)), rng.random((3, 2, 2))
cases = [
    np.float32(1.5), np.zeros((2, 0, 3)), rng.random((4, 3)) > 0.5, (rng.random(5) + 1j).astype(">c8"),
    np.array(["2020-02-29", "NaT"], ">M8[D]"), np.array([b"ab", b""]), records, np.asfortranarray(records),
    np.array([["añb", ""], ["😀", "x\n"]], ">U3").T, np.array("lone"),
    np.asfortranarray(rng.random((700, 3, 301)).astype(">f4")), rng.integers(255, size=(5, 1, 9000), dtype="u1").T,
    np.zeros(1, [(f"a_rather_long_name_{n}", "u1") for n in range(3000)]),
]
"#;
    let save = r#"
for n, case in enumerate(cases):
    np.save(f"{n}.npy", case)
np.save("nested.npy", np.array([(1, ["é", "ab"])], [("n", "u1"), ("s", "U2", (2,))]))
np.save("pickle.npy", np.array([{}]))
print(len(cases))
"#;
    let path = |name: &str| folder.path().join(name);
    let file_order = ViewContext { order: ByteOrder::File, ..context(1 << 20) };
    for n in 0..numpy(folder.path(), &format!("{cases}{save}")).trim().parse().unwrap() {
        let array = load_npy(&path(&format!("{n}.npy")));
        let part = slice(array.clone(), if array.shape().is_empty() { b"..." } else { b"...,1::2" }).unwrap();
        fs::write(path(&format!("{n}.whole")), bytes_in(&file_order, Format::Npy, &array)).unwrap();
        fs::write(path(&format!("{n}.part")), bytes(Format::Npy, &part)).unwrap();
    }
    let check = r#"
for n, case in enumerate(cases):
    whole, part = (np.load(f"{n}.{kind}", max_header_size=1 << 20) for kind in ("whole", "part"))
    assert whole.flags.c_contiguous and (whole.dtype == case.dtype or case.dtype.kind in "UV"), n
    for got, want in (whole, case), (part, case[..., 1::2] if case.ndim else case):
        assert got.shape == want.shape and got.dtype.names == want.dtype.names, n
        for name in want.dtype.names or [...]:
            np.testing.assert_array_equal(got[name], want[name])
"#;
    numpy(folder.path(), &format!("{cases}{check}"));
    let nested = load_npy(&path("nested.npy"));
    assert_eq!(dtype_text(&*nested, ByteOrder::File), "[('n', '|u1'), ('s', '|S8', (2,))]");
    assert_eq!(text(Format::Json, &nested), "[{\"n\":1,\"s\":[\"é\",\"ab\"]}]\n");
    let error = NpyHeader::parse(&fs::read(path("pickle.npy")).unwrap()).unwrap_err();
    assert!(error.to_string().contains("pickle"), "{error}");
}

#[test]
fn a_raw_file_is_read_in_its_byte_order_and_must_be_whole() {
    let mut file = tempfile::tempfile().unwrap();
    std::io::Write::write_all(&mut file, &[0, 1, 0, 2]).unwrap();
    let array = raw_file_array(Arc::new(file), dtype("<u2"), vec![3], ByteOrder::Big);
    assert_eq!(text(Format::Json, &slice(array.clone(), b":2").unwrap()), "[1,2]\n");
    assert_eq!(Format::Json.render(array, &context(1 << 20)).err().unwrap().kind(), ErrorKind::InvalidInput);
}

#[test]
fn a_header_that_is_cut_short_asks_for_more() {
    let file = bytes(Format::Npy, &(Arc::new(counting(&[0])) as Shared));
    assert!((0..file.len()).all(|len| matches!(NpyHeader::parse(&file[..len]), Ok(None))));
    assert_eq!(NpyHeader::parse(&file).unwrap().unwrap().shape, [0]);
    assert!(NpyHeader::parse(b"\x93NUMPY\x02\x00\xff\xff\xff\xff").is_err());
}

#[test]
fn mutated_input_is_refused_or_reads_back() {
    let mut rng = fastrand::Rng::with_seed(6);
    let (datatype, json) = every_class();
    let header = format!("{{'descr': {AWKWARD}, 'fortran_order': True, 'shape': (3L, 2), }}");
    let mut accepted = [0; 3];
    for _ in 0..20_000 {
        if let Ok(datatype) = parse_descr(&mutate(&mut rng, AWKWARD.as_bytes())) {
            let value = InMemory { datatype, shape: vec![0], elements: Elements::default() };
            let descr = dtype_text(&value, ByteOrder::File);
            assert_eq!(dtype(&descr).size, value.datatype.size, "{descr}");
            accepted[0] += 1;
        }
        let text = mutate(&mut rng, header.as_bytes());
        let file = [&b"\x93NUMPY\x03\x00"[..], &(text.len() as u32).to_le_bytes(), &text].concat();
        if let Ok(Some(header)) = NpyHeader::parse(&if rng.bool() { mutate(&mut rng, &file) } else { file }) {
            assert_eq!(header.data_size, element_count(&header.shape) * header.datatype.size as u64);
            accepted[1] += 1;
        }
        if let Ok(value) = parse_attribute(&mutate(&mut rng, json.as_bytes()), &datatype, &[1]) {
            let printed = attribute_bytes(&value);
            assert_eq!(attribute_bytes(&parse_attribute(&printed, &datatype, &[1]).unwrap()), printed);
            accepted[2] += 1;
        }
        let bytes = mutate(&mut rng, b"[[1.5,-2e+20],[0.0,4.0]]");
        assert_eq!(attribute_bytes(&infer_attribute(&bytes)), bytes);
    }
    assert!(accepted.iter().all(|&count| count > 100), "{accepted:?}");
}

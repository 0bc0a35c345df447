//! Arrays as bytes.

use std::os::unix::fs::FileExt;

use super::*;
use h5fs_base::error::ErrorKind;

fn reason(format: Format, datatype: Datatype, shape: &[u64]) -> String {
    let array = Spy::zeros(datatype, shape, &vec![1; shape.len()]);
    let error = format.check(&*array).unwrap_err();
    assert_eq!((error.kind(), array.elements_read()), (ErrorKind::Unsupported, 0));
    error.to_string()
}

#[test]
fn an_impossible_view_says_why_without_reading() {
    assert!(reason(Format::Npy, sequence(dtype("u1")), &[2]).contains("pickle"));
    assert!(reason(Format::Png, dtype("u1"), &[9, 9, 9]).contains("shape"));
    assert!(reason(Format::Png, dtype("u1"), &[20_000, 20_000]).contains("limited"));
    assert!(reason(Format::Tiff, dtype("S2"), &[2, 2]).contains("numbers"));
    assert!(reason(Format::Tiff, dtype("u1"), &[2, 0]).contains("empty"));
    assert!(reason(Format::Json, dtype("u1"), &[1 << 40, 0]).contains("empty rows"));
    for format in [Format::Npy, Format::Json, Format::Csv, Format::Tiff, Format::Png] {
        assert!(reason(format, dtype("u1"), &[u64::MAX, u64::MAX]).contains("take a slice"));
    }
}

#[test]
fn variable_data_has_a_readable_raw_form() {
    let numbers = || sequence(dtype("u2"));
    for (datatype, shape, json, dtype, raw) in [
        (Datatype::VAR_TEXT, &[][..], "a\\\n", "text", &b"a\\\n"[..]),
        (Datatype::VAR_TEXT, &[], "", "text", b""),
        (array_of(&[2], Datatype::VAR_TEXT), &[], r#"["a\\","\n"]"#, "text", b"a\\\\\n\\n\n"),
        (numbers(), &[], "[1,2]", ">u2", b"\0\x01\0\x02"),
        (array_of(&[2], numbers()), &[1], "[[[1],[]]]", "jsonl", b"[[1],[]]\n"),
        (numbers(), &[0], "[]", "jsonl", b""),
    ] {
        let array = from_json(datatype, shape, json);
        let big = ViewContext { order: ByteOrder::Big, ..context(1 << 20) };
        assert_eq!(
            (&dtype_text(&*array, big.order)[..], &bytes_in(&big, Format::Raw, &array)[..]),
            (dtype, raw)
        );
    }
}

#[test]
fn text_of_scalars_and_empty_arrays() {
    for (shape, json, tsv) in [
        (&[][..], "0\n", "0\n"),
        (&[0], "[]\n", ""),
        (&[2, 0, 3], "[[],[]]\n", ""),
        (&[2], "[0,1]\n", "0\n1\n"),
        (&[2, 1, 2], "[[[0,1]],[[2,3]]]\n", "0\t1\n2\t3\n"),
    ] {
        let array: Shared = Arc::new(counting(shape));
        assert_eq!([Format::Json, Format::Tsv].map(|format| text(format, &array)), [json, tsv]);
    }
    assert_eq!(text(Format::Csv, &from_json(dtype("[('a', 'u1'), ('b', 'u1')]"), &[0], "[]")), "a,b\r\n");
}

#[test]
fn a_table_flattens_its_members() {
    let datatype = dtype("[('=x', [('y', 'f4')]), ('v', 'i1', (1, 2)), ('z', 'c8'), ('o', 'V1')]");
    let table = from_json(datatype, &[1], r#"[{"=x":{"y":"-Infinity"},"v":[[-1,2]],"z":[1,2],"o":"0a"}]"#);
    assert_eq!(text(Format::Csv, &table), "'=x.y,v[0][0],v[0][1],z,o\r\n-Infinity,-1,2,\"[1.0,2.0]\",0a\r\n");
    assert_eq!(text(Format::Tsv, &table), "=x.y\tv[0][0]\tv[0][1]\tz\to\n-Infinity\t-1\t2\t[1.0,2.0]\t0a\n");
}

#[test]
fn csv_disarms_formulas_and_tsv_alters_nothing() {
    for (string, csv, tsv) in [
        (&b"=1+1"[..], "'=1+1", &b"=1+1"[..]),
        (b" @x", "' @x", b" @x"),
        (b"-1+A1", "'-1+A1", b"-1+A1"),
        (b"-inf", "'-inf", b"-inf"),
        (b"\tx", "'\tx", b"\\tx"),
        (b"+", "+", b"+"),
        (b"-1.5e3", "-1.5e3", b"-1.5e3"),
        (b"", "\"\"", b""),
        (b"=\"a\",\n\\", "\"'=\"\"a\"\",\n\\\"", b"=\"a\",\\n\\\\"),
        (b"caf\xe9", "caf\u{fffd}", b"caf\xe9"),
    ] {
        let array: Shared = Arc::new(parse_attribute(string, &Datatype::VAR_TEXT, &[]).unwrap());
        assert_eq!(text(Format::Csv, &array), format!("{csv}\r\n"));
        assert_eq!(bytes(Format::Tsv, &array), [tsv, b"\n"].concat());
    }
}

#[test]
fn text_is_the_same_at_any_offset_whatever_the_cache_and_the_tiling() {
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..30 {
        let shape = rng.choice([[1, 2, 30_000], [30_000, 1, 2], [37, 41, 43]]).unwrap();
        let tiling = shape.map(|extent| rng.u64(1..=extent));
        let array: Shared = Spy::new(counting(&shape), &tiling);
        let rows = (0..shape[0] * shape[1]).map(|row| (row * shape[2]..(row + 1) * shape[2]).collect());
        let rows: Vec<Vec<u64>> = rows.collect();
        let json = serde_json::to_string(&rows.chunks(shape[1] as usize).collect::<Vec<_>>()).unwrap() + "\n";
        let line = |row: &Vec<u64>| row.iter().map(u64::to_string).collect::<Vec<_>>().join(",") + "\r\n";
        for (format, want) in [(Format::Json, json), (Format::Csv, rows.iter().map(line).collect())] {
            let content = format.render(array.clone(), &context(1 << rng.u32(14..22))).unwrap();
            assert_eq!(content.size(), want.len() as u64);
            let (cursor, mut at) = (Cursor::default(), 0);
            while at < want.len() {
                let len = rng.usize(..40_000);
                let got = read(&*content, at as u64, len, &cursor);
                assert!(got == want.as_bytes()[at..want.len().min(at + len)], "{shape:?} {tiling:?} {at}");
                at = if rng.u8(..20) == 0 { rng.usize(..want.len()) } else { at + len };
            }
        }
    }
}

#[test]
fn text_that_fits_is_printed_once_and_text_that_does_not_stays_within_the_budget() {
    for (budget, passes) in [(64 << 20, 1..=1), (1 << 20, 2..=3)] {
        let (array, context) = (Spy::new(counting(&[1_000_000]), &[3000]), context(budget));
        let (content, cursor) = (Format::Tsv.render(array.clone(), &context).unwrap(), Cursor::default());
        for offset in (0..content.size()).step_by(1 << 16) {
            read(&*content, offset, 1 << 16, &cursor);
            assert!(context.engine.cache.used() <= budget + budget / 4);
        }
        assert!(passes.contains(&array.elements_read().div_ceil(1_000_000)), "{}", array.elements_read());
        assert!(array.reads.lock().iter().all(|slab| slab.0[0].start % 3000 == 0));
    }
}

#[test]
fn long_strings_are_read_a_few_at_a_time() {
    let mut elements = Elements::default();
    elements.bytes = elements.heap.push(&[b'x'; 300_000]).repeat(100);
    let array = Spy::new(InMemory { datatype: Datatype::VAR_TEXT, shape: vec![100], elements }, &[1]);
    assert_eq!(Format::Raw.render(array.clone(), &context(1 << 20)).unwrap().size(), 30_000_100);
    assert!(array.reads.lock().iter().all(|slab| slab.count() <= 8));
}

#[test]
fn text_whose_data_has_changed_fails_rather_than_shift() {
    let array = Spy::new(counting(&[100_000]), &[1]);
    let content = Format::Tsv.render(array.clone(), &context(1 << 16)).unwrap();
    array.write(&Hyperslab::whole(&[100_000]), &[0; 400_000]).unwrap();
    assert_eq!(content.read(500_000, 9, &Cursor::default()).err().unwrap().kind(), ErrorKind::Io);
}

#[test]
fn strings_in_a_record_become_unicode_of_their_own_widths() {
    let datatype =
        compound(&[("a", Datatype::VAR_TEXT), ("n", dtype("i2")), ("b", array_of(&[2], Datatype::VAR_TEXT))]);
    let table =
        from_json(datatype, &[2], r#"[{"a":"éé","n":1,"b":["","x"]},{"a":"","n":2,"b":["wxyz",""]}]"#);
    let (folder, big) =
        (tempfile::tempdir().unwrap(), ViewContext { order: ByteOrder::Big, ..context(1 << 20) });
    fs::write(folder.path().join("t.npy"), bytes_in(&big, Format::Npy, &table)).unwrap();
    let script = r#"
want = np.array([("éé", 1, ["", "x"]), ("", 2, ["wxyz", ""])], [("a", ">U2"), ("n", ">i2"), ("b", ">U4", (2,))])
got = np.load("t.npy")
print(got.dtype == want.dtype, (got == want).all())
"#;
    assert_eq!(numpy(folder.path(), script), "True True\n");
}

#[test]
fn npy_takes_writes_to_its_data_and_its_own_header_only() {
    let array = Spy::new(counting(&[2]), &[1]);
    let mut file = bytes(Format::Npy, &(array.clone() as Shared));
    let content = Format::Npy.render(array.clone(), &context(1 << 20)).unwrap();
    file[128..].fill(7);
    content.write(0, &file[..10]).unwrap();
    content.write(10, &file[10..]).unwrap();
    file[20..].fill(8);
    assert_eq!(content.write(0, &file).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(array.bytes(), [7; 8]);
}

#[test]
fn a_tiff_past_4_gib_is_a_bigtiff_with_every_page_in_place() {
    let array = Spy::zeros(dtype("u2"), &[5, 30_000, 20_000], &[1, 1, 1]);
    let content = Format::Tiff.render(array.clone(), &context(1 << 20)).unwrap();
    let (folder, start) = (tempfile::tempdir().unwrap(), content.size() - 6_000_000_000);
    let sparse = File::create(folder.path().join("big.tiff")).unwrap();
    sparse.set_len(content.size()).unwrap();
    sparse.write_all_at(&read(&*content, 0, start as usize, &Cursor::default()), 0).unwrap();
    let script = r#"
import tifffile
with tifffile.TiffFile("big.tiff") as tiff:
    print(tiff.is_bigtiff, tiff.series[0].shape, tiff.series[0].dtype, tiff.pages[4].dataoffsets[0])
"#;
    assert_eq!(
        numpy(folder.path(), script),
        format!("True (5, 30000, 20000) uint16 {}\n", start + 4_800_000_000)
    );
    assert_eq!(array.elements_read(), 0);
}

fn picture(shape: &[u64], values: &[f64]) -> Vec<u8> {
    let elements = bytemuck::cast_slice(values).to_vec().into();
    let array: Shared = Arc::new(InMemory { datatype: dtype("f8"), shape: shape.into(), elements });
    let mut reader = png::Decoder::new(std::io::Cursor::new(bytes(Format::Png, &array))).read_info().unwrap();
    let mut levels = vec![0; values.len()];
    reader.next_frame(&mut levels).unwrap();
    levels
}

#[test]
fn a_picture_spans_its_finite_range() {
    let (nan, inf) = (f64::NAN, f64::INFINITY);
    assert_eq!(picture(&[2, 3], &[-1.0, 0.0, 1.0, nan, inf, -inf]), [0, 128, 255, 0, 255, 0]);
    assert_eq!(picture(&[1, 3], &[f64::MIN, 0.0, f64::MAX]), [0, 128, 255]);
    assert_eq!(picture(&[1, 3], &[7.0, 7.0, nan]), [128, 128, 0]);
    assert_eq!(picture(&[1, 1], &[nan]), [0]);
    assert_eq!(picture(&[1, 1, 4], &[0.0, 0.2, 0.4, 1.0]), [0, 51, 102, 255]);
}

#[test]
fn hot_pixels_and_fill_values_do_not_flatten_a_picture() {
    for side in [16, 1024] {
        let mut values: Vec<f64> = (0..side * side).map(|n| (n % 16) as f64).collect();
        values[..3].copy_from_slice(&[1e9, 3e8, 5e3]);
        values[32..side * side / 3].fill(-9999.0);
        let levels = picture(&[side as u64; 2], &values);
        assert_eq!((levels[0], levels[32]), (255, 0));
        assert!(levels[16..32].iter().copied().eq((0..16).map(|n| 17 * n)), "{:?}", &levels[16..32]);
    }
    let mut sparse = vec![0.0; 10_000];
    sparse[..5].copy_from_slice(&[1.0, 2.0, 3.0, 1.0, 4e9]);
    assert_eq!(picture(&[100, 100], &sparse)[..6], [85, 170, 255, 85, 255, 0]);
}

//! Times, categories and missing values in every format.

use super::*;
use crate::array::Table;
use h5fs_base::model::{Decoded, Labels, NOT_A_TIME, TimeUnit};

fn held(datatype: Datatype, elements: Elements) -> Shared {
    let shape = vec![(elements.bytes.len() / datatype.size) as u64];
    Arc::new(InMemory { datatype, shape, elements })
}

fn times(decoded: Decoded, counts: &[i64]) -> Shared {
    held(decoded.into(), bytemuck::cast_slice(counts).to_vec().into())
}

fn instants(unit: TimeUnit, zone: Option<&str>, counts: &[i64]) -> Shared {
    times(Decoded::Instant { unit, zone: zone.map(String::from) }, counts)
}

fn parsed(datatype: &Datatype, json: &str) -> Elements {
    let count = serde_json::from_str::<Vec<serde_json::Value>>(json).unwrap().len() as u64;
    if count == 0 {
        return Elements::default();
    }
    parse_attribute(json.as_bytes(), datatype, &[count]).unwrap().elements
}

fn categories(datatype: Datatype, labels: &str, codes: &[i32]) -> Shared {
    let labels = Labels { elements: parsed(&datatype, labels), datatype, is_ordered: true };
    held(Decoded::Category(labels.into()).into(), bytemuck::cast_slice(codes).to_vec().into())
}

/// The second value is missing.
fn nullable(base: Datatype, json: &str) -> Shared {
    let Elements { bytes, heap } = parsed(&base, json);
    let datatype = Datatype::from(Decoded::Nullable(base.clone().into()));
    let flagged = bytes.chunks(base.size).enumerate().flat_map(|(n, value)| {
        value.iter().copied().chain((datatype.size > base.size).then_some(u8::from(n == 1)))
    });
    let bytes = flagged.collect();
    held(datatype, Elements { bytes, heap })
}

fn columns() -> Vec<(Vec<u8>, Shared)> {
    let columns = [
        ("when", instants(TimeUnit::Seconds, None, &[0, NOT_A_TIME, -1])),
        (
            "local",
            instants(TimeUnit::Milliseconds, Some("Europe/Paris"), &[1500, NOT_A_TIME, 1_593_561_600_000]),
        ),
        ("span", times(Decoded::Duration { unit: TimeUnit::Microseconds }, &[-1_500_000, NOT_A_TIME, 0])),
        ("kind", categories(Datatype::VAR_TEXT, r#"["-X","é"]"#, &[1, -1, 0])),
        ("level", categories(dtype("i2"), "[10,20]", &[1, -1, 0])),
        ("none", categories(Datatype::VAR_TEXT, "[]", &[-1, -1, -1])),
        ("count", nullable(dtype("i1"), "[-3,9,4]")),
        ("flag", nullable(dtype("b1"), "[true,true,false]")),
        ("mass", nullable(dtype("f4"), r#"[0.5,"NaN",2]"#)),
        ("code", nullable(dtype("S2"), r#"["ab","no",""]"#)),
        ("note", nullable(Datatype::VAR_TEXT, r#"["a","no",""]"#)),
    ];
    columns.into_iter().map(|(name, column)| (name.into(), column)).collect()
}

fn table(columns: Vec<(Vec<u8>, Shared)>) -> Shared {
    Arc::new(Table::new(columns, &context(64 << 20).engine).unwrap())
}

/// Runs `script` in a folder that has `t.SUFFIX` for each of the suffixes.
fn judge(array: &Shared, suffixes: &[&str], script: &str) {
    let folder = tempfile::tempdir().unwrap();
    for suffix in suffixes {
        let format = Format::from_suffix(suffix.as_bytes()).unwrap();
        fs::write(folder.path().join(format!("t.{suffix}")), bytes(format, array)).unwrap();
    }
    assert_eq!(numpy(folder.path(), &format!("{script}\nprint('agreed')")).trim(), "agreed");
}

#[test]
fn text_has_iso_times_labels_and_empty_cells() {
    let table = table(columns());
    let csv = text(Format::Csv, &table);
    let lines: Vec<_> = csv.lines().skip(1).collect();
    assert_eq!(lines[0], "1970-01-01T00:00:00,1970-01-01T01:00:01.500+01:00,-PT1.5S,é,20,,-3,true,0.5,ab,a");
    assert_eq!(lines[1], ",,,,,,,,,,");
    assert_eq!(lines[2], r#"1969-12-31T23:59:59,2020-07-01T02:00:00+02:00,PT0S,'-X,10,,4,false,2.0,"","""#);
    let lines = text(Format::Jsonl, &table);
    let missing: serde_json::Map<_, _> = serde_json::from_str(lines.lines().nth(1).unwrap()).unwrap();
    assert!(missing.len() == 11 && missing.values().all(|value| value.is_null()));
    assert_eq!(text(Format::Raw, &table), lines);
}

#[test]
fn a_lone_missing_cell_is_no_blank_line_in_csv() {
    assert_eq!(text(Format::Csv, &nullable(dtype("i1"), "[1,2,3]")), "1\r\n\"\"\r\n3\r\n");
}

#[test]
fn instants_of_any_year_and_offset_are_printed() {
    let printed = |unit, zone, count| text(Format::Tsv, &instants(unit, zone, &[count]));
    assert_eq!(printed(TimeUnit::Seconds, None, i64::MAX), "+292277026596-12-04T15:30:07\n");
    assert_eq!(printed(TimeUnit::Seconds, None, -62_198_755_200), "-0001-01-01T00:00:00\n");
    assert_eq!(printed(TimeUnit::Nanoseconds, Some("-03:30"), -1), "1969-12-31T20:29:59.999999999-03:30\n");
    assert_eq!(printed(TimeUnit::Seconds, Some("No/Where"), 0), "1970-01-01T00:00:00+00:00\n");
    let longest = times(Decoded::Duration { unit: TimeUnit::Seconds }, &[i64::MIN + 1]);
    assert_eq!(text(Format::Tsv, &longest), "-PT2562047788015215H30M7S\n");
}

#[test]
fn raw_bytes_agree_with_their_dtype() {
    let kinds = categories(Datatype::VAR_TEXT, r#"["a","b"]"#, &[1, -1, 0]);
    assert_eq!(dtype_text(&*kinds, ByteOrder::Native), "text");
    assert_eq!(text(Format::Raw, &kinds), "b\n\na\n");
    let counts = nullable(dtype("u1"), "[1,2,3]");
    assert_eq!(dtype_text(&*counts, ByteOrder::Little), "<f8");
    assert_eq!(bytes(Format::Raw, &counts), [1.0, f64::NAN, 3.0].map(f64::to_ne_bytes).concat());
    let big = ViewContext { order: ByteOrder::Big, ..context(1 << 20) };
    let when = instants(TimeUnit::Seconds, None, &[1]);
    assert_eq!(dtype_text(&*when, ByteOrder::Big), ">M8[s]");
    assert_eq!(bytes_in(&big, Format::Raw, &when), 1i64.to_be_bytes());
}

#[test]
fn npy_has_nan_nat_and_empty_strings() {
    let script = "
t = np.load('t.npy')
same = np.testing.assert_array_equal
same(t['when'], np.array([0, 'NaT', -1], 'M8[s]'), strict=True)
same(t['span'], np.array([-1500000, 'NaT', 0], 'm8[us]'), strict=True)
same(t['kind'], ['é', '', '-X'])
same(t['level'], [20, np.nan, 10])
same(t['count'], [-3, np.nan, 4])
same(t['flag'], [1, np.nan, 0])
same(t['mass'], np.array([0.5, np.nan, 2], 'f4'), strict=True)
same(t['code'], [b'ab', b'', b''])
same(t['note'], ['a', '', ''])";
    judge(&table(columns()), &["npy"], script);
}

const READERS: &str = "
import duckdb, pandas as pd, polars as pl, pyarrow as pa, pyarrow.parquet as pq
parquet, arrow = pq.read_table('t.parquet'), pa.ipc.open_file('t.arrow').read_all()
parquet.validate(full=True), arrow.validate(full=True)
read = [parquet, arrow, pl.read_parquet('t.parquet').to_arrow(), pl.read_ipc('t.arrow').to_arrow()]
duck = duckdb.sql(\"from 't.parquet'\").to_arrow_table()";

#[test]
fn parquet_and_arrow_keep_units_zones_categories_and_nulls() {
    let script = "
want = {
    'when': [pd.Timestamp(0), None, pd.Timestamp(-10**9)],
    'local': [pd.Timestamp('1970-01-01 00:00:01.5Z'), None, pd.Timestamp('2020-07-01 00:00Z')],
    'span': [pd.Timedelta('-1.5s'), None, pd.Timedelta(0)],
    'kind': ['é', None, '-X'], 'level': [20, None, 10], 'none': [None] * 3, 'count': [-3, None, 4],
    'flag': [True, None, False], 'mass': [0.5, None, 2], 'code': ['ab', None, ''], 'note': ['a', None, ''],
}
for table in read:
    assert table.to_pydict() == want, table
assert duck.to_pydict() == {**want, 'span': [-1500000, None, 0]}
for table in parquet, arrow:
    assert table['local'].type == pa.timestamp('ms', 'Europe/Paris')
    kind = table.to_pandas()['kind'].cat
    assert kind.ordered and list(kind.categories) == ['-X', 'é']
assert arrow['when'].type == pa.timestamp('s') and pa.types.is_dictionary(arrow['level'].type)";
    judge(&table(columns()), &["parquet", "arrow"], &format!("{READERS}{script}"));
}

#[test]
fn only_variable_strings_make_parquet_and_arrow_costly() {
    let mut columns = columns();
    assert!(Format::Parquet.is_costly(&*table(columns.clone())));
    columns.pop();
    assert!(
        !Format::Parquet.is_costly(&*table(columns.clone())) && !Format::Arrow.is_costly(&*table(columns))
    );
}

#[test]
fn decoded_values_are_understood_inside_arrays_and_sequences() {
    let kinds = categories(Datatype::VAR_TEXT, r#"["a","b"]"#, &[]).datatype().clone();
    let mut lists = Elements::default();
    for codes in [&[1, -1][..], &[], &[0]] {
        lists.bytes.extend(lists.heap.push(bytemuck::cast_slice::<i32, u8>(codes)));
    }
    let lists = held(Datatype { size: 8, class: Class::Sequence(kinds.into()) }, lists);
    let count = Datatype::from(Decoded::Nullable(dtype("u1").into()));
    let pairs = held(array_of(&[2], count), vec![1, 0, 2, 1, 3, 1, 4, 1, 5, 0, 6, 0].into());
    assert_eq!(text(Format::Json, &lists), "[[\"b\",null],[],[\"a\"]]\n");
    judge(
        &pairs,
        &["npy"],
        "np.testing.assert_array_equal(np.load('t.npy'), [[1, np.nan], [np.nan] * 2, [5, 6]])",
    );
    let script = "
want = {'lists': [['b', None], [], ['a']], 'pairs': [[1, None], [None, None], [5, 6]]}
for table in *read, duck:
    assert table.to_pydict() == want, table";
    let table = table(vec![("lists".into(), lists), ("pairs".into(), pairs)]);
    judge(&table, &["parquet", "arrow"], &format!("{READERS}{script}"));
}

#[test]
fn pages_with_much_unused_room_are_read() {
    let rows = 700_000;
    let values = (0..rows).map(|n| if n % 1000 == 7 { n as f64 } else { f64::NAN });
    let bytes: Vec<u8> = values.flat_map(f64::to_ne_bytes).collect();
    let column = held(Decoded::Nullable(dtype("f8").into()).into(), bytes.into());
    let labels = serde_json::to_string(&(0..40_000).map(|n| n.to_string()).collect::<Vec<_>>()).unwrap();
    let codes: Vec<i32> = (0..rows).map(|n| n % 40_001 - 1).collect();
    let script = "
for table in *read, duck:
    assert table['x'].drop_null().to_pylist() == list(range(7, 700000, 1000)) and len(table) == 700000
    assert table['c'].cast(pa.string()).cast(pa.int32()).fill_null(-1).to_pylist() == [n % 40001 - 1 for n in range(700000)]";
    let table =
        table(vec![("x".into(), column), ("c".into(), categories(Datatype::VAR_TEXT, &labels, &codes))]);
    judge(&table, &["parquet", "arrow"], &format!("{READERS}{script}"));
}

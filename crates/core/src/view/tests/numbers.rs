//! Floats to text and back, at every width.

use super::*;
use h5fs_base::error::ErrorKind;

#[test]
fn floats_print_as_numpys_shortest_and_parse_back_to_the_same_bits() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"
rng = np.random.default_rng(4)
np.save("0.npy", np.arange(1 << 16, dtype="u2").view("f2"))
wide = [np.float32, np.float64] + [np.longdouble] * (np.finfo(np.longdouble).nmant == 63)
for n, kind in enumerate(wide, 1):
    info = np.finfo(kind)
    exponents = np.concatenate([rng.integers(info.minexp - info.nmant, info.maxexp, 300), np.arange(-70, 70)])
    powers = np.ldexp(kind(1), exponents)
    edges = np.array([0, -0.0, info.max, info.tiny, info.smallest_subnormal, np.inf, -np.inf, np.nan], kind)
    decimals = np.array([kind(f"{m}e{e}") for m in (1, 25, 123) for e in range(-25, 25)])
    thirds = powers / 3 * rng.random(len(powers)).astype(kind)
    np.save(f"{n}.npy", np.concatenate([powers, np.nextafter(powers, kind(0)), -thirds, edges, decimals]))
print(len(wide))
"#;
    for n in 0..=numpy(folder.path(), script).trim().parse::<u8>().unwrap() {
        let array = load_npy(&folder.path().join(format!("{n}.npy")));
        let json = bytes(Format::Json, &array);
        let back: Shared = Arc::new(parse_attribute(&json, array.datatype(), array.shape()).unwrap());
        fs::write(folder.path().join(format!("{n}.json")), json).unwrap();
        fs::write(folder.path().join(format!("{n}.back")), bytes(Format::Raw, &back)).unwrap();
    }
    let check = r#"
import glob
from decimal import Decimal
for name in glob.glob("*.npy"):
    values = np.load(name)
    back = np.fromfile(name[0] + ".back", values.dtype)
    assert np.array_equal(back, values, equal_nan=True)
    assert (np.signbit(back) == np.signbit(values))[~np.isnan(values)].all()
    for got, value in zip(json.load(open(name[0] + ".json"), parse_float=Decimal), values, strict=True):
        if np.isfinite(value):
            assert isinstance(got, Decimal) and got == Decimal(np.format_float_scientific(value)), (got, value)
        else:
            assert got == {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}[str(value)]
"#;
    numpy(folder.path(), check);
}

#[test]
fn a_number_is_stored_only_if_every_digit_survives() {
    for (descr, given, want) in [
        ("f4", "0.1", Ok("0.1")),
        ("f4", "0.10000000149011612", Ok("0.1")),
        ("f4", "5", Ok("5.0")),
        ("f4", "-inf\n", Ok("\"-Infinity\"")),
        ("f8", ".5", Ok("0.5")),
        ("f2", "65504", Ok("65500.0")),
        ("f4", "16777217", Err("would be rounded to 16777216.0 in a 32-bit float")),
        ("f4", "1e-50", Err("would be rounded to 0.0")),
        ("f4", "1e39", Err("too large for a 32-bit float")),
        ("f2", "65520", Err("too large for a 16-bit float")),
        ("f8", "1e999999999999", Err("not a number in range")),
        ("f8", "1,5", Err("not a number")),
        ("i1", "-128\n", Ok("-128")),
        ("i4", "2.50e3", Ok("2500")),
        ("u8", "18446744073709551615", Ok("18446744073709551615")),
        ("u8", "18446744073709551616", Err("is outside 0 to 18446744073709551615")),
        ("u1", "-1", Err("is outside 0 to 255")),
        ("i4", "1.5", Err("not a whole number")),
        ("i8", "1e400", Err("too large")),
    ] {
        match (parse_attribute(given.as_bytes(), &dtype(descr), &[]), want) {
            (Ok(value), Ok(want)) => assert_eq!(attribute_bytes(&value), want.as_bytes()),
            (Err(error), Err(reason)) if error.to_string().contains(reason) => {
                assert_eq!(error.kind(), ErrorKind::InvalidInput);
            }
            (got, _) => panic!("{given} as {descr}: {got:?}"),
        }
    }
}

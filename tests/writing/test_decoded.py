"""Writing text through `.decoded` and slices by label. netCDF4 and xarray judge the result."""

import errno

import netCDF4
import numpy as np
import pytest
import xarray as xr

from support.editing import assert_unchanged, refused, reopened, shell, writable

FILL = -32767
PACKED = np.array([[0, 100, FILL], [-9999, 32767, -32768]], "i2")


@pytest.fixture
def m(tmp_path, mount):
    with netCDF4.Dataset(tmp_path / "data.nc", "w") as file:
        for name, length in [("time", None), ("lat", 3), ("letters", 4)]:
            file.createDimension(name, length)

        def add(name, dimensions, values, fill=None, **attributes):
            values = np.asarray(values)
            variable = file.createVariable(name, values.dtype, dimensions, fill_value=fill)
            variable.set_auto_maskandscale(False)
            variable[: len(values)] = values
            variable.setncatts(attributes)

        add("time", ["time"], np.int32([0, 24]), units="hours since 2020-01-01")
        add("lat", ["lat"], [30.0, 40.0, 50.0])
        packing = {"scale_factor": np.float32(0.01), "add_offset": np.float32(273.15)}
        add("t", ["time", "lat"], PACKED, FILL, missing_value=np.int16(-9999), **packing)
        add("wide", ["lat"], np.int32([2**31 - 1, 2**24 + 1, 3]), scale_factor=np.float32(0.1))
        add("count", ["lat"], np.int16([1, 2, -1]), -1)
        add("long", ["lat"], np.int64([2**62 + 1, -1, 0]), -1)
        add("byte", ["lat"], np.int8([-1, 0, 1]), _Unsigned="true")
        add("flag", ["lat"], np.int8([0, 1, 5]), dtype="bool")
        add(
            "model", ["lat"], [0.1, 59.0, -1], -1.0, units="days since 2000-1-1", calendar="360_day"
        )
        add("rough", ["lat"], np.float32([0.1, 40000.3, 7]), units="days since 1900-01-01")
        add("lead", ["lat"], np.int64([1, 2, 3]), units="minutes", dtype="timedelta64[s]")
        add("short", ["time"], np.float32([1.5]), np.float32(-1))
        names = np.array([b"ab", b"caf\xe9", b""], "S4").view("S1").reshape(3, 4)
        add("name", ["lat", "letters"], names, _Encoding="latin-1")
    return writable(mount, tmp_path / "data.nc")


def test_values_are_packed_again(m):
    shell(
        """
        echo 280.004 > t@0,0.decoded.csv
        echo > t.decoded@0,1.csv
        echo 250 > t@time=2020-01-01,lat=50.decoded.json
        echo 7 > t@lat=41,time=2020-01-02.stored.csv
        echo '[null, 5, 6]' > count.decoded.json
        echo 200 > byte@1.decoded.tsv
        echo true > flag@0.decoded.csv
        echo PT2H > lead@0.decoded.csv
        echo 2001-02-30T12:00 > model@2.decoded.csv
        echo 2020-01-01 06:00:00+01:00 > time@0.decoded.csv
        echo 2020-02-01 >> time.decoded.csv
        echo né > name@2.decoded.csv
        echo 2.5 > short@0.decoded.csv
        """,
        m,
    )
    with reopened(m) as after:
        assert after["t"][...].tolist() == [[685, FILL, -2315], [-9999, 7, -32768]]
        assert after["time"][...].tolist() == [5, 24, 31 * 24]
        assert after["count"][...].tolist() == [-1, 5, 6]
        assert after["byte"][...].tolist() == [-1, -56, 1]
        assert after["flag"][...].tolist() == [1, 1, 5]
        assert (after["lead"][0], after["model"][2], after["short"][0]) == (120, 419.5, 2.5)
        assert after["name"][2].tobytes() == b"n\xe9\0\0"
        assert not any("@" in name or "." in name for name in after)
    with pytest.warns(match="multiple fill"), xr.open_dataset(m.source, decode_times=False) as data:
        np.testing.assert_allclose(data["t"][0], [280, np.nan, 250], atol=0.001)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "json"])
def test_what_is_exported_leaves_every_stored_value_as_it_is(m, suffix):
    for name in m.before.keys() - {"/", "letters"}:
        path = m / f"{name}.decoded.{suffix}"
        path.write_bytes(path.read_bytes())
    assert_unchanged(m)


def test_sed_edits_decoded_values(m):
    shell("sed -i s/274.15/275/ t.decoded.csv; sed -i s/40/45/ lat.decoded.tsv", m)
    with reopened(m) as after:
        assert after["t"][...].tolist() == [[0, 185, FILL], PACKED[1].tolist()]
        assert after["lat"][...].tolist() == [30, 45, 50]


def test_a_value_that_does_not_fit_is_refused(m):
    for name, text, cause in [
        ("t@0.decoded.csv", "280\n700\n280", "line 2: 700.0 does not fit once it is packed"),
        ("t@0,0.decoded.csv", "inf", "does not fit"),
        ("t@0,0.decoded.csv", "173.16", "would be stored as the fill value"),
        ("count@0.decoded.csv", "1.5", "not a whole number"),
        ("count@0.decoded.csv", "-1", "would be stored as the fill value"),
        ("wide@0.decoded.json", "null", "no _FillValue"),
        ("byte@0.decoded.csv", "-1", "outside 0 to 255"),
        ("time@0.decoded.csv", "2020-01-01T00:30", "lies between two times"),
        ("time@0.decoded.csv", "2020-02-30", "not a date of this calendar"),
        ("time@0.decoded.csv", "03/04/2020", "not a date"),
        ("time@0.decoded.csv", "2020", "not a date"),
        ("rough@0.decoded.csv", "2020-01-01T00:00:01", "lies between two times"),
        ("name@0.decoded.csv", "€", "Latin-1"),
        ("name@0.decoded.csv", "abcde", "does not fit"),
        ("short.decoded.csv", "5\n6", "past the rows that the variable stores"),
    ]:
        with refused(m, cause, errno.EINVAL):
            (m / name).write_text(text)
    assert_unchanged(m, status=1)


def test_a_name_that_sets_no_values_is_refused(m):
    for name, code in [("t@lat=50", errno.EPERM), ("t@lat=99.csv", errno.ENOENT)]:
        with refused(m, name, code):
            (m / name).write_text("5\n")
    with reopened(m) as after:
        assert after["t"][...].tolist() == PACKED.tolist()

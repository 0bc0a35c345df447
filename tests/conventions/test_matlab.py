"""MATLAB 7.3 files that hdf5storage and mat-io write, judged by mat73 and mat-io."""

import enum
import errno
import json

import h5py
import hdf5storage
import mat73
import matio
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from matio.utils import MatlabContainerMap, MatlabEnumerationArray, MatlabOpaque

from support import fails_with
from support.matlab_values import as_json

pytestmark = pytest.mark.filterwarnings("ignore::matio.utils.matclass.MatConvertWarning")
# Importing mat-io turns this on for all tests, and pandas 2 cannot store such strings.
pd.reset_option("future.infer_string")

NUMBERS = ["f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "c16", "?"]
STRING = np.dtypes.StringDType(na_object=np.nan)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.mat"


def save(path, **variables):
    matio.save_to_mat(path, variables, version="v7.3")
    return path


def whole(m, name):
    return json.loads((m / f"{name}.decoded.json").read_text())


def cell(*items, shape=(1, -1)):
    cells = np.empty(len(items), object)
    for n, item in enumerate(items):
        cells[n] = item
    return cells.reshape(shape)


def structs(shape=(1, -1), **fields):
    columns = {name: cell(*items, shape=shape) for name, items in fields.items()}
    array = np.empty(next(iter(columns.values())).shape, [(name, object) for name in fields])
    for name, column in columns.items():
        array[name] = column
    return array


def numbers(random, shape):
    dtype = np.dtype(random.choice(NUMBERS))
    values = random.integers(2 if dtype.kind == "b" else 100, size=shape).astype(dtype)
    return values * (1 - 2j) if dtype.kind == "c" else values


def any_value(random, depth):
    shape = tuple(random.choice([1, 1, 2, 3], random.choice([2, 2, 3])))
    shape = shape[:2] if shape[-1] == 1 else shape

    def items():
        return [any_value(random, depth - 1) for _ in range(np.prod(shape))]

    match random.integers(7 if depth else 5):
        case 0:
            return "".join(random.choice(list('ab "\\é漢🚀'), random.integers(5)))
        case 1:
            return np.zeros(random.permutation([0, random.integers(3)]))
        case 2:
            return np.array(random.choice(["", "x", "é🚀"], shape), STRING)
        case 3 | 4:
            return numbers(random, shape)
        case 5:
            return cell(*items(), shape=shape)
    return structs(shape, z=items(), a=items())


def test_numbers_have_matlabs_axes_in_any_slice(path, mount):
    random = np.random.default_rng(1)
    shapes = [tuple(random.integers(1, 9, random.integers(2, 6))) for _ in range(30)]
    arrays = {f"v{n}": numbers(random, shape) for n, shape in enumerate(shapes)}
    arrays |= {"none": np.zeros((0, 3), "i2"), "single": np.array([[1 + 2j, 3]], "c8")}
    hdf5storage.savemat(path, arrays, store_python_metadata=False)
    judged = mat73.loadmat(path)
    m = mount(path)
    for name, want in arrays.items():
        got = np.load(m / f"{name}.decoded.npy")
        np.testing.assert_array_equal(got, want, strict=True)
        if want.size:
            assert np.array_equal(got.squeeze(), np.squeeze(judged[name]))
            sliced = np.load(m / f"{name}.decoded@::2,...,::-3.npy")
            assert np.array_equal(sliced, want[::2, ..., ::-3])


@pytest.mark.parametrize("chunks", [None, (50, 3, 70)])
def test_an_array_larger_than_a_tile_is_turned(file, mount, chunks):
    want = np.arange(700 * 5 * 450, dtype="f8").reshape(700, 5, 450)
    file.create_dataset("d", data=want.T, chunks=chunks).attrs["MATLAB_class"] = b"double"
    assert np.array_equal(np.load(mount(file) / "d.decoded.npy"), want)


def test_nested_values_are_what_mat_io_loads(path, mount):
    random = np.random.default_rng(2)
    m = mount(save(path, **{f"v{n}": any_value(random, 2) for n in range(40)}))
    loaded = matio.load_from_mat(path)
    assert whole(m, "") == {
        name: as_json(value) for name, value in loaded.items() if name.startswith("v")
    }


def test_a_struct_of_settings_is_what_mat73_loads(path, mount):
    settings = {"name": "run é", "gain": 2.5, "on": True, "steps": np.array([1.0, 2, 3])}
    settings["inner"] = {"labels": cell("a", "bc"), "clef": "𝄞"}
    hdf5storage.savemat(path, {"settings": settings}, store_python_metadata=False)
    judged = mat73.loadmat(path)["settings"]
    got = whole(mount(path), "settings")
    assert got == json.loads(json.dumps(judged, default=np.ndarray.tolist))
    assert list(got) == list(settings)


def test_text_is_text(path, mount):
    strings = np.array([["a", np.nan, ""], ["🚀", "é", "long one"]], STRING)
    rows = np.array(["ab ", "cdé"])
    m = mount(save(path, one="é🚀", none="", rows=rows, names=cell("x", "", "yz"), strings=strings))
    assert (m / "one.decoded").read_text() == "é🚀" and whole(m, "none") == ""
    assert np.load(m / "rows.decoded.npy").tolist() == ["ab ", "cdé"]
    assert np.load(m / "names.decoded.npy").tolist() == ["x", "", "yz"]
    assert whole(m, "strings") == [["a", None, ""], ["🚀", "é", "long one"]]


def test_one_cell_is_read_without_the_others(path, mount):
    big = np.arange(20_000.0).reshape(100, 200)
    with h5py.File(save(path, c=cell(1.5, big, "x", np.ones((2, 2)))), "a") as file:
        huge = file.create_dataset("#refs#/huge", (1 << 20, 1 << 20), "f8", chunks=(64, 64))
        huge.attrs["MATLAB_class"] = b"double"
        file["c"][3, 0] = huge.ref
    m = mount(path)
    assert json.loads((m / "c.decoded@:3.json").read_text()) == [1.5, big.tolist(), "x"]
    with fails_with(errno.ENOENT):
        whole(m, "c")
    assert "256 MiB" in m.log()


def test_structs_are_tables(path, mount):
    people = structs(name=["Ann", "Bo"], age=[31.0, 4.0], pets=[cell("cat"), np.zeros((0, 0))])
    columns = structs(t=[np.array([[1.0], [2]])], label=[cell("a", "b")])
    m = mount(save(path, people=people, columns=columns, one=structs(n=[1.0], text=["x"])))
    assert np.load(m / "people.fields/age.npy").tolist() == [31, 4]
    assert pd.read_csv(m / "people.csv").to_dict("list") == {
        "name": ["Ann", "Bo"],
        "age": [31, 4],
        "pets": ['["cat"]', "[]"],
    }
    assert pd.read_csv(m / "columns.csv").to_dict("list") == {"t": [1, 2], "label": ["a", "b"]}
    assert pd.read_csv(m / "one.csv").to_dict("list") == {"n": [1], "text": ["x"]}


def test_sparse_matrices_are_arrays(path, mount):
    real = scipy.sparse.random_array((30, 20), density=0.1, rng=1, format="csc")
    matrices = {"real": real, "complex": real * 1j, "logical": real > 0.5}
    matrices["zeros"] = scipy.sparse.csc_array((3, 4))
    m = mount(save(path, **matrices))
    for name, want in matrices.items():
        np.testing.assert_array_equal(np.load(m / f"{name}.npy"), want.toarray(), strict=True)
        assert np.array_equal(scipy.sparse.load_npz(m / f"{name}.npz").toarray(), want.toarray())


def test_times_and_categories(path, mount):
    when = np.array([["2020-02-29T12:00:00.125", "NaT", "1500-01-01"]], "M8[ms]")
    fine = MatlabOpaque({"data": np.array([[1.6e12 + 0.000123j]]), "tz": "UTC"}, "datetime")
    spans = np.array([[90, -5], [0, 7]], "m8[s]")
    kinds = pd.Categorical(["lo", None, "hi"], ["lo", "hi"], ordered=True)
    m = mount(save(path, when=when, fine=fine, spans=spans, kinds=kinds))
    np.testing.assert_array_equal(np.load(m / "when.decoded.npy"), when[0])
    assert np.load(m / "fine.decoded.npy") == np.datetime64(1_600_000_000_000_000_123, "ns")
    assert whole(m, "fine").endswith(("Z", "+00:00"))
    np.testing.assert_array_equal(np.load(m / "spans.decoded.npy"), spans)
    assert whole(m, "kinds") == ["lo", None, "hi"]


def test_tables_and_timetables(path, mount):
    days = pd.to_datetime(["2020-01-01", "2020-01-03", "2021-05-06"]).as_unit("ms")
    columns = {"x": [1.5, 2, 3], "n": [1, 2, 3], "ok": [True, False, True], "day": days}
    columns |= {"text": pd.array(["a", "é", "c"], "str"), "kind": pd.Categorical(["u", "v", "u"])}
    frame = pd.DataFrame(columns)
    timed = frame.set_index("day")
    m = mount(save(path, t=frame, named=frame.set_index("text"), timed=timed))
    loaded = matio.load_from_mat(path)
    for name, want in [("t", loaded["t"]), ("timed", loaded["timed"].reset_index())]:
        got = np.load(m / f"{name}.decoded.npy")
        assert got.dtype.names == tuple(want)
        assert all(list(got[column]) == list(want[column].to_numpy()) for column in want)
    assert [row["Row"] for row in whole(m, "named")] == ["a", "é", "c"]


def months_and_days(months, days):
    return np.array(
        [[(months, days, 0)]], [("months", "m8[M]"), ("days", "m8[D]"), ("millis", "m8[ms]")]
    )


@pytest.mark.parametrize(
    ("origin", "is_rate", "step"),
    [
        (np.timedelta64(5, "s"), True, np.timedelta64(1, "s")),
        (np.datetime64("2020-01-15T06:00"), False, np.timedelta64(90, "m")),
        (np.datetime64("2020-01-15T06:00"), False, months_and_days(1, 0)),
        (np.datetime64("2020-02-15T06:00"), False, months_and_days(0, 10)),
    ],
)
def test_a_regular_timetable_has_its_times(path, mount, origin, is_rate, step):
    save(path, t=pd.DataFrame({"x": [1.0, 2, 3]}, pd.to_timedelta([0, 1, 2], "s").rename("Time")))
    table = matio.load_from_mat(path, raw_data=True)["t"]
    origin, step = np.atleast_2d(origin, step)
    rule = structs(origin=[origin], specifiedAsRate=[is_rate], stepSize=[step], sampleRate=[3.0])
    table.properties["any"][0, 0]["rowTimes"] = rule
    times = np.load(mount(save(path, t=table)) / "t.decoded.npy")["Time"]
    assert list(times) == list(matio.load_from_mat(path)["t"].index.to_numpy())


def test_enumerations_dictionaries_and_calendar_durations(path, mount):
    colour = enum.Enum("Colour", {"red": {"n": 1.0}, "blue": {"n": 2.0}})
    colours = MatlabEnumerationArray(cell(colour.blue, colour.red), "MCOS", "Colour")
    keys, values = np.array([["a"], ["b"]], STRING), np.array([[1.0], [2]])
    prices = MatlabOpaque(
        {"data": structs(Version=[1.0], Key=[keys], Value=[values])}, "dictionary"
    )
    spans = np.hstack([months_and_days(1, 3), months_and_days(2, 3)])
    assert whole(mount(save(path, colours=colours, prices=prices, spans=spans)), "") == {
        "colours": ["blue", "red"],
        "prices": [{"key": "a", "value": 1}, {"key": "b", "value": 2}],
        "spans": [{"months": 1, "days": 3, "millis": 0}, {"months": 2, "days": 3, "millis": 0}],
    }


def test_a_map_is_an_object(path, mount):
    named = MatlabContainerMap({"a": np.array([[1.0, 2]]), "b": np.array(["x"])})
    m = mount(save(path, named=named, numbered=MatlabContainerMap({7.0: np.ones((1, 1))})))
    assert whole(m, "named") == {"a": [1, 2], "b": "x"}
    assert whole(m, "numbered") == {"7": 1}


def test_another_class_is_refused_by_name_and_spares_its_neighbours(path, mount):
    robot = MatlabOpaque({"arms": 2.0}, "lab.Robot")
    m = mount(save(path, robot=robot, s=structs(x=[1.0], robot=[robot])))
    with fails_with(errno.ENOENT):
        whole(m, "robot")
    assert "lab.Robot" in m.log()
    got = whole(m, "s")
    assert got["x"] == 1 and "lab.Robot" in got["robot"]["reason"]
    assert np.load(m / "robot.npy").dtype == "u4"


def test_a_cell_that_holds_itself_ends(path, mount):
    with h5py.File(save(path, c=cell(1.0, 2.0)), "a") as file:
        file["c"][1, 0] = file["c"].ref
    assert whole(mount(path), "c") == [1, "/c"]


def metadata(file):
    return file[file["#subsystem#/MCOS"][0, 0]]


def codes(file):
    return next(it for it in file["#refs#"].values() if getattr(it, "shape", 0) in [(1, 5), (5, 1)])


def shorten_field(file):
    file["s/short"] = file["s/a"][:1]


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("kinds", lambda file: codes(file).write_direct(np.full(codes(file).shape, 9)), "code 9"),
        ("kinds", lambda file: metadata(file).__setitem__((0, slice(8, 12)), 255), "offsets"),
        ("kinds", lambda file: file.pop("#subsystem#"), "lacks /#subsystem#"),
        ("x", lambda file: file["x"].attrs.create("MATLAB_empty", 1), "marked empty"),
        ("x", lambda file: file["x"].attrs.create("MATLAB_class", b"char"), "character codes"),
        ("x", lambda file: file["x"].attrs.create("MATLAB_class", b"cell"), "no references"),
        ("s", shorten_field, "its field short"),
    ],
)
def test_damage_is_an_error_that_names_the_cause(path, mount, name, damage, cause):
    save(path, kinds=pd.Categorical(list("ababa")), x=np.ones((2, 2)), s=structs(a=[1.0, 2.0]))
    with h5py.File(path, "a") as file:
        damage(file)
    m = mount(path)
    with fails_with(errno.EIO):
        whole(m, name)
    assert cause in m.log()
    assert np.load(m / "x.npy").tolist() == [[1, 1], [1, 1]]

"""AnnData and 10x files, judged by anndata and SciPy."""

import errno
import json

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from support import fails_with
from support.frames import assert_table


def write_sparse(group, kind, shape, data, indices, indptr, **options):
    group.attrs.update({"encoding-type": f"{kind}_matrix", "shape": shape})
    for name, values in {"data": data, "indices": indices, "indptr": indptr}.items():
        group.create_dataset(name, data=values, **options)


def random_slice(rng, length):
    if rng.random() < 0.3:
        index = int(rng.integers(length))
        return index, str(index)
    start, stop = sorted(rng.integers(length + 1, size=2))
    step = rng.choice([1, 1, 2, 7])
    return slice(start, stop, step), f"{start}:{stop}:{step}"


@pytest.fixture
def cells(tmp_path):
    rng = np.random.default_rng(0)
    obs = pd.DataFrame(
        {
            "type": pd.Categorical(["T", "B", None, "T"]),
            "dose": pd.Categorical([5, 1, 1, 5], ordered=True),
            "count": pd.array([1, None, 3, 2**60], "Int64"),
            "alive": pd.array([True, None, False, True], "boolean"),
            "note": pd.array(["é", None, "", "d"], "string"),
            "score": [0.5, np.nan, 2, 3],
        },
        index=list("abcd"),
    )
    var = pd.DataFrame(
        {"gene_ids": ["E1", "E2", "E3"]}, index=pd.Index(["CD3E", "CD4", "MS4A1"], name="gene")
    )
    data = anndata.AnnData(scipy.sparse.csr_matrix(rng.poisson(1, (4, 3))), obs, var)
    data.raw = data.copy()
    data = data[:, 1:].copy()
    data.layers["dense"] = rng.random((4, 2))
    data.layers["csc"] = scipy.sparse.csc_matrix(rng.random((4, 2)))
    data.obsm["pca"] = rng.random((4, 5))
    data.varm["loadings"] = rng.random((2, 5))
    data.obsp["near"] = scipy.sparse.csr_matrix(rng.random((4, 4)))
    with anndata.settings.override(allow_write_nullable_strings=True):
        data.write_h5ad(tmp_path / "cells.h5ad")
    return tmp_path / "cells.h5ad"


def test_data_frames_are_tables(mount, cells):
    data, mnt = anndata.read_h5ad(cells), mount(cells)
    assert_table(mnt / "obs", data.obs, ["_index"])
    assert_table(mnt / "var", data.var, ["gene"])
    assert json.loads((mnt / "obs/type.json").read_text()) == ["T", "B", None, "T"]


def test_matrices_are_sliced_by_the_names_of_cells_and_genes(mount, cells):
    data, mnt = anndata.read_h5ad(cells), mount(cells)
    for name, expected in {
        "X@var=CD4": data.X.toarray()[:, 0],
        "X@var=E3,obs=b": data.X[1, 1],
        "raw/X@var=CD4": data.raw.X.toarray()[:, 1],
        "raw/X@obs=c": data.raw.X.toarray()[2],
        "layers/dense@var=MS4A1": data.layers["dense"][:, 1],
        "layers/csc@obs=d": data.layers["csc"].toarray()[3],
        "obsm/pca@obs=b": data.obsm["pca"][1],
        "varm/loadings@var=CD4": data.varm["loadings"][0],
        "obsp/near@obs=a,obs_2=c": data.obsp["near"][0, 2],
    }.items():
        np.testing.assert_array_equal(np.load(mnt / f"{name}.npy"), expected, name)


@pytest.mark.parametrize("kind", ["csr", "csc"])
@pytest.mark.parametrize("dtype", ["f4", ">f8", "i2", "?", "c16"])
def test_slices_of_unsorted_matrices_with_duplicates_match_scipy(mount, file, kind, dtype):
    rng = np.random.default_rng(1)
    lengths = rng.choice([0, 3, 3000], 300)
    lengths[100] = 150_000
    indptr = np.r_[0, lengths.cumsum()]
    indices = rng.integers(200, size=indptr[-1], dtype="i4")
    data = rng.integers(3, size=indptr[-1]).astype(np.dtype(dtype).newbyteorder("="))
    shape = (300, 200) if kind == "csr" else (200, 300)
    dense = getattr(scipy.sparse, f"{kind}_matrix")((data, indices, indptr), shape).toarray()
    write_sparse(file.create_group("m"), kind, shape, data.astype(dtype), indices, indptr)
    mnt = mount(file)
    np.testing.assert_array_equal(np.load(mnt / "m.npy"), dense)
    np.testing.assert_array_equal(scipy.sparse.load_npz(mnt / "m.npz").toarray(), dense)
    for _ in range(12):
        picks, words = zip(*(random_slice(rng, length) for length in shape), strict=True)
        np.testing.assert_array_equal(np.load(mnt / f"m@{','.join(words)}.npy"), dense[picks])


@pytest.mark.parametrize("dtype", ["i2", "i4", "u4", "i8"])
def test_a_few_genes_among_many_are_found_and_a_stray_index_is_not_missed(mount, file, dtype):
    matrix = scipy.sparse.random(200, 5000, 0.3, "csr", np.float32, np.random.default_rng(0))
    indices = matrix.indices.astype(dtype)
    storage = {"chunks": (101,), "compression": 1}
    parts = matrix.data, indices, matrix.indptr
    write_sparse(file.create_group("m"), "csr", matrix.shape, *parts, **storage)
    indices[77] = 5000 if dtype == "u4" else -1
    write_sparse(file.create_group("stray"), "csr", matrix.shape, *parts, **storage)
    mnt = mount(file, "cache=1M")
    dense = matrix.toarray()
    for words, picks in {"0": 0, "4999": 4999, "70:90:3": np.s_[70:90:3]}.items():
        np.testing.assert_array_equal(np.load(mnt / f"m@:,{words}.npy"), dense[:, picks])
    with fails_with(errno.EIO):
        (mnt / "stray@:,4000").read_bytes()


def test_a_slice_decodes_only_the_chunks_that_it_needs(mount, file):
    indices = np.tile(np.arange(100), 100)
    indices[5050] = 100
    parts = np.ones(10_000), indices, np.arange(101) * 100
    write_sparse(file.create_group("m"), "csr", (100, 101), *parts, chunks=(100,), compression=1)
    mnt = mount(file)

    def chunks_for(name):
        before = mnt.stats()["chunks_decoded"]
        (mnt / name).read_bytes()
        return mnt.stats()["chunks_decoded"] - before

    chunks_for("m@0.npy")
    assert chunks_for("m@7.npy") == 2
    assert chunks_for("m@:,100.tsv") <= 101
    assert chunks_for("m@:,100.npy") == 0


@pytest.mark.parametrize(
    ("indices", "indptr", "cause"),
    [
        ([0, 1], [0, 2, 1], "indptr runs backwards"),
        ([0, 1], [0, 1, 3], "indptr ends at 3"),
        ([0, 1], [0, 2], "indptr has 2 entries"),
        ([0, 2], [0, 1, 2], "2, which is outside the matrix"),
        ([0, -1], [0, 1, 2], "-1, which is outside the matrix"),
    ],
)
def test_a_broken_matrix_names_its_fault(mount, file, indices, indptr, cause):
    write_sparse(file.create_group("m"), "csr", (2, 2), [1, 2], indices, indptr)
    mnt = mount(file)
    with fails_with(errno.EIO):
        (mnt / "m.npy").read_bytes()
    assert cause in mnt.log()
    assert np.load(mnt / "m/data.npy").tolist() == [1, 2]


def test_bad_codes_and_awkward_arrays_are_refused_by_name(mount, cells):
    with h5py.File(cells, "a") as file:
        file["obs/type/codes"][0] = 2
        file.create_group("obsm/ragged").attrs["encoding-type"] = "awkward-array"
    mnt = mount(cells)
    with fails_with(errno.EIO):
        (mnt / "obs.csv").read_bytes()
    with fails_with(errno.ENOENT):
        (mnt / "obsm/ragged.csv").read_bytes()
    assert "the code 2 is outside the 2 categories" in mnt.log()
    assert "awkward-array" in mnt.log()


@pytest.mark.filterwarnings("ignore::anndata.OldFormatWarning")
def test_categories_of_version_0_7_are_found_by_reference(mount, file):
    file["df/_index"] = ["a", "b", "c"]
    file["df/__categories/type"] = ["B", "T"]
    file["df/type"] = np.int8([1, -1, 0])
    file["df/type"].attrs["categories"] = file["df/__categories/type"].ref
    file["df"].attrs.update({"encoding-type": "dataframe", "encoding-version": "0.1.0"})
    file["df"].attrs.update({"_index": "_index", "column-order": ["type"]})
    expected = anndata.io.read_elem(file["df"])
    assert_table(mount(file) / "df", expected, ["_index"])


@pytest.mark.parametrize(
    ("group", "ids", "names"),
    [("GRCh38", "genes", "gene_names"), ("matrix", "features/id", "features/name")],
)
def test_10x_matrices_are_barcodes_by_genes(mount, file, group, ids, names):
    stored = scipy.sparse.csc_matrix([[1, 0], [0, 2], [3, 4]])
    for part in ("data", "indices", "indptr", "shape"):
        file[f"{group}/{part}"] = getattr(stored, part)
    file[f"{group}/barcodes"] = np.bytes_(["AA-1", "CC-1"])
    file[f"{group}/{ids}"] = np.bytes_(["E1", "E2", "E3"])
    file[f"{group}/{names}"] = np.bytes_(["CD3E", "CD4", "MS4A1"])
    mnt = mount(file)
    np.testing.assert_array_equal(np.load(mnt / f"{group}.npy"), stored.toarray().T)
    assert np.load(mnt / f"{group}@var=CD4.npy").tolist() == [0, 2]
    assert np.load(mnt / f"{group}@var=E3.npy").tolist() == [3, 4]
    assert np.load(mnt / f"{group}@obs=CC-1.npy").tolist() == [0, 2, 4]

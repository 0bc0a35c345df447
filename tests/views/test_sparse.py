""".npz and .mtx of a sparse matrix, read by SciPy."""

import zipfile
from errno import ENOENT

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from support import fails_with


def store(file, name, matrix):
    """As AnnData does."""
    group = file.create_group(name)
    group.attrs["encoding-type"] = f"{matrix.format}_matrix"
    group.attrs["encoding-version"] = "0.1.0"
    group.attrs["shape"] = matrix.shape
    group.update({"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr})


@pytest.mark.parametrize("form", ["csr", "csc"])
def test_scipy_reads_both_formats(file, mount, form):
    rng = np.random.default_rng(0)
    matrices = {}
    for dtype, shape, density in [
        ("f8", (700, 900), 0.3),
        ("f4", (50, 3), 0.1),
        ("i2", (3, 50), 0.5),
        ("c16", (9, 9), 0.5),
        ("?", (9, 9), 0.5),
        ("u1", (4, 5), 0),
    ]:
        values = rng.normal(size=shape) * (50 + 9j if dtype == "c16" else 50)
        dense = (values * (rng.random(shape) < density)).astype(dtype)
        matrices[dense.dtype.name] = scipy.sparse.coo_matrix(dense).asformat(form)
        store(file, dense.dtype.name, matrices[dense.dtype.name])
    m = mount(file, "cache=4M", "byteorder=big")
    for name, want in matrices.items():
        assert zipfile.ZipFile(m / f"{name}.npz").testzip() is None
        got = scipy.sparse.load_npz(m / f"{name}.npz")
        assert (got.format, got.dtype, got.shape) == (form, want.dtype, want.shape)
        assert (got != want).nnz == 0
        assert (scipy.io.mmread(m / f"{name}.mtx").toarray().astype(name) == want.toarray()).all()


def test_a_dense_array_has_neither(file, mount):
    file["dense"] = np.eye(3)
    m = mount(file)
    for name in "dense.npz", "dense.mtx":
        with fails_with(ENOENT):
            (m / name).stat()
    assert "sparse matrix" in m.log()

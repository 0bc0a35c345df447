"""Reading by a file's conventions, beside the library that wrote it."""

from functools import partial
from pathlib import Path

import anndata
import duckdb
import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr

from benchmark.data import Data, Input, field
from benchmark.measure import Case, Job, Sample
from benchmark.runners.common import checksum, on_mount, timed

SIDE = 512
ROWS = 8_000_000
CELLS = 40_000
GENES = 20_000
GENES_IN_CELL = 1600
# Every cell has it, so that no chunk of values can be passed over.
GENE = 7_000


def packed(data: Data, path: Path) -> None:
    """Floats packed into 16 bits as reanalyses do, with a missing value here and there."""
    values = field(range(data.size // 2), SIDE, SIDE)
    values[:, ::97, ::89] = np.nan
    encoding = {
        **{"dtype": "i2", "scale_factor": 0.001, "add_offset": 280.0, "_FillValue": -32767},
        **{"zlib": True, "complevel": 4, "shuffle": True, "chunksizes": (1, SIDE, SIDE)},
    }
    dataset = xr.Dataset({"t2m": (("time", "lat", "lon"), values)})
    dataset.to_netcdf(path, engine="h5netcdf", encoding={"t2m": encoding})


def load_npy(job: Job, path: Path) -> Sample:
    seconds, values = timed(lambda: np.load(path))
    return Sample(seconds, checksum(values))


def unpack_with_xarray(job: Job) -> Sample:
    with xr.open_dataset(job.source, engine="h5netcdf") as dataset:
        seconds, values = timed(lambda: dataset["t2m"].values)
    return Sample(seconds, checksum(values))


def trades(data: Data, path: Path, compression: str | None) -> None:
    rows = data.scaled(ROWS)
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "time": pd.date_range("2020-01-01", periods=rows, freq="s"),
            "symbol": random.choice(["ACME", "GLOBEX", "INITECH", "HOOLI"], rows),
            "venue": pd.Categorical(random.choice(["east", "west", "dark"], rows)),
            "price": random.gamma(2, 50, rows).round(2),
            "spread": random.exponential(0.1, rows).round(3),
            "volume": random.integers(1, 1000, rows),
        }
    )
    level = 4 if compression else None
    frame.to_hdf(
        path, key="data", format="table", index=False, complib=compression, complevel=level
    )


def sum_with_duckdb(job: Job, path: Path) -> Sample:
    query = "select sum(volume) from read_parquet(?) where price > 100"
    with duckdb.connect() as database:
        seconds, rows = timed(lambda: database.execute(query, [str(path)]).fetchall())
    return Sample(seconds, int(rows[0][0]))


def sum_with_pandas(job: Job) -> Sample:
    def query() -> int:
        frame = pd.read_hdf(job.source, "data", columns=["price", "volume"])
        return int(frame["volume"][frame["price"] > 100].sum())

    return Sample(*timed(query))


def cells(data: Data, path: Path) -> None:
    """Counts of genes in cells, as a gzipped CSR matrix."""
    count = data.scaled(CELLS)
    random = np.random.default_rng(0)
    step = GENES // GENES_IN_CELL
    genes = np.arange(GENES_IN_CELL, dtype=np.int32) * step
    genes = genes + random.integers(0, step, (count, GENES_IN_CELL), np.int32)
    genes[:, GENE // step] = GENE
    values = random.geometric(0.4, genes.size).astype(np.float32)
    starts = np.arange(count + 1, dtype=np.int32) * GENES_IN_CELL
    matrix = scipy.sparse.csr_matrix((values, genes.ravel(), starts), (count, GENES))
    annotated = anndata.AnnData(matrix)
    annotated.var_names = [f"gene{number}" for number in range(GENES)]
    annotated.write_h5ad(path, compression="gzip")


def gene_with_anndata(job: Job) -> Sample:
    annotated = anndata.read_h5ad(job.source, backed="r")
    seconds, values = timed(lambda: annotated[:, f"gene{GENE}"].X.toarray().ravel())
    annotated.file.close()
    return Sample(seconds, checksum(values))


def query(name: str, title: str, compression: str | None) -> Case:
    file = Input(f"{name}.h5", partial(trades, compression=compression))
    ours = on_mount(sum_with_duckdb, "data.parquet")
    return Case(name, title, file, ours, sum_with_pandas, "pandas.read_hdf", 4)


CASES = [
    Case(
        "unpacked",
        "a packed, compressed variable as .decoded.npy",
        Input("packed.nc", packed),
        on_mount(load_npy, "t2m.decoded.npy"),
        unpack_with_xarray,
        "xarray",
        4,
    ),
    query("duckdb", "DuckDB filter and sum on a pandas table's .parquet", None),
    query("duckdb-zlib", "the same, compressed with zlib", "zlib"),
    Case(
        "gene",
        "one gene of a compressed CSR matrix",
        Input("cells.h5ad", cells),
        on_mount(load_npy, f"X@var=gene{GENE}.npy"),
        gene_with_anndata,
        "anndata, backed",
        2.5,
    ),
]

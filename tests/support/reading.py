"""Reading views without a mount, for tests of what values mean."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest

from support import assert_refused


class Views:
    """The views of the files in a test's folder, each named as for `h5fs cat`."""

    def __init__(self, h5fs, folder):
        self._h5fs, self._folder = h5fs, folder

    def bytes(self, path):
        done = self._h5fs("cat", path, cwd=self._folder, text=False, errors=None)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def lines(self, path):
        return self.bytes(path).decode().splitlines()

    def array(self, path):
        return np.load(io.BytesIO(self.bytes(f"{path}.npy")))

    def json(self, path):
        return json.loads(self.bytes(f"{path}.json"))

    def csv(self, path):
        return pd.read_csv(io.BytesIO(self.bytes(f"{path}.csv")), float_precision="round_trip")

    def parquet(self, path):
        return pyarrow.parquet.read_table(io.BytesIO(self.bytes(f"{path}.parquet")))

    def refuses(self, path, *mentions):
        assert_refused(self._h5fs("cat", path, cwd=self._folder), *mentions)


@pytest.fixture
def views(h5fs, tmp_path):
    return Views(h5fs, tmp_path)

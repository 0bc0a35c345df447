"""Compares a table in a mount with the pandas DataFrame that it should show."""

import datetime
import json

import numpy as np
import pandas as pd


def assert_cell(shown, value):
    if pd.api.types.is_scalar(value) and pd.isna(value):
        assert shown in (None, "NaN")
    elif isinstance(value, pd.Timestamp):
        assert pd.Timestamp(shown) == value
        assert pd.Timestamp(shown).utcoffset() == value.utcoffset()
    elif isinstance(value, pd.Timedelta):
        assert pd.Timedelta(shown) == value
    elif isinstance(value, pd.Period | datetime.date):
        assert shown == str(value)
    elif isinstance(value, float | np.floating):
        assert type(value)(shown) == value
    elif isinstance(value, complex):
        assert complex(*shown) == value
    else:
        assert shown == value
        assert isinstance(shown, bool) == isinstance(value, bool | np.bool_)


def assert_table(path, frame, index_names):
    """`path` names the table, without a format."""
    rows = [json.loads(line) for line in path.with_name(path.name + ".jsonl").open()]
    names = [*index_names, *map(str, frame.columns)]
    columns = [frame.index.get_level_values(n).array for n in range(frame.index.nlevels)]
    columns += [frame.iloc[:, n].array for n in range(frame.shape[1])]
    assert len(rows) == len(frame)
    for number, row in enumerate(rows):
        assert list(row) == names
        for name, column in zip(names, columns, strict=True):
            assert_cell(row[name], column[number])

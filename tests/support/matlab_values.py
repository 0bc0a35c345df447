"""What mat-io loads, in the shape that h5fs gives it as JSON."""

import numpy as np
import pandas as pd
import scipy.sparse
from matio.utils import MatlabContainerMap
from matio.utils.matclass import MatlabCanonicalEmpty


def lists(array, convert, *, may_be_bare=True):
    if array.shape == (1, 1) and may_be_bare:
        array = array.reshape(())
    elif array.ndim == 2 and (1 in array.shape or array.shape == (0, 0)):
        array = array.reshape(-1)

    def nest(part, rank):
        return [nest(row, rank - 1) for row in part] if rank else convert(part)

    return nest(array if array.ndim else array[()], array.ndim)


def as_json(value):
    if isinstance(value, MatlabCanonicalEmpty):
        return []
    if isinstance(value, MatlabContainerMap):
        return {str(key): as_json(item) for key, item in value.items()}
    if scipy.sparse.issparse(value):
        value = value.toarray()
    if isinstance(value, pd.Categorical):
        value = np.asarray(value, dtype=object)
        return lists(value, element)
    if value.dtype.names:
        return lists(value, lambda one: {name: as_json(one[name]) for name in value.dtype.names})
    if value.dtype == object:
        return lists(value, as_json, may_be_bare=False)
    if value.dtype.kind == "U" and value.shape in [(0,), (1,)]:
        return "".join(value)
    return lists(value, element)


def element(value):
    if isinstance(value, np.float32):
        return float(str(value))
    if isinstance(value, np.complexfloating):
        return [element(value.real), element(value.imag)]
    if isinstance(value, np.generic):
        return value.item()
    # mat-io has a Python float only for a missing string or category.
    return None if isinstance(value, float) else value

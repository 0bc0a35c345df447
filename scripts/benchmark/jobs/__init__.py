"""Whole jobs, each beside the tool that people use for it today.

Each module here is a group of the benchmark, under the module's name. It lists its cases in
`CASES`, and makes the files or folders that they work on through `data.Input`.
"""

import pkgutil
from importlib import import_module

from benchmark.measure import Case


def groups() -> dict[str, list[Case]]:
    names = (module.name for module in pkgutil.iter_modules(__path__))
    return {name.replace("_", "-"): import_module(f"{__name__}.{name}").CASES for name in names}

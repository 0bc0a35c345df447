"""The benchmark behind `scripts/bench`.

`data` makes the files, `runners` times one side of a comparison, `cases` pairs the sides with
their targets, `measure` interleaves them, and `report` prints the results.
"""

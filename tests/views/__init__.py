"""Other forms of the same data: slices, formats, overviews and Zarr."""

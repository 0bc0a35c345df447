"""Bringing data of other formats into an HDF5 file."""

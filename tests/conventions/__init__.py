"""What values mean in the formats that are built on HDF5."""

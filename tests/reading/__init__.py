"""Reading what HDF5 files hold: types, layouts, filters, links, attributes and damage."""

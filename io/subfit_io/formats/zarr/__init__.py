"""A Zarr group, as a table."""

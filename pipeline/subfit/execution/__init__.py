"""Passes over the data: their Dask graphs, and the threads or cluster that run them."""

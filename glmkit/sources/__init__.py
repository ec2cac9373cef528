"""Rows as blocks, in memory or on Dask, and the threads that sum over them."""

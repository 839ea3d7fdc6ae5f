"""Every Dask array call."""

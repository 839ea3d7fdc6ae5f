"""Every Dask array call. Dask is imported only once a lazy array turns up."""

from oceanverify.chunks.arrays import first_block, is_lazy

__all__ = ["first_block", "is_lazy"]

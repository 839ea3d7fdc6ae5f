"""Files to Datasets."""

from oceanverify.io.opening import open_dataset

__all__ = ["open_dataset"]

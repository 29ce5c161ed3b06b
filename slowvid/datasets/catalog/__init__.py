"""Finds the videos and labels of each split, in lists or in class folders.

`load_catalog` asks a `DatasetLayout` for the split's rows, which a `ListReader` or the folders give
as a `Listing`. It checks them, turns their labels into class indices, and returns a `Catalog`.
"""

from slowvid.datasets.catalog.catalog import Catalog
from slowvid.datasets.catalog.folders import VIDEO_EXTENSIONS
from slowvid.datasets.catalog.loading import load_catalog

__all__ = ["VIDEO_EXTENSIONS", "Catalog", "load_catalog"]

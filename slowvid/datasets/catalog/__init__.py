"""Which videos a split has, and their labels: from lists or from folders."""

from slowvid.datasets.catalog.catalog import Catalog
from slowvid.datasets.catalog.folders import VIDEO_EXTENSIONS
from slowvid.datasets.catalog.loading import load_catalog

__all__ = ["VIDEO_EXTENSIONS", "Catalog", "load_catalog"]

"""Videos with one label each, in the lists or folders of docs/data.md."""

from slowvid.config import CfgNode
from slowvid.datasets.base import DATASET_REGISTRY
from slowvid.datasets.catalog import Catalog, load_catalog
from slowvid.datasets.video_dataset import VideoDataset


@DATASET_REGISTRY.register()
class Kinetics(VideoDataset):
    """The default data set, under PySlowFast's name for it."""

    def load_catalog(self, cfg: CfgNode, split: str) -> Catalog:
        return load_catalog(cfg, split)

"""The `Kinetics` data set: videos with one label each, in the lists or folders of docs/data.md."""

from slowvid.config import CfgNode
from slowvid.datasets.base import DATASET_REGISTRY
from slowvid.datasets.catalog import Catalog, load_catalog
from slowvid.datasets.catalog.few_videos import shortened_for_debugging
from slowvid.datasets.catalog.long_spans import with_long_spans_cut
from slowvid.datasets.video_dataset import VideoDataset


@DATASET_REGISTRY.register()
class Kinetics(VideoDataset):
    """The default data set, for any labelled videos. It has PySlowFast's name.

    Samples are as in `VideoDataset`.

    Args:
        cfg: The config, whose `DATA.PATH_TO_DATA_DIR` holds the lists or the class folders.
        split: "train", "val" or "test".
    """

    def load_catalog(self, cfg: CfgNode, split: str) -> Catalog:
        """Return the videos and labels of `split`, from the folder that `cfg` names."""
        catalog = with_long_spans_cut(load_catalog(cfg, split), cfg, split)
        return shortened_for_debugging(catalog, cfg, split)

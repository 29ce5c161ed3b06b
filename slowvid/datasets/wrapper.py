"""The base class of data sets that wrap a `VideoDataset`."""

from collections.abc import Sequence
from typing import Any

from slowvid.datasets.base import Dataset, NamedGroups
from slowvid.datasets.video_dataset import VideoDataset


class DatasetWrapper(Dataset):
    """Has the items, names and groups of `videos`. A subclass writes `__getitem__`."""

    def __init__(self, videos: VideoDataset) -> None:
        self.videos, self.class_names = videos, videos.class_names
        self.reads_validation_files = videos.reads_validation_files

    def __len__(self) -> int:
        return len(self.videos)

    def name(self, index: int) -> str:
        return self.videos.name(index)

    def media(self, index: int) -> Sequence[str]:
        return self.videos.media(index)

    def group_of(self, index: int) -> str:
        return self.videos.group_of(index)

    def sample_info(self, index: int) -> dict[str, Any]:
        return self.videos.sample_info(index)

    def named_groups(self) -> NamedGroups:
        return self.videos.named_groups()

    def label_of(self, index: int) -> Any:
        return self.videos.label_of(index)

    def row(self, index: int) -> str:
        return self.videos.row(index)

    def fingerprint(self) -> str:
        return self.videos.fingerprint()

"""Records the training set at the start of a run, so that a resume can tell what has changed."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from slowvid.datasets.base import Dataset, SampleKey
from slowvid.datasets.identity.content import hash64
from slowvid.utils.errors import DecodeError


class DatasetManifest(NamedTuple):
    """The items of a training set, as hashes that are stored in checkpoints."""

    fingerprint: str
    #: (N,) hashes of each item's row, which holds its name and label.
    rows: np.ndarray
    #: (N,) hashes of each item's video content, or 0 where the video cannot be read.
    contents: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset, identities: np.ndarray) -> "DatasetManifest":
        """Describe `dataset`, whose videos have these (N, 2) `identities`."""
        rows = (dataset.row(index).encode(errors="replace") for index in range(len(dataset)))
        row_hashes = np.fromiter(map(hash64, rows), np.int64)
        return cls(dataset.fingerprint(), row_hashes, identities[:, 0].copy())

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "DatasetManifest":
        return cls(state["fingerprint"], state["rows"].numpy(), state["contents"].numpy())

    def state_dict(self) -> dict[str, Any]:
        arrays = {"rows": torch.tensor(self.rows), "contents": torch.tensor(self.contents)}
        return {"fingerprint": self.fingerprint, **arrays}

    def places_in(self, earlier: "DatasetManifest") -> np.ndarray | None:
        """Return each item's index in `earlier`, or None if more changed than items being lost."""
        if len(self.rows) >= len(earlier.rows):
            return np.arange(len(self.rows)) if self.fingerprint == earlier.fingerprint else None
        earlier_rows = earlier.rows.tolist()
        places = []
        search_from = 0  # The remaining items must be in their old order.
        for row in self.rows.tolist():
            try:
                place = earlier_rows.index(row, search_from)
            except ValueError:
                return None
            places.append(place)
            search_from = place + 1
        return np.array(places, np.int64)


class WithLostItems(Dataset):
    """Gives a dataset that has lost items its earlier length and indices.

    A resumed run then draws its samples in the same order. A lost item raises `DecodeError`, as an
    unreadable video does. `places` is the result of `DatasetManifest.places_in`.
    """

    def __init__(self, dataset: Dataset, earlier: DatasetManifest, places: np.ndarray) -> None:
        self.dataset, self._fingerprint = dataset, earlier.fingerprint
        self.repeats, self.sample_options = dataset.repeats, dataset.sample_options
        # For each earlier index, the index in `dataset`, or -1 for a lost item.
        self._indices = np.full(len(earlier.rows), -1)
        self._indices[places] = np.arange(len(places))

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        index = int(self._indices[key.index])
        if index < 0:
            raise DecodeError("It has been lost since the run began.")
        return self.dataset[key._replace(index=index)]

    def name(self, index: int) -> str:
        current_index = int(self._indices[index])
        if current_index >= 0:
            return self.dataset.name(current_index)
        return f"training video {index + 1}"

    def sample_info(self, index: int) -> dict[str, Any]:
        return self.dataset.sample_info(int(self._indices[index]))

    def collate(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        return self.dataset.collate(samples)

    def fingerprint(self) -> str:
        return self._fingerprint

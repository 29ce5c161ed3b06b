"""A training set as a run began with it, so that a resume can tell what has become of it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from slowvid.datasets.base import Dataset, SampleKey
from slowvid.datasets.identity.content import digest
from slowvid.utils.errors import DecodeError


class DatasetManifest(NamedTuple):
    fingerprint: str
    #: For each item, a digest of its row, and one of its video's content (0 if that is unknown).
    rows: np.ndarray
    contents: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset, identities: np.ndarray) -> "DatasetManifest":
        rows = (digest(dataset.row(i).encode(errors="replace")) for i in range(len(dataset)))
        return cls(dataset.fingerprint(), np.fromiter(rows, np.int64), identities[:, 0].copy())

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "DatasetManifest":
        return cls(state["fingerprint"], state["rows"].numpy(), state["contents"].numpy())

    def state_dict(self) -> dict[str, Any]:
        arrays = {"rows": torch.tensor(self.rows), "contents": torch.tensor(self.contents)}
        return {"fingerprint": self.fingerprint, **arrays}

    def places_in(self, earlier: "DatasetManifest") -> np.ndarray | None:
        """Return where each item stood then, or None unless items were at most taken away."""
        if len(self.rows) >= len(earlier.rows):
            return np.arange(len(self.rows)) if self.fingerprint == earlier.fingerprint else None
        rest = enumerate(earlier.rows.tolist())
        places = [next((n for n, it in rest if it == row), -1) for row in self.rows.tolist()]
        return None if -1 in places else np.array(places, np.int64)


class WithLostItems(Dataset):
    """Keeps each item in its place, and so the order of samples. Lost ones are unreadable."""

    def __init__(self, dataset: Dataset, earlier: DatasetManifest, places: np.ndarray) -> None:
        self.dataset, self._fingerprint = dataset, earlier.fingerprint
        self.repeats, self.sample_options = dataset.repeats, dataset.sample_options
        self._indices = np.full(len(earlier.rows), -1)
        self._indices[places] = np.arange(len(places))

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        if (index := int(self._indices[key.index])) < 0:
            raise DecodeError("It has been lost since the run began.")
        return self.dataset[key._replace(index=index)]

    def name(self, index: int) -> str:
        present = int(self._indices[index])
        return self.dataset.name(present) if present >= 0 else f"training video {index + 1}"

    def collate(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        return self.dataset.collate(samples)

    def fingerprint(self) -> str:
        return self._fingerprint

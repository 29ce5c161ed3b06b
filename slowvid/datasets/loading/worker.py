"""What a loader worker does: turn a request into a collated batch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.utils.data import get_worker_info

from slowvid.datasets.base import Dataset, SampleKey
from slowvid.datasets.loading.requests import Request
from slowvid.utils.errors import DecodeError, UserError
from slowvid.utils.seeding import derive_seed, seed_cpu
from slowvid.utils.types import Batch

_MAX_SUBSTITUTES = 20


class LoadedBatch(NamedTuple):
    """One rank's batch, as one micro-batch for each gradient accumulation step."""

    micro_batches: list[Batch]  # Empty if no sample could be read.
    ids: list[list[int]]  # The sample ids of each micro-batch.
    unreadable: dict[str, str]  # The name of each item that could not be read, and the reason.
    source: int  # The index of the data set.
    # For each sample of each micro-batch, `Dataset.sample_info` with the "split" added.
    sample_info: list[list[dict[str, Any]]]


class BatchReader(torch.utils.data.Dataset):
    """The torch data set that `DataLoader` runs. It takes a request, and returns a whole batch.

    This is the one place that catches `DecodeError`. In training, another item replaces an
    unreadable one. In evaluation, the unreadable item is left out and reported.
    """

    def __init__(
        self,
        datasets: Sequence[Dataset],
        split: str,
        seed: int,
        num_micro_batches: int,
        num_workers: int,
        defers: bool = False,
    ) -> None:
        self.datasets, self.split, self.seed = datasets, split, seed
        self.num_micro_batches = num_micro_batches
        #: For each data set, whether its batches still need `Dataset.finish`.
        self.defers = [defers and dataset.can_defer for dataset in datasets]
        # The (data set, item) that each worker is reading, so that a hang or crash can be named.
        self._reading = torch.full((max(num_workers, 1), 2), -1)
        if num_workers:
            self._reading.share_memory_()

    def __getitem__(self, request: Request) -> LoadedBatch | UserError:
        """Read a batch. A `UserError` is returned, as torch adds a traceback to raised errors."""
        try:
            return self._read_batch(request)
        except UserError as error:
            return error

    def items_being_read(self) -> list[str | None]:
        """Return the name of the item that each worker is reading, or None for an idle worker."""
        return [
            self.datasets[source].name(index) if index >= 0 else None
            for source, index in self._reading.tolist()
        ]

    def _read_batch(self, request: Request) -> LoadedBatch:
        unreadable: dict[str, str] = {}
        samples = {}
        for key, sample_id in zip(request.keys, request.ids, strict=True):
            sample = self._read_or_substitute(request.source, key, sample_id, unreadable)
            if sample is not None:
                samples[sample_id] = sample
        size = max(len(samples) // self.num_micro_batches, 1)
        ids = [list(samples)[start : start + size] for start in range(0, len(samples), size)]
        dataset = self.datasets[request.source]
        sample_info = [
            [
                dataset.sample_info(samples[sample_id]["index"]) | {"split": self.split}
                for sample_id in micro_batch_ids
            ]
            for micro_batch_ids in ids
        ]
        micro_batches = [
            dataset.collate([samples[sample_id] for sample_id in micro_batch_ids])
            for micro_batch_ids in ids
        ]
        return LoadedBatch(micro_batches, ids, unreadable, request.source, sample_info)

    def _read_or_substitute(
        self, source: int, key: SampleKey, sample_id: int, unreadable: dict[str, str]
    ) -> dict[str, Any] | None:
        """Read one sample, and add each item that cannot be read to `unreadable`."""
        dataset, key = self.datasets[source], key._replace(defers=self.defers[source])
        worker = get_worker_info()
        reading = self._reading[worker.id if worker else 0].numpy()
        for attempt in range(1 + _MAX_SUBSTITUTES):
            seed_cpu(self.seed, self.split, sample_id, attempt)
            reading[:] = source, key.index
            try:
                return {**dataset[key], "index": key.index}
            except DecodeError as error:
                unreadable[dataset.name(key.index)] = reason = str(error)
                if self.split != "train":
                    return None
            finally:
                reading[:] = -1
            key = key._replace(index=derive_seed(self.seed, sample_id, attempt) % len(dataset))
        raise UserError(
            f"{1 + _MAX_SUBSTITUTES} training videos in a row cannot be read. The last: {reason}\n"
            "`slowvid check` lists every bad file."
        )

"""A picture of augmented training clips, to show what the model will be given."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw

from slowvid.datasets.base import SampleKey
from slowvid.datasets.video_dataset import VideoDataset
from slowvid.utils.errors import without_secrets
from slowvid.utils.files import atomic_write
from slowvid.utils.seeding import seed_cpu

_COLUMNS, _CELL, _CAPTION = 8, 128, 16


def write_contact_sheet(
    dataset: VideoDataset, indices: Sequence[int], seed: int, path: str
) -> None:
    """Draw a row for each video: its class and name over up to eight frames of one clip."""
    sheet = Image.new("RGB", (_COLUMNS * _CELL, len(indices) * (_CAPTION + _CELL)), "white")
    for row, (index, clip) in enumerate(
        zip(indices, _augmented(dataset, indices, seed), strict=True)
    ):
        top = row * (_CAPTION + _CELL)
        label = dataset.catalog.label(index)
        caption = (f"{dataset.class_names[label]}: " if label >= 0 else "") + dataset.name(index)
        # The built-in font has few letters.
        printable = without_secrets(caption).encode("ascii", "backslashreplace").decode()
        ImageDraw.Draw(sheet).text((2, top + 2), printable, fill="black")
        times = np.linspace(0, len(clip) - 1, min(len(clip), _COLUMNS)).round().astype(int)
        for column, time in enumerate(times):
            cell = Image.fromarray(clip[time]).resize((_CELL, _CELL))
            sheet.paste(cell, (column * _CELL, top + _CAPTION))
    with atomic_write(path) as file:
        sheet.save(file, "JPEG", quality=90)


def _augmented(dataset: VideoDataset, indices: Sequence[int], seed: int) -> Iterator[np.ndarray]:
    """Yield a clip of each video, with the augmentation of the loader and then of the step."""
    clips = []
    for index in indices:
        seed_cpu(seed, "contact sheet", index)
        clips.append(dataset.pipeline.on_device(dataset[SampleKey(index)]["frames"][:1]))
    for row, clip in enumerate(clips):
        # Each row is mixed in a batch of its own, so that the sheet shows different draws.
        partner = clips[row - 1] if clips[row - 1].shape == clip.shape else clip
        mixed, _ = dataset.pipeline.mixing(torch.cat([clip, partner]))
        yield mixed[0].to(torch.uint8).numpy()

"""Draws augmented training clips into one image, to show what the model will be given."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw

from slowvid.datasets.base import SampleKey
from slowvid.datasets.video_dataset import VideoDataset
from slowvid.utils.errors import without_secrets
from slowvid.utils.files import atomic_write
from slowvid.utils.seeding import seed_cpu

_COLUMNS = 8
# In pixels.
_CELL_SIZE = 128
_CAPTION_HEIGHT = 16


def write_contact_sheet(
    dataset: VideoDataset, indices: Sequence[int], seed: int, path: str
) -> None:
    """Draw a row for each video: its class and name over up to eight frames of one clip."""
    row_height = _CAPTION_HEIGHT + _CELL_SIZE
    sheet = Image.new("RGB", (_COLUMNS * _CELL_SIZE, len(indices) * row_height), "white")
    clips = _augmented_clips(dataset, indices, seed)
    for row, (index, clip) in enumerate(zip(indices, clips, strict=True)):
        top = row * row_height
        caption = dataset.name(index)
        if labels := dataset.catalog.classes(index):
            caption = f"{', '.join(dataset.class_names[label] for label in labels)}: {caption}"
        # Pillow's built-in font has few letters.
        printable = without_secrets(caption).encode("ascii", "backslashreplace").decode()
        ImageDraw.Draw(sheet).text((2, top + 2), printable, fill="black")
        shown_frames = np.linspace(0, len(clip) - 1, min(len(clip), _COLUMNS)).round().astype(int)
        for column, frame_index in enumerate(shown_frames):
            cell = Image.fromarray(clip[frame_index]).resize((_CELL_SIZE, _CELL_SIZE))
            sheet.paste(cell, (column * _CELL_SIZE, top + _CAPTION_HEIGHT))
    with atomic_write(path) as file:
        sheet.save(file, "JPEG", quality=90)


def _augmented_clips(
    dataset: VideoDataset, indices: Sequence[int], seed: int
) -> Iterator[np.ndarray]:
    """Yield a uint8 (T, H, W, 3) clip of each video, augmented and mixed as in training."""
    clips = []
    for index in indices:
        seed_cpu(seed, "contact sheet", index)
        clips.append(dataset.pipeline.on_device(dataset[SampleKey(index)]["frames"][:1]))
    for row, clip in enumerate(clips):
        # Each clip is mixed with the previous clip in a batch of two, to show different draws.
        partner = clips[row - 1] if clips[row - 1].shape == clip.shape else clip
        mixed, _ = dataset.pipeline.mixing(torch.cat([clip, partner]))
        yield mixed[0].to(torch.uint8).numpy()

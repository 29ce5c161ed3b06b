"""A picture of augmented training clips, to show what the model will be given."""

from collections.abc import Sequence

import numpy as np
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
    for row, index in enumerate(indices):
        seed_cpu(seed, "contact sheet", index)
        clip = dataset[SampleKey(index)]["frames"][0].numpy()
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

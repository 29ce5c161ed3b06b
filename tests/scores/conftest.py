import numpy as np
import pytest

from tests.datasets.videos import write_video


@pytest.fixture(scope="session")
def recordings(tmp_path_factory):
    """40 recordings of 4 clips. A recording has a background of its own, and a label by chance."""
    folder, random = tmp_path_factory.mktemp("recordings"), np.random.default_rng(0)
    for number, label in enumerate(random.permutation(40) % 2):
        background = random.integers(0, 230, (4, 4, 3)).repeat(4, 0).repeat(4, 1)
        for clip in range(4):
            frames = (background + random.integers(0, 25, (2, 16, 16, 3))).astype(np.uint8)
            write_video(folder / "ab"[label] / f"camera {number}" / f"{clip}.mp4", frames)
    return folder

import functools
from types import SimpleNamespace

import numpy as np
import pytest

from tests.datasets.videos import moving_frames, write_video
from tests.models.pretrained import tiny_models


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    @functools.cache
    def saved(name):
        folder = tmp_path_factory.mktemp(name)
        model, pixels = tiny_models.save(name, folder)
        return SimpleNamespace(folder=str(folder), model=model, pixels=pixels)

    return saved


@pytest.fixture(scope="session")
def video(tmp_path_factory):
    """Its sides leave a centre crop between two pixels."""
    return write_video(tmp_path_factory.mktemp("video") / "a.mp4", moving_frames(21, 60, 94))


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Class folders of 15 dark and 15 light videos."""
    folder = tmp_path_factory.mktemp("data")
    for number in range(30):
        frames = np.asarray(moving_frames(8, seed=number)) // 2 + np.uint8(100 * (number % 2))
        write_video(folder / ("dark_room", "lightRoom")[number % 2] / f"{number:02}.mp4", frames)
    return folder

"""Each machine of a job may generate its own demo data, so all must generate the same.

Other tests cannot show this, because their runs share the data (see tests/demo_data.py).
"""

from functools import partial

import pytest
from slowvid.projects.action4d.data import synthetic

from slowvid.datasets.builtin.demo import (
    drifting_patterns,
    moving_digits,
    moving_stripes,
    pattern_actions,
    sliding_digits,
)

COUNTS = {"train": 2, "val": 1}
FIGURES = {"split": "train", "count": 1, "length": 2, "grid": [7, 7, 9]}
WRITERS = {
    "moving digits": partial(moving_digits.write_videos, counts=COUNTS, num_classes=2),
    "sliding digits": partial(sliding_digits.write_videos, count=1, seconds=12),
    "drifting patterns": partial(drifting_patterns._write_videos, counts=COUNTS),
    "pattern actions": partial(pattern_actions._write_videos, counts=COUNTS),
    "labelled stripes": partial(moving_stripes.write_labelled_frames, counts=COUNTS),
    "stripes in boxes": partial(moving_stripes.write_key_frames, counts=COUNTS),
    "recordings of figures": partial(synthetic.write_recordings, **FIGURES),
    "windows of figures": partial(synthetic.write_windows, **FIGURES),
}


@pytest.mark.parametrize("name", WRITERS)
def test_demo_data_is_the_same_every_time(tmp_path, name):
    def generate(folder):
        folder.mkdir()
        WRITERS[name](str(folder))
        files = (path for path in folder.rglob("*") if path.is_file())
        return {path.relative_to(folder): path.read_bytes() for path in files}

    first = generate(tmp_path / "first")
    assert first and first == generate(tmp_path / "second")

import pytest

from tests.datasets.videos import moving_frames, write_video


@pytest.fixture
def config(tmp_path):
    """A config file for data/, which has three listed splits and a class that sorts last first."""
    data = tmp_path / "data"
    names = ["walk/1.mp4", "walk/1.avi", "run, fast/1.mp4", "walk/v.mp4", "run, fast/t.mkv"]
    for seed, name in enumerate(names):
        write_video(data / name, moving_frames(12 + 4 * seed, seed=seed), fps=25)
    (data / "classes.txt").write_text("walk\nrun, fast\nunused\n")
    (data / "train.csv").write_text("walk/1.mp4 0\nwalk/1.avi 0\nrun, fast/1.mp4 1\n")
    (data / "val.csv").write_text("walk/v.mp4 0\n")
    (data / "test.csv").write_text("run, fast/t.mkv 1\n")
    path = tmp_path / "config.yaml"
    path.write_text(
        f"OUTPUT_DIR: {tmp_path / 'output'}\n"
        f"DATA: {{PATH_TO_DATA_DIR: {data}, NUM_FRAMES: 4, SAMPLING_RATE: 4,\n"
        "  TRAIN_CROP_SIZE: 32, TEST_CROP_SIZE: 32, TRAIN_JITTER_SCALES: [32, 40]}\n"
    )
    return path

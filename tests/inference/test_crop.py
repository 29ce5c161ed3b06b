"""A crop gives the results of a video that was cropped beforehand."""

import numpy as np
import pytest
import torch

from slowvid.datasets import DecodeError, iter_frames
from slowvid.inference import Predictor
from slowvid.utils.errors import UserError
from tests.datasets.videos import moving_frames, write_video
from tests.engine.runs import table
from tests.inference.support import scores_in, slowvid, stacked

# Large enough that the decoder would shrink both the whole picture and the region.
BOX, TYPED = (21, 8, 100, 90), "21,8,100,90"
SHRINKING = ["DATA.DECODING_SHORT_SIZE", 32]


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("crop") / "a.mp4", moving_frames(20, 120, 160))


@pytest.fixture(scope="module")
def model(checkpoint):
    return Predictor(checkpoint, overrides=SHRINKING)


@pytest.fixture(scope="module")
def frames(video):
    return np.stack(list(iter_frames(video)))


@pytest.fixture(scope="module")
def cropped(frames):
    return frames[:, 8:98, 21:121]


def test_from_python(model, video, frames, cropped):
    expected = model.scores(cropped)
    assert not torch.allclose(model.scores(video), expected, atol=1e-4)
    torch.testing.assert_close(model.scores(video, crop=BOX), expected)
    torch.testing.assert_close(model.features(frames, crop=BOX), model.features(cropped))
    timeline = stacked(model.timeline(cropped, 0.4))
    torch.testing.assert_close(stacked(model.timeline(video, 0.4, crop=BOX)), timeline)
    stream = model.stream(30, 0.4, crop=BOX)
    pushed = [window for frame in frames for window in stream.push(frame)]
    torch.testing.assert_close(stacked([*pushed, *stream.finish()]), timeline)


def test_predict_takes_a_crop(checkpoint, model, video, cropped, tmp_path):
    out = tmp_path / "a.csv"
    slowvid("predict", checkpoint, video, "--crop", TYPED, "--out", out, "--opts", *SHRINKING)
    torch.testing.assert_close(scores_in(table(out))[0], model.scores(cropped))


@pytest.mark.slow
def test_extract_never_mixes_crops(checkpoint, model, video, cropped, tmp_path):
    words = ["extract", checkpoint, video, "--out", tmp_path]
    slowvid(*words, "--crop", TYPED, "--opts", *SHRINKING)
    np.testing.assert_allclose(
        np.load(tmp_path / "features.npy")[0], model.features(cropped), atol=1e-5
    )
    with pytest.raises(SystemExit, match="other settings: crop"):
        slowvid(*words, "--opts", *SHRINKING)


def test_a_wrong_region_is_an_error(model, video):
    with pytest.raises(DecodeError, match=r"a\.mp4: the crop .* 160x120"):
        model.scores(video, crop=(100, 0, 61, 50))
    for crop in (3, (0, 0, 0.5, 0.5), (-1, 0, 5, 5), (0, 0, 5), "0,0,5,5"):
        with pytest.raises(UserError, match="x, y, width, height"):
            model.scores(video, crop=crop)


@pytest.mark.parametrize(
    ("words", "advice"),
    [("--crop 3", "--crops 3"), (f"--crops {TYPED}", f"--crop {TYPED}"), ("--crop 9:9:0:0", "X,Y")],
)
def test_crop_and_crops_point_to_each_other(words, advice, capsys):
    with pytest.raises(SystemExit):
        slowvid("predict", "run", "a.mp4", *words.split())
    assert advice in capsys.readouterr().err.splitlines()[-1]

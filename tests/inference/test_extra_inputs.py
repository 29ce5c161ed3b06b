"""Every way of using a trained model gives it the extra inputs that its test had, or refuses."""

import runpy
import shutil

import av
import numpy as np
import pytest
import torch

from slowvid.checkpoint.files import write_checkpoint
from slowvid.config import dump_config
from slowvid.datasets import INPUT_REGISTRY, ExtraInput, read_frames
from slowvid.inference import Predictor
from slowvid.models import MODEL_REGISTRY
from slowvid.utils.errors import DecodeError, UserError
from tests.datasets.inputs.demo_arrays import ALL_INPUTS, TINY_AUDIO, demo_with_arrays
from tests.datasets.videos import remux
from tests.engine.runs import table
from tests.inference.support import QUIET, scores_in, slowvid, stacked
from tests.support import make_config, run_here

TOLERANCE = {"rtol": 0, "atol": 1e-5}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run with all four inputs, its test videos, and their scores in its test."""
    run = tmp_path_factory.mktemp("run")
    data = demo_with_arrays(run)
    run_here(TINY_AUDIO, run, *QUIET, *ALL_INPUTS, "TEST.NUM_SPATIAL_CROPS", 3)
    rows = table(run / "test_predictions.csv")
    return run, [data / row["video"] for row in rows], scores_in(rows)


@pytest.fixture(scope="module")
def predictor(trained):
    return Predictor(trained[0])


def copy_of(video, folder):
    for path in video.parent.glob(f"{video.stem}.*"):
        shutil.copy(path, folder)
    return folder / video.name


def test_predict_gives_the_scores_of_the_test(trained, tmp_path):
    run, videos, tested = trained
    slowvid("predict", run, videos[0].parent, "--out", tmp_path / "scores.csv")
    torch.testing.assert_close(scores_in(table(tmp_path / "scores.csv")), tested, **TOLERANCE)


def test_a_window_of_the_whole_video_gives_them_too(trained, predictor):
    _, videos, tested = trained
    [window] = predictor.timeline(videos[0], window=32 / 30)
    torch.testing.assert_close(window.values, tested[0], **TOLERANCE)


def test_each_input_counts_and_none_may_be_lacking(trained, predictor, tmp_path, caplog):
    _, videos, tested = trained
    for suffix in (".pose.npy", ".flow.npy", ".sensors.npy"):
        video = copy_of(videos[0], tmp_path)
        shutil.copy(videos[1].with_suffix(suffix), video.with_suffix(suffix))
        assert (predictor.scores(video) - tested[0]).abs().max() > 1e-5
        video.with_suffix(suffix).unlink()
        with pytest.raises(DecodeError, match=f"there is no .*{suffix} beside it"):
            predictor.scores(video)
    assert predictor.features(video).dim() == 1  # Features come from the frames alone.

    silent = remux(videos[0], copy_of(videos[0], tmp_path))
    assert (predictor.scores(silent) - tested[0]).abs().max() > 1e-5
    assert "has no audio, and is marked as such" in caplog.text
    with pytest.raises(UserError, match="is not a file"):
        predictor.scores(read_frames(videos[0], range(32)))
    with pytest.raises(UserError, match="pose describes the whole picture"):
        predictor.scores(videos[0], crop=(0, 0, 40, 40))


@pytest.mark.slow
def test_a_report_shows_its_mistakes(trained):
    slowvid("report", trained[0])
    assert "data:image/jpeg" in (trained[0] / "report.html").read_text()


def push(stream, video, audio_lag):
    """Push a file's frames with their rows, and its audio `audio_lag` frames later."""
    rows = {
        name: np.load(video.with_suffix(f".{name}.npy")) for name in ("pose", "flow", "sensors")
    }
    with av.open(str(video)) as container:
        audio = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    pieces, windows = np.split(audio, range(735, 32 * 735, 735)), []
    frames = read_frames(video, range(32))
    for number in range(32 + (audio_lag or 0)):
        if number < 32:
            frame_rows = {name: array[number] for name, array in rows.items()}
            windows += stream.push(frames[number], 100 + number / 30, frame_rows)
        if audio_lag is not None and number >= audio_lag:
            seconds = 100 if number == audio_lag else None
            windows += stream.push_audio(pieces[number - audio_lag], 22050, seconds)
    return windows + stream.finish()


def test_pushed_frames_rows_and_audio_give_the_windows_of_the_file(trained, predictor):
    video = trained[1][0]
    expected = stacked(predictor.timeline(video, 0.4, 0.3))
    stream = predictor.stream(30, 0.4, 0.3)
    for audio_lag in (0, 20):
        torch.testing.assert_close(stacked(push(stream, video, audio_lag)), expected, **TOLERANCE)
    with pytest.raises(UserError, match="none was pushed for the frames from 100 s on"):
        push(stream, video, audio_lag=None)
    with pytest.raises(UserError, match=r"needs the `rows` \['flow', 'pose', 'sensors'\]"):
        stream.push(read_frames(video, [0])[0])
    with pytest.raises(UserError, match="samples x channels"):
        stream.push_audio(np.zeros((2, 1000)), 8000)


@pytest.mark.slow
def test_an_export_and_its_script_give_the_scores_of_the_test(trained, predictor, tmp_path, capsys):
    run, videos, tested = trained
    slowvid("export", run, "--out", tmp_path / "model.onnx")
    assert "audio: float32, N x 32 x 32\n  has_audio: float32, N\n" in capsys.readouterr().out
    assert "import torch" not in (tmp_path / "model_predict.py").read_text()
    script = runpy.run_path(str(tmp_path / "model_predict.py"))["ExportedModel"]()
    np.testing.assert_allclose([script.scores(video) for video in videos], tested, atol=1e-5)
    silent = remux(videos[0], copy_of(videos[0], tmp_path))
    for video in (videos[0], silent):
        windows = [window.values for window in script.timeline(video, 0.4, 0.3)]
        np.testing.assert_allclose(windows, stacked(predictor.timeline(video, 0.4, 0.3)), atol=1e-5)


@INPUT_REGISTRY.register()
class MeanColour(ExtraInput):
    shape = (3,)

    def read(self, clip):
        return clip.frames.mean((0, 1, 2)) / 255


@MODEL_REGISTRY.register()
class FusesByItself(torch.nn.Linear):
    def __init__(self, cfg):
        super().__init__(3, 2)

    def forward(self, pathways, inputs):
        return super().forward(inputs["mean_colour"] + pathways[0].mean((2, 3, 4))).softmax(1)


@pytest.mark.slow
def test_an_export_says_that_its_script_cannot_compute_a_users_input(trained, tmp_path, capsys):
    cfg = make_config(
        *("MODEL.MODEL_NAME", "FusesByItself", "MODEL.ARCH", "single", "MODEL.NUM_CLASSES", 2),
        *("INPUTS.EXTRA", ["mean_colour"], "DATA.TEST_CROP_SIZE", 32),
    )
    content = {"model_state": FusesByItself(cfg).state_dict(), "class_names": list("ab")}
    write_checkpoint(str(tmp_path / "model.pyth"), {**content, "cfg": dump_config(cfg)})
    checked = ("--precision", "float16", "--check-videos", trained[1][0])
    slowvid("export", tmp_path / "model.pyth", "--out", tmp_path / "model.onnx", *checked)
    printed = capsys.readouterr().out
    assert "mean_colour: float32, N x 3" in printed and "0 of 1 predictions changed" in printed
    assert "without a script, which could not compute your own input mean_colour" in printed
    assert not (tmp_path / "model_predict.py").exists()

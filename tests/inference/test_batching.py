import os
import signal

import pytest
import torch

from slowvid.inference import extraction
from slowvid.inference.windows import Window, WindowPredictor
from slowvid.runtime import read_ahead
from slowvid.runtime.reader import Spacing, VideoReader
from slowvid.tasks.loaded_model import load_trained

ONE_VIEW = ["TEST.NUM_ENSEMBLE_VIEWS", 1, "TEST.NUM_SPATIAL_CROPS", 1, "TEST.BATCH_SIZE", 4]


@pytest.fixture
def model(checkpoint, monkeypatch):
    monkeypatch.setattr(read_ahead, "_STALL_SECONDS", 600)
    return WindowPredictor(load_trained(str(checkpoint), overrides=ONE_VIEW), "cpu")


def one_by_one(model, quantity, video, spacing):
    windows = model.reader.read(video, spacing)
    return torch.stack([model.predict(quantity, video, window).values for window in windows])


@pytest.mark.parametrize("workers", [0, 2])
def test_windows_of_several_videos_share_batches(model, videos, workers):
    paths, spacing, batch_sizes = list(map(str, videos)), Spacing(0.3), []
    with model.trained.net.register_forward_hook(lambda *call: batch_sizes.append(len(call[2]))):
        results = list(model.predict_videos("scores", paths, spacing, workers))
    assert batch_sizes == [4, 4, 2]
    for index, path in enumerate(paths):
        *windows, end = [result for owner, result in results if owner == index]
        assert end.error is None
        scores = torch.stack([window.values for window in windows])
        torch.testing.assert_close(scores, one_by_one(model, "scores", path, spacing))


def test_a_crash_costs_only_its_own_video(model, videos, monkeypatch):
    paths, read = list(map(str, videos)), VideoReader.read

    def crash_on_second(reader, video, *rest):
        if video == paths[1]:
            os.kill(os.getpid(), signal.SIGKILL)
        return read(reader, video, *rest)

    monkeypatch.setattr(VideoReader, "read", crash_on_second)
    results = list(model.predict_videos("scores", paths, None, workers=1))
    assert [index for index, result in results if isinstance(result, Window)] == [0, 2]
    assert results[2][0] == 1 and "the decoder crashed" in str(results[2][1].error)


def test_extract_shares_the_videos_among_several_models(model, videos, tmp_path):
    paths = list(map(str, videos))
    extractor = extraction.Extractor("", [], "cpu", None, str(tmp_path), workers=2)
    results = dict(extractor._extract([model, model], paths, timeout=600))
    for path in paths:
        features = torch.from_numpy(results[path]["features"])
        torch.testing.assert_close(features, one_by_one(model, "features", path, None))

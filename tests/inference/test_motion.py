"""The frozen recipe reads motion, and every way of using its model measures the same motion."""

import runpy

import numpy as np
import pytest
import torch
from PIL import Image

from slowvid.config import load_config
from slowvid.datasets import SampleKey, iter_frames
from slowvid.inference import Predictor
from slowvid.inference.live.reading import LiveDecoder
from slowvid.inference.live.sources import LiveSource
from slowvid.runtime.reader import Spacing, VideoReader
from slowvid.tasks import Distillation
from slowvid.tasks.loaded_model import load_trained
from slowvid.utils.signals import StopRequest
from tests.datasets.inputs.moving_squares import DIRECTIONS, square_frames, write_directions
from tests.datasets.videos import write_video
from tests.engine.job.support import CONFIG
from tests.inference.support import slowvid, stacked
from tests.models.pretrained.fixtures import tiny  # noqa: F401
from tests.models.pretrained.support import FROZEN, LORA, run, scores_of
from tests.support import records

TOLERANCE = {"rtol": 0, "atol": 1e-4}
WINDOW = 0.4


@pytest.fixture(scope="module")
def folder(tiny, tmp_path_factory):  # noqa: F811
    """Holds the class folders `videos`, the run `frozen`, and `long.mp4` with every direction."""
    folder = tmp_path_factory.mktemp("motion")
    videos = write_directions(folder / "videos", per_class=16)
    run(FROZEN, folder / "frozen", tiny("dinov2").folder, videos, "SOLVER.MAX_EPOCH", 10)
    steps = [step for step in DIRECTIONS.values() for _ in range(12)]
    write_video(folder / "long.mp4", square_frames(steps[:-1]))
    return folder


@pytest.fixture(scope="module")
def predictor(folder):
    return Predictor(folder / "frozen")


def test_the_recipe_tells_directions_apart_and_finds_them_as_events(folder, predictor):
    assert records(folder / "frozen", "test_final")[0]["top1_acc"] == 100
    events = list(predictor.events(folder / "long.mp4", WINDOW))
    assert [event.label for event in events] == list(DIRECTIONS)


def test_a_file_its_bytes_its_frames_and_a_region_get_the_tests_scores(folder, predictor, tmp_path):
    name, tested = next(iter(scores_of(folder / "frozen").items()))
    video = folder / "videos" / name
    frames = np.stack(list(iter_frames(video)))
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(tmp_path / f"{number}.png")
    beside_its_reverse = np.concatenate([frames[::-1], frames], axis=2)
    for scores in (
        *predictor.scores([video, video.read_bytes(), frames, tmp_path]),
        predictor.scores(beside_its_reverse, crop=(80, 0, 80, 60)),
    ):
        torch.testing.assert_close(scores, torch.tensor(tested), **TOLERANCE)


def test_pushed_frames_and_a_live_source_give_the_windows_of_the_file(folder, predictor):
    video, stream = folder / "long.mp4", predictor.stream(30, WINDOW, 0.25)
    pushed = [window for frame in iter_frames(video) for window in stream.push(frame)]
    expected = stacked(predictor.timeline(video, WINDOW, 0.25))
    torch.testing.assert_close(stacked(pushed + stream.finish()), expected, **TOLERANCE)

    trained, spacing = load_trained(str(folder / "frozen")), Spacing(WINDOW, 0.25)
    reader = VideoReader(trained.cfg, trained.pipeline)
    decoder = LiveDecoder(LiveSource("pipe", "the pipe", str(video)), reader, spacing)
    live = [window.views.inputs["motion"] for window in decoder("", lambda: None) if window]
    np.testing.assert_equal(live, [cut.inputs["motion"] for cut in reader.read(video, spacing)])


def test_noise_does_not_keep_still_windows_from_being_skipped(predictor):
    noise = np.random.default_rng(0).integers(0, 3, (36, 60, 80, 3), dtype=np.uint8)
    frames = square_frames([(0, 0)] * 35) // 2 + np.uint8(60) + noise
    for skip_still, distinct in ((0, 3), (4, 1)):
        scores = stacked(predictor.timeline(frames, WINDOW, skip_still=skip_still))
        assert len(scores.unique(dim=0)) == distinct


def students_sample(folder, teacher, teacher_input):
    (folder / "student.yaml").write_text(CONFIG)
    options = {"TEACHER": str(teacher), "TEACHER_INPUT": teacher_input}
    keys = ["DISTILL", options, "DATA.PATH_TO_DATA_DIR", str(folder / "videos")]
    keys += ["OUTPUT_DIR", str(folder / "student"), "PROBE.CACHE_DIR", str(folder / "videos_cache")]
    keys += ["DATA.RANDOM_FLIP", False, "DATA.NUM_FRAMES", 4, "DATA.SAMPLING_RATE", 3]
    cfg = Distillation.complete_config(load_config(folder / "student.yaml", keys))
    dataset = Distillation.build_dataset(cfg, "train")
    dataset.fill_cache(torch.device("cpu"), StopRequest())
    return cfg, dataset, dataset[SampleKey(0)]


def test_a_teacher_gets_the_motion_of_the_students_clip(folder):
    cfg, dataset, sample = students_sample(folder, folder / "frozen", "clip")
    logits = Distillation(cfg).teacher_outputs(dataset.collate([sample]))["teacher_logits"]
    assert logits.argmax() == sample["label"]


@pytest.mark.slow
def test_a_tuned_model_keeps_the_motion_and_teaches_with_it(folder, tiny):  # noqa: F811
    start = ("TRAIN.CHECKPOINT_FILE_PATH", load_trained(str(folder / "frozen")).path)
    options = (*start, "DATA.RANDOM_FLIP", False, "SOLVER.MAX_EPOCH", 1)
    for _ in range(2):  # The second time, it resumes.
        tuned = run(LORA, folder / "tuned", tiny("dinov2").folder, folder / "videos", *options)
    assert records(tuned, "test_final")[-1]["top1_acc"] == 100
    _, dataset, sample = students_sample(folder, tuned, "video")
    expected = Predictor(tuned).scores(dataset.media(0)[0])
    torch.testing.assert_close(sample["teacher_logits"].exp(), expected, **TOLERANCE)


@pytest.mark.slow
def test_an_exports_script_gives_the_scores_of_predict(folder, predictor, tmp_path, capsys):
    slowvid("export", folder / "frozen", "--out", tmp_path / "model.onnx")
    assert "onnxruntime, opencv-python-headless" in capsys.readouterr().out
    script = runpy.run_path(str(tmp_path / "model_predict.py"))
    assert "pip install av numpy onnxruntime opencv-python-headless" in script["__doc__"]
    model, video = script["ExportedModel"](), folder / "long.mp4"
    np.testing.assert_allclose(model.scores(video), predictor.scores(video), **TOLERANCE)
    windows = [window.values for window in model.timeline(video, WINDOW, 0.25)]
    expected = stacked(predictor.timeline(video, WINDOW, 0.25))
    np.testing.assert_allclose(windows, expected, **TOLERANCE)

"""Several live sources in one process."""

import contextlib
import itertools
import json
import multiprocessing
import subprocess

import pytest
import torch

from slowvid.inference import Predictor
from slowvid.inference.live import cameras as live_cameras
from slowvid.inference.windows import WindowPredictor
from slowvid.utils.errors import UserError
from tests.datasets.videos import moving_frames, write_video
from tests.inference.senders import running, web_server
from tests.inference.support import slowvid
from tests.support import wait_for

WINDOW = 0.5
LEFT, RIGHT = (0, 0, 32, 48), (30, 4, 34, 40)


@pytest.fixture(scope="module")
def model(checkpoint):
    return Predictor(checkpoint)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cameras")
    return [write_video(folder / f"{seed}.ts", moving_frames(30, seed=seed)) for seed in range(2)]


@pytest.fixture
def pipe_from():
    with contextlib.ExitStack() as stack:

        def start(*command):
            sender = stack.enter_context(running(command, stdout=subprocess.PIPE))
            return f"/dev/fd/{sender.stdout.fileno()}"

        yield start


def assert_scores_of_file(scores, model, path, crop=None):
    expected = [window.values for window in model.timeline(path, WINDOW, crop=crop)]
    torch.testing.assert_close(list(map(torch.as_tensor, scores)), expected, rtol=0, atol=1e-5)


def test_each_row_names_its_camera_and_a_failed_one_costs_the_others_nothing(
    checkpoint, model, files, capsys
):
    content = files[0].read_bytes()
    pages = {"/a": (200, {"Content-Length": len(content)}, [content]), "/locked": (401, {}, [])}
    with web_server(pages) as (host, _), pytest.raises(SystemExit, match=r"locked.*Unauthorized"):
        urls = [f"http://{host}/{page}" for page in ("a?channel=1", "locked", "a?channel=2")]
        crops = [f"--crop={','.join(map(str, box))}" for box in (LEFT, LEFT, RIGHT)]
        slowvid("predict", checkpoint, *urls, "--window", WINDOW, *crops)
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    for number, crop in ((1, LEFT), (3, RIGHT)):
        name = f"http://{host}/a?REDACTED (camera {number})"
        scores = [row["scores"] for row in rows if row["video"] == name]
        assert_scores_of_file(scores, model, files[0], crop)


def test_cameras_share_batches_and_never_wait_for_a_silent_one(
    model, files, pipe_from, monkeypatch
):
    take_batch, batch_sizes = live_cameras.take_batch, []

    def take_once_two_are_queued(queues):
        if not batch_sizes:
            wait_for(lambda: sum(queue._holds_a_window() for queue in queues) == 2)
        return take_batch(queues)

    predict_batch = WindowPredictor.predict_batch

    def counted(self, quantity, windows, *others):
        batch_sizes.append(len(windows))
        return predict_batch(self, quantity, windows, *others)

    cameras = {"silent": pipe_from("sleep", 600)}
    cameras |= {"door": pipe_from("cat", files[0]), "yard": pipe_from("cat", files[1])}
    children = set(multiprocessing.active_children())
    with monkeypatch.context() as patch:
        patch.setattr(live_cameras, "take_batch", take_once_two_are_queued)
        patch.setattr(WindowPredictor, "predict_batch", counted)
        watching = model.watch(cameras, WINDOW, crop={"yard": RIGHT}, every_window=True)
        results = list(itertools.islice(watching, 4))
        watching.close()
    assert set(multiprocessing.active_children()) <= children
    assert batch_sizes[0] == 2
    for name, path, crop in (("door", files[0], None), ("yard", files[1], RIGHT)):
        scores = [window.values for camera, window in results if camera == name]
        assert_scores_of_file(scores, model, path, crop)


def test_each_camera_has_its_own_events_and_a_wrong_crop_ends_only_its_camera(
    model, files, pipe_from
):
    cameras = {name: pipe_from("cat", files[0]) for name in ("door", "yard", "wrong")}
    rule, events = {"labels": ["a"], "threshold": 0}, []
    watching = model.watch_events(
        cameras, WINDOW, crop={"wrong": (0, 0, 65, 48)}, every_window=True, **rule
    )
    with pytest.raises(UserError, match=r"wrong: the crop .* 64x48"):
        events.extend(watching)
    [expected] = model.events(files[0], WINDOW, **rule)
    assert sorted(camera for camera, _ in events) == ["door", "yard"]
    assert all(event == pytest.approx(expected, abs=1e-5) for _, event in events)


def test_mistakes_are_refused_before_anything_is_read(model, files, pipe_from):
    pipe = pipe_from("true")
    with pytest.raises(UserError, match="only once"):
        model.watch([pipe, pipe])
    with pytest.raises(UserError, match="not a live source"):
        model.watch([pipe, files[0]])
    with pytest.raises(UserError, match="'dor'"):
        model.watch({"door": pipe}, crop={"dor": LEFT})
    with pytest.raises(UserError, match="no class"):
        model.watch_events(pipe, labels=["z"])

"""`Predictor` on videos in memory and on lists, and the manual's HTTP service."""

import http.client
import io
import json
import threading

import numpy as np
import pytest
import torch

from slowvid.datasets import DecodeError, read_frames
from slowvid.inference import Predictor
from slowvid.utils.errors import UserError
from tests.datasets.videos import moving_frames, write_video
from tests.docs.pages import example
from tests.inference.support import small_checkpoint


@pytest.fixture(scope="module")
def model(checkpoint):
    return Predictor(checkpoint)


@pytest.mark.parametrize(("name", "fps"), [("a.mp4", 30), ("a.mkv", 10), ("a.ts", 50)])
def test_every_form_of_a_video_gives_the_results_of_its_file(tmp_path, model, name, fps):
    path = write_video(tmp_path / name, moving_frames(20), fps=fps)
    frames = read_frames(path, range(20))
    scores, windows = model.scores(path), list(model.timeline(path, 0.3))
    forms = [
        (lambda: path.read_bytes(), None),
        (lambda: io.BytesIO(path.read_bytes()), None),
        (lambda: frames.numpy(), fps),
        (lambda: frames.permute(0, 3, 1, 2), fps),
    ]
    for form, rate in forms:
        torch.testing.assert_close(model.scores(form(), fps=rate), scores)
        torch.testing.assert_close(list(model.timeline(form(), 0.3, fps=rate)), windows)


def test_a_list_gives_a_result_for_each_video(model, videos):
    mixed = [videos[0], videos[1].read_bytes(), read_frames(videos[2], range(30))]
    scores = torch.stack([model.scores(video) for video in videos])
    torch.testing.assert_close(model.scores(mixed), scores)
    torch.testing.assert_close(model.features(mixed)[1], model.features(videos[1]))
    assert model.classify(mixed) == [model.class_names[label] for label in scores.argmax(1)]
    assert model.classify(videos[0]) == model.classify(mixed)[0]
    found = [[event[:3] for event in events] for events in model.events(mixed)]
    assert found == [[event[:3] for event in model.events(video)] for video in videos]
    torch.testing.assert_close(model.scores(mixed[2][None]), scores[2:])
    slowed = torch.stack([*scores[:2], model.scores(mixed[2], fps=10)])
    torch.testing.assert_close(model.scores(mixed, fps=10), slowed)


def test_class_names_follow_the_thresholds_of_a_multi_label_model(tmp_path, videos):
    options = {"DATA.MULTI_LABEL": True, "MODEL.HEAD_ACT": "sigmoid"}
    small_checkpoint(tmp_path / "a.pyth", **options, **{"MODEL.LOSS_FUNC": "bce_logit"})
    model = Predictor(tmp_path / "a.pyth")
    scores = model.scores(videos[0])
    model.thresholds = tuple((scores + torch.tensor([1, -1, 1, -1, 1]) / 100).tolist())
    assert model.classify(videos[0]) == ["b", "d"]


@pytest.mark.parametrize(
    ("video", "fps", "message"),
    [
        (np.zeros((4, 8, 8, 3)), None, "must be uint8"),
        (torch.zeros((8, 8, 3), dtype=torch.uint8), None, "T x H x W x 3"),
        (np.zeros((0, 8, 8, 3), np.uint8), None, "T x H x W x 3"),
        (np.zeros((4, 8, 8, 3), np.uint8), 0, "above 0"),
        ("a.mp4", 30, "its own frame rate"),
        (io.StringIO("text"), None, 'mode "rb"'),
        ([io.StringIO("text")], 30, 'mode "rb"'),
        (["a.mp4"], 30, "its own frame rate"),
        ([np.zeros((8, 8, 3), np.uint8)] * 4, None, "numpy.stack"),
        ([], None, "empty"),
        ([[b""]], None, r"videos\[0\] must be one video"),
    ],
)
def test_what_is_no_video_is_refused(model, video, fps, message):
    with pytest.raises(UserError, match=message):
        model.scores(video, fps=fps)


def test_an_error_names_the_bad_video_of_a_list(model, videos):
    with pytest.raises(DecodeError, match=r"videos\[1\]: "):
        model.scores([videos[0], videos[0].read_bytes()[:500]])


def test_the_manuals_http_service(checkpoint, model, videos):
    code = example("inference.md", "serve.py").replace("runs/mine", str(checkpoint))
    exec(code, service := {"__name__": "serve"})

    def post(content):
        connection = http.client.HTTPConnection(*server.server_address, timeout=60)
        connection.request("POST", "/", content)
        with connection.getresponse() as response:
            return response.status, json.load(response)

    with service["HTTPServer"](("127.0.0.1", 0), service["Handler"]) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        refusal, answer = post(b"no video"), post(videos[0].read_bytes())
        server.shutdown()
    assert refusal[0] == 400 and "not a video" in refusal[1]["error"]
    expected = dict(zip(model.class_names, model.scores(videos[0]).tolist(), strict=True))
    assert answer == (200, {"scores": pytest.approx(expected)})

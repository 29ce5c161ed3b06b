import csv
import json
from collections import defaultdict

import numpy as np
import pytest
import torch
from PIL import Image

from slowvid.config import default_config, load_config
from slowvid.datasets import build_dataset, iter_frames
from slowvid.datasets.builtin.ava.annotations import read_boxes
from slowvid.datasets.builtin.frame_list import ListedVideo
from slowvid.datasets.decoder import open_video
from slowvid.datasets.tables.table import Problems
from slowvid.inference import Predictor, actions
from slowvid.inference.prediction.captions import Captions
from slowvid.runtime.person_detector import PersonDetector
from slowvid.utils.errors import UserError
from tests.datasets.videos import moving_frames, write_video
from tests.engine.runs import table
from tests.inference.support import QUIET, slowvid
from tests.models.pretrained.tiny_models import tiny_detector
from tests.support import ROOT, run_here

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detection")
    run_here(ROOT / "tests/tasks/tiny_detection.yaml", folder, *QUIET, "AVA.BGR", True)
    return folder


@pytest.mark.slow
def test_given_the_tests_boxes_it_gives_the_tests_scores(tmp_path, run, monkeypatch):
    cfg = load_config(run / "resolved_config.yaml")
    dataset, tested = build_dataset(cfg, "test"), defaultdict(lambda: defaultdict(list))
    with open(run / "detections_latest.csv") as file:
        for video, second, *box, _, score in csv.reader(file):
            tested[video, float(second)][tuple(map(float, box))].append(float(score))
    assert len(tested) > 5
    for (video, second), people in tested.items():
        frames = ListedVideo(dataset.frames, dataset.videos[video], 0)
        (folder := tmp_path / video).mkdir(exist_ok=True)
        for number, frame in enumerate(frames.read(range(frames.timing().num_frames))):
            Image.fromarray(frame.numpy()).save(folder / f"{number}.png")
        boxes = torch.tensor(list(people), dtype=torch.float64)
        monkeypatch.setattr(actions, "PersonDetector", lambda *_, boxes=boxes: lambda *_: boxes)
        found = next(it for it in Predictor(run).actions(folder, 0.5) if it.second == second)
        torch.testing.assert_close(found.scores, torch.tensor(list(people.values())))


@pytest.mark.slow
def test_people_become_avas_rows_json_lines_and_a_drawing(tmp_path, run, capsys):
    video = write_video(tmp_path / "a.mp4", moving_frames(65))
    words = ("predict", run, video, "--detector", tiny_detector(tmp_path / "one", ["person"]))
    everyone = ("--opts", "AVA.DETECTION_SCORE_THRESH", 0)
    slowvid(*words, "--out", tmp_path / "a.csv", "--draw", tmp_path / "b.mp4", *everyone)
    slowvid(*words, "--out", tmp_path / "a.json", *everyone)
    boxes = read_boxes(str(tmp_path / "a.csv"), problems := Problems(), 0)
    people = json.loads((tmp_path / "a.json").read_text())
    assert not problems and set(boxes.seconds) == {0, 1, 2}
    assert boxes.boxes[boxes.actions == 1].tolist() == [it["box"] for it in people]
    scores = [float(row["score"]) for row in table(tmp_path / "a.csv")]
    assert scores == [score for it in people for score in it["scores"]]
    assert len(list(iter_frames(tmp_path / "b.mp4"))) == 65
    capsys.readouterr()
    slowvid(*words, "--stride", 2, "--opts", "AVA.DETECTION_SCORE_THRESH", 1)
    assert capsys.readouterr().out == f"{video}  0.00 s  nobody\n{video}  2.00 s  nobody\n"
    with pytest.raises(SystemExit, match="--events does not apply"):
        slowvid(*words, "--events")
    with pytest.raises(SystemExit, match="`slowvid predict` takes it"):
        slowvid("extract", run, video, "--out", tmp_path / "features")


@pytest.mark.slow
def test_the_boxes_are_those_of_transformers_pipeline(tmp_path):
    import transformers

    folder, [frame] = tiny_detector(tmp_path), moving_frames(1, 240, 320)
    theirs = transformers.pipeline("object-detection", folder)(Image.fromarray(frame), threshold=0)
    people = [list(it["box"].values()) for it in theirs if it["label"] == "Person"]
    assert 0 < len(people) < len(theirs)
    config = json.loads((tmp_path / "config.json").read_text())
    config["auto_map"] = dict.fromkeys(["AutoConfig", "AutoModelForObjectDetection"], "own.Own")
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text("raise SystemExit('The code of the model was run.')")
    cfg = default_config()
    cfg.defrost()
    cfg.AVA.DETECTION_SCORE_THRESH = 0
    ours = PersonDetector(folder, cfg, CPU)(frame, "a.mp4").numpy() * [320, 240, 320, 240]
    distances = np.abs(ours[:, None] - np.clip(people, 0, [320, 240, 320, 240])).max(2)
    assert len(ours) == len(people) and distances.min(0).max() < 1.1
    with pytest.raises(UserError, match="no class `person`"):
        PersonDetector(tiny_detector(tmp_path / "pets", ("dog", "cat")), cfg, CPU)


def test_a_frame_shows_the_boxes_of_the_nearest_key_frame(tmp_path):
    video = write_video(tmp_path / "a.mp4", np.zeros((10, 200, 400, 3), np.uint8), fps=10)
    captions = Captions()
    captions.add(0, [["walk"]], [(0.5, 0.25, 0.75, 0.9)])
    captions.add(1, [], [])
    captions.write(open_video(video), str(tmp_path / "b.mp4"), 30, lambda: None)
    lit = torch.stack(list(iter_frames(tmp_path / "b.mp4"))).amax(3) > 80
    assert lit.flatten(1).any(1).tolist() == [True] * 5 + [False] * 5
    places = lit[0].nonzero()
    assert [*places.amin(0).tolist(), *places.amax(0).tolist()] == [50, 200, 180, 300]

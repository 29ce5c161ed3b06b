"""Zero-shot tests, `predict` by a model's name alone, and `search`."""

import json

import numpy as np
import pytest
import torch

from slowvid.inference import Predictor
from slowvid.utils.errors import UserError
from tests.engine.runs import table
from tests.inference.support import slowvid
from tests.models.pretrained.support import ZERO_SHOT, assert_same_scores, run, scores_of
from tests.support import records


def test_a_zero_shot_test_and_the_commands_after_it(tiny, data, tmp_path, capsys):
    backbone, folder = tiny("xclip").folder, tmp_path / "run"
    keys = ["MODEL.PROMPT_TEMPLATE", "in a {}", "MODEL.PROMPTS", [["lightRoom", "night"]]]
    scores = scores_of(run(ZERO_SHOT, folder, backbone, data, *keys))
    assert records(folder, "test_final")[0]["num_videos"] == 6
    videos = [data / name for name in scores]
    classes = ["--classes", "in a dark room", "night"]
    slowvid("predict", backbone, *videos, *classes, "--out", tmp_path / "scores.csv")
    rows = [
        [float(row["score_0"]), float(row["score_1"])] for row in table(tmp_path / "scores.csv")
    ]
    assert_same_scores(dict(zip(scores, rows, strict=True)), scores)
    np.testing.assert_allclose(Predictor(folder).scores(videos[0]), rows[0], atol=1e-5)
    slowvid("report", folder)
    assert "image/jpeg" in (folder / "report.html").read_text()
    slowvid("export", folder, "--out", tmp_path / "model.pt2")
    assert "N x 2" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "words", "message"),
    [
        ("dinov2", [], "has no classes of its own"),
        ("dinov2", ["--classes", "a", "b"], "has no text encoder"),
        ("xclip", ["--classes", "a"], "two or more classes"),
        ("xclip", ["--classes", "a", "b " * 99], "77 tokens at most"),
        ("vivit", ["--opts", "MODEL.CLASS_NAMES", "[a,b,c]"], "has the classes walk, run, sit"),
    ],
)
def test_predict_says_what_a_model_cannot_do(tiny, video, name, words, message):
    with pytest.raises(SystemExit, match=message):
        slowvid("predict", tiny(name).folder, video, *words)


def test_classes_that_are_numbers_are_no_prompts(tiny, data, tmp_path):
    (tmp_path / "test.csv").write_text(f"{data}/dark_room/00.mp4 0\n{data}/lightRoom/01.mp4 1\n")
    default_fractions = ("DATA.VAL_FRACTION", 0.1, "DATA.TEST_FRACTION", 0.1)
    with pytest.raises(UserError, match=r"DATA\.CLASS_FILE"):
        run(ZERO_SHOT, tmp_path / "run", tiny("xclip").folder, tmp_path, *default_fractions)


def test_search(tiny, data, tmp_path, capsys):
    import transformers

    theirs, folder, videos = tiny("xclip"), tmp_path / "features", data / "dark_room"
    slowvid("extract", theirs.folder, videos, "--out", folder, "--workers", 1, "--clips", 2)
    rows, matrix = table(folder / "features.csv"), torch.tensor(np.load(folder / "features.npy"))

    def found(*words):
        capsys.readouterr()
        slowvid("search", folder, *words)
        return [line.split()[:2] for line in capsys.readouterr().out.splitlines()]

    tokens = transformers.AutoTokenizer.from_pretrained(theirs.folder)("a cat", return_tensors="pt")
    cosines = torch.cosine_similarity(
        matrix, theirs.model.get_text_features(**tokens).pooler_output
    )
    best = [[f"{cosines[n]:.3f}", rows[n]["video"]] for n in cosines.argsort(descending=True)]
    assert found("a cat", "--top", 4) == best[:4]
    assert found(videos / "06.mp4")[0] == ["1.000", str(videos / "06.mp4")]
    for words, message in [
        (["typo.mp4"], r"typo\.mp4"),
        ([videos / "06.mp4", "--opts", "TEST.NUM_ENSEMBLE_VIEWS", 1], "gives other features"),
    ]:
        with pytest.raises(SystemExit, match=message):
            found(*words)

    # The folder is data.
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n")
    model = json.loads((folder / "model.json").read_text())
    model["overrides"] += ["PROJECTS", [str(tmp_path / "own.py")]]
    (folder / "model.json").write_text(json.dumps({**model, "backbone": None}))
    assert found(videos / "06.mp4") and not (tmp_path / "ran").exists()
    with pytest.raises(SystemExit, match="cannot be compared with text"):
        found("a cat")

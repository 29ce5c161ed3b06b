"""`predict` writes files for Label Studio and ELAN, which read back as the same labels."""

import itertools
import json
from xml.etree import ElementTree

import numpy as np
import pympi
import pytest
import torch

from slowvid.datasets.catalog import load_catalog
from slowvid.datasets.catalog.label_files import refuse_label_files
from tests.engine.runs import table
from tests.inference.support import slowvid, small_checkpoint
from tests.support import make_config


def read_back(path, *overrides):
    """Return the path, span and class of each sample that a test reads from `path`."""
    names = ("MODEL.CLASS_NAMES", "[a, b, c, d, e]", "TRAIN.ENABLE", False)
    catalog = load_catalog(make_config("DATA.TEST_LIST", path, *names, *overrides), "test")
    return sorted(
        (catalog.path(index), catalog.span(index), catalog.class_names[catalog.label(index)])
        for index in range(len(catalog))
    )


def accept_all(path):
    """Turn each task's prediction into its annotation, as submitting it unchanged does."""
    tasks = json.loads(path.read_text())
    path.write_text(json.dumps([task | {"annotations": task["predictions"]} for task in tasks]))
    return tasks


def test_whole_videos_for_label_studio_come_least_sure_first(checkpoint, videos, tmp_path):
    slowvid("predict", checkpoint, *videos, "--out", tmp_path / "scores.csv")
    out = tmp_path / "tasks.json"
    slowvid("predict", checkpoint, *videos, "--out", out, "--format", "label-studio")
    rows = table(tmp_path / "scores.csv")
    # Until someone has submitted them, the tasks are no labels that class folders would overrule.
    refuse_label_files(str(tmp_path), list(map(str, videos)), skip="")

    def lead(row):
        *_, second, best = sorted(float(row[f"score_{label}"]) for label in range(5))
        return best - second

    urls = [task["data"]["video"] for task in accept_all(out)]
    assert urls == [f"/data/local-files/?d={row['video'][1:]}" for row in sorted(rows, key=lead)]
    assert read_back(out) == sorted((row["video"], None, row["prediction_name"]) for row in rows)
    config = ElementTree.parse(tmp_path / "tasks.xml")
    assert [choice.get("value") for choice in config.iter("Choice")] == list("abcde")


def test_spans_survive_both_tools(checkpoint, videos, tmp_path):
    windows = ("predict", checkpoint, *videos, "--window", 0.3, "--stride", 0.2, "--clips", 1)
    slowvid(*windows, "--out", tmp_path / "windows.csv")
    slowvid(*windows, "--out", tmp_path / "tasks.json", "--format", "label-studio")
    slowvid(*windows, "--out", tmp_path / "elan", "--format", "elan")
    fps = accept_all(tmp_path / "tasks.json")[0]["data"]["timeline_fps"]
    expected = sorted(
        (row["video"], (float(row["start"]), float(row["end"])), row["prediction_name"])
        for row in table(tmp_path / "windows.csv")
    )
    assert read_back(tmp_path / "elan") == expected
    # The rate that a run needs for its other lists does not apply to these tasks.
    corrected = read_back(tmp_path / "tasks.json", "DATA.ANNOTATION_FPS", fps + 1)
    for found, wanted in zip(corrected, expected, strict=True):
        assert found[::2] == wanted[::2]
        np.testing.assert_allclose(found[1], wanted[1], atol=0.51 / fps)

    elan = pympi.Eaf(tmp_path / "elan/deep/c.eaf")
    assert elan.media_descriptors[0]["RELATIVE_MEDIA_URL"] == "../../videos/deep/c.mp4"
    assert len(elan.get_cv_entries("label")) == 5
    tiers = [sorted(elan.get_annotation_data_for_tier(name)) for name in elan.get_tier_names()]
    assert all(one[1] <= other[0] for tier in tiers for one, other in itertools.pairwise(tier))
    assert sorted(
        (start / 1000, end / 1000, label) for tier in tiers for start, end, label in tier
    ) == [(*span, label) for path, span, label in expected if path.endswith("c.mp4")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "options"),
    [
        (
            ["Verb=cut", "Verb=put", "noun=egg", "noun=pan"],
            {"DATA.LABEL_COLUMNS": ["Verb", "noun"]},
        ),
        (["speed", "size"], {"TASK_NAME": "regression", "DATA.TARGET_COLUMNS": ["speed", "size"]}),
        (["a, b", "<c>", "d", "e"], {"DATA.MULTI_LABEL": True, "MODEL.HEAD_ACT": "sigmoid"}),
    ],
)
def test_heads_numbers_and_several_labels(videos, tmp_path, names, options):
    options = options | {"MODEL.NUM_CLASSES": len(names)}
    small_checkpoint(tmp_path / "model.pyth", class_names=names, **options)
    if "TASK_NAME" in options:
        content = torch.load(tmp_path / "model.pyth")
        scale = {"head.target_mean": torch.full([2], 1.25), "head.target_std": torch.ones(2)}
        content["model_state"] |= scale
        torch.save(content, tmp_path / "model.pyth")
    predict = ("predict", tmp_path / "model.pyth", videos[0], "--clips", 1, "--out")
    slowvid(*predict, tmp_path / "scores.json")
    slowvid(*predict, tmp_path / "a.eaf")
    slowvid(*predict, tmp_path / "tasks.json", "--format", "label-studio")
    accept_all(tmp_path / "tasks.json")
    scores = np.array(json.loads((tmp_path / "scores.json").read_text())[0]["scores"])
    expected = scores if "TASK_NAME" in options else scores >= 0.5
    overrides = [*itertools.chain(*options.items()), "MODEL.CLASS_NAMES", names]
    for name in ("a.eaf", "tasks.json"):
        cfg = make_config("DATA.TEST_LIST", tmp_path / name, "TRAIN.ENABLE", False, *overrides)
        np.testing.assert_allclose(load_catalog(cfg, "test").targets, [expected], rtol=1e-6)


def test_what_the_tools_cannot_take_is_refused(checkpoint, videos, tmp_path):
    with pytest.raises(SystemExit, match="An ELAN file is for one video"):
        slowvid("predict", checkpoint, *videos, "--out", tmp_path / "a.eaf")
    for words in (["--format", "elan"], ["--format", "label-studio", "--out", "a.xml"]):
        with pytest.raises(SystemExit):
            slowvid("predict", checkpoint, *videos, *words)

"""The frozen recipe: its cache, its choice of head, and the commands that follow it."""

import os
import shutil
import signal

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from slowvid.checkpoint import read_checkpoint
from slowvid.config import load_config
from slowvid.datasets import SampleKey
from slowvid.inference import Predictor
from slowvid.models.spec import with_model_input
from slowvid.tasks import Probe
from slowvid.tasks.probe.cache import FeatureCache
from slowvid.tasks.probe.candidates import CandidateHeads
from slowvid.utils.errors import UserError
from slowvid.utils.signals import Stopped
from tests.datasets.videos import moving_frames, write_video
from tests.engine.runs import TINY, assert_same_state
from tests.inference.support import slowvid
from tests.models.pretrained.support import FROZEN, assert_same_scores, options, run, scores_of
from tests.support import ROOT, Ranks, records, run_here


@pytest.fixture(scope="module")
def probed(tiny, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("probed")
    return run(FROZEN, folder, tiny("xclip").folder, data, "MODEL.HEAD", "attentive")


@pytest.fixture
def written(monkeypatch):
    """The items whose features are computed."""
    indices, write = [], FeatureCache.write

    def note_and_write(cache, index, arrays):
        if "features" in arrays:  # The motion has cache files of its own.
            indices.append(index)
        write(cache, index, arrays)

    monkeypatch.setattr(FeatureCache, "write", note_and_write)
    return indices


def test_a_checkpoint_holds_the_head_and_names_the_backbone(probed, tiny):
    content = read_checkpoint(str(probed / "checkpoints/checkpoint_epoch_00003.pyth"))
    assert all(name.startswith("head.") for name in content["model_state"])
    assert tiny("xclip").folder in content["cfg"]
    assert records(probed, "test_final")[0]["auc"] == 1


def test_cached_and_uncached_scores_agree_with_predict(probed, tiny, data, tmp_path):
    weights, cached = str(probed / "checkpoints/checkpoint_epoch_00003.pyth"), scores_of(probed)
    keys = ["TRAIN.ENABLE", False, "TEST.CHECKPOINT_FILE_PATH", weights, "MODEL.HEAD", "attentive"]
    run(FROZEN, tmp_path, tiny("xclip").folder, data, *keys, "TASK_NAME", "classification")
    assert_same_scores(scores_of(tmp_path), cached)
    predictor = Predictor(probed)
    assert_same_scores({it: predictor.scores(data / it).tolist() for it in cached}, cached)
    assert len(list(predictor.timeline(data / next(iter(cached))))) == 1


@pytest.mark.slow
@pytest.mark.parametrize("shares_the_cache", [True, False])
def test_two_ranks_fill_the_cache_and_agree_with_one(
    probed, tiny, data, tmp_path, shares_the_cache
):
    keys = ["SOLVER.MAX_EPOCH", 3, "MODEL.HEAD", "attentive", "TRAIN.BATCH_SIZE", 16]
    keys = options(FROZEN, tiny("xclip").folder, data, *keys)
    caches = [tmp_path / "a", tmp_path / ("a" if shares_the_cache else "b")]
    own = {shard: ("PROBE.CACHE_DIR", cache) for shard, cache in enumerate(caches)}
    Ranks(FROZEN, tmp_path / "run", *keys, count=2, shards=2, per_shard=own).succeed()
    assert [len(list(cache.rglob("*.npz"))) for cache in caches] == [60, 60]  # With the motion.
    assert_same_scores(scores_of(tmp_path / "run"), scores_of(probed))


def test_the_cache_is_shared_until_something_changes(tiny, data, tmp_path, written):
    data, backbone = shutil.copytree(data, tmp_path / "data"), tiny("dinov2").folder
    folders = (tmp_path / str(number) for number in range(9))

    def computed(*overrides, backbone=backbone):
        written.clear()
        run(FROZEN, next(folders), backbone, data, "SOLVER.MAX_EPOCH", 1, *overrides)
        return len(written)

    assert computed() == 30
    assert computed("MODEL.HEAD", "attentive", "DATA.SPLIT_SEED", 5) == 0
    assert computed(backbone=shutil.copytree(backbone, tmp_path / "moved")) == 0
    changed = data / "dark_room/00.mp4"
    times = changed.stat().st_atime_ns, changed.stat().st_mtime_ns
    os.utime(write_video(changed, moving_frames(8, seed=99)), ns=times)
    assert computed() == 1
    assert computed("DATA.NUM_FRAMES", 2) == 30
    assert computed("DATA.MEAN", [0.1, 0.1, 0.1]) == 30
    assert computed(backbone=tiny("clip").folder) == 30


def test_a_stopped_extraction_goes_on(probed, tiny, data, tmp_path, written, monkeypatch):
    write = FeatureCache.write

    def write_and_signal(*arguments):
        write(*arguments)
        if len(written) == 6:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(FeatureCache, "write", write_and_signal)
    data = shutil.copytree(data, tmp_path / "data")
    arguments = FROZEN, tmp_path / "run", tiny("xclip").folder, data, "MODEL.HEAD", "attentive"
    with pytest.raises(Stopped):
        run(*arguments)
    assert 6 <= len(written) <= 8  # It ends its batch.
    run(*arguments)
    assert len(written) == 30
    assert_same_scores(scores_of(tmp_path / "run"), scores_of(probed))


def test_a_linear_head_is_a_logistic_regression(tiny, data, tmp_path):
    keys = ["PROBE.LR_FACTORS", [30], "PROBE.DECAY_FACTORS", [100], "SOLVER.MAX_EPOCH", 150]
    keys += ["TRAIN.BATCH_SIZE", 18, "TRAIN.EVAL_PERIOD", 150, "TRAIN.CHECKPOINT_PERIOD", 150]
    run(FROZEN, tmp_path, tiny("dinov2").folder, data, *keys, "INPUTS.EXTRA", [])
    keys = ["OUTPUT_DIR", str(tmp_path), "INPUTS.EXTRA", []]
    cfg = load_config(FROZEN, options(FROZEN, tiny("dinov2").folder, data, *keys))

    def rows(split):
        dataset = Probe.build_dataset(with_model_input(cfg), split)
        samples = [dataset[SampleKey(index)] for index in range(len(dataset))]
        return np.stack([it["features"][0, 0] for it in samples]), [it["label"] for it in samples]

    features, labels = rows("train")
    scaler = StandardScaler().fit(features)
    # Two opposite rows at a decay of 1 are one row at a decay of 1/2.
    regression = LogisticRegression(C=2 / len(labels), tol=1e-8)
    regression.fit(scaler.transform(features), labels)
    expected = regression.predict_proba(scaler.transform(rows("test")[0]))
    np.testing.assert_allclose(list(scores_of(tmp_path).values()), expected, atol=0.005)


def test_the_head_that_validates_best_is_kept(tiny, data, tmp_path):
    def loss(name, factors):
        keys = ["PROBE.LR_FACTORS", factors, "PROBE.DECAY_FACTORS", [1]]
        run(FROZEN, tmp_path / name, tiny("dinov2").folder, data, *keys)
        return records(tmp_path / name, "val_epoch")[-1]["loss"]

    assert loss("all", [0, 10, 0.1]) == pytest.approx(loss("best", [10]), rel=1e-5)
    assert loss("best", [10]) < 0.9 * loss("worst", [0])


def test_the_chosen_head_is_restored_with_the_weights():
    saved, resumed = (CandidateHeads(torch.nn.Linear(2, 2), [(1, 1)] * 3) for _ in range(2))
    saved.choose(2)
    resumed.load_state_dict(saved.state_dict())
    assert resumed.chosen_index == resumed.chosen == 2


def test_a_longer_run_resumes_with_the_same_backbone_alone(tiny, data, tmp_path):
    backbone, constant = tiny("dinov2").folder, ("SOLVER.LR_POLICY", "constant")
    run(FROZEN, tmp_path / "whole", backbone, data, *constant)
    run(FROZEN, tmp_path / "parts", backbone, data, *constant, "SOLVER.MAX_EPOCH", 1)
    with pytest.raises(UserError, match=r"MODEL\.BACKBONE_REVISION was"):
        run(FROZEN, tmp_path / "parts", tiny("clip").folder, data, *constant)
    run(FROZEN, tmp_path / "parts", shutil.copytree(backbone, tmp_path / "moved"), data, *constant)
    assert_same_state(tmp_path / "parts", tmp_path / "whole")


def test_an_unreadable_video_is_named_and_passed_over(tiny, data, tmp_path, caplog):
    data = shutil.copytree(data, tmp_path / "data")
    names = sorted(f"{it.relative_to(data)} {it.parent.name}\n" for it in data.glob("*/*"))
    for number, split in enumerate(("train", "val", "test")):
        (data / f"{split}.csv").write_text("".join(names[number::3]))
        (data / names[number].split()[0]).write_text(f"no video {number}")
    default_fractions = ("DATA.VAL_FRACTION", 0.1, "DATA.TEST_FRACTION", 0.1)
    with pytest.raises(UserError, match=r"lack 1 unreadable test videos: dark_room/04\.mp4"):
        run(FROZEN, tmp_path / "run", tiny("dinov2").folder, data, *default_fractions)
    assert records(tmp_path / "run", "val_epoch")[-1]["num_skipped"] == 1
    assert "takes the place of dark_room/00.mp4" in (tmp_path / "run/stdout.log").read_text()


@pytest.mark.parametrize(
    "overrides",
    [["DATA.RANDOM_FLIP", True], ["MIXUP.ENABLE", True], ["SOLVER.FREEZE", [["head", 5]]]],
    ids=lambda it: it[0],
)
def test_keys_that_a_probe_would_drop_are_refused(tiny, data, tmp_path, overrides):
    with pytest.raises(UserError, match=overrides[0]):
        run(FROZEN, tmp_path, tiny("dinov2").folder, data, *overrides)


def test_several_labels(tiny, tmp_path):
    keys = ["TRAIN.DATASET", load_config(ROOT / "configs/demo/multilabel.yaml").TRAIN.DATASET]
    keys += ["DATA.MULTI_LABEL", True, "MODEL.HEAD_ACT", "sigmoid", "MODEL.LOSS_FUNC", "bce_logit"]
    keys += ["MOVING_STRIPES.NUM_TRAIN", 24, "MOVING_STRIPES.NUM_TEST", 6, "SOLVER.MAX_EPOCH", 9]
    keys += ["PROBE.LR_FACTORS", [30], "PROBE.DECAY_FACTORS", [0]]
    keys += ["PROBE.CACHE_DIR", str(tmp_path / "cache")]
    run_here(FROZEN, tmp_path, "MODEL.BACKBONE", tiny("dinov2").folder, *keys)
    losses = [record["loss"] for record in records(tmp_path, "train_epoch")]
    assert losses[-1] < 0.95 * losses[0]
    name, scores = next(iter(scores_of(tmp_path).items()))
    [frames] = (it for it in tmp_path.rglob(name) if it.is_dir())
    np.testing.assert_allclose(Predictor(tmp_path).scores(frames), scores, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("config", [TINY, ROOT / "tests/tasks/contrastive/tiny_moco.yaml"])
def test_a_run_of_our_own_is_a_backbone(config, data, video, tmp_path):
    own = tmp_path / "own"
    run_here(config, own, "SOLVER.MAX_EPOCH", 1, "TEST.ENABLE", False)
    run(FROZEN, tmp_path / "probe", own, data, "MODEL.HEAD", "attentive")
    cfg = load_config(own / "resolved_config.yaml")
    centre = ["TEST.NUM_ENSEMBLE_VIEWS", 1, "TEST.NUM_SPATIAL_CROPS", 1]
    centre += ["DATA.USE_OFFSET_SAMPLING", True, "DATA.TEST_CROP_SIZE", cfg.DATA.TRAIN_CROP_SIZE]
    expected = Predictor(own, overrides=[*centre, "DATA.WHOLE_PICTURE", True]).features(video)
    torch.testing.assert_close(Predictor(tmp_path / "probe").features(video), expected)

    # What the backbone was trained on is not scored as unseen.
    seen = shutil.copytree(data, tmp_path / "seen")
    for number, path in enumerate(sorted(own.glob("*/train/**/*.mp4"))[:30]):
        shutil.copy(path, sorted(seen.glob("*/*"))[number])
    with pytest.raises(UserError, match="starting weights were trained on"):
        run(FROZEN, tmp_path / "leak", own, seen)


@pytest.mark.parametrize("name", ["model.pt2", pytest.param("model.onnx", marks=pytest.mark.slow)])
def test_export(probed, tmp_path, capsys, name):
    slowvid("export", probed, "--out", tmp_path / name)
    assert "N x 4 x 32 x 32 x 3" in capsys.readouterr().out


def test_a_report_shows_the_mistakes(tiny, data, tmp_path):
    untrained = ["PROBE.LR_FACTORS", [0], "DATA.TEST_FRACTION", 0.5, "RNG_SEED", 2]
    run(FROZEN, tmp_path, tiny("xclip").folder, data, *untrained)
    slowvid("report", tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert records(tmp_path, "test_final")[0]["top1_err"] > 0 and "image/jpeg" in page
    assert tiny("xclip").folder not in page

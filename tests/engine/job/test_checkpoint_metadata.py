"""Every command feeds and names as the weights were trained."""

import functools
import http.server
import threading
from pathlib import Path

import pytest
import torch
import torchvision
import yaml

from slowvid.checkpoint.weights import Weights
from slowvid.config import load_config
from slowvid.inference import Predictor
from slowvid.models import pathway_alpha
from slowvid.utils.errors import UserError, without_secrets
from tests.engine.job.support import CONFIG, TEST_ONLY, assert_same_scores, run, scores, slowvid
from tests.engine.runs import newest, table

LAST = "first/checkpoints/checkpoint_epoch_00002.pyth"
# None of them changes the shape of a weight.
UNUSUAL = ("DATA.MEAN", "[0.1,0.2,0.3]", "DATA.NUM_FRAMES", 4, "MODEL.HEAD_ACT", "none")
OWN_MODEL = """
from torch import nn
from slowvid.models import MODEL_REGISTRY, VideoModel, build_head

CONFIG_DEFAULTS = {"GAIN_NET": {"GAIN": 1.0, "NOTE": ""}, "LATE": {"SHIFT": 0.0}}

@MODEL_REGISTRY.register()
class GainNet(VideoModel):
    def __init__(self, cfg):
        super().__init__()
        self.gain, self.late = cfg.GAIN_NET.GAIN, cfg.LATE
        self.body, self.head = nn.Conv3d(3, 4, 1), build_head(cfg, 4)

    def feature_maps(self, pathways):
        [clips] = pathways
        assert clips.shape[2] == 2
        return [self.body(self.gain * clips + self.late.SHIFT)]
"""


def resolved(folder, name="resolved_config.yaml"):
    return yaml.safe_load(Path(folder, name).read_text())


def test_the_config_at_hand_does_not_change_how_weights_are_fed():
    run("out", *UNUSUAL)
    expected = scores("out")
    run("out", *TEST_ONLY)
    assert_same_scores(scores("out"), expected)
    videos = [f"videos/{name}" for name in expected]
    slowvid("predict", "out", *videos, "--cfg", "c.yaml", "--out", "p.csv")
    assert_same_scores(scores("p.csv"), expected)


def test_an_override_does_and_so_does_the_config_that_its_test_saved():
    before = scores("first")
    run("first", *TEST_ONLY, "DATA.MEAN", "[0.1,0.2,0.3]")
    assert scores("first") != before
    videos = [f"videos/{name}" for name in before]
    saved = "first/resolved_test_config.yaml"
    slowvid("predict", "first", *videos, "--cfg", saved, "--out", "p.csv")
    assert_same_scores(scores("p.csv"), scores("first"))


def test_a_runs_saved_config_imports_nothing():
    Path("planted.py").write_text("open('ran', 'w')")
    saved = Path("first/resolved_config.yaml")
    saved.write_text(saved.read_text().replace("PROJECTS: []", "PROJECTS: [planted.py]"))
    assert Predictor("first", cfg=saved).class_names == ["blue", "red"]
    assert "planted" in saved.read_text() and not Path("ran").exists()


def test_a_file_chooses_the_tests_views():
    Path("views.yaml").write_text("_BASE_: c.yaml\nTEST: {NUM_SPATIAL_CROPS: 3}\n")
    run("first", *TEST_ONLY, config="views.yaml")
    assert resolved("first", "resolved_test_config.yaml")["TEST"]["NUM_SPATIAL_CROPS"] == 3


@pytest.fixture(scope="module")
def own_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("code") / "gain_net.py"
    path.write_text(OWN_MODEL)
    return "PROJECTS", f"[{path}]", "MODEL.MODEL_NAME", "GainNet"


def test_a_users_own_keys_are_facts_if_its_model_reads_them(own_model):
    own = ("GAIN_NET.GAIN", 3, "LATE.SHIFT", 1)
    run("out", *own_model, *own)
    assert newest("out")["own_keys"] == ["GAIN_NET.GAIN", "LATE.SHIFT"]
    expected = scores("out")
    run("out", *own_model, *TEST_ONLY)
    assert_same_scores(scores("out"), expected)
    longer = ("SOLVER.MAX_EPOCH", 3)
    with pytest.raises(SystemExit, match=r"GAIN_NET.GAIN was 3.0 and is 1.0"):
        run("out", *own_model, *own[2:], *longer)
    run("other", *own_model, *own[2:])
    with pytest.raises(SystemExit, match=r"GAIN_NET.GAIN was 3.0"):
        slowvid("average", "out", "other", "--out", "soup.pyth")
    run("out", *own_model, *own, *longer, "GAIN_NET.NOTE", "free")
    assert newest("out")["epoch"] == 2


@pytest.mark.parametrize(
    ("text", "alpha"),
    [
        ("MODEL: {MODEL_NAME: Mine}", None),
        ("_BASE_: configs/demo/binary.yaml\nMODEL: {MODEL_NAME: Mine}", None),
        ("_BASE_: configs/demo/binary.yaml\nMODEL: {ARCH: slowfast, MODEL_NAME: Mine}", 4),
    ],
)
def test_a_users_model_gets_all_frames_unless_it_asks_for_two_pathways(text, alpha):
    Path("mine.yaml").write_text(text)
    assert pathway_alpha(load_config("mine.yaml")) == alpha


def test_classes_given_later_are_matched_by_name():
    before = scores("first")
    run("first", *TEST_ONLY, "MODEL.CLASS_NAMES", "[red,blue]")
    assert_same_scores(scores("first"), {name: row[::-1] for name, row in before.items()})
    assert all(
        it["video"].startswith(it["label_name"]) for it in table("first/test_predictions.csv")
    )

    Path("names.txt").write_text("red\nblue\n")
    name, row = next(iter(before.items()))
    model = Predictor("first", overrides=["DATA.CLASS_FILE", "names.txt"])
    found = dict(zip(model.class_names, model.scores(f"videos/{name}").tolist(), strict=True))
    assert found == pytest.approx({"blue": row[0], "red": row[1]}, abs=1e-5)
    with pytest.raises(UserError, match="has the classes blue, red, not cat, dog"):
        Predictor("first", overrides=["MODEL.CLASS_NAMES", ["cat", "dog"]])


def test_fine_tuning_keeps_a_classifiers_rows_only_under_their_names():
    def head_after(folder, *overrides):
        frozen = ("SOLVER.FREEZE", "[[head, -1]]", "SOLVER.MAX_EPOCH", 1)
        run(folder, "TRAIN.CHECKPOINT_FILE_PATH", LAST, *frozen, *overrides)
        return newest(folder)["model_state"]["head.projection.bias"]

    bias = newest("first")["model_state"]["head.projection.bias"]
    assert bias.any() and torch.equal(
        head_after("a", "MODEL.CLASS_NAMES", "[red,blue]"), bias.flip(0)
    )
    Path("videos/red").rename("videos/crimson")
    assert not head_after("b", "DATA.ALLOW_OVERLAP", True).any()


def test_fine_tuning_takes_the_colours_of_its_weights_and_resumes_with_them():
    run("source", *UNUSUAL[:2])
    start = ("TRAIN.CHECKPOINT_FILE_PATH", "source/checkpoints/checkpoint_epoch_00002.pyth")
    run("tuned", *start, "SOLVER.MAX_EPOCH", 1)
    Path(start[1]).unlink()
    run("tuned", *start)
    assert resolved("tuned")["DATA"]["MEAN"] == [0.1, 0.2, 0.3]


@pytest.mark.parametrize("prefix", ["", "model.", "module.backbone."])
def test_published_weights_bring_their_mean_unless_one_is_set(prefix):
    with torch.device("meta"):
        state = torchvision.models.video.r3d_18().state_dict()
    facts = Weights.of("w.pt", {"state_dict": {prefix + k: v for k, v in state.items()}}).metadata
    published = torchvision.models.video.R3D_18_Weights.DEFAULT.transforms()
    Path("set.yaml").write_text(f"{CONFIG}DATA.MEAN: [0.45]\n")
    for configure in (facts.for_training, facts.for_scoring):
        data = configure(load_config("c.yaml")).DATA
        assert (list(published.mean), list(published.std)) == (data.MEAN, data.STD)
        assert configure(load_config("set.yaml")).DATA.MEAN == [0.45]


@pytest.mark.parametrize("key", ["DATA.MEAN", "DATA.STD"])
def test_the_scale_of_255_is_refused(key):
    with pytest.raises(UserError, match=f"{key} .*Divide it by 255"):
        load_config("c.yaml", [key, [123.7, 116.3, 103.5]])


def test_a_signed_url_leaves_its_token_nowhere(monkeypatch, capsys):
    monkeypatch.setenv("TORCH_HOME", "cache")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=Path.cwd())
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{LAST}?token=SECRET"
        try:
            run("out", "TRAIN.CHECKPOINT_FILE_PATH", url, "TENSORBOARD.ENABLE", True)
            run("out", "TRAIN.CHECKPOINT_FILE_PATH", f"{url}_AGAIN", "SOLVER.MAX_EPOCH", 3)
            run("out/test", *TEST_ONLY, "TEST.CHECKPOINT_FILE_PATH", url)
        finally:
            server.shutdown()
    slowvid("average", "out", "out", "--out", "out/soup.pyth")
    slowvid("report", "out", "first", "--mistakes", 0)
    files = [path for path in Path("out").rglob("*") if path.is_file()]
    assert len(files) > 8 and not [path for path in files if b"SECRET" in path.read_bytes()]
    assert "SECRET" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("From https://me:pw@host/a.pt?sig=a,b&c=d.", "From https://host/a.pt?REDACTED."),
        ("s3://b/pass=1/who_won?_2.mp4", "s3://b/pass=1/who_won?_2.mp4"),
        ("rtmp://me:pw@host/user=a&password=b: lost", "rtmp://host/user=a&password=REDACTED: lost"),
        ('{"a": "s3://b/c?t=1", "d": 2}', '{"a": "s3://b/c?REDACTED", "d": 2}'),
        ("hf://owner/name@v2 or what?.mp4", "hf://owner/name@v2 or what?.mp4"),
    ],
)
def test_only_the_secrets_of_urls_are_dropped(text, expected):
    assert without_secrets(text) == without_secrets(expected) == expected

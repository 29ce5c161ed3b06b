"""A checkpoint is not used with other `PROJECTS` code than the code that trained it."""

import importlib
import sys
from pathlib import Path

import pytest
import torch

from slowvid.checkpoint import read_checkpoint
from slowvid.inference import Predictor
from slowvid.models import MODEL_REGISTRY
from slowvid.utils.errors import UserError
from tests.engine.pixel_runs import run, write_list
from tests.inference.support import slowvid

NET = """\
from torch import nn
from slowvid.models import MODEL_REGISTRY

@MODEL_REGISTRY.register()
class EditedNet(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.layers = nn.Sequential(nn.Tanh(), nn.Linear(3, cfg.MODEL.NUM_CLASSES))

    def forward(self, pathways):
        logits = self.layers(pathways[0].mean((2, 3, 4)))
        return logits if self.training else logits.softmax(1)
"""
EDITED = NET.replace("Tanh", "Sigmoid")
LAST = "run/checkpoints/checkpoint_epoch_00001.pyth"
ALLOW = ("TRAIN.ALLOW_CHANGED_CODE", True)


@pytest.fixture
def projects(tmp_path, monkeypatch):
    """Write modules, forget the earlier ones as a new process does, and return the override."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def projects(**sources):
        for name in [name for name in sys.modules if name.startswith("my_")]:
            del sys.modules[name]
        MODEL_REGISTRY._obj_map.pop("EditedNet", None)
        for name, source in sources.items():
            Path(f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        return "PROJECTS", f"[tests.engine.pixels, {', '.join(f'{name}.py' for name in sources)}]"

    yield projects
    projects()


@pytest.mark.slow
def test_weights_are_used_only_with_their_own_code(projects, recordings, tmp_path):
    data = write_list(tmp_path / "data", recordings, "label", lambda label, *_: label)
    video = min(recordings.rglob("*.mp4"))
    short = ("MODEL.MODEL_NAME", "EditedNet", "SOLVER.MAX_EPOCH", 1, "TRAIN.MAX_SAMPLES", 16)

    def scores(*overrides, checkpoint="run"):
        return Predictor(checkpoint, overrides=overrides).scores(video)

    # The option in the stored config does not allow later edits.
    run(data, "run", *short, *projects(my_net=NET), *ALLOW)
    expected = scores(*projects(my_net=NET))
    assert scores(*projects(my_copy=NET, my_addition="VALUE = 1")).equal(expected)
    with pytest.raises(UserError, match=r"my_copy\.py differs"):
        scores(*projects(my_copy=EDITED))

    edited = projects(my_net=EDITED)
    slowvid("average", "run", LAST, "--out", "mean.pyth")
    for command in (
        ("predict", "run", video),
        ("predict", "mean.pyth", video),
        ("extract", "run", video, "--out", "features"),
        ("export", "run", "--out", "model.pt2"),
    ):
        with pytest.raises(SystemExit, match=r"my_net\.py differs.*ALLOW_CHANGED_CODE True"):
            slowvid(*command, "--opts", *edited)
    slowvid("predict", "run", video, "--opts", *edited, *ALLOW)
    slowvid("report", "run", "--opts", *edited)
    slowvid("report", "run", "--opts", *edited, *ALLOW)

    content = read_checkpoint(LAST)
    del content["project_code"]
    torch.save(content, "without_hashes.pyth")
    with_edit = scores(*edited, checkpoint="without_hashes.pyth")
    assert not with_edit.equal(expected)

    # Starting the finished run again accepts the edit for good.
    run(data, "run", *short, *edited, *ALLOW)
    assert scores(*edited).equal(with_edit)

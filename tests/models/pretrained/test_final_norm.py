"""A VideoMAE classifier holds the encoder's last norm, which fine-tuning keeps."""

import pytest
import torch

from slowvid.config import default_config
from slowvid.models import build_model
from slowvid.models.spec import with_model_input
from slowvid.tasks.loaded_model import load_trained
from slowvid.utils.errors import UserError
from tests.models.pretrained.support import FROZEN, LORA, run
from tests.models.pretrained.tiny_models import FRAMES, SIZE

CLIPS = torch.randn(2, FRAMES, 3, SIZE, SIZE, generator=torch.Generator().manual_seed(0))


def build(folder, *overrides):
    keys = ["MODEL.BACKBONE", folder, "MODEL.NUM_CLASSES", 2, *overrides]
    return build_model(with_model_input(default_config(keys))).eval()


@pytest.mark.parametrize("tuning", ["lora", "full"])
def test_the_new_head_reads_what_the_published_one_read(tiny, tuning):
    theirs, ours = tiny("videomae"), build(tiny("videomae").folder, "MODEL.TUNING", tuning)
    features = ours.features([CLIPS.transpose(1, 2)])
    torch.testing.assert_close(theirs.model.classifier(features), theirs.model(CLIPS).logits)
    is_saved = "backbone.network.final_norm.weight" in ours.state_dict()
    assert is_saved == (tuning == "full")


@pytest.mark.slow
def test_a_head_from_a_probe_keeps_the_features_that_it_was_trained_on(tiny, data, tmp_path):
    backbone, short = tiny("videomae").folder, ["SOLVER.MAX_EPOCH", 1]
    probe = run(FROZEN, tmp_path / "probe", backbone, data, *short)
    start = ["TRAIN.CHECKPOINT_FILE_PATH", load_trained(str(probe)).path]
    tuned = run(LORA, tmp_path / "tuned", backbone, data, *short, *start)
    assert not load_trained(str(tuned)).cfg.MODEL.FINAL_NORM


@pytest.mark.parametrize(
    ("name", "tuning", "message"),
    [("vivit", "lora", "needs a VideoMAE classifier"), ("videomae", "frozen", "has no effect")],
)
def test_the_option_is_refused_where_it_cannot_act(tiny, name, tuning, message):
    with pytest.raises(UserError, match=message):
        build(tiny(name).folder, "MODEL.TUNING", tuning, "MODEL.FINAL_NORM", True)

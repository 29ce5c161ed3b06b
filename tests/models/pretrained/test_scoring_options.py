"""What decides the scores of a model on a backbone, beside its tensors."""

import pytest
import yaml

from slowvid.inference import Predictor
from slowvid.utils.errors import UserError
from tests.engine.learning import at_rate_zero
from tests.engine.runs import table
from tests.models.pretrained.support import LORA, ZERO_SHOT, assert_same_scores, run, scores_of


@pytest.mark.slow
def test_adapters_are_trained_further_with_their_own_rank_and_alpha(tiny, data, tmp_path):
    backbone, short = tiny("dinov2").folder, ("SOLVER.MAX_EPOCH", 1, "DATA.NUM_FRAMES", 1)
    own = ("MODEL.LORA.RANK", 2, "MODEL.LORA.ALPHA", 64, "SOLVER.BASE_LR", 0.01)
    first = run(LORA, tmp_path / "first", backbone, data, *short, *own)
    start = (*short, "TRAIN.CHECKPOINT_FILE_PATH", str(first / "checkpoints/checkpoint_best.pyth"))
    for _ in range(2):  # The second time, it resumes.
        run(LORA, tmp_path / "further", backbone, data, *start, *at_rate_zero(LORA))
    assert_same_scores(scores_of(tmp_path / "further"), scores_of(first))
    with pytest.raises(UserError, match=r"MODEL\.LORA\.ALPHA was 64 and is 8"):
        run(LORA, tmp_path / "alpha", backbone, data, *start, "MODEL.LORA.ALPHA", 8)
    frozen = ("MODEL.TUNING", "frozen", "TASK_NAME", "classification")
    with pytest.raises(UserError, match="has LoRA adapters for which"):
        run(LORA, tmp_path / "frozen", backbone, data, *start, *frozen)


@pytest.mark.slow
def test_a_zero_shot_test_chooses_a_threshold_that_predict_then_uses(tiny, data, tmp_path):
    rule = ("TRAIN.THRESHOLD_BY", "f1", "MODEL.POSITIVE_CLASS", "dark_room")
    run(ZERO_SHOT, tmp_path, tiny("xclip").folder, data, *rule)
    config = yaml.safe_load((tmp_path / "resolved_test_config.yaml").read_text())
    [(name, threshold)] = config["MODEL"]["THRESHOLDS"]
    assert name == "dark_room" and Predictor(tmp_path).thresholds[0] == threshold
    for row in table(tmp_path / "test_predictions.csv"):
        assert (row["prediction_name"] == name) == (float(row["score_0"]) >= threshold)


@pytest.mark.slow
def test_a_probe_with_its_own_eval_step_is_tried_on_features(tiny, data, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    code = ("PROJECTS", "[tests.tasks.two_streams]")
    own = ("TASK_NAME", "own_probe", "MODEL.TUNING", "frozen", "DATA.RANDOM_FLIP", False)
    short = ("SOLVER.MAX_EPOCH", 1, "DATA.NUM_FRAMES", 1)
    scores = scores_of(run(LORA, tmp_path, tiny("dinov2").folder, data, *code, *own, *short))
    model = Predictor(tmp_path, overrides=code)
    assert_same_scores({name: model.scores(data / name).tolist() for name in scores}, scores)

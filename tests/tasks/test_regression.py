import numpy as np
import pytest

from slowvid.utils.errors import UserError
from tests.engine.pixel_runs import TRUSTED, run, write_list
from tests.engine.runs import table
from tests.inference.support import slowvid

TWO = ("TASK_NAME", "regression", "DATA.TARGET_COLUMNS", ["price", "Tilt"])


@pytest.fixture
def data(recordings, tmp_path):
    """Targets of very unlike scales, which a clip's background gives away."""

    # An automatic split would depend on the temporary folder's name, and so would the scores.
    def cells(label, recording, clip):
        split = {0: "test", 1: "val" if recording % 4 == 0 else "train"}.get(clip, "train")
        return f"{(recording * 7 % 40 - 20) / 1e4},{5e4 + 900 * recording},{split}"

    return write_list(tmp_path / "data", recordings, "tilt,price,split", cells)


def test_targets_are_scaled_inside_and_every_command_gives_their_units(data, tmp_path):
    result = run(data, tmp_path, *TWO, "SOLVER.MAX_EPOCH", 8)["test"]
    assert min(result["target_spearman"]) > 0.7 and result["spearman_low"] < result["spearman"]
    assert result["target_mae"][0] < 6000 and result["target_mae"][1] < 7e-4
    rows = table(tmp_path / "test_predictions.csv")[:5]
    for _ in range(2):
        slowvid(
            "predict",
            tmp_path,
            *(row["video"] for row in rows),
            "--out",
            tmp_path / "out.csv",
            *TRUSTED,
        )
    for ours, theirs in zip(table(tmp_path / "out.csv"), rows, strict=True):
        assert list(ours) == ["video", "score_0", "score_1"]
        np.testing.assert_allclose(
            *([float(it[f"score_{c}"]) for c in (0, 1)] for it in (ours, theirs)), rtol=1e-3
        )
    slowvid("export", tmp_path, "--out", tmp_path / "model.pt2", *TRUSTED)

    run(data, tmp_path / "short", *TWO, "SOLVER.MAX_EPOCH", 1)
    slowvid("report", tmp_path / "short", tmp_path, "--out", tmp_path / "both.html")
    page = (tmp_path / "both.html").read_text()
    assert "A chart of price" in page and "Paired differences" in page


def test_a_frozen_backbone(data, tmp_path):
    from tests.models.pretrained import tiny_models

    tiny_models.save("dinov2", tmp_path / "backbone")
    keys = ["MODEL.BACKBONE", tmp_path / "backbone", "PROBE.CACHE_DIR", tmp_path / "cache"]
    keys += ["DATA.PATH_TO_DATA_DIR", data, "OUTPUT_DIR", tmp_path / "run", "SOLVER.MAX_EPOCH", 5]
    keys += ["TASK_NAME", "regression", "DATA.TARGET_COLUMNS", "[price]", "DATA.NUM_FRAMES", 1]
    slowvid("run", "--cfg", "configs/finetune/frozen.yaml", *keys)
    row = table(tmp_path / "run/test_predictions.csv")[0]
    slowvid("predict", tmp_path / "run", row["video"], "--out", tmp_path / "out.csv")
    assert float(table(tmp_path / "out.csv")[0]["score_0"]) == pytest.approx(
        float(row["score_0"]), rel=1e-4
    )
    assert 4e4 < float(row["score_0"]) < 1e5


@pytest.mark.parametrize("cell", ["", "high", "nan", '"1,234"'])
def test_a_target_that_is_no_number_is_named(recordings, tmp_path, cell):
    data = write_list(tmp_path / "data", recordings, "label", lambda c, r, n: r or cell)
    with pytest.raises(UserError, match=r"train\.csv, line \d+: cannot read"):
        run(data, tmp_path, "TASK_NAME", "regression")

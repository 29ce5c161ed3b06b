import pytest
import torch
from torch.optim.swa_utils import AveragedModel

from slowvid.checkpoint.files import read_checkpoint, write_checkpoint
from slowvid.config import load_config
from slowvid.tasks.loaded_model import load_trained
from tests.engine.runs import TINY
from tests.inference.support import QUIET, slowvid, small_checkpoint
from tests.support import records, run_here

SHORT = (*QUIET, "TEST.ENABLE", False, "TRAIN.EVAL_PERIOD", 0, "TRAIN.BEST_METRIC", "")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A run from scratch, and three that go on from it with other seeds."""
    folder = tmp_path_factory.mktemp("runs")
    run_here(TINY, folder / "0", *SHORT)
    start = ("TRAIN.CHECKPOINT_FILE_PATH", str(next(folder.glob("0/checkpoints/*.pyth"))))
    for seed in (2, 3, 4):
        run_here(TINY, folder / str(seed), *SHORT, *start, "RNG_SEED", seed)
    return sorted(folder.iterdir())[1:]


def test_the_mean_equals_torchs_and_is_a_model_like_any_other(tmp_path, runs, capsys, caplog):
    out = tmp_path / "new/mean.pyth"
    slowvid("average", *runs, "--out", out)
    assert capsys.readouterr().out.count("checkpoint_epoch_00001.pyth") == 3
    assert "is far from" not in caplog.text

    nets = [load_trained(str(run)).net for run in runs]
    reference = AveragedModel(nets[0], use_buffers=True)
    for net in nets:
        reference.update_parameters(net)
    mean = load_trained(str(out))
    torch.testing.assert_close(mean.net.state_dict(), reference.module.state_dict())
    assert not torch.equal(mean.net.head.projection.weight, nets[0].head.projection.weight)
    assert mean.class_names == load_trained(str(runs[0])).class_names
    assert "resume" not in read_checkpoint(str(out))

    test = ("TRAIN.ENABLE", False, "TEST.CHECKPOINT_FILE_PATH", str(out))
    run_here(TINY, tmp_path / "test", *QUIET, *test)
    (record,) = records(tmp_path / "test", "test_final")
    assert record["num_videos"] == load_config(TINY).MOVING_DIGITS.NUM_TEST


def test_runs_from_other_starts_are_refused(tmp_path, runs):
    run_here(TINY, tmp_path / "other", *SHORT, "RNG_SEED", 9)
    with pytest.raises(SystemExit, match="is too far from"):
        slowvid("average", runs[0], tmp_path / "other", "--out", tmp_path / "mean.pyth")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"class_names": tuple("abced")}, "its classes are a, b, c, e, d, not a, b, c, d, e"),
        ({"DATA.MEAN": [0.1, 0.2, 0.3]}, "DATA.MEAN was"),
        ({"DATA.SAMPLING_RATE": 2}, "DATA.SAMPLING_RATE was 1 and is 2"),
        ({"MODEL.HEAD_ACT": "none"}, "MODEL.HEAD_ACT was softmax and is none"),
    ],
)
def test_other_models_are_refused(tmp_path, checkpoint, change, message):
    small_checkpoint(tmp_path / "other.pyth", **change)
    with pytest.raises(SystemExit, match=f"other.pyth cannot be averaged with .*{message}"):
        slowvid("average", checkpoint, tmp_path / "other.pyth", "--out", tmp_path / "mean.pyth")
    assert not (tmp_path / "mean.pyth").exists()


def test_other_tensors_and_foreign_files_are_refused(tmp_path, checkpoint):
    content, other = read_checkpoint(str(checkpoint)), tmp_path / "other.pyth"
    content["model_state"]["head.projection.bias"] = torch.zeros(1)  # It would broadcast.
    write_checkpoint(str(other), content)
    with pytest.raises(SystemExit, match=r"differ in the tensors head\.projection\.bias"):
        slowvid("average", checkpoint, other, "--out", tmp_path / "mean.pyth")
    torch.save(content["model_state"], other)
    with pytest.raises(SystemExit, match=r"other\.pyth was not written by slowvid"):
        slowvid("average", checkpoint, other, "--out", tmp_path / "mean.pyth")


def test_the_checkpoint_of_a_named_run_is_no_output(runs):
    checkpoint = next(runs[1].glob("checkpoints/*.pyth"))
    before = checkpoint.read_bytes()
    with pytest.raises(SystemExit, match="is an input"):
        slowvid("average", *runs, "--out", checkpoint)
    assert checkpoint.read_bytes() == before


def test_one_checkpoint_is_a_mistake(tmp_path, checkpoint, capsys):
    with pytest.raises(SystemExit):
        slowvid("average", checkpoint, "--out", tmp_path / "mean.pyth")
    assert "name two checkpoints or more" in capsys.readouterr().err

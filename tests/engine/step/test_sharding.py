"""FSDP against DDP, with real processes."""

import os
import pickle
import shutil
import signal

import pytest
import torch
from torch import nn

from slowvid.checkpoint.shards import read_shards
from slowvid.config import load_config
from slowvid.engine.step.train_engine import TrainEngine
from slowvid.models.precision import Precision
from slowvid.tasks import Output, Task, build_task
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock
from slowvid.utils.errors import UserError
from slowvid.utils.tensors import local_shard, to_cpu
from tests.contract import assert_close_records
from tests.engine.runs import (
    TINY,
    TOY,
    assert_same_state,
    checkpoint_names,
    momenta,
    newest,
    results,
)
from tests.support import ROOT, Ranks, make_config, on_ranks, run_here, two_gpu_shards

FSDP = ("DIST_STRATEGY", "fsdp")
ROUNDING = {"rtol": 1e-3, "atol": 2e-5}
# Without batch norm and dropout, the number of ranks changes only the rounding.
PLAIN = ("TOY.NOISY", False, "SOLVER.OPTIMIZING_METHOD", "adamw", "SOLVER.EMA_DECAY", 0.9)
STOPPED = 128 + signal.SIGTERM


def assert_same_run(ours, theirs, task=""):
    assert_same_state(ours, theirs, task, **ROUNDING)
    for kind in ("train_epoch", "val_epoch", "test_final"):
        assert_close_records(results(ours, kind), results(theirs, kind), rel=1e-3, abs=1e-5)


def run_both(config, folder, *options, count=2):
    for strategy in ("ddp", "fsdp"):
        Ranks(config, folder / strategy, *options, "DIST_STRATEGY", strategy, count=count).succeed()
    return folder / "fsdp", folder / "ddp"


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 3])
def test_it_gives_the_weights_and_scores_of_ddp(tmp_path, count):
    """Neither 5 videos of validation nor 7 of the test divide among the ranks."""
    options = ["SOLVER.MAX_EPOCH", 1, "TRAIN.BATCH_SIZE", 12, "SOLVER.ACCUM_STEPS", 2]
    options += ["SOLVER.CLIP_GRAD_L2NORM", 0.5, "MODEL.ACT_CHECKPOINT", True]
    options += ["SOLVER.FREEZE", "[[s2, 2], [s3, -1]]", "SOLVER.EMA_DECAY", 0.5]
    options += ["BN.USE_PRECISE_STATS", True]
    options += ["DATA_LOADER.NUM_WORKERS", 0, "TENSORBOARD.ENABLE", False, "SOLVER.BASE_LR", 0.001]
    assert_same_run(*run_both(TINY, tmp_path, *options, count=count))


@pytest.mark.slow
def test_masked_pre_training_is_as_under_ddp(tmp_path):
    config = ROOT / "tests/tasks/masked/tiny_mae.yaml"
    options = ["SOLVER.MAX_EPOCH", 1, "TRAIN.MAX_SAMPLES", 18, "MODEL.ACT_CHECKPOINT", True]
    options += ["DATA_LOADER.NUM_WORKERS", 0, "TENSORBOARD.ENABLE", False]
    assert_same_run(*run_both(config, tmp_path, *options), load_config(config).TASK)


@pytest.mark.slow
def test_it_resumes_exactly_and_on_other_ranks_to_rounding(tmp_path, out, inject):
    whole = tmp_path / "whole"
    Ranks(TOY, whole, *PLAIN, *FSDP, count=3).succeed()
    inject("step 8 1 SIGTERM")
    assert Ranks(TOY, out, *PLAIN, *FSDP, count=3).wait() == [STOPPED] * 3
    two, one = (shutil.copytree(out, tmp_path / name) for name in ("two", "one"))
    Ranks(TOY, out, *PLAIN, *FSDP, count=3).succeed()
    assert_same_state(out, whole)
    assert results(out) == results(whole)

    Ranks(TOY, two, *PLAIN, *FSDP, count=2).succeed()
    assert_same_state(two, whole, **ROUNDING)

    run_here(TOY, one, *PLAIN)
    assert_same_run(one, whole)


@pytest.mark.slow
def test_all_ranks_save_when_one_cannot_read(out, inject):
    inject("read train_22.mp4 1 refuse")
    job = Ranks(TOY, out, *FSDP, "TRAIN.SHUFFLE", False, count=2)
    assert job.wait() == [1, 1] and "The store is down" in job.output
    assert newest(out)["step"] == 3 and momenta(out)["model"]


@pytest.mark.slow
def test_machines_shard_within_themselves_and_go_on_from_ddp(tmp_path, out):
    options = (*PLAIN, "SOLVER.LR_POLICY", "constant", "SOLVER.CLIP_GRAD_L2NORM", 0.1)
    run_here(TOY, tmp_path / "one", *options, "TRAIN.BATCH_SIZE", 8)
    run_here(TOY, out, *options, "TRAIN.BATCH_SIZE", 8, "SOLVER.MAX_EPOCH", 1)
    hybrid = (*options, "DIST_STRATEGY", "hsdp", "TRAIN.BATCH_SIZE", 4)
    Ranks(TOY, out, *hybrid, count=4, shards=2).succeed()
    assert_same_state(out, tmp_path / "one", **ROUNDING)


@pytest.mark.slow
def test_damaged_shards_give_way_to_earlier_ones_and_old_ones_go(tmp_path, out):
    options = (*PLAIN, *FSDP, "TRAIN.KEEP_LAST", 2)
    Ranks(TOY, out, *options, count=2).succeed()
    names = checkpoint_names(out)
    assert [name[17:22] for name in names] == ["00002"] * 2 + ["00003"] * 2
    whole = shutil.copytree(out, tmp_path / "whole")
    shard = out / "checkpoints" / names[-1] / "__1_0.distcp"
    shard.write_bytes(bytes(shard.stat().st_size))
    left_by_a_kill = out / "checkpoints/checkpoint_resume_00000019.pyth.0a.shards"
    left_by_a_kill.mkdir()
    # A resume needs the shards of the checkpoint that it takes, and no others.
    shutil.copy(
        out / "checkpoints" / names[0], older := out / "checkpoints/checkpoint_iter_01.pyth"
    )
    content = torch.load(older)
    content["step"], content["resume"]["shards"]["folder"] = 1, "deleted"
    torch.save(content, older)
    assert "is damaged" in Ranks(TOY, out, *options, count=2).succeed().output
    assert_same_state(out, whole)
    assert not left_by_a_kill.exists()

    # The weights need none of them.
    for folder in out.glob("checkpoints/*.shards"):
        shutil.rmtree(folder)
    with pytest.raises(UserError, match="which is gone"):
        run_here(TOY, out, *options)
    run_here(TOY, out, *options, "TRAIN.ENABLE", False)
    assert_close_records(results(out, "test_final")[-1:], results(whole, "test_final"), rel=1e-5)

    run_here(TOY, whole, *options, "TRAIN.AUTO_RESUME", False, "SOLVER.MAX_EPOCH", 1)
    assert checkpoint_names(whole / "earlier_run_1") == names


@pytest.mark.slow
@pytest.mark.parametrize("machines", [1, 2])
def test_what_it_cannot_do_is_refused(tmp_path, out, machines):
    options = ["TOY.CRITIC", machines == 1, "TRAIN.BATCH_SIZE", 6 // machines]
    apart = {1: ("OUTPUT_DIR", tmp_path / "other")}
    job = Ranks(TOY, out, *FSDP, *options, count=2, shards=machines, per_shard=apart)
    assert 0 not in job.wait()
    assert ("trains critic too", "that all machines share")[machines - 1] in job.output


def test_keys_that_it_cannot_follow_are_refused():
    with pytest.raises(UserError, match="COMPILE does not work with DIST_STRATEGY fsdp"):
        make_config(*FSDP, "COMPILE", True)


def test_the_index_of_shards_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / ".metadata").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(UserError, match="could run code"):
        read_shards(str(tmp_path), {"weight": torch.zeros(1)})
    assert not (tmp_path / "ran").exists()


class Block(nn.Module):
    """Returns a view, which the next layer changes in place."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(24, 24)

    def forward(self, x):
        return self.layer(x).view(-1, 24)


class Net(nn.Module):
    """It returns a view too, and has what else is odd under FSDP."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(Block(), nn.ReLU(inplace=True), Block())
        self.memory, self.head = nn.GRU(24, 24), nn.Linear(24, 6)
        self.scale = nn.Parameter(torch.ones(()))
        self.schedule, self.last = {"gain": 1}, [self.head]

    def forward(self, x):
        x = self.memory(self.blocks(x).float())[0]
        return (self.last[0](x) * self.schedule["gain"]).view(-1, 3)


class Views(Task):
    def build_nets(self):
        torch.manual_seed(0)
        return {"model": Net()}

    def uses_all_parameters(self):
        return False

    def train_step(self, nets, batch, step):
        loss = nets["model"](batch["x"]).add_(1).float().square().mean()
        loss = loss * batch.get("loss_factor", 1)
        step.backward(loss * nets["model"].net.scale if "scaled" in batch else loss)
        return Output({"loss": loss})


def engine_of(strategy, dtype, *options, device="cpu"):
    cfg = make_config("DIST_STRATEGY", strategy, "SOLVER.BASE_LR", 0.01, *options)
    task = Views(cfg)
    return TrainEngine(task, task.build_nets(), cfg, Precision(torch.device(device), dtype))


def take_steps(strategy, dtype, *options, device="cpu"):
    engine = engine_of(strategy, dtype, *options, device=device)
    for step in range(4):
        torch.manual_seed(10 * step + du.get_rank())
        # In float16, one rank's overflowing gradient must make all skip the step.
        factor = 1e6 if (dtype, step, du.get_rank()) == (torch.float16, 1, 1) else 1
        batch = {"x": torch.randn(5, 24).to(device), "loss_factor": factor}
        engine.forward_backward([batch], Clock(step, 9, 0, 1, step, 9))
        engine.optimizer_step()
    optimizer, net = engine.solvers["model"].optimizer, engine.nets["model"]
    held = [*net.parameters(), *(p.grad for p in net.parameters() if p.grad is not None)]
    held += [tensor for entry in optimizer.state.values() for tensor in entry.values()]
    storages = [local_shard(it).untyped_storage() for it in held if it.dim()]
    held_bytes = sum({it.data_ptr(): it.nbytes() for it in storages}.values())
    return engine.parallel.weights(net), engine.scaler.get_scale(), held_bytes


def scores_after_a_change(strategy):
    engine = engine_of(strategy, torch.float32)
    engine.nets["model"].schedule = {"gain": 3}
    with engine.for_evaluation() as nets, torch.no_grad():
        return nets["model"](torch.ones(2, 24))


CASES = [
    (torch.float32, "SOLVER.OPTIMIZING_METHOD", "adamw"),
    (torch.float32, "SOLVER.LARS_ON", True, "SOLVER.CLIP_GRAD_VAL", 0.01, "SOLVER.BASE_LR", 10.0),
    (torch.bfloat16,),
    (torch.float16,),
]


def on_the_gpu():
    return [to_cpu(take_steps(it, torch.float32, device="cuda:0")[0]) for it in ("fsdp", "ddp")]


def all_cases():
    found = [[take_steps(strategy, *case) for strategy in ("fsdp", "ddp")] for case in CASES]
    cfg = load_config(ROOT / "tests/tasks/contrastive/tiny_moco.yaml", FSDP)
    with pytest.raises(UserError, match="FSDP cannot run the task Contrastive"):
        TrainEngine(build_task(cfg), {"model": Block()}, cfg, Precision(torch.device("cpu")))
    torch.testing.assert_close(*map(scores_after_a_change, ("fsdp", "ddp")))
    engine = engine_of("fsdp", torch.float32)
    with pytest.raises(UserError, match="FSDP cannot train scale"):
        engine.forward_backward([{"x": torch.ones(1, 24), "scaled": 1}], Clock(0, 9, 0, 1, 0, 9))
    return found


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 3])
def test_each_rank_holds_its_share_and_steps_as_ddp_does(count):
    by_rank = on_ranks(all_cases, count)
    for (ours, scale, _), (theirs, their_scale, _) in by_rank[0]:
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-5)
        assert scale == their_scale
    weights, _, _ = by_rank[0][0][0]
    whole_bytes = 4 * sum(it.nbytes for it in weights.values() if it.dim())
    assert [cases[0][0][2] for cases in by_rank] == [whole_bytes / count] * count
    assert {cases[-1][0][1] for cases in by_rank} == {by_rank[0][-1][0][1]} and scale < 2**16


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["", "bfloat16", "float16"])
def test_on_a_gpu_it_equals_ddp_and_resumes(tmp_path, out, inject, dtype):
    options = [*PLAIN, "DETERMINISTIC", True, "ALLOW_TF32", False, "SOLVER.CLIP_GRAD_L2NORM", 0.5]
    options += ["TRAIN.MIXED_PRECISION", True, "TRAIN.AMP_DTYPE", dtype] if dtype else []
    two_gpu_shards(TOY, tmp_path / "ddp", *options).succeed()
    two_gpu_shards(TOY, tmp_path / "fsdp", *options, *FSDP).succeed()
    assert_same_state(tmp_path / "fsdp", tmp_path / "ddp", rtol=0.05, atol=5e-3 if dtype else 1e-4)
    inject("step 8 1 SIGTERM")
    assert two_gpu_shards(TOY, out, *options, *FSDP).wait() == [STOPPED] * 2
    two_gpu_shards(TOY, out, *options, *FSDP).succeed()
    assert_same_state(out, tmp_path / "fsdp")


@pytest.mark.gpu
def test_on_a_gpu_recurrent_layers_learn_as_under_ddp():
    torch.testing.assert_close(*on_ranks(on_the_gpu, 2)[0], **ROUNDING)


@pytest.mark.gpu
def test_on_a_gpu_a_video_model_scores_as_under_ddp(tmp_path):
    options = ["SOLVER.MAX_EPOCH", 1, "MODEL.ACT_CHECKPOINT", True, "ALLOW_TF32", False]
    for strategy in ("ddp", "fsdp"):
        two_gpu_shards(TINY, tmp_path / strategy, *options, "DIST_STRATEGY", strategy).succeed()
    (ours,), (theirs,) = (results(tmp_path / name, "test_final") for name in ("fsdp", "ddp"))
    assert ours["loss"] == pytest.approx(theirs["loss"], rel=1e-2)

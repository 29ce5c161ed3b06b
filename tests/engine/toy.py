"""A project in one file, for testing the engine: points in a plane, and faults on request."""

import copy
import os
import signal
import time
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from slowvid.datasets import DATASET_REGISTRY, Dataset, DecodeError
from slowvid.engine import Hook
from slowvid.meters import BinaryAuc, Metric, TopK
from slowvid.meters.classification import PredictionColumns
from slowvid.tasks import TASK_REGISTRY, Output, Task
from slowvid.utils import distributed as du
from slowvid.utils.errors import StoreError

CONFIG_DEFAULTS = {
    "TOY": {
        "TRAIN": 40,
        "VAL": 11,
        "TEST": 7,
        "OFFSET": 0,
        "WIDTH": 16,
        "NOISY": True,  # Batch norm and dropout, which make the result depend on the ranks.
        "CRITIC": False,
        "UNREADABLE": [],
        "DELAY": 0.0,
        "NAN_GRADIENTS": False,
        "STORE_FAILS_AT": 0,  # The batch for which rank 1 gets an error, and rank 0 no answer.
    }
}


def fault(place, when):
    """Act out a line `PLACE WHEN RANK ACTION` of the file that TOY_FAULT names, once."""
    path = Path(os.environ.get("TOY_FAULT", "/nonexistent"))
    try:
        *trigger, action = path.read_text().split()
    except (FileNotFoundError, ValueError):
        return None
    if trigger != [place, str(when), os.environ.get("RANK", "0")]:
        return None
    path.unlink()
    if action == "raise":
        raise ZeroDivisionError("a bug in the task")
    if action == "refuse":
        raise StoreError("The store is down.")
    if action == "hang":
        time.sleep(3600)
    if action.startswith("SIG"):
        os.kill(os.getpid(), signal.Signals[action])
    return action


@DATASET_REGISTRY.register()
class Points(Dataset):
    class_names = ("below", "above")

    def __init__(self, cfg, split):
        self.split, self.toy, self.batches = split, cfg.TOY, 0

    def __len__(self):
        return self.toy[self.split.upper()]

    def name(self, index):
        return f"{self.split}_{self.toy.OFFSET + index}.mp4"

    def label_of(self, index):
        point = torch.randn(4, generator=torch.Generator().manual_seed(self.toy.OFFSET + index))
        return int(point[0] > point[1])

    def __getitem__(self, key):
        fault("read", self.name(key.index))
        if self.name(key.index) in self.toy.UNREADABLE:
            raise DecodeError(f"{self.name(key.index)} is cut short.")
        generator = torch.Generator().manual_seed(self.toy.OFFSET + key.index)
        point = torch.randn(4, generator=generator)
        noise = 0.1 * torch.randn(4) if self.split == "train" else 0
        return {"x": point + noise, "label": int(point[0] > point[1]), "set": self.toy.OFFSET}

    def collate(self, samples):
        self.batches += 1
        fault("collate", self.batches)
        if self.batches == self.toy.STORE_FAILS_AT:
            time.sleep(0 if du.get_rank() else 3600)
            raise StoreError("The store is down.")
        return super().collate(samples)


@TASK_REGISTRY.register()
class Toy(Task):
    def build_nets(self):
        width, noisy = self.cfg.TOY.WIDTH, self.cfg.TOY.NOISY
        middle = [nn.BatchNorm1d(width), nn.Dropout(0.1)] if noisy else [nn.Tanh(), nn.Identity()]
        nets = {"model": nn.Sequential(nn.Linear(4, width), *middle, nn.Linear(width, 2))}
        return {**nets, "critic": nn.Linear(2, 1)} if self.cfg.TOY.CRITIC else nets

    def train_step(self, nets, batch, step):
        time.sleep(self.cfg.TOY.DELAY)
        logits = nets["model"](batch["x"]).float()
        scalars = {"loss": functional.cross_entropy(logits, batch["label"])}
        action = fault("step", step.clock.step + 1)
        if action == "nan":
            scalars["loss"] = scalars["loss"] * torch.nan
        if action == "nan_gradient" or self.cfg.TOY.NAN_GRADIENTS:
            logits.register_hook(lambda gradient: gradient * torch.nan)
        if action == "bad_backward":
            logits.register_hook(lambda gradient: 1 / 0)
        if "critic" in nets:
            step.backward(scalars["loss"] - 0.1 * nets["critic"](logits).mean())
            scalars["critic_loss"] = (nets["critic"](logits.detach()) - 1).square().mean()
            step.backward(scalars["critic_loss"], "critic")
        else:
            step.backward(scalars["loss"])
        if action == "twice":
            step.backward(scalars["loss"])
        return Output(scalars, {"scores": logits.softmax(1)})

    def after_step(self, nets, clock):
        fault("update", clock.step + 1)

    def eval_step(self, nets, batch):
        fault("evaluate", min(int(getattr(nets["model"][1], "num_batches_tracked", 0)), 1))
        return Output({}, {"scores": nets["model"](batch["x"]).float().softmax(1)})

    def metrics(self, split):
        return [TopK([1]), BinaryAuc(), PredictionColumns(Points.class_names)]


@TASK_REGISTRY.register()
class ToyInTurn(Toy):
    """The critic is updated before it judges the model, and the model before the critic again."""

    def train_step(self, nets, batch, step):
        def teach_critic():
            with torch.no_grad():
                logits = nets["model"](batch["x"])
            step.backward((nets["critic"](logits) - 1).square().mean(), "critic")

        teach_critic()
        yield
        action = fault("turn", step.clock.step + 1)
        logits = nets["model"](batch["x"]) * (torch.nan if action == "nan" else 1)
        loss = functional.cross_entropy(logits, batch["label"]) - nets["critic"](logits).mean()
        step.backward(loss)
        yield
        teach_critic()
        return Output({"loss": loss}, {"scores": logits.softmax(1)})


@TASK_REGISTRY.register()
class ToyWithSlowWeights(Toy):
    """Its second network follows the first outside any optimizer, as MoCo's key encoder does."""

    def build_nets(self):
        model = super().build_nets()["model"]
        return {"model": model, "slow": copy.deepcopy(model).requires_grad_(False)}

    def after_step(self, nets, clock):
        for slow, fast in zip(nets["slow"].parameters(), nets["model"].parameters(), strict=True):
            slow.lerp_(fast, 0.5)


class FaultyHook(Hook):
    def after_step(self, run, clock, batch, out):
        fault("after_step", run.step)

    def after_eval_step(self, run, where, batch, out):
        fault("after_eval_step", run.step)

    def on_record(self, record):
        fault(record["_type"], record["step"])


class HookWithBrokenState(Hook):
    def state_dict(self):
        raise NotImplementedError


class FaultyMetric(Metric):
    """Its faults come at a count of batches, or when it is computed for that many samples."""

    batches = 0

    def rows(self, out, batch):
        self.batches += 1
        fault("rows", self.batches)
        return {"label": batch["label"]}

    def compute(self, table):
        fault("compute", len(table["label"]))
        return {"positives": float(table["label"].sum())}


class Journal(Hook):
    """Writes down what each step drew, and keeps a count across resumes."""

    steps = 0

    def after_step(self, run, clock, batch, out):
        self.steps += 1
        parts = du.all_gather_unaligned((batch["set"] + batch["index"]).tolist())
        if du.is_master():
            with open(Path(self.cfg.OUTPUT_DIR) / "journal", "a") as file:
                print(self.steps, *(index for part in parts for index in part), file=file)

    def state_dict(self):
        if fault("save", self.steps):  # Die when the new file is written but not yet renamed.
            os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]

"""The localisation task: an ActionFormer on the features of a frozen backbone."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from slowvid.config import CfgNode
from slowvid.datasets import Dataset, DecodeError, Kinetics, SampleKey, dataset_class
from slowvid.datasets.events import Events
from slowvid.meters import Metric
from slowvid.meters.localisation import SegmentMap
from slowvid.models.actionformer import ActionFormer, Points
from slowvid.tasks.base import TASK_REGISTRY, Nets, Step, Task
from slowvid.tasks.localisation.decoding import candidates, soft_nms
from slowvid.tasks.localisation.encoder import frozen_backbone
from slowvid.tasks.localisation.features import EventFeatures
from slowvid.tasks.localisation.loss import summed_losses, targets
from slowvid.tasks.localisation.sequence import TimeGrid
from slowvid.utils.errors import UserError
from slowvid.utils.seeding import seed_cpu
from slowvid.utils.types import Batch, Output

# Enough for a mean and a deviation.
_CROPS_SAMPLED, _STEPS_OF_EACH = 256, 64
_SHAPING = (
    *("WINDOW", "STRIDE", "FEATURE_WIDTH", "FEATURE_FRAMES"),
    *("LENGTH", "WIDTH", "LEVELS", "ATTENTION_WINDOW"),
)


@TASK_REGISTRY.register()
class Localisation(Task):
    """`EventFeatures` describes the batches. The model is the head alone."""

    predicts = "segments"
    caches_features = True
    fixed_keys = (
        *(f"LOCALISATION.{key}" for key in _SHAPING),
        *("TEST.NUM_ENSEMBLE_VIEWS", "TEST.NUM_SPATIAL_CROPS", "TEST.SINGLE_CLIP"),
    )

    @staticmethod
    def build_dataset(cfg: CfgNode, split: str) -> EventFeatures:
        kind = dataset_class(cfg, split)
        kind = Events if kind is Kinetics else kind  # The default stands for the user's own.
        if not (isinstance(kind, type) and issubclass(kind, Events)):
            raise UserError(f"{kind.__name__} has no events. Set {split.upper()}.DATASET events.")
        return EventFeatures(cfg, split, kind(cfg, split))

    def build_nets(self) -> dict[str, nn.Module]:
        keys, model = self.cfg.LOCALISATION, self.cfg.MODEL
        inputs = keys.FEATURE_WIDTH or frozen_backbone(self.cfg).width
        sizes = inputs, model.NUM_CLASSES, keys.WIDTH, keys.LEVELS, keys.ATTENTION_WINDOW
        return {"model": ActionFormer(*sizes, model.DROPOUT_RATE, keys.DROP_PATH)}

    def before_first_step(self, nets: Nets, training_sets: Mapping[str, Dataset]) -> None:
        net: Any = nets["model"]
        rows, positives = [], []
        for crop in (it for dataset in training_sets.values() for it in self._crops(dataset)):
            steps = len(crop["features"])
            rows.append(crop["features"][torch.randperm(steps)[:_STEPS_OF_EACH]])
            positives.append(self._count_positives(steps, crop["events"]))
        if not net.usual_positives:  # Weights that were trained keep the scale that they know.
            deviation, centre = torch.std_mean(torch.cat(rows), dim=0, correction=0)
            net.centre.copy_(centre)
            net.scale.copy_(1 / deviation.clamp_min(0.1 * deviation.mean() + 1e-6))
        net.usual_positives.fill_(max(np.mean(positives), 1.0))

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Output:
        features = pad_sequence(batch["features"], batch_first=True)
        valid = pad_sequence([torch.ones_like(it[:, 0]) for it in batch["features"]], True).bool()
        points = nets["model"](features, valid)
        losses = torch.stack(summed_losses(points, batch["events"], self.cfg.LOCALISATION.LEVELS))
        # Not by this batch's own positives: a crop then weighs the same on any number of ranks.
        losses = losses / (len(features) * _usual_positives(nets["model"]))
        step.backward(losses.sum())
        return Output(_named(losses))

    def eval_step(self, nets: Nets, batch: Batch) -> Output:
        net: Any = nets["model"]
        keys, losses, found = self.cfg.LOCALISATION, [], []
        grids = map(TimeGrid, *(batch[name] for name in TimeGrid._fields))
        for features, events, grid in zip(batch["features"], batch["events"], grids, strict=True):
            stretches = list(net.in_stretches(features))
            found.append(torch.from_numpy(self.ranked_events(stretches, grid)))
            parts = [summed_losses(it, [_near(it, events)], keys.LEVELS) for it in stretches]
            # As if on one crop, so that it compares with the training loss.
            crops = max(len(features) / keys.LENGTH, 1) * net.usual_positives.clamp(min=1)
            losses.append(torch.stack([torch.stack(it) for it in parts]).sum(0) / crops)
        return Output(_named(torch.stack(losses).mean(0)), {"events": found})

    def ranked_events(
        self, stretches: Sequence[Points], grid: TimeGrid, least: float = 0.0
    ) -> np.ndarray:
        """Return rows of start, end, label and score for one video, in seconds, the best first.

        Scores only fall in soft-NMS, so `least` saves memory and changes no row that reaches it.
        """
        keys, steps = self.cfg.LOCALISATION, int(stretches[-1].times.max()) + 1
        most = keys.MAX_EVENTS * math.ceil(steps / keys.LENGTH)
        found = soft_nms(candidates(stretches, least), keys.NMS_SPREAD, most)
        # To the millisecond, as tables give them, and never past the end.
        end = math.floor(grid.duration * 1000 + 1e-6) / 1000
        found[:, :2] = grid.seconds(found[:, :2]).round(3).clip(0, end)
        return found[found[:, 0] < found[:, 1]]

    def metrics(self, split: str) -> list[Metric]:
        keys, names = self.cfg.LOCALISATION, self.cfg.MODEL.CLASS_NAMES
        metric = SegmentMap(names, keys.TIOU_THRESHOLDS, keys.THRESHOLD, keys.DETECTIONS_FILE)
        return [] if split == "train" else [metric]

    def _crops(self, dataset: Dataset) -> Iterator[dict[str, Any]]:
        """Yield the same sample of training crops on every rank."""
        spread, errors = np.linspace(0, len(dataset), _CROPS_SAMPLED, endpoint=False), []
        for number, index in enumerate(spread.astype(int).tolist()):
            seed_cpu(self.cfg.RNG_SEED, "statistics", number)
            try:
                yield dataset[SampleKey(index)]
            except DecodeError as error:
                errors.append(error)
        if len(errors) == len(spread):
            raise UserError(f"No training video can be read. The first: {errors[0]}")

    def _count_positives(self, steps: int, events: Tensor) -> int:
        levels = self.cfg.LOCALISATION.LEVELS
        times = [torch.arange(0, steps, 2**level) for level in range(levels)]
        strides = [torch.full_like(it, 2**level) for level, it in enumerate(times)]
        classes = self.cfg.MODEL.NUM_CLASSES
        marks, _ = targets(torch.cat(times), torch.cat(strides), events, classes, levels)
        return int(marks.any(1).sum())


def _usual_positives(wrapped: nn.Module) -> Tensor:
    return next(it for name, it in wrapped.named_buffers() if name.endswith("usual_positives"))


def _near(points: Points, events: Tensor) -> Tensor:
    return events[(events[:, 1] > points.times.min()) & (events[:, 0] < points.times.max())]


def _named(losses: Tensor) -> dict[str, Tensor]:
    return {"loss": losses.sum(), "class_loss": losses[0], "boundary_loss": losses[1]}

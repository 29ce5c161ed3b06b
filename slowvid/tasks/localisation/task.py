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
from slowvid.tasks.localisation.loss import assign_targets, summed_losses
from slowvid.tasks.localisation.sequence import TimeGrid
from slowvid.utils.errors import UserError
from slowvid.utils.seeding import seed_cpu
from slowvid.utils.types import Batch, Output

# The sample of the training set that gives the features' mean and standard deviation.
_SAMPLED_CROPS, _SAMPLED_STEPS_PER_CROP = 256, 64
# The options of `LOCALISATION` that decide the network's shape and input.
_NETWORK_OPTIONS = (
    "WINDOW",
    "STRIDE",
    "FEATURE_WIDTH",
    "FEATURE_FRAMES",
    "LENGTH",
    "WIDTH",
    "LEVELS",
    "ATTENTION_WINDOW",
)


@TASK_REGISTRY.register()
class Localisation(Task):
    """Temporal action localisation: finding the start, end and class of events in long videos.

    The model is an ActionFormer head alone, because the backbone's features are cached. A batch
    holds lists with an entry for each video: `features` of steps x width, and `events` as rows of
    start, end and label in steps. `EventFeatures` describes what evaluation adds.

    Args:
        cfg: The config.
    """

    predicts = "segments"
    caches_features = True
    fixed_keys = (
        *(f"LOCALISATION.{name}" for name in _NETWORK_OPTIONS),
        *("TEST.NUM_ENSEMBLE_VIEWS", "TEST.NUM_SPATIAL_CROPS", "TEST.SINGLE_CLIP"),
    )

    @staticmethod
    def build_dataset(cfg: CfgNode, split: str) -> EventFeatures:
        """Wrap a split's annotated videos in a data set of their feature sequences.

        Args:
            cfg: The config.
            split: "train", "val" or "test".

        Returns:
            The data set. Its features are computed later, when the job fills the caches.
        """
        videos_class = dataset_class(cfg, split)
        if videos_class is Kinetics:  # The default data set stands for the user's own files.
            videos_class = Events
        if not (isinstance(videos_class, type) and issubclass(videos_class, Events)):
            raise UserError(
                f"{videos_class.__name__} has no events. Set {split.upper()}.DATASET events."
            )
        return EventFeatures(cfg, split, videos_class(cfg, split))

    def build_nets(self) -> dict[str, nn.Module]:
        """Build the networks.

        Returns:
            The ActionFormer, as "model".
        """
        options, model = self.cfg.LOCALISATION, self.cfg.MODEL
        feature_width = options.FEATURE_WIDTH or frozen_backbone(self.cfg).width
        head = ActionFormer(
            feature_width,
            model.NUM_CLASSES,
            options.WIDTH,
            options.LEVELS,
            options.ATTENTION_WINDOW,
            model.DROPOUT_RATE,
            options.DROP_PATH,
        )
        return {"model": head}

    def before_first_step(self, nets: Nets, training_sets: Mapping[str, Dataset]) -> None:
        """Estimate the features' statistics, and the mean number of positive points in a crop.

        Args:
            nets: The networks by name. The model's buffers get the estimates.
            training_sets: The training sets by name.
        """
        net: Any = nets["model"]
        sampled_features, positives_per_crop = [], []
        for dataset in training_sets.values():
            for crop in self._sample_crops(dataset):
                num_steps = len(crop["features"])
                sampled_steps = torch.randperm(num_steps)[:_SAMPLED_STEPS_PER_CROP]
                sampled_features.append(crop["features"][sampled_steps])
                positives_per_crop.append(self._count_positives(num_steps, crop["events"]))
        # The buffer is 0 in a new model. Trained weights keep the statistics that they know.
        if not net.usual_positives:
            std, mean = torch.std_mean(torch.cat(sampled_features), dim=0, correction=0)
            net.centre.copy_(mean)
            net.scale.copy_(1 / std.clamp_min(0.1 * std.mean() + 1e-6))
        net.usual_positives.fill_(max(np.mean(positives_per_crop), 1.0))

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Output:
        """Run the forward and backward passes on a batch of crops, padded to one length.

        Args:
            nets: The networks by name.
            batch: `features` and `events`, as the class describes them.
            step: Runs the backward pass.

        Returns:
            The "loss", which is the sum of "class_loss" and "boundary_loss".
        """
        features = pad_sequence(batch["features"], batch_first=True)
        ones = [torch.ones_like(crop[:, 0]) for crop in batch["features"]]
        is_not_padding = pad_sequence(ones, batch_first=True).bool()
        points = nets["model"](features, is_not_padding)
        losses = torch.stack(summed_losses(points, batch["events"], self.cfg.LOCALISATION.LEVELS))
        # Divide by the mean number of positives and not by this batch's, so that a crop weighs the
        # same on any number of ranks.
        losses = losses / (len(features) * _mean_positives(nets["model"]))
        step.backward(losses.sum())
        return Output(_named_losses(losses))

    def eval_step(self, nets: Nets, batch: Batch) -> Output:
        """Find the events of whole videos, one video at a time.

        Args:
            nets: The networks by name.
            batch: As `EventFeatures` describes it.

        Returns:
            The losses as in training, and "events": a tensor of `ranked_events` for each video.
        """
        net: Any = nets["model"]
        options = self.cfg.LOCALISATION
        losses, found_events = [], []
        for index, features in enumerate(batch["features"]):
            events = batch["events"][index]
            grid = TimeGrid(
                batch["window"][index], batch["stride"][index], batch["duration"][index]
            )
            stretches = list(net.forward_in_chunks(features))
            found_events.append(torch.from_numpy(self.ranked_events(stretches, grid)))
            stretch_losses = [
                torch.stack(summed_losses(points, [_events_near(points, events)], options.LEVELS))
                for points in stretches
            ]
            # Scaled to the length of one crop, so that the loss compares with the training loss.
            num_crops = max(len(features) / options.LENGTH, 1)
            expected_positives = num_crops * net.usual_positives.clamp(min=1)
            losses.append(torch.stack(stretch_losses).sum(0) / expected_positives)
        return Output(_named_losses(torch.stack(losses).mean(0)), {"events": found_events})

    def ranked_events(
        self, stretches: Sequence[Points], grid: TimeGrid, least: float = 0.0
    ) -> np.ndarray:
        """Decode the network's output for one video into events, with soft-NMS.

        Args:
            stretches: The network's output for consecutive parts of the video.
            grid: Converts the video's steps to seconds.
            least: Candidates below this score are dropped first, to save memory. Soft-NMS only
                lowers scores, so this changes no event whose final score reaches `least`.

        Returns:
            Events x 4: start and end in seconds, label and score. The best event comes first.
        """
        options = self.cfg.LOCALISATION
        num_steps = int(stretches[-1].times.max()) + 1
        max_events = options.MAX_EVENTS * math.ceil(num_steps / options.LENGTH)
        events = soft_nms(candidates(stretches, least), options.NMS_SPREAD, max_events)
        # Times are rounded to milliseconds, as in the tables, and never pass the video's end.
        video_end = math.floor(grid.duration * 1000 + 1e-6) / 1000
        events[:, :2] = grid.seconds(events[:, :2]).round(3).clip(0, video_end)
        return events[events[:, 0] < events[:, 1]]

    def metrics(self, split: str) -> list[Metric]:
        """Build a split's metrics.

        Args:
            split: "train", "val" or "test".

        Returns:
            The mean average precision of the events, or nothing for training.
        """
        options, names = self.cfg.LOCALISATION, self.cfg.MODEL.CLASS_NAMES
        metric = SegmentMap(
            names, options.TIOU_THRESHOLDS, options.THRESHOLD, options.DETECTIONS_FILE
        )
        return [] if split == "train" else [metric]

    def _sample_crops(self, dataset: Dataset) -> Iterator[dict[str, Any]]:
        """Yield the same sample of training crops on every rank."""
        evenly_spaced = np.linspace(0, len(dataset), _SAMPLED_CROPS, endpoint=False)
        errors = []
        for number, index in enumerate(evenly_spaced.astype(int).tolist()):
            seed_cpu(self.cfg.RNG_SEED, "statistics", number)
            try:
                yield dataset[SampleKey(index)]
            except DecodeError as error:
                errors.append(error)
        if len(errors) == _SAMPLED_CROPS:
            raise UserError(f"No training video can be read. The first: {errors[0]}")

    def _count_positives(self, num_steps: int, events: Tensor) -> int:
        """Count the points of a crop's feature pyramid that are assigned to an event."""
        levels, num_classes = self.cfg.LOCALISATION.LEVELS, self.cfg.MODEL.NUM_CLASSES
        times = [torch.arange(0, num_steps, 2**level) for level in range(levels)]
        strides = [torch.full_like(times[level], 2**level) for level in range(levels)]
        labels, _ = assign_targets(
            torch.cat(times), torch.cat(strides), events, num_classes, levels
        )
        return int(labels.any(1).sum())


def _mean_positives(net: nn.Module) -> Tensor:
    """Return the model's buffer `usual_positives`, also from inside DDP's wrapper."""
    return next(buffer for name, buffer in net.named_buffers() if name.endswith("usual_positives"))


def _events_near(points: Points, events: Tensor) -> Tensor:
    """Return the events that overlap the time that the points span."""
    return events[(events[:, 1] > points.times.min()) & (events[:, 0] < points.times.max())]


def _named_losses(losses: Tensor) -> dict[str, Tensor]:
    return {"loss": losses.sum(), "class_loss": losses[0], "boundary_loss": losses[1]}

"""Checking that a task scores a video from what `predict` has: its frames and `INPUTS.EXTRA`.

A user's `eval_step` may read more from the batch, such as a camera's name. It is run once on a
batch that holds only what `predict` can supply, to see what it asks for and what it returns.
"""

from collections import UserDict
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from slowvid.tasks.base import Task, is_overridden
from slowvid.tasks.classification import Classification
from slowvid.tasks.detection import Detection
from slowvid.tasks.extra_inputs import inputs_argument, made_up_inputs
from slowvid.tasks.probe.task import Probe
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.types import Batch

_IF_FRAMES_SUFFICE = (
    "If its scores do depend on the frames alone, set `needs_only_frames = True` in that class."
)


class Mismatch(NamedTuple):
    """Why `predict` would not give the scores of the test."""

    reason: str
    #: Whether the network itself would lack an input, so that its features would be wrong too.
    lacks_input: bool


@torch.no_grad()
def find_mismatch(task: Task, net: nn.Module) -> Mismatch | None:
    """Return why `predict` would differ from the test for this task, or None if it would not.

    `net` is the task's main network, on the CPU and in eval mode.
    """
    is_custom = any(is_overridden(type(task), name) for name in ("eval_step", "score_videos"))
    if not is_custom or task.needs_only_frames:
        return None
    method = f"{type(task).__name__}.eval_step"
    clips = _example_clips(task)
    example = _example_batch(task, net, clips)
    if example is None:
        return None
    batch, failure = _WatchedBatch(example), ""
    try:
        out = task.eval_step({"model": net}, cast(Batch, batch))
    except UserError:
        raise
    except Exception as error:  # A missing input can surface as nearly any exception.
        failure = f"fails on a batch of frames alone ({type(error).__name__}: {error})"
    if batch.missing:
        failure = f"reads {some_of(sorted(batch.missing))} from the batch"
    if failure:
        return Mismatch(
            f"{method} {failure}, and only a test has more than a video's frames. Score the videos "
            "with `slowvid run ... TRAIN.ENABLE False`, or supply the field as an `ExtraInput`. "
            f"{_IF_FRAMES_SUFFICE}",
            lacks_input=True,
        )
    if isinstance(task, Classification) and "scores" in out.values:
        inputs = inputs_argument(made_up_inputs(task.pipeline.inputs, clips))
        tested = out.values["scores"].float()
        predicted = task.clip_scores(net, clips, **inputs).float()
        if tested.shape != predicted.shape or not tested.allclose(predicted, rtol=1e-3, atol=1e-5):
            return Mismatch(
                f"{method} gives other scores than `clip_scores`, which all other commands call. "
                "Write a `clip_scores` that computes them in the same way.",
                lacks_input=False,
            )
    return None


class _WatchedBatch(UserDict[str, Any]):
    """A batch that records which missing fields are asked for."""

    def __init__(self, fields: Batch) -> None:
        self.data = fields
        self.missing: set[str] = set()

    def __missing__(self, name: str) -> Any:
        self.missing.add(repr(name))
        raise KeyError(name)

    def __contains__(self, name: object) -> bool:
        if name not in self.data:
            self.missing.add(repr(name))
        return name in self.data

    def __iter__(self) -> Iterator[str]:
        self.missing.add("every field")
        return iter(self.data)


def _example_clips(task: Task) -> Tensor:
    """Return two clips of coarse noise. With pixel noise, all clips would get similar scores."""
    frames, size = task.cfg.DATA.NUM_FRAMES, task.cfg.DATA.TEST_CROP_SIZE
    blocks = 255 * torch.rand(2, 3, 4, 4, 4, generator=torch.Generator().manual_seed(0))
    return nn.functional.interpolate(blocks, (frames, size, size)).byte().movedim(1, -1)


def _example_batch(task: Task, net: Any, clips: Tensor) -> Batch | None:
    """Return what `predict` can supply as a batch, or None if the task's batches are unknown."""
    if isinstance(task, Detection):
        # A subclass's `example_batch` may add inputs that `predict` does not have.
        return Detection.example_batch(task, clips)
    if not isinstance(task, Classification):
        return None
    labels = torch.zeros(len(clips), dtype=torch.long)
    if task.target_kind != "one label":
        labels = torch.zeros(len(clips), task.cfg.MODEL.NUM_CLASSES)
    fields = made_up_inputs(task.pipeline.inputs, clips)
    if isinstance(task, Probe):
        fields["features"] = net.feature_maps(task.pathways(clips))[0]
    else:
        fields["frames"] = clips
    return {name: rows[:, None] for name, rows in fields.items()} | {"label": labels}

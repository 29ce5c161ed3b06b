"""The scores of the A2D Sentences benchmark. A sample is one sentence in one frame."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from slowvid.meters import Metric, Table
from slowvid.tasks import Batch, Output

# Makes an empty prediction of an empty mask score 1.
_EPSILON = 1e-6


class _OverlapMetric(Metric):
    """Compares `out.values["masks"]` with `batch["truth"]`: a boolean H x W for each sample."""

    def rows(self, out: Output, batch: Batch) -> Mapping[str, Any]:
        pairs = list(zip(out.values["masks"], batch["truth"], strict=True))
        return {
            "intersection": torch.stack([(ours & truth).sum() for ours, truth in pairs]),
            "union": torch.stack([(ours | truth).sum() for ours, truth in pairs]),
        }


class MaskIoU(_OverlapMetric):
    """`overall_iou` pools all pixels, and so favours large objects. `mean_iou` does not."""

    def compute(self, table: Table) -> Mapping[str, Any]:
        intersection, union = table["intersection"], table["union"]
        return {
            "overall_iou": _iou(intersection.sum(), union.sum()).item(),
            "mean_iou": _iou(intersection, union).mean().item(),
        }

    def columns(self, table: Table) -> Mapping[str, Sequence[Any]]:
        return {"iou": _iou(table["intersection"], table["union"]).tolist()}


class PrecisionAtIoU(_OverlapMetric):
    """The share of samples whose IoU reaches 0.5 to 0.9, and its mean over 0.50, 0.55 to 0.95.

    The benchmark calls that mean mAP. Unlike COCO's, it ranks nothing by confidence.
    """

    def compute(self, table: Table) -> Mapping[str, Any]:
        iou = _iou(table["intersection"], table["union"])
        shares = {k: (iou >= k / 100).double().mean().item() for k in range(50, 100, 5)}
        fields = {f"precision{k // 10}": share for k, share in shares.items() if k % 10 == 0}
        return {**fields, "precision_mAP": sum(shares.values()) / len(shares)}


def _iou(intersection: Tensor, union: Tensor) -> Tensor:
    return (intersection.double() + _EPSILON) / (union.double() + _EPSILON)

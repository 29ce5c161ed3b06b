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
    """Base class of the metrics that need each sample's intersection and union."""

    def rows(self, out: Output, batch: Batch) -> Mapping[str, Any]:
        """Count the overlap of each of a batch's N samples.

        Args:
            out: `out.values["masks"]` lists the predicted masks, each bool H x W.
            batch: `batch["truth"]` lists the true masks, of the same sizes.

        Returns:
            `intersection` and `union`, each a tensor of N pixel counts.
        """
        pairs = list(zip(out.values["masks"], batch["truth"], strict=True))
        return {
            "intersection": torch.stack([(predicted & truth).sum() for predicted, truth in pairs]),
            "union": torch.stack([(predicted | truth).sum() for predicted, truth in pairs]),
        }


class MaskIoU(_OverlapMetric):
    """The intersection over union of predicted and true masks.

    `overall_iou` pools the pixels of all samples, and so favours large objects. `mean_iou` is the
    mean of the samples' IoUs. It compares `out.values["masks"]` with `batch["truth"]`, which both
    list a bool mask, H x W, for each sample.
    """

    def compute(self, table: Table) -> Mapping[str, Any]:
        """Return `overall_iou` and `mean_iou`, from 0 to 1, for the rows in `table`."""
        intersection, union = table["intersection"], table["union"]
        return {
            "overall_iou": _iou(intersection.sum(), union.sum()).item(),
            "mean_iou": _iou(intersection, union).mean().item(),
        }

    def columns(self, table: Table) -> Mapping[str, Sequence[Any]]:
        """Return each sample's IoU, as the column `iou` of test_predictions.csv."""
        return {"iou": _iou(table["intersection"], table["union"]).tolist()}


class PrecisionAtIoU(_OverlapMetric):
    """The fraction of samples whose IoU reaches a threshold. Its inputs are those of `MaskIoU`.

    `precision5` to `precision9` use the thresholds 0.5 to 0.9. `precision_mAP` is the mean over the
    thresholds 0.50, 0.55, ..., 0.95. Unlike COCO's mAP, it does not rank anything by confidence.
    """

    def compute(self, table: Table) -> Mapping[str, Any]:
        """Return `precision5` to `precision9` and `precision_mAP`, for the rows in `table`."""
        iou = _iou(table["intersection"], table["union"])
        fields, precisions = {}, []
        for percent in range(50, 100, 5):
            precision = (iou >= percent / 100).double().mean().item()
            precisions.append(precision)
            if percent % 10 == 0:
                fields[f"precision{percent // 10}"] = precision
        fields["precision_mAP"] = sum(precisions) / len(precisions)
        return fields


def _iou(intersection: Tensor, union: Tensor) -> Tensor:
    return (intersection.double() + _EPSILON) / (union.double() + _EPSILON)

"""Metrics of embeddings, to watch while pre-training."""

import logging
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from slowvid.meters.classification import TopK
from slowvid.meters.metric import Metric, Table
from slowvid.utils.types import Batch, Output

logger = logging.getLogger(__name__)


class KnnAccuracy(Metric):
    """Top-k accuracy of `out.values["votes"]`, N x classes, over the videos that have a label.

    A class without a vote is never right, and a k above the number of classes is left out.
    """

    def __init__(self, ks: Sequence[int], class_names: Sequence[str] = ()) -> None:
        self.ks, self.class_names = ks, class_names
        self.higher_is_better = [f"knn_top{k}_acc" for k in ks if k <= len(class_names)]

    def rows(self, out: Output, batch: Batch) -> dict[str, Tensor]:
        label, classes = batch["label"], out.values["votes"].shape[1]
        # One more column, without votes, stands for every label that the bank lacks.
        votes = functional.pad(out.values["votes"], (0, 1))
        column = label.where((label >= 0) & (label < classes), classes)
        place = TopK(self.ks).rows(Output(values={"scores": votes}), {"label": column})["place"]
        has_vote = votes.gather(1, column[:, None])[:, 0] > 0
        return {
            "place": place.where(has_vote, max(self.ks, default=0)),
            "label": label.clone(),
            "prediction": votes.argmax(1) if classes else torch.full_like(label, -1),
            "classes": torch.full_like(label, classes),
        }

    def compute(self, table: Table) -> dict[str, float]:
        places, classes = table["place"][table["label"] >= 0], int(table["classes"][0])
        if not (classes and len(places)):
            lacking = "these videos have" if classes else "its memory of the training set has"
            logger.info(f"The kNN monitor gives no accuracy: {lacking} no labels.")
            return {}
        ks = [k for k in self.ks if k <= classes]
        fields = {f"knn_top{k}_acc": 100 * int((places < k).sum()) / len(places) for k in ks}
        return {**fields, "knn_num_labelled": len(places)}

    def columns(self, table: Table) -> dict[str, Sequence[Any]]:
        numbers = {name: table[name].tolist() for name in ("label", "prediction")}
        columns: dict[str, Sequence[Any]] = {
            name: [number if number >= 0 else "" for number in column]
            for name, column in numbers.items()
        }
        if names := dict(enumerate(self.class_names)):
            for name, column in numbers.items():
                columns[f"{name}_name"] = [names.get(number, "") for number in column]
        return columns


class EmbeddingSpread(Metric):
    """The RMS distance of unit `out.values["embeddings"]` from their mean. It needs no labels.

    It is near 1 if they point every way, and 0 if the network has collapsed to one answer.
    """

    def rows(self, out: Output, batch: Batch) -> dict[str, Tensor]:
        return {"embeddings": out.values["embeddings"]}

    def compute(self, table: Table) -> dict[str, float]:
        variances = table["embeddings"].double().var(0, correction=0)
        return {"embedding_spread": float(variances.sum().sqrt())}

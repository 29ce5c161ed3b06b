"""Metrics of embeddings, for monitoring self-supervised pre-training."""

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
    """The top-k accuracy of a k-nearest-neighbour classifier, over the videos that have a label.

    The metric reads `out.values["votes"]`, N x classes, which `KnnBank.votes` computes. A class
    without a vote never counts as correct, and a k above the number of classes is not logged.
    """

    def __init__(self, ks: Sequence[int], class_names: Sequence[str] = ()) -> None:
        self.ks, self.class_names = ks, class_names
        self.higher_is_better = [f"knn_top{k}_acc" for k in ks if k <= len(class_names)]

    def rows(self, out: Output, batch: Batch) -> dict[str, Tensor]:
        label, num_classes = batch["label"], out.values["votes"].shape[1]
        # An extra column without votes stands for every label that the memory bank lacks.
        votes = functional.pad(out.values["votes"], (0, 1))
        column = label.where((label >= 0) & (label < num_classes), num_classes)
        place = TopK(self.ks).rows(Output(values={"scores": votes}), {"label": column})["place"]
        has_vote = votes.gather(1, column[:, None])[:, 0] > 0
        return {
            "place": place.where(has_vote, max(self.ks, default=0)),
            "label": label.clone(),
            "prediction": votes.argmax(1) if num_classes else torch.full_like(label, -1),
            "classes": torch.full_like(label, num_classes),
        }

    def compute(self, table: Table) -> dict[str, float]:
        places, num_classes = table["place"][table["label"] >= 0], int(table["classes"][0])
        if not (num_classes and len(places)):
            lacking = "these videos have" if num_classes else "its memory of the training set has"
            logger.info(f"The kNN monitor gives no accuracy: {lacking} no labels.")
            return {}
        ks = [k for k in self.ks if k <= num_classes]
        fields = {f"knn_top{k}_acc": 100 * int((places < k).sum()) / len(places) for k in ks}
        return {**fields, "knn_num_labelled": len(places)}

    def columns(self, table: Table) -> dict[str, Sequence[Any]]:
        labels_by_column = {column: table[column].tolist() for column in ("label", "prediction")}
        columns: dict[str, Sequence[Any]] = {}
        for column, labels in labels_by_column.items():
            # -1 stands for no label, or no prediction.
            columns[column] = [label if label >= 0 else "" for label in labels]
        if self.class_names:
            names = dict(enumerate(self.class_names))
            for column, labels in labels_by_column.items():
                columns[f"{column}_name"] = [names.get(label, "") for label in labels]
        return columns


class EmbeddingSpread(Metric):
    """Detects representation collapse, without labels.

    The metric reads `out.values["embeddings"]`, N x D and of unit length, and logs their root mean
    square distance from their mean. The value is near 1 if the embeddings point in all directions,
    and 0 if the network gives every video the same embedding.
    """

    def rows(self, out: Output, batch: Batch) -> dict[str, Tensor]:
        return {"embeddings": out.values["embeddings"]}

    def compute(self, table: Table) -> dict[str, float]:
        variances = table["embeddings"].double().var(0, correction=0)
        return {"embedding_spread": float(variances.sum().sqrt())}

"""Metrics that compare a student with its teacher, for videos without labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from slowvid.config import LabelHead
from slowvid.meters.metric import Metric, Table
from slowvid.utils.types import Batch, Output


class TeacherAgreement(Metric):
    """`teacher_agreement`: the percentage of videos for which both models choose the same class.

    A test's table gets both choices, as `prediction_name` and `teacher_prediction_name`.

    Args:
        class_names: The name of each class, by label.
        heads: The heads, if there are several. The models must then agree in all of them, and each
            head gets its own columns.
    """

    higher_is_better = ("teacher_agreement",)

    def __init__(self, class_names: Sequence[str], heads: Sequence[LabelHead] = ()) -> None:
        # For each head: the prefix of its columns, its part of the scores, and its classes.
        self._heads = [(f"{head.name}_", head.outputs, head.class_names) for head in heads] or [
            ("", slice(None), tuple(class_names))
        ]

    def rows(self, out: Output, batch: Batch) -> Mapping[str, Any]:
        """Keep the classes that the `student` and the `teacher` choose, each as N x heads."""

        def choices(scores: Tensor) -> Tensor:
            return torch.stack([scores[:, outputs].argmax(1) for _, outputs, _ in self._heads], 1)

        student, teacher = out.values["scores"], out.values["teacher_logits"]
        return {"student": choices(student), "teacher": choices(teacher)}

    def compute(self, table: Table) -> Mapping[str, Any]:
        agrees = (table["student"] == table["teacher"]).all(1)
        return {"teacher_agreement": 100 * agrees.double().mean()}

    def columns(self, table: Table) -> Mapping[str, Sequence[Any]]:
        titles = {"student": "prediction_name", "teacher": "teacher_prediction_name"}
        return {
            prefix + title: [names[label] for label in table[model][:, position].tolist()]
            for position, (prefix, _, names) in enumerate(self._heads)
            for model, title in titles.items()
        }


class TeacherSimilarity(Metric):
    """`teacher_cka`: the linear centred kernel alignment of both models' features, from 0 to 1.

    CKA (Kornblith et al., 2019) compares features of different sizes without a trained projection.
    """

    higher_is_better = ("teacher_cka",)

    def rows(self, out: Output, batch: Batch) -> Mapping[str, Any]:
        return {"student": out.values["features"], "teacher": batch["teacher_features"]}

    def compute(self, table: Table) -> Mapping[str, Any]:
        student, teacher = table["student"].double(), table["teacher"].double()
        student, teacher = student - student.mean(0), teacher - teacher.mean(0)
        scale = (student.T @ student).norm() * (teacher.T @ teacher).norm()
        return {"teacher_cka": (student.T @ teacher).square().sum() / scale if scale else None}

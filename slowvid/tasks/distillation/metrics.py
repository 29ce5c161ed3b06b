"""Metrics that compare a student with its teacher, for videos without labels."""

from collections.abc import Mapping
from typing import Any

from slowvid.meters.metric import Metric, Table
from slowvid.utils.types import Batch, Output


class TeacherAgreement(Metric):
    """`teacher_agreement`: the percentage of videos for which both models choose the same class."""

    higher_is_better = ("teacher_agreement",)

    def rows(self, out: Output, batch: Batch) -> Mapping[str, Any]:
        return {"agrees": out.values["scores"].argmax(1) == out.values["teacher_logits"].argmax(1)}

    def compute(self, table: Table) -> Mapping[str, Any]:
        return {"teacher_agreement": 100 * table["agrees"].double().mean()}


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

"""Training methods. Each is a `Task` that the shared loops run."""

from slowvid.tasks.base import TASK_REGISTRY, Nets, Step, Task, Turns, build_task
from slowvid.tasks.classification import Classification
from slowvid.tasks.clip_task import ClipTask
from slowvid.tasks.contrastive import Contrastive
from slowvid.tasks.cross_entropy import CROSS_ENTROPY_KEYS, CrossEntropy, build_cross_entropy
from slowvid.tasks.detection import Detection
from slowvid.tasks.distillation.data import build_dataset_with_teacher
from slowvid.tasks.distillation.metrics import TeacherAgreement, TeacherSimilarity
from slowvid.tasks.distillation.task import (
    Distillation,
    FeatureDistillation,
    MultiHeadDistillation,
    MultiLabelDistillation,
    RegressionDistillation,
)
from slowvid.tasks.distillation.teacher import Teacher, load_teacher, logits_of_scores
from slowvid.tasks.localisation import Localisation
from slowvid.tasks.losses import LOSS_REGISTRY, Loss, build_loss
from slowvid.tasks.masked import Masked
from slowvid.tasks.multi_head import MultiHead, MultiHeadProbe
from slowvid.tasks.multi_label import MultiLabel
from slowvid.tasks.probe import MultiLabelProbe, Probe
from slowvid.tasks.regression import Regression
from slowvid.utils.clock import Clock
from slowvid.utils.types import Batch, Output, Phase

__all__ = [
    "CROSS_ENTROPY_KEYS",
    "LOSS_REGISTRY",
    "TASK_REGISTRY",
    "Batch",
    "Classification",
    "ClipTask",
    "Clock",
    "Contrastive",
    "CrossEntropy",
    "Detection",
    "Distillation",
    "FeatureDistillation",
    "Localisation",
    "Loss",
    "Masked",
    "MultiHead",
    "MultiHeadDistillation",
    "MultiHeadProbe",
    "MultiLabel",
    "MultiLabelDistillation",
    "MultiLabelProbe",
    "Nets",
    "Output",
    "Phase",
    "Probe",
    "Regression",
    "RegressionDistillation",
    "Step",
    "Task",
    "Teacher",
    "TeacherAgreement",
    "TeacherSimilarity",
    "Turns",
    "build_cross_entropy",
    "build_dataset_with_teacher",
    "build_loss",
    "build_task",
    "load_teacher",
    "logits_of_scores",
]

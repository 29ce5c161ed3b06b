"""Training methods. Each is a `Task` that the shared loops run."""

from slowvid.tasks.base import TASK_REGISTRY, Nets, Step, Task, Turns, build_task
from slowvid.tasks.classification import Classification
from slowvid.tasks.clip_task import ClipTask
from slowvid.tasks.contrastive import Contrastive
from slowvid.tasks.cross_entropy import CROSS_ENTROPY_KEYS, CrossEntropy, build_cross_entropy
from slowvid.tasks.detection import Detection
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
    "Localisation",
    "Loss",
    "Masked",
    "MultiHead",
    "MultiHeadProbe",
    "MultiLabel",
    "MultiLabelProbe",
    "Nets",
    "Output",
    "Phase",
    "Probe",
    "Regression",
    "Step",
    "Task",
    "Turns",
    "build_cross_entropy",
    "build_loss",
    "build_task",
]

"""The summary of data, model and device with which a job's console output begins."""

from collections.abc import Mapping, Sequence

import torch

from slowvid.config import CfgNode
from slowvid.config.defaults.models import class_names
from slowvid.config.tasks import task_name, task_traits
from slowvid.datasets import Dataset
from slowvid.engine.evaluation import Evaluation
from slowvid.engine.train_loader import TrainLoader
from slowvid.models import VideoModel
from slowvid.models.precision import Precision
from slowvid.runtime.dtypes import dtype_name
from slowvid.tasks import Nets
from slowvid.utils import distributed as du
from slowvid.utils.console import show_paragraph
from slowvid.utils.errors import counted, some_of

_LABEL_WIDTH = 10


def show_training_overview(
    cfg: CfgNode,
    nets: Nets,
    precision: Precision,
    training_sets: Mapping[str, Dataset],
    evaluations: Sequence[Evaluation],
    train_loader: TrainLoader,
    model_info: str,
) -> None:
    """Print what a training job is about to do. `model_info` is from `Task.describe`, or empty."""
    sizes = {f"{name} train".strip(): len(dataset) for name, dataset in training_sets.items()}
    sizes |= {evaluation.title: len(evaluation.items) for evaluation in evaluations}
    plan, solver = train_loader.plan, cfg.SOLVER
    learning_rate = solver.BASE_LR * (cfg.NUM_SHARDS if solver.BASE_LR_SCALE_NUM_SHARDS else 1)
    _show_lines(
        Data=_describe_data(cfg, cfg.TRAIN.DATASET, sizes),
        Model=f"{_describe_model(cfg, nets)} {model_info}",
        Device=_describe_device(cfg, precision),
        Training=(
            f"{counted(plan.num_epochs, 'epoch')}, {counted(plan.num_steps, 'step')}, global batch "
            f"size {plan.batch_size}, {solver.OPTIMIZING_METHOD} with base learning rate "
            f"{learning_rate:g}."
        ),
        Output=cfg.OUTPUT_DIR,
    )


def show_test_overview(cfg: CfgNode, nets: Nets, test_sets: Sequence[Evaluation]) -> None:
    """Print what a job that only tests is about to do."""
    sizes = {evaluation.title: len(evaluation.items) for evaluation in test_sets}
    _show_lines(
        Data=_describe_data(cfg, cfg.TEST.DATASET or cfg.TRAIN.DATASET, sizes),
        Model=_describe_model(cfg, nets),
        Device=_describe_device(cfg, test_sets[0].precision),
        Output=cfg.OUTPUT_DIR,
    )


def _show_lines(**text_by_label: str) -> None:
    if du.is_master():
        for label, text in text_by_label.items():
            show_paragraph(label.ljust(_LABEL_WIDTH), text)


def _describe_data(cfg: CfgNode, dataset_name: str, sizes: Mapping[str, int]) -> str:
    counts = ", ".join(f"{size:,} {title}" for title, size in sizes.items())
    text = f"{cfg.DATA.PATH_TO_DATA_DIR or dataset_name}: {counts} samples."
    traits = task_traits(cfg)
    if traits.predicts and (names := class_names(cfg)):
        kind = "Targets" if traits.target_kind == "numbers" else "Classes"
        text += f" {kind} ({len(names)}): {some_of(names, limit=4)}."
    return text


def _describe_model(cfg: CfgNode, nets: Nets) -> str:
    # A task that builds networks of its own does not read MODEL.MODEL_NAME.
    modules = (module for net in nets.values() for module in net.modules())
    if any(isinstance(module, VideoModel) for module in modules):
        name = cfg.MODEL.MODEL_NAME
    else:
        name = ", ".join(dict.fromkeys(type(net).__name__ for net in nets.values()))
    return f"{cfg.MODEL.BACKBONE or name}, task {task_name(cfg)}."


def _describe_device(cfg: CfgNode, precision: Precision) -> str:
    device, world_size = precision.device, du.get_world_size()
    text = f"World size {world_size}, on {device.type}"
    if device.type == "cuda":
        text += f" ({torch.cuda.get_device_name(device)})"
    if (num_nodes := world_size // du.get_local_size()) > 1:
        text += f", {num_nodes} nodes"
    text += f", {dtype_name(precision.dtype)}"
    if not (cfg.TEST.MIXED_PRECISION or cfg.TEST.DTYPE in ("auto", dtype_name(precision.dtype))):
        text += f" (TEST.DTYPE {cfg.TEST.DTYPE})"
    return f"{text}, torch {torch.__version__}."

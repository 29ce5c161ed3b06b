"""What a task is: everything that differs between methods, and nothing else."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Protocol

from torch import Tensor, nn

from slowvid.config import CfgNode
from slowvid.config.tasks import TASK_REGISTRY as TASK_REGISTRY
from slowvid.config.tasks import PredictionKind, TargetKind, task_name
from slowvid.datasets import Dataset, build_dataset
from slowvid.meters import Metric
from slowvid.meters.classification import PredictionColumns
from slowvid.meters.multi_label import MultiLabelPredictions
from slowvid.meters.positive import WithPositiveClass
from slowvid.meters.thresholds import thresholds_by_label
from slowvid.utils.clock import Clock
from slowvid.utils.errors import UserError
from slowvid.utils.plugins import lookup
from slowvid.utils.types import Batch, Output, Phase

Nets = Mapping[str, nn.Module]
#: What a `train_step` with a `yield` returns.
Turns = Generator[None, None, Output]


class Step(Protocol):
    """The engine's side of `Task.train_step`."""

    clock: Clock

    def backward(self, loss: Tensor, net: str | None = None) -> None:
        """Add the gradient of a batch-mean loss to one network (default: the main one) only.

        Each call needs a new forward pass through that network. Once the whole batch is done,
        the engine steps the optimizer of every network that got a gradient.
        """


class Task:
    """A training method. It holds no modules and no state, so it cannot bypass DDP or a resume.

    A named evaluation set gets its own instance, built from that set's config.
    """

    #: What the trained model gives for a video: "scores", "boxes" or "segments". It decides how
    #: `predict` reads videos and writes results. None is for a method that predicts no labels.
    predicts: PredictionKind | None = None
    #: What a sample is labelled with: "one label", "several labels" (multi-label) or "numbers".
    #: It decides how label files are read, and which losses `MODEL.LOSS_FUNC` may name.
    target_kind: TargetKind | None = None
    #: Whether the task trains on a frozen backbone's features, which it computes once.
    caches_features = False
    #: Config keys or sections that must not change on a resume, beside those of the engine.
    fixed_keys: Sequence[str] = ()
    #: The keys of docs/recipes.md that it acts on, such as "MIXUP.ENABLE". Others are refused.
    recipe_keys: Sequence[str] = ()
    #: Options of slowvid that it never reads, perhaps with wildcards. Setting one is an error.
    unused_keys: Sequence[str] = ()
    #: What that error advises, in place of removing the option.
    unused_keys_advice = ""
    #: Whether FSDP can run it: its steps use weights only by calling the main network as a whole.
    can_shard = True
    #: `predict` refuses a task whose `eval_step` reads more of a batch than frames and labels. Set
    #: this if the other fields do not change its scores, as a sample's weight in the loss does not.
    needs_only_frames = False

    def __init__(self, cfg: CfgNode) -> None:
        self.cfg = cfg

    @classmethod
    def check_config(cls, cfg: CfgNode) -> Iterator[str]:
        """Check the options of a task in `PROJECTS`, when a config that runs the task is loaded.

        Args:
            cfg: The config, or that of one of its named sets.

        Returns:
            A message for each mistake.
        """
        return iter(())

    @staticmethod
    def build_dataset(cfg: CfgNode, split: str) -> Dataset:
        """Return a split in the form that this method needs. The classes are not known yet."""
        return build_dataset(cfg, split)

    def build_nets(self) -> dict[str, nn.Module]:
        """Return the networks by name, on the CPU. The first is the main one.

        Each that has trainable parameters gets its own DDP wrapper, optimizer and schedule.
        """
        raise NotImplementedError

    def load_pretrained(self, nets: Nets) -> None:
        """Load further weights files. It is called on the master, and only at a fresh start."""

    def use_validation_sets(self, validation_sets: Sequence[Dataset]) -> None:
        """Receive the job's validation sets, in the order of `VAL.SETS`, with their caches filled.

        It is called on every rank before training starts or resumes.
        """

    def before_first_step(self, nets: Nets, training_sets: Mapping[str, Dataset]) -> None:
        """Fit the networks to the data. It is called on every rank, once weights are loaded.

        A resumed run has been through it already, and is not again.
        """

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Output | Turns:
        """Run the wrapped networks under autocast, and call `step.backward` on each loss.

        With gradient accumulation it is called once for each part of the batch. It may change
        buffers, but no parameters.

        At a `yield`, the networks that have a gradient are updated, once all parts have got there.
        What follows sees their new weights. Never yield in a `with`: other parts run meanwhile.
        """
        raise NotImplementedError

    def eval_step(self, nets: Nets, batch: Batch) -> Output:
        """Run the unwrapped networks in eval mode. Ranks take unequal steps: use no collectives.

        A test on its own has the main network only.
        """
        raise NotImplementedError

    def clip_scores(self, net: nn.Module, clips: Tensor) -> Tensor:
        """Return N x classes for uint8 N x T x H x W x 3. `predict` and `export` call this."""
        raise NotImplementedError

    def clip_features(self, net: nn.Module, clips: Tensor) -> Tensor:
        """Return N x D for uint8 N x T x H x W x 3. `extract` calls this."""
        raise NotImplementedError

    def grad_cam_inputs(self, clips: Tensor) -> list[Tensor] | None:
        """Prepare clips for the Grad-CAM heat maps that `report` shows.

        Args:
            clips: uint8 N x T x H x W x 3.

        Returns:
            The main network's input, N x 3 x T x H x W for each pathway, or None for no heat maps.
        """
        return None

    def uses_all_parameters(self) -> bool:
        """Tell whether each backward reaches all of its network, so that DDP need not check."""
        return True

    def metrics(self, split: str) -> list[Metric]:
        """Return the metrics of "train", "val" or "test"."""
        return []

    def phases(self, epoch: int, num_epochs: int) -> Sequence[Phase]:
        """Return the phases that an epoch's steps take in turn. It must be a pure function."""
        return [Phase()]

    def before_step(self, nets: Nets, clock: Clock) -> None:
        """Set modes or buffers of the unwrapped networks, once before each optimizer step."""

    def after_step(self, nets: Nets, clock: Clock) -> None:
        """Change the unwrapped networks outside their optimizers, once after each step."""

    def describe(self, nets: Nets) -> str:
        """Return what `LOG_MODEL_INFO` logs."""
        counts = {name: sum(p.numel() for p in net.parameters()) for name, net in nets.items()}
        return "; ".join(f"{name}: {count:,} parameters" for name, count in counts.items())


def turns_of(task: Task, nets: Nets, batch: Batch, step: Step) -> Turns:
    """Run a `train_step` a turn at a time. One without a `yield` is a single turn."""
    result = task.train_step(nets, batch, step)
    return (yield from result) if isinstance(result, Generator) else result


def task_class(cfg: CfgNode) -> type[Task]:
    return lookup(TASK_REGISTRY, task_name(cfg), "TASK_NAME")


def is_overridden(task_class: type[Task], method_name: str) -> bool:
    """Tell whether a task's method was written by the user, and not inherited from slowvid."""
    method = getattr(task_class, method_name, None)
    return method is not None and not method.__module__.startswith("slowvid.")


def is_multi_label(task: Task) -> bool:
    return task.target_kind == "several labels"


def thresholds_of(task: Task) -> tuple[float, ...]:
    """Return each label's threshold, or nothing if `MODEL.THRESHOLDS` is empty."""
    model = task.cfg.MODEL
    if not model.THRESHOLDS:
        return ()
    names = [str(name) for name in model.CLASS_NAMES]
    return thresholds_by_label(model.THRESHOLDS, names, is_multi_label(task))


def build_task(cfg: CfgNode) -> Task:
    task = task_class(cfg)(cfg)
    if cfg.MODEL.POSITIVE_CLASS:
        WithPositiveClass().configure(cfg)  # Refuses a class that there is not.
        if not (cfg.METRICS or any(isinstance(m, WithPositiveClass) for m in task.metrics("test"))):
            raise UserError(
                f"No metric of the task {type(task).__name__} reads MODEL.POSITIVE_CLASS. "
                "Leave it unset."
            )
    if (cfg.MODEL.THRESHOLDS or cfg.TRAIN.THRESHOLD_BY) and cfg.MODEL.CLASS_NAMES:
        tables = [type(it) for it in task.metrics("test") if isinstance(it, PredictionColumns)]
        if not (MultiLabelPredictions in tables or (tables and len(cfg.MODEL.CLASS_NAMES) == 2)):
            raise UserError(
                "TRAIN.THRESHOLD_BY and MODEL.THRESHOLDS are for two classes, or for several "
                "labels to a video. Leave them unset."
            )
        thresholds_of(task)  # Refuses a class that there is not.
    return task

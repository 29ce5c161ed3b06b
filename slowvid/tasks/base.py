"""The `Task` base class. A task holds everything that differs between training methods."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, Protocol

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
from slowvid.utils.types import Batch, Output, Phase, Record

#: A task's networks by name. The first is the main network.
Nets = Mapping[str, nn.Module]
#: The result of a `train_step` that has a `yield`: a generator that returns the step's `Output`.
Turns = Generator[None, None, Output]


class Step(Protocol):
    """The engine's side of `Task.train_step`.

    Attributes:
        clock: The position of this optimizer step in the run.
    """

    clock: Clock

    def backward(self, loss: Tensor, net: str | None = None) -> None:
        """Back-propagate a loss into one network, and into no other.

        Each call needs a new forward pass through that network. After the last micro-batch, the
        engine steps the optimizer of every network that got a gradient.

        Args:
            loss: A scalar, the mean over the micro-batch.
            net: The network's name. By default it is the main network.
        """


class Task:
    """A training method: its networks, its training and evaluation steps, and its metrics.

    A task holds no modules and no state. Whatever must be synchronised between ranks or saved in a
    checkpoint belongs in its networks. Each named evaluation set gets an instance of its own, which
    is built from that set's config.

    Args:
        cfg: The run's config, in which the classes are known.
    """

    #: What the trained model gives for a video: "scores", "boxes" or "segments". It decides how
    #: `predict` reads videos and writes results. None is for a method that predicts no labels.
    predicts: PredictionKind | None = None
    #: What a sample is labelled with: "one label", "several labels" (multi-label) or "numbers".
    #: It decides how label files are read, and which losses `MODEL.LOSS_FUNC` may name.
    target_kind: TargetKind | None = None
    #: Whether the task trains on a frozen backbone's features, which it computes once.
    caches_features = False
    #: The name of the task that runs in this one's place with `MODEL.TUNING frozen`, if any. It is
    #: not inherited, since that would skip a subclass's own code.
    frozen_task = ""
    #: Whether the task gives its network the fields that `INPUTS.EXTRA` adds to a batch. If not,
    #: that option is refused. `clip_scores` then gets them too, as the keyword argument `inputs`.
    takes_extra_inputs = False
    #: Config options or sections that must not change on a resume, beside the engine's.
    fixed_keys: Sequence[str] = ()
    #: The options of docs/recipes.md that the task supports, such as "MIXUP.ENABLE". Turning on
    #: any other option of that page is an error.
    recipe_keys: Sequence[str] = ()
    #: Options that the task never reads, perhaps with wildcards. Setting one is an error.
    unused_keys: Sequence[str] = ()
    #: The advice in the error about `unused_keys`. By default it is to remove the option.
    unused_keys_advice = ""
    #: Whether FSDP can run the task: its steps use weights only through the main `forward`.
    can_shard = True
    #: `predict` refuses a task whose `eval_step` reads more of a batch than frames, labels and
    #: `INPUTS.EXTRA`. Set this if the other fields, such as a sample's weight, change no score.
    needs_only_frames = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.frozen_task = vars(cls).get("frozen_task", "")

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

    @classmethod
    def complete_config(cls, cfg: CfgNode) -> CfgNode:
        """Fill in options that depend on files, when a job starts or resumes training.

        This is called on every rank, before any data set is built. Checkpoints store the result.

        Args:
            cfg: The job's config. Its classes may not be known yet.

        Returns:
            `cfg`, or a changed copy from `with_keys`.
        """
        return cfg

    @classmethod
    def seen_by_other_models(cls, cfg: CfgNode) -> Mapping[str, Any]:
        """Name the trained models that this method learns from, beside its starting weights.

        Their training videos then count as this run's, so they are never scored as unseen.

        Args:
            cfg: The result of `complete_config`.

        Returns:
            By each model's name for messages, its `Teacher.seen_data`.
        """
        return {}

    @staticmethod
    def build_dataset(cfg: CfgNode, split: str) -> Dataset:
        """Build a split in the form that this method needs.

        Args:
            cfg: The config. Its classes may not be known yet.
            split: "train", "val" or "test".

        Returns:
            The data set.
        """
        return build_dataset(cfg, split)

    def build_nets(self) -> dict[str, nn.Module]:
        """Build the networks, on the CPU.

        Each network with trainable parameters gets its own DDP wrapper, optimizer and schedule.

        Returns:
            The networks by name. The first is the main network.
        """
        raise NotImplementedError

    def load_pretrained(self, nets: Nets) -> None:
        """Load further checkpoints. This is called on rank 0, and not when a run resumes.

        Args:
            nets: The unwrapped networks.
        """

    def use_training_sets(self, training_sets: Mapping[str, Dataset]) -> None:
        """Receive the training sets. This is called on every rank, before training or a resume.

        Args:
            training_sets: The training sets by name, with their caches filled.
        """

    def use_validation_sets(self, validation_sets: Sequence[Dataset]) -> None:
        """Receive the validation sets. This is called on every rank, before training or a resume.

        Args:
            validation_sets: In the order of `VAL.SETS`, with their caches filled.
        """

    def before_first_step(self, nets: Nets, training_sets: Mapping[str, Dataset]) -> None:
        """Adapt the networks to the training data, for example by computing its mean.

        This is called on every rank once the weights are loaded, and not when a run resumes.

        Args:
            nets: The unwrapped networks.
            training_sets: The training sets by name.
        """

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Output | Turns:
        """Run the forward pass, and call `step.backward` on each loss.

        This runs under autocast, once for each micro-batch. It may change buffers, but no
        parameters.

        To update one network before another runs, as a GAN does, `yield`. Once every micro-batch
        has reached the `yield`, the networks with a gradient are updated, and the code after it
        sees their new weights. Never yield inside a `with`, as other micro-batches run meanwhile.

        Args:
            nets: The networks, wrapped for distributed training.
            batch: A micro-batch, on the device.
            step: Takes the losses, and tells the position in the run.

        Returns:
            The scalars to log, the values that the metrics read, and any images.
        """
        raise NotImplementedError

    def eval_step(self, nets: Nets, batch: Batch) -> Output:
        """Evaluate a batch. Ranks take different numbers of steps, so use no collectives.

        Args:
            nets: The unwrapped networks, in eval mode. A test has the main network only.
            batch: A batch, on the device.

        Returns:
            The scalars to log, the values that the metrics read, and any images.
        """
        raise NotImplementedError

    def clip_scores(self, net: nn.Module, clips: Tensor) -> Tensor:
        """Score clips. `predict` and `export` call this.

        Args:
            net: The main network, in eval mode.
            clips: uint8 N x T x H x W x 3.

        Returns:
            N x classes.
        """
        raise NotImplementedError

    def clip_features(self, net: nn.Module, clips: Tensor) -> Tensor:
        """Compute the features of clips. `extract` and `export --features` call this.

        Args:
            net: The main network, in eval mode.
            clips: uint8 N x T x H x W x 3.

        Returns:
            N x D.
        """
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
        """Tell whether every parameter gets a gradient, so DDP need not find unused ones."""
        return True

    def metrics(self, split: str) -> list[Metric]:
        """Build the metrics of a split.

        Args:
            split: "train", "val" or "test".

        Returns:
            The metrics, which read the outputs of `train_step` or `eval_step`.
        """
        return []

    def phases(self, epoch: int, num_epochs: int) -> Sequence[Phase]:
        """Choose the batch sizes and clip shapes of an epoch, as multigrid training does.

        Args:
            epoch: The epoch's number, from 0.
            num_epochs: The number of epochs in the run.

        Returns:
            The phases that the epoch's steps take in turn. They must depend only on the arguments
            and the config.
        """
        return [Phase()]

    def before_step(self, nets: Nets, clock: Clock) -> None:
        """Set modes or buffers of the networks, once before each optimizer step.

        Args:
            nets: The unwrapped networks.
            clock: The position of the step in the run.
        """

    def after_step(self, nets: Nets, clock: Clock) -> None:
        """Change the networks outside their optimizers, once after each optimizer step.

        Args:
            nets: The unwrapped networks.
            clock: The position of the step in the run.
        """

    def training_summary(self) -> str:
        """Return a sentence for the console to show below the table of epochs, or "" for none."""
        return ""

    def lookalike_check(self, nets: Nets) -> Record:
        """Measure how much the score rests on similar videos. Rank 0 calls this after training.

        Args:
            nets: The unwrapped networks.

        Returns:
            The name of a "metric" whose best value is 1, and its cross-validated values when the
            training set is split "by_video" and "by_cluster". By default it is empty: no check.
        """
        return {}

    def describe(self, nets: Nets) -> str:
        """Describe the networks, for `LOG_MODEL_INFO`.

        Args:
            nets: The unwrapped networks.

        Returns:
            The text to log.
        """
        counts = {name: sum(p.numel() for p in net.parameters()) for name, net in nets.items()}
        return "; ".join(f"{name}: {count:,} parameters" for name, count in counts.items())


def turns_of(task: Task, nets: Nets, batch: Batch, step: Step) -> Turns:
    """Run `train_step` as a generator, which pauses at each `yield` that the step may have."""
    result = task.train_step(nets, batch, step)
    return (yield from result) if isinstance(result, Generator) else result


def task_class(cfg: CfgNode) -> type[Task]:
    """Return the registered class of the config's task."""
    return lookup(TASK_REGISTRY, task_name(cfg), "TASK_NAME")


def is_overridden(task_class: type[Task], method_name: str) -> bool:
    """Tell whether a task's method was written by the user, and not inherited from slowvid."""
    method = getattr(task_class, method_name, None)
    return method is not None and not method.__module__.startswith("slowvid.")


def gives_features(task_class: type[Task]) -> bool:
    """Tell whether a task implements `clip_features`."""
    return task_class.clip_features is not Task.clip_features


def is_multi_label(task: Task) -> bool:
    return task.target_kind == "several labels"


def thresholds_of(task: Task) -> tuple[float, ...]:
    """Return each class's decision threshold, or nothing if `MODEL.THRESHOLDS` is empty."""
    model = task.cfg.MODEL
    if not model.THRESHOLDS:
        return ()
    names = [str(name) for name in model.CLASS_NAMES]
    return thresholds_by_label(model.THRESHOLDS, names, is_multi_label(task))


def build_task(cfg: CfgNode) -> Task:
    """Build the task that a config names, and check that the task can use the class options.

    Args:
        cfg: A config in which the classes are known.

    Returns:
        An instance of the registered task.
    """
    if cfg.INPUTS.EXTRA and not task_class(cfg).takes_extra_inputs:
        raise UserError(
            f"INPUTS.EXTRA has no effect in the task {task_class(cfg).__name__}. Remove it. A "
            "task of your own that does read those inputs sets `takes_extra_inputs = True`."
        )
    task = task_class(cfg)(cfg)
    if cfg.MODEL.POSITIVE_CLASS:
        _check_positive_class(task, cfg)
    if (cfg.MODEL.THRESHOLDS or cfg.TRAIN.THRESHOLD_BY) and cfg.MODEL.CLASS_NAMES:
        _check_thresholds(task, cfg)
    return task


def _check_positive_class(task: Task, cfg: CfgNode) -> None:
    WithPositiveClass().configure(cfg)  # Raises an error if there is no such class.
    if cfg.METRICS:  # A user's metric may read the option.
        return
    if not any(isinstance(metric, WithPositiveClass) for metric in task.metrics("test")):
        raise UserError(
            f"No metric of the task {type(task).__name__} reads MODEL.POSITIVE_CLASS. "
            "Leave it unset."
        )


def _check_thresholds(task: Task, cfg: CfgNode) -> None:
    tables = [metric for metric in task.metrics("test") if isinstance(metric, PredictionColumns)]
    has_multi_label_table = any(isinstance(table, MultiLabelPredictions) for table in tables)
    is_binary = bool(tables) and len(cfg.MODEL.CLASS_NAMES) == 2
    if not (has_multi_label_table or is_binary):
        raise UserError(
            "TRAIN.THRESHOLD_BY and MODEL.THRESHOLDS are for two classes, or for multi-label "
            "classification. Leave them unset."
        )
    thresholds_of(task)  # Raises an error if a threshold names an unknown class.

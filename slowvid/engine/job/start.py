"""Where training starts: at the run's own checkpoint, at pretrained weights, or at random ones."""

import contextlib
from typing import Any

from slowvid.checkpoint.metadata import CheckpointMetadata
from slowvid.checkpoint.store import CheckpointStore, Found
from slowvid.checkpoint.weights import Weights, initial_weights, load_initial_weights
from slowvid.config import CfgNode
from slowvid.datasets.catalog.classes import with_classes_of_run
from slowvid.datasets.catalog.splitting import ExtendedSplits
from slowvid.engine.cluster.environment import was_restarted
from slowvid.engine.job.channel_order import for_dataset_of
from slowvid.engine.job.overlap import seen_by_starting_weights
from slowvid.engine.job.same_videos import are_videos_fixed
from slowvid.engine.job.saved_splits import with_splits_of_run
from slowvid.models.pretrained.shared_revision import with_shared_revision
from slowvid.models.spec import with_model_input
from slowvid.tasks import Nets, Task
from slowvid.tasks.base import task_class
from slowvid.utils import distributed as du
from slowvid.utils.files import is_store


class StartingPoint:
    """The checkpoint that a training job resumes or fine-tunes, if it has one.

    Build it on every rank. Only the master rank reads files.

    Attributes:
        is_resumed: Whether the job resumes a checkpoint in `OUTPUT_DIR`.
        resumed_checkpoint: That checkpoint's path and content. `train` drops it once it is loaded.
        metadata: The metadata of the checkpoint that is resumed or fine-tuned, or else None.
        extended_splits: The saved splits to which a fresh start has added new videos.
    """

    def __init__(self, cfg: CfgNode) -> None:
        self._initial_weights: Weights | None = None
        self.resumed_checkpoint = du.on_master(lambda: _checkpoint_to_resume(cfg))
        self.is_resumed = self.resumed_checkpoint is not None
        self.metadata = du.on_master(lambda: self._read_metadata(cfg))
        self.extended_splits = ExtendedSplits()
        self._adds_videos = not (self.is_resumed or du.on_master(lambda: are_videos_fixed(cfg)))

    def complete_config(self, cfg: CfgNode) -> CfgNode:
        """Fill unset config options from the model and the checkpoint. Call this on every rank.

        Now that the backbone is known, this also notes which videos a split must put in training.
        """
        if self.metadata:
            cfg = self.metadata.with_backbone(cfg, training=True)
        cfg = with_model_input(with_shared_revision(cfg))
        cfg = task_class(cfg).complete_config(cfg)
        if not self.is_resumed:
            self.extended_splits.seen_before = seen_by_starting_weights(cfg, self.metadata)
        if not self.metadata:
            return cfg
        if self.is_resumed:
            return with_classes_of_run(self.metadata.for_resuming(cfg), self.metadata.class_names)
        cfg = for_dataset_of(self.metadata, cfg, "train").for_training(cfg)
        return with_splits_of_run(self.metadata, cfg)

    def building_datasets(self) -> contextlib.AbstractContextManager[None]:
        """Return the context to build data sets in.

        Inside it, a fresh start adds new videos to a saved split. A resumed run adds none, and
        nor does a later run of a sweep.
        """
        return self.extended_splits.in_use() if self._adds_videos else contextlib.nullcontext()

    @property
    def keeps_shared_groups(self) -> bool:
        """Whether the job resumes a run of a release that allowed one group in two splits."""
        return bool(self.is_resumed and self.metadata and self.metadata.seen.predates_groups)

    def load_pretrained_weights(self, cfg: CfgNode, task: Task, nets: Nets) -> None:
        """At a fresh start, give all ranks the same initial weights. Call this on every rank."""

        def load_on_master() -> dict[str, Any]:
            task.load_pretrained(nets)
            if self._initial_weights:
                main_net = next(iter(nets.values()))
                load_initial_weights(main_net, self._initial_weights, cfg)
                self._initial_weights = None  # Frees the tensors.
            return {name: net.state_dict() for name, net in nets.items()}

        for name, state_dict in du.on_master(load_on_master).items():
            if not du.is_master():
                nets[name].load_state_dict(state_dict)

    def _read_metadata(self, cfg: CfgNode) -> CheckpointMetadata | None:
        if self.resumed_checkpoint:
            return Weights.of(*self.resumed_checkpoint).metadata
        self._initial_weights = initial_weights(cfg)
        return self._initial_weights.metadata if self._initial_weights else None


def _checkpoint_to_resume(cfg: CfgNode) -> Found | None:
    store = CheckpointStore(cfg.OUTPUT_DIR, cfg.TASK)
    # In object storage another job may still be saving, so `save_config` cleans up later instead.
    if not is_store(cfg.OUTPUT_DIR):
        store.remove_partial_files()
    if cfg.TRAIN.AUTO_RESUME or was_restarted():
        return store.newest(fall_back=True)
    return None

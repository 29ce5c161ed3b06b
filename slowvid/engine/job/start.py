"""Where a training run starts: at its own checkpoint, at other weights, or at random ones."""

import contextlib
from typing import Any

from slowvid.checkpoint.metadata import CheckpointMetadata
from slowvid.checkpoint.store import CheckpointStore, Found
from slowvid.checkpoint.weights import Weights, initial_weights, load_initial_weights
from slowvid.config import CfgNode
from slowvid.datasets.catalog.classes import with_classes_of_run
from slowvid.datasets.catalog.splitting import ExtendedSplits
from slowvid.engine.cluster.environment import was_restarted
from slowvid.engine.job.overlap import with_split_of
from slowvid.models.pretrained.ranks import with_shared_revision
from slowvid.models.spec import with_model_input
from slowvid.tasks import Nets, Task
from slowvid.utils import distributed as du
from slowvid.utils.files import is_store


class Start:
    """Building it is a collective. Only the master reads files."""

    def __init__(self, cfg: CfgNode) -> None:
        self._initial: Weights | None = None
        self.resumed = du.on_master(lambda: _checkpoint_to_resume(cfg))
        #: Of the weights that the run goes on from.
        self.facts = du.on_master(lambda: self._read_facts(cfg))
        self.extended_splits = ExtendedSplits()

    def configure(self, cfg: CfgNode) -> CfgNode:
        """Return the config with what follows from the model and those weights. A collective."""
        if self.facts:
            cfg = self.facts.with_backbone(cfg, training=True)
        cfg = with_model_input(with_shared_revision(cfg))
        if not self.facts:
            return cfg
        if self.resumed:
            return with_classes_of_run(self.facts.for_resuming(cfg), self.facts.class_names)
        return with_split_of(self.facts, self.facts.for_training(cfg))

    def choosing_videos(self) -> contextlib.AbstractContextManager[None]:
        """Build data sets in this context: a fresh start adds new videos to a saved split."""
        return contextlib.nullcontext() if self.resumed else self.extended_splits.in_use()

    @property
    def keeps_shared_groups(self) -> bool:
        """Whether it resumes a run from before splits that share a recording were an error."""
        return bool(self.resumed and self.facts and self.facts.seen.predates_groups)

    def load_weights(self, cfg: CfgNode, task: Task, nets: Nets) -> None:
        """At a fresh start, give all ranks the same pretrained weights. A collective."""

        def load() -> dict[str, Any]:
            task.load_pretrained(nets)
            if self._initial:
                load_initial_weights(next(iter(nets.values())), self._initial, cfg)
                self._initial = None  # Frees its memory.
            return {name: net.state_dict() for name, net in nets.items()}

        for name, weights in du.on_master(load).items():
            if not du.is_master():
                nets[name].load_state_dict(weights)

    def _read_facts(self, cfg: CfgNode) -> CheckpointMetadata | None:
        if self.resumed:
            return Weights.of(*self.resumed).facts
        self._initial = initial_weights(cfg)
        return self._initial.facts if self._initial else None


def _checkpoint_to_resume(cfg: CfgNode) -> Found | None:
    store = CheckpointStore(cfg.OUTPUT_DIR, cfg.TASK)
    if not is_store(cfg.OUTPUT_DIR):  # There, another job may be saving until this one takes over.
        store.remove_partial_files()
    return store.newest(fall_back=True) if cfg.TRAIN.AUTO_RESUME or was_restarted() else None

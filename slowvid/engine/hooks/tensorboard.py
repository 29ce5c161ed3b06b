"""The hook that writes a run's records, images and config to TensorBoard."""

import contextlib
import os
import tempfile
from typing import Any

from torch import Tensor

from slowvid.config import CfgNode
from slowvid.config.fingerprint import config_values
from slowvid.config.loading import default_config, dump_config_without_secrets
from slowvid.engine.hooks.base import Hook, Run
from slowvid.engine.hooks.trackers import public_options
from slowvid.engine.shown_scores import is_optimizer_field, shown_scores
from slowvid.runs.files import holds_checkpoints
from slowvid.utils.errors import without_secrets
from slowvid.utils.files import is_store
from slowvid.utils.stores.growing_files import GrowingFile
from slowvid.utils.types import Record

_MAIN_OPTIONS = (
    *("SOLVER.BASE_LR", "SOLVER.LR_POLICY", "SOLVER.OPTIMIZING_METHOD", "SOLVER.WEIGHT_DECAY"),
    *("SOLVER.MAX_EPOCH", "TRAIN.BATCH_SIZE", "MODEL.MODEL_NAME", "MODEL.DROPOUT_RATE"),
    *("DATA.NUM_FRAMES", "DATA.SAMPLING_RATE", "DATA.TRAIN_CROP_SIZE", "RNG_SEED"),
)
# These options, by prefix, say where and what a run logs. They are no hyper-parameters.
_LOG_OPTIONS = ("OUTPUT_DIR", "LOG_", "TENSORBOARD.", "MLFLOW.", "WANDB.", "MODEL.CLASS_NAMES")


def tensorboard_folder(cfg: CfgNode) -> str:
    """Return the folder of the run's main event files."""
    return os.path.join(cfg.OUTPUT_DIR, cfg.TENSORBOARD.LOG_DIR or "tensorboard")


class TensorBoard(Hook):
    """Plots the main curves against the optimizer step, as `<record type>[/<set>]/<field>`.

    It also writes the config as text, and the hyper-parameters for the HParams tab.
    """

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        self._file: _EventFile | None = None

    def before_train(self, run: Run) -> None:
        self._open(run.step, purge_step=run.step + 1 if run.step else None)

    def on_record(self, record: Record) -> None:
        event_file = self._file or self._open(record["step"])
        prefix = record["_type"]
        if record.get("set"):
            prefix += f"/{record['set']}"
        for name, value in _plotted_fields(record, self.cfg).items():
            event_file.writer.add_scalar(f"{prefix}/{name}", value, record["step"])
        event_file.upload_new_events()

    def add_image(self, tag: str, image: Tensor, step: int) -> None:
        """Log a uint8 image of shape 3 x H x W."""
        event_file = self._file or self._open(step)
        event_file.writer.add_image(tag, image, step)
        event_file.upload_new_events()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _open(self, step: int, purge_step: int | None = None) -> "_EventFile":
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        self._file = _EventFile(tensorboard_folder(self.cfg), purge_step)
        writer = self._file.writer
        writer.add_text("config", f"```yaml\n{dump_config_without_secrets(self.cfg)}```", step)
        # A later test of a trained run does not replace the hyper-parameters of its training.
        if self.cfg.TRAIN.ENABLE or not holds_checkpoints(self.cfg.OUTPUT_DIR):
            # `writer.add_hparams` would start a second run, without this one's curves.
            name = without_secrets(self.cfg.OUTPUT_DIR)
            summary = hparams_pb(_hyper_parameters(self.cfg), trial_id=name)
            writer._get_file_writer().add_summary(summary)
        return self._file


def _plotted_fields(record: Record, cfg: CfgNode) -> dict[str, float]:
    """Return the losses and metrics, and for a training iteration the optimizer's and the speed."""
    if record["_type"] == "val_iter":
        return {}  # All iterations of a validation have the same step.
    fields = shown_scores(record, cfg)
    if record["_type"] == "train_iter":
        names = [*filter(is_optimizer_field, record), "samples_per_sec", "dt_data", "gpu_mem"]
        fields |= {name: record[name] for name in names if record.get(name) is not None}
        if not fields.get("gpu_mem"):
            fields.pop("gpu_mem", None)
    return fields


def _hyper_parameters(cfg: CfgNode) -> dict[str, Any]:
    """Return the main options, and every other one that differs from its default."""
    defaults = config_values(default_config())
    return {
        key: value if isinstance(value, bool | int | float | str) else str(value)
        for key, value in public_options(cfg).items()
        if key in _MAIN_OPTIONS or (value != defaults.get(key) and not key.startswith(_LOG_OPTIONS))
    }


class _EventFile:
    """A `SummaryWriter` whose folder may be in object storage.

    For object storage, the writer fills a local temporary file, whose new bytes are uploaded in
    the same way as the run's other logs.
    """

    def __init__(self, folder: str, purge_step: int | None) -> None:
        # This import is slow, and only the master rank needs it.
        from torch.utils.tensorboard import SummaryWriter

        self._stack = stack = contextlib.ExitStack()
        local_folder = folder
        if is_store(folder):
            local_folder = stack.enter_context(tempfile.TemporaryDirectory())
        self.writer = SummaryWriter(local_folder, purge_step=purge_step, flush_secs=30)
        self._remote_file: GrowingFile | None = None
        if is_store(folder):
            [name] = os.listdir(local_folder)
            local_path = os.path.join(local_folder, name)
            self._local_file = stack.enter_context(open(local_path, "rb"))  # noqa: SIM115
            self._remote_file = GrowingFile(os.path.join(folder, name))
            stack.callback(self._remote_file.close)

    def upload_new_events(self) -> None:
        """Copy the events since the last call to object storage, if the folder is there."""
        if self._remote_file:
            self.writer.flush()
            self._remote_file.append(self._local_file.read())

    def close(self) -> None:
        with self._stack:
            self.writer.close()

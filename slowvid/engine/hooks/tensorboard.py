"""The hook that writes a run's records, images and config to TensorBoard."""

import contextlib
import os
import tempfile
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from slowvid.config import CfgNode
from slowvid.config.loading import dump_config_without_secrets
from slowvid.engine.hooks.base import Hook, Run
from slowvid.utils.files import is_store
from slowvid.utils.stores.growing_files import GrowingFile
from slowvid.utils.types import Record


def tensorboard_folder(cfg: CfgNode) -> str:
    """Return the folder of the run's main event files."""
    return os.path.join(cfg.OUTPUT_DIR, cfg.TENSORBOARD.LOG_DIR or "tensorboard")


def val_iter_folder(cfg: CfgNode) -> str:
    """Return the folder of the event files that hold single validation iterations."""
    return os.path.join(tensorboard_folder(cfg), "val_iter")


class TensorBoard(Hook):
    """Plots every number against the optimizer step, as `<record type>[/<set>]/<field>`.

    All iterations of one validation have the same optimizer step, so they are plotted against a
    running count instead. They need a separate folder, because resuming at a step makes
    TensorBoard drop every event of the folder that has a higher step.
    """

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        self._main_file: _EventFile | None = None
        self._val_iter_file: _EventFile | None = None
        self._val_iters = 0

    def before_train(self, run: Run) -> None:
        self._open_main_file(run.step, purge_step=run.step + 1 if run.step else None)

    def on_record(self, record: Record) -> None:
        step = record["step"]
        event_file = self._main_file or self._open_main_file(step)
        if record["_type"] == "val_iter":
            self._val_iters += 1
            step = self._val_iters
            if self._val_iter_file is None:
                self._val_iter_file = _EventFile(val_iter_folder(self.cfg), purge_step=step)
            event_file = self._val_iter_file
        prefix = record["_type"]
        if record.get("set"):
            prefix += f"/{record['set']}"
        for name, value in record.items():
            if isinstance(value, int | float) and name != "step":
                event_file.writer.add_scalar(f"{prefix}/{name}", value, step)
        event_file.upload_new_events()

    def add_image(self, tag: str, image: Tensor, step: int) -> None:
        """Log a uint8 image of shape 3 x H x W."""
        event_file = self._main_file or self._open_main_file(step)
        event_file.writer.add_image(tag, image, step)
        event_file.upload_new_events()

    def state_dict(self) -> dict[str, Any]:
        return {"val_iters": self._val_iters}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._val_iters = state.get("val_iters", 0)

    def close(self) -> None:
        with contextlib.ExitStack() as stack:  # Closes both files even if one close fails.
            for event_file in (self._main_file, self._val_iter_file):
                if event_file is not None:
                    stack.callback(event_file.close)

    def _open_main_file(self, step: int, purge_step: int | None = None) -> "_EventFile":
        self._main_file = _EventFile(tensorboard_folder(self.cfg), purge_step)
        config_text = f"```yaml\n{dump_config_without_secrets(self.cfg)}```"
        self._main_file.writer.add_text("config", config_text, step)
        return self._main_file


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

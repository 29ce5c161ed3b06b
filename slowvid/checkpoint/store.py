"""A run's folder of checkpoints: their names, which is the newest, and which to keep."""

import heapq
import logging
import os
import re
import uuid
import zlib
from collections.abc import Collection, Iterator
from typing import Any, Literal

from slowvid.checkpoint.files import DamagedCheckpoint, read_checkpoint, write_checkpoint
from slowvid.config.fingerprint import values_in
from slowvid.utils.errors import UserError
from slowvid.utils.files import PARTIAL_SUFFIX, move, pathmgr, remove_tree

logger = logging.getLogger(__name__)

#: Periodic checkpoints are numbered by "epoch" or by step ("iter"). A "resume" checkpoint is saved
#: between them, only so that an interrupted run can continue.
Kind = Literal["epoch", "iter", "resume"]
_KINDS: tuple[Kind, ...] = ("epoch", "iter", "resume")
_RESUME_POINTS_KEPT = 2  # The older is a fallback, in case the newer is damaged.
# The fields whose direction is certain in a best checkpoint without `trained_on`. Such a run
# maximised any other field, even `mae`.
_GUESSED_RIGHT = re.compile(
    r"err|loss|(\b|_)(acc(uracy)?|auc|m?ap|f1|precision|recall|iou|psnr|ssim)"
)

#: A checkpoint's path and content.
Found = tuple[str, dict[str, Any]]


class CheckpointStore:
    """Names, finds and deletes the files in a run's `checkpoints` folder.

    Args:
        output_dir: The run's folder.
        task: The option `TASK`, with which the file names begin.
        keep_last: The number of periodic checkpoints to keep, or 0 to keep all.
    """

    def __init__(self, output_dir: str, task: str = "", keep_last: int = 0) -> None:
        self.folder = os.path.join(output_dir, "checkpoints")
        self.stem = f"{task}_checkpoint" if task else "checkpoint"
        self.keep_last = keep_last
        #: The names of checkpoints that another program wrote, which are never deleted.
        self.foreign: Collection[str] = ()

    @property
    def best_path(self) -> str:
        return os.path.join(self.folder, f"{self.stem}_best.pyth")

    def path(self, kind: Kind, number: int) -> str:
        digits = 5 if kind == "epoch" else 8
        return os.path.join(self.folder, f"{self.stem}_{kind}_{number:0{digits}d}.pyth")

    def save(self, kind: Kind, path: str, content: dict[str, Any]) -> None:
        """Write a checkpoint, and only then delete the older checkpoints that it supersedes."""
        write_checkpoint(path, content)
        if kind == "resume":
            stale = self._paths("resume")[_RESUME_POINTS_KEPT:]
        else:
            stale = self._paths("resume")[1:]
            if self.keep_last:
                stale += self._paths(kind)[self.keep_last :]
        stale = [old for old in stale if os.path.basename(old) not in self.foreign]
        for old in stale:
            pathmgr.rm(old)
        new_shards = content.get("resume", {}).get("shards", {}).get("folder")
        for folder, owner in self.shard_folders().items():
            if owner in (path, *stale) and os.path.basename(folder) != new_shards:
                remove_tree(folder)

    def paths(self) -> list[str]:
        """Return every checkpoint of this run."""
        best = [self.best_path] if pathmgr.isfile(self.best_path) else []
        return [path for kind in _KINDS for path in self._paths(kind)] + best

    def to_score(self, best: bool = True) -> Found | None:
        """Return the checkpoint to test or deploy: the best if there is one, else the newest."""
        if best and pathmgr.isfile(self.best_path):
            content = read_checkpoint(self.best_path)
            if is_valid_best_checkpoint(self.best_path, content):
                return self.best_path, content
            logger.warning(
                f"Ignoring {self.best_path}: its run only guessed whether a lower or a higher "
                "TRAIN.BEST_METRIC is better."
            )
        return self.newest()

    def newest(self, fall_back: bool = False) -> Found | None:
        """Return the path and content of the checkpoint with the highest step, if there is any.

        If that checkpoint is damaged, this raises an error. With `fall_back`, it returns the newest
        intact checkpoint instead, and renames damaged files so that `keep_last` skips them.
        """
        damaged = []

        def readable(kind: Kind) -> Iterator[Found]:
            for path in self._paths(kind):
                try:
                    yield path, read_checkpoint(path)
                except DamagedCheckpoint:
                    damaged.append(path)

        found = None
        # Each kind is sorted already, and the merge is lazy, so older files are not read.
        newest_first = heapq.merge(
            *(readable(kind) for kind in _KINDS),
            key=lambda checkpoint: checkpoint[1].get("step", 0),
            reverse=True,
        )
        for path, content in newest_first:
            if not fall_back or _has_whole_shards(path, content):
                found = path, content
                break
            damaged.append(path)
        if damaged and not found:
            raise UserError(
                f"Every checkpoint is damaged: {', '.join(damaged)}. Remove them to start afresh."
            )
        if fall_back:
            for path in damaged:
                logger.warning(f"{path} is damaged. Falling back to the newest whole checkpoint.")
                move(path, f"{path}.damaged")
        elif found:
            renamed = [path for kind in _KINDS for path in self._paths(kind, ".damaged")]
            intact_path, intact_content = found
            lost = [path for path in damaged + renamed if _is_later(path, intact_content)]
            if lost:
                raise UserError(
                    f"{lost[0]} is damaged. Start the training command again to replace it, or "
                    f"name older weights, such as {intact_path} (in a test, as "
                    "TEST.CHECKPOINT_FILE_PATH)."
                )
        return found

    def remove_partial_files(self) -> None:
        """Remove what a process left behind when it was killed during a save."""
        for name in self._names():
            if name.startswith(self.stem) and name.endswith(PARTIAL_SUFFIX):
                pathmgr.rm(os.path.join(self.folder, name))
        for folder, owner in self.shard_folders().items():
            if not (pathmgr.isfile(owner) or pathmgr.isfile(f"{owner}.damaged")):
                remove_tree(folder)

    def shard_folders(self) -> dict[str, str]:
        """Return each folder of shards, with the checkpoint that it was written for."""
        pattern = re.compile(rf"({re.escape(self.stem)}_[a-z]+_\d+\.pyth)\.\w+\.shards")
        owners = {}
        for name in self._names():
            if match := pattern.fullmatch(name):
                owners[os.path.join(self.folder, name)] = os.path.join(self.folder, match[1])
        return owners

    def _names(self) -> list[str]:
        return pathmgr.ls(self.folder) if pathmgr.isdir(self.folder) else []

    def _paths(self, kind: Kind, suffix: str = "") -> list[str]:
        """Return the paths of the checkpoints of one kind, newest first."""
        pattern = re.compile(rf"{re.escape(self.stem)}_{kind}_(\d+)\.pyth{re.escape(suffix)}")
        numbered = []
        for name in self._names():
            if match := pattern.fullmatch(name):
                numbered.append((int(match[1]), name))
        return [os.path.join(self.folder, name) for _, name in sorted(numbered, reverse=True)]


def new_shards_name(path: str) -> str:
    """Return a unique name for a checkpoint's folder of shards.

    A step can be saved twice, and the first save must stay intact until the second is complete.
    """
    return f"{os.path.basename(path)}.{uuid.uuid4().hex[:8]}.shards"


def _has_whole_shards(path: str, content: dict[str, Any]) -> bool:
    """Tell whether the checkpoint's sharded optimizer state, if any, matches its checksums."""
    shards = content.get("resume", {}).get("shards")
    if not shards:
        return True
    folder = os.path.join(os.path.dirname(path), shards["folder"])
    if not pathmgr.isdir(folder):
        raise UserError(
            f"Cannot resume from {path}: its optimizer's state was in {folder}, which is gone. "
            "Put that back. To test these weights, set TRAIN.ENABLE False; to start a new run "
            "from them, name them in TRAIN.CHECKPOINT_FILE_PATH."
        )
    for name, checksum in shards["checksums"].items():
        shard = os.path.join(folder, name)
        if not pathmgr.isfile(shard):
            return False
        with pathmgr.open(shard, "rb") as file:
            if zlib.crc32(file.read()) != checksum:
                return False
    return True


def is_valid_best_checkpoint(path: str, content: dict[str, Any]) -> bool:
    """Tell whether a best checkpoint's run knew if its metric should be low or high."""
    if "trained_on" in content:
        return True
    values = values_in(str(content.get("cfg")), path)
    field = str(values.get("TRAIN.BEST_METRIC")).rpartition("/")[2]
    return values.get("TRAIN.BEST_MODE") != "auto" or bool(_GUESSED_RIGHT.search(field))


def _is_later(path: str, content: dict[str, Any]) -> bool:
    """Tell, by its file name, whether `path` was saved after the checkpoint with `content`."""
    kind, number = re.findall(r"_([a-z]+)_(\d+)\.pyth", path)[-1]
    if kind == "epoch":  # File names count epochs from 1, and the `epoch` entry from 0.
        return int(number) > content.get("epoch", -1) + 1
    return int(number) > content.get("step", 0)

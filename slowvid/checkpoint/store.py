"""A run's folder of checkpoints: their names, the newest one, and which to keep."""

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

#: Periodic checkpoints count epochs or steps. Resume points are the ones in between.
Kind = Literal["epoch", "iter", "resume"]
_KINDS: tuple[Kind, ...] = ("epoch", "iter", "resume")
_RESUME_POINTS_KEPT = 2  # One to fall back on.
# Files without `trained_on` took any other field for one that should be high, `mae` too.
_GUESSED_RIGHT = re.compile(
    r"err|loss|(\b|_)(acc(uracy)?|auc|m?ap|f1|precision|recall|iou|psnr|ssim)"
)

#: A checkpoint's path and content.
Found = tuple[str, dict[str, Any]]


class CheckpointStore:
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
        """Write a checkpoint, and only then delete those that it makes needless."""
        write_checkpoint(path, content)
        if kind == "resume":
            stale = self._paths("resume")[_RESUME_POINTS_KEPT:]
        else:
            stale = self._paths("resume")[1:]
            stale += self._paths(kind)[self.keep_last :] if self.keep_last else []
        stale = [old for old in stale if os.path.basename(old) not in self.foreign]
        for old in stale:
            pathmgr.rm(old)
        own = content.get("resume", {}).get("shards", {}).get("folder")
        for folder, owner in self.shard_folders().items():
            if owner in (path, *stale) and os.path.basename(folder) != own:
                remove_tree(folder)

    def paths(self) -> list[str]:
        """Return every checkpoint of this run."""
        best = [self.best_path] if pathmgr.isfile(self.best_path) else []
        return [path for kind in _KINDS for path in self._paths(kind)] + best

    def to_score(self, best: bool = True) -> Found | None:
        """Return the weights that stand for the run: its best if it kept one, else its newest."""
        if best and pathmgr.isfile(self.best_path):
            content = read_checkpoint(self.best_path)
            if is_valid_best_checkpoint(self.best_path, content):
                return self.best_path, content
            logger.warning(f"{self.best_path} is passed over: its run guessed which way is better.")
        return self.newest()

    def newest(self, fall_back: bool = False) -> Found | None:
        """Return the path and content of the furthest checkpoint.

        With `fall_back`, damaged files are renamed, so that they do not count among those to keep,
        and the furthest that is whole is returned.
        """
        damaged = []

        def readable(kind: Kind) -> Iterator[Found]:
            for path in self._paths(kind):
                try:
                    yield path, read_checkpoint(path)
                except DamagedCheckpoint:
                    damaged.append(path)

        found = None
        kinds = map(readable, _KINDS)
        for path, content in heapq.merge(*kinds, key=lambda it: it[1].get("step", 0), reverse=True):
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
            if lost := next((it for it in damaged + renamed if _is_later(it, found[1])), None):
                raise UserError(
                    f"{lost} is damaged. Start the training command again to replace it, or name "
                    f"older weights, such as {found[0]} (in a test, as TEST.CHECKPOINT_FILE_PATH)."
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
        found = filter(None, map(pattern.fullmatch, self._names()))
        return {os.path.join(self.folder, m[0]): os.path.join(self.folder, m[1]) for m in found}

    def _names(self) -> list[str]:
        return pathmgr.ls(self.folder) if pathmgr.isdir(self.folder) else []

    def _paths(self, kind: Kind, suffix: str = "") -> list[str]:
        """Newest first."""
        pattern = re.compile(rf"{re.escape(self.stem)}_{kind}_(\d+)\.pyth{re.escape(suffix)}")
        found = [(int(m[1]), name) for name in self._names() if (m := pattern.fullmatch(name))]
        return [os.path.join(self.folder, name) for _, name in sorted(found, reverse=True)]


def new_shards_name(path: str) -> str:
    """A step can be saved twice, and the first save must stay whole until the second is."""
    return f"{os.path.basename(path)}.{uuid.uuid4().hex[:8]}.shards"


def _has_whole_shards(path: str, content: dict[str, Any]) -> bool:
    if not (shards := content.get("resume", {}).get("shards")):
        return True
    if not pathmgr.isdir(folder := os.path.join(os.path.dirname(path), shards["folder"])):
        raise UserError(
            f"Cannot resume from {path}: its optimizer's state was in {folder}, which is gone. "
            "Put that back. To test these weights, set TRAIN.ENABLE False; to start a new run "
            "from them, name them in TRAIN.CHECKPOINT_FILE_PATH."
        )
    for name, checksum in shards["checksums"].items():
        if not pathmgr.isfile(shard := os.path.join(folder, name)):
            return False
        with pathmgr.open(shard, "rb") as file:
            if zlib.crc32(file.read()) != checksum:
                return False
    return True


def is_valid_best_checkpoint(path: str, content: dict[str, Any]) -> bool:
    if "trained_on" in content:
        return True
    values = values_in(str(content.get("cfg")), path)
    field = str(values.get("TRAIN.BEST_METRIC")).rpartition("/")[2]
    return values.get("TRAIN.BEST_MODE") != "auto" or bool(_GUESSED_RIGHT.search(field))


def _is_later(path: str, than: dict[str, Any]) -> bool:
    kind, number = re.findall(r"_([a-z]+)_(\d+)\.pyth", path)[-1]
    return int(number) > (than.get("epoch", -1) + 1 if kind == "epoch" else than.get("step", 0))

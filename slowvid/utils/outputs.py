"""The rule for an output that exists already: a command moves it aside and never overwrites it."""

import contextlib
import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Sequence

from slowvid.utils.errors import UserError, some_of
from slowvid.utils.files import is_file, is_folder, is_local, move, pathmgr, require_writable

__all__ = ["check_outputs", "set_aside"]

logger = logging.getLogger(__name__)


def check_outputs(
    paths: Sequence[str], inputs: Iterable[str] = (), *, are_folders: bool = False
) -> None:
    """Check a command's outputs before its work begins. Nothing is written or moved.

    Args:
        paths: The files that the command will write, or else the folders that it will fill.
        inputs: The files and folders that the command reads. Empty names are ignored.
        are_folders: Whether `paths` are folders.

    Raises:
        UserError: If an output cannot be written, is an input, or contains an input.
    """
    real_inputs = {_real_path(path) for path in inputs if path}
    for path in paths:
        if _real_path(path) in real_inputs:
            raise UserError(f"{path} is an input of this command. Name another output.")
        if are_folders:
            _check_folder(path, real_inputs)
        elif is_folder(path):
            raise UserError(f"{path} is a folder. Name a file as the output.")
    if paths and not are_folders:
        require_writable(_common_folder(paths))


@contextlib.contextmanager
def set_aside(paths: Sequence[str]) -> Iterator[None]:
    """Move existing outputs into a new folder beside them, `earlier_output_N`, and log that.

    They keep their names, so files that refer to each other still work. If the `with` block writes
    none of the paths, as when it fails, the earlier outputs are moved back.

    Args:
        paths: The files or folders that the block writes together. An empty folder stays in place.
    """
    paths = [_without_final_slash(path) for path in paths]
    existing = [path for path in paths if _is_taken(path)]
    if not existing:
        yield
        return
    parent = _common_folder(paths)
    candidates = (os.path.join(parent, f"earlier_output_{number}") for number in itertools.count(1))
    backup_folder = next(folder for folder in candidates if not pathmgr.exists(folder))
    backups = {
        path: os.path.join(backup_folder, path.removeprefix(parent).lstrip("/"))
        for path in existing
    }
    for path, backup in backups.items():
        move(path, backup)
    logger.warning(f"Moved the existing {some_of(existing)} into {backup_folder}.")
    try:
        yield
    finally:
        if not any(_is_taken(path) for path in paths):
            _move_back(backups)
            logger.warning(f"Nothing new was written, so {some_of(existing)} was moved back.")


def _move_back(backups: dict[str, str]) -> None:
    for path, backup in backups.items():
        if is_local(path) and os.path.isdir(path):
            os.rmdir(path)  # The backup would otherwise land inside this new, empty folder.
        move(backup, path)
        if is_local(backup):
            with contextlib.suppress(OSError):  # The folder is not empty until the last move.
                os.removedirs(os.path.dirname(backup))


def _check_folder(folder: str, real_inputs: set[str]) -> None:
    if is_file(folder):
        raise UserError(f"{folder} is a file. Name a folder as the output.")
    require_writable(folder)
    if not _is_taken(folder):
        return
    prefix = os.path.join(_real_path(folder), "")
    for path in sorted(real_inputs):
        if path.startswith(prefix):
            raise UserError(f"{folder} contains the input {path}. Name another output.")
    if os.path.join(os.getcwd(), "").startswith(prefix):
        raise UserError(f"{folder} contains the working directory. Name another output.")


def _is_taken(path: str) -> bool:
    """Tell whether a path is a file, or a folder with anything in it."""
    return bool(pathmgr.ls(path)) if pathmgr.isdir(path) else pathmgr.exists(path)


def _real_path(path: str) -> str:
    path = _without_final_slash(path)
    return os.path.realpath(os.path.expanduser(path)) if is_local(path) else path


def _without_final_slash(path: str) -> str:
    return path.rstrip("/") or path


def _common_folder(paths: Sequence[str]) -> str:
    """Return the innermost folder that holds all the paths, which may be URLs."""
    # `commonpath` would turn s3:// into s3:/.
    return os.path.dirname(os.path.commonprefix(list(paths)))  # noqa: RUF071

"""Which videos the matrix of an `extract` folder holds, when several commands write to it.

A command replaces the rows of each earlier command with which it shares a video, so that it can be
repeated with more or fewer videos. The rows of the other commands are kept, and come first.
"""

import csv
import json
import os
from collections.abc import Sequence

from slowvid.utils.errors import UserError, public_name
from slowvid.utils.files import atomic_write, inert_path, is_local, read_json

INPUTS_FILE = "inputs.json"

#: The videos of one command: for each absolute path or URL, the name that the command gave it.
_Videos = dict[str, str]


class FolderInputs:
    """The videos of the earlier commands whose rows stay, and those of the present command.

    Args:
        folder: The output folder, which the caller has locked.
        table_path: The table that names the rows of the folder's matrix. It need not exist.
        videos: The present command's videos.

    Attributes:
        kept: The earlier videos, under names by which they can be opened now.
        lost: The earlier videos that have rows, but are not local files now.
    """

    def __init__(self, folder: str, table_path: str, videos: Sequence[str]) -> None:
        self._path = os.path.join(folder, INPUTS_FILE)
        self._names_in_table = _read_names(table_path)
        present = _by_location(videos)
        self.kept: list[str] = []
        self.lost: list[str] = []
        self._commands: list[_Videos] = []
        for earlier in self._earlier_commands():
            if earlier.keys().isdisjoint(present):
                self._keep(earlier)
        self._commands.append(present)

    def save(self) -> None:
        """Record the commands' videos in the folder."""
        with atomic_write(self._path, "w") as file:
            print(json.dumps(self._commands), file=file)

    def _keep(self, earlier: _Videos) -> None:
        found = {path: name for path, name in earlier.items() if os.path.exists(path)}
        with_rows = set(self._names_in_table)  # A video that was unreadable has none to lose.
        self.lost += [
            name
            for path, name in earlier.items()
            if path not in found and {path, inert_path(name)} & with_rows
        ]
        # A relative name means another file once the working directory has changed.
        self.kept += [name if _location(name) == path else path for path, name in found.items()]
        self._commands.append(earlier)

    def _earlier_commands(self) -> list[_Videos]:
        if os.path.isfile(self._path):
            commands = read_json(self._path)
            if not (isinstance(commands, list) and all(map(_are_videos, commands))):
                raise UserError(f"{self._path} is damaged. Delete it, and name all the videos.")
            return commands
        return [_by_location(self._names_in_table)]  # A folder of version 0.1 has only its table.


def _read_names(table_path: str) -> list[str]:
    try:
        with open(table_path, encoding="utf-8", errors="surrogateescape", newline="") as file:
            return [row[0] for row in csv.reader(file) if row][1:]
    except (FileNotFoundError, csv.Error):
        return []


def _are_videos(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(name, str) for name in value.values())


def _by_location(videos: Sequence[str]) -> _Videos:
    return {_location(video): public_name(video) for video in videos}


def _location(video: str) -> str:
    return os.path.abspath(os.path.expanduser(video)) if is_local(video) else public_name(video)

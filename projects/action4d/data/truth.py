"""Reading a recording's ground truth, in either of the released data's two formats.

One format is a single result.txt with a line per frame. The other is a label file per frame.
"""

import os
import re
from collections.abc import Sequence

import numpy as np

from slowvid.datasets.tables import Problems, raise_problems, whole_number
from slowvid.utils.files import read_text

RESULT_FILE = "result.txt"
#: The label of every frame of a recording that has no ground truth.
UNKNOWN = -1

_LABEL_FILE = re.compile(r"([0-9]+)_.*\.txt", re.IGNORECASE)
_TOKEN = re.compile(r'[^\s,;|"]+')
_LINE_END = re.compile(r"\r*\n|\r")
_RESULT_FORMAT_ADVICE = (
    "Line n describes frame n, so there is no header: one token for class 0, or else a second one "
    "that is the class minus 1."
)

#: By frame number: the frame's label, and the place that gave the label, for error messages.
FoundLabels = dict[int, tuple[int, str]]


def read_truth(
    folder: str, names: Sequence[str], frames: np.ndarray, num_classes: int
) -> np.ndarray:
    """Return the label of each frame of a recording.

    Args:
        folder: The recording's folder.
        names: The names of the files in the folder.
        frames: The sorted numbers of the frames that exist.
        num_classes: Labels must be below this number.

    Returns:
        An integer array as long as `frames`. Without ground truth, every label is `UNKNOWN`.
    """
    problems = Problems()
    result_files = [name for name in names if name.lower() == RESULT_FILE]
    if result_files:
        found = _read_result_file(os.path.join(folder, result_files[0]), frames, problems)
    else:
        found = _read_label_files(folder, names, problems)
    for label, where in found.values():
        if not 0 <= label < num_classes:
            advice = f"Classes run from 0 to {num_classes - 1}. Correct them, or MODEL.NUM_CLASSES."
            problems.add(where, f"it means class {label}", advice)
    raise_problems(problems)
    if not found:
        return np.full(len(frames), UNKNOWN)
    # A frame without a label file is of class 0.
    return np.array([found[frame][0] if frame in found else 0 for frame in frames.tolist()])


def _read_result_file(path: str, frames: np.ndarray, problems: Problems) -> FoundLabels:
    """Read result.txt. Line n describes frame n, and its second token is the label minus 1."""
    lines = _tokens_by_line(path)
    lines_are_numbered = bool(lines) and whole_number(lines[-1][0]) is not None
    found: FoundLabels = {}
    for frame, tokens in enumerate(lines, start=1):
        where = f"{path}, line {frame}"
        label_minus_one = whole_number(tokens[1]) if len(tokens) > 1 else -1
        # A title or an empty line would move every later label to the wrong frame.
        is_stray_line = not tokens or (lines_are_numbered and whole_number(tokens[0]) is None)
        if label_minus_one is None or is_stray_line:
            problems.add(where, f"cannot read {' '.join(tokens)[:100]!r}", _RESULT_FORMAT_ADVICE)
        else:
            found[frame] = label_minus_one + 1, where
    if frames[0] < 1 or frames[-1] > len(lines):
        spans = f"it describes frames 1 to {len(lines)}, but there are {frames[0]} to {frames[-1]}"
        problems.add(path, spans, "Give each frame its line. Frames count from 1.")
    return found


def _read_label_files(folder: str, names: Sequence[str], problems: Problems) -> FoundLabels:
    """Read the files `<frame>_*.txt`. The first integer of a file's last line is a raw label."""
    found: FoundLabels = {}
    for name in names:
        match = _LABEL_FILE.fullmatch(name)
        if not match:
            continue
        frame, path = int(match[1]), os.path.join(folder, name)
        lines = _tokens_by_line(path)
        raw_label = _first_integer(lines[-1]) if lines else None
        if raw_label is None:
            problems.add(path, "its last line has no integer", "End such a file with its label.")
            continue
        label = _released_label(raw_label)
        earlier_label, earlier_path = found.setdefault(frame, (label, path))
        if earlier_label != label:
            conflict = f"{earlier_path} gives frame {frame} another label"
            problems.add(path, conflict, "Keep one of them.")
    return found


def _first_integer(tokens: Sequence[str]) -> int | None:
    for token in tokens:
        number = whole_number(token)
        if number is not None:
            return number
    return None


def _released_label(raw_label: int) -> int:
    """Raw labels have an extra class, 12, which the released lists count as "sit", class 9."""
    if raw_label == 12:
        return 9
    if raw_label > 12:
        return raw_label - 1
    return raw_label


def _tokens_by_line(path: str) -> list[list[str]]:
    """Return each line's tokens. Empty lines are kept, except at the end of the file."""
    text = read_text(path).replace("\ufeff", "")
    lines = [_TOKEN.findall(line) for line in _LINE_END.split(text)]
    while lines and not lines[-1]:
        lines.pop()
    return lines

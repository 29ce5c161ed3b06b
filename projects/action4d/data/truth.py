"""The two forms of a recording's ground truth."""

import os
import re
from collections.abc import Sequence

import numpy as np

from slowvid.datasets.tables import Problems, raise_problems, whole_number
from slowvid.utils.files import read_text

RESULT_FILE = "result.txt"
#: The label of every frame of a recording that has neither form.
UNKNOWN = -1

_LABEL_FILE = re.compile(r"([0-9]+)_.*\.txt", re.IGNORECASE)
_TOKEN = re.compile(r'[^\s,;|"]+')
_LINE_END = re.compile(r"\r*\n|\r")
_RESULT_FORM = (
    "Line n describes frame n, so there is no header: one token for class 0, or else a second one "
    "that is the class less 1."
)


def read_truth(
    folder: str, names: Sequence[str], frames: np.ndarray, num_classes: int
) -> np.ndarray:
    """Return the class of each of the sorted `frames`. `names` are the folder's files."""
    problems = Problems()
    if result := next((name for name in names if name.lower() == RESULT_FILE), None):
        found = _result_file(os.path.join(folder, result), frames, problems)
    else:
        found = _label_files(folder, names, problems)
    for label, where in found.values():
        if not 0 <= label < num_classes:
            advice = f"Classes run from 0 to {num_classes - 1}. Correct them, or MODEL.NUM_CLASSES."
            problems.add(where, f"it means class {label}", advice)
    raise_problems(problems)
    if not found:
        return np.full(len(frames), UNKNOWN)
    return np.array([found[frame][0] if frame in found else 0 for frame in frames.tolist()])


def _result_file(path: str, frames: np.ndarray, problems: Problems) -> dict[int, tuple[int, str]]:
    lines, found = _lines(path), {}
    is_numbered = bool(lines) and whole_number(lines[-1][0]) is not None
    for frame, tokens in enumerate(lines, start=1):
        where = f"{path}, line {frame}"
        value = whole_number(tokens[1]) if len(tokens) > 1 else -1
        # A title or an empty line would move every later label to the wrong frame.
        if value is None or not tokens or (is_numbered and whole_number(tokens[0]) is None):
            problems.add(where, f"cannot read {' '.join(tokens)[:100]!r}", _RESULT_FORM)
        else:
            found[frame] = value + 1, where
    if frames[0] < 1 or frames[-1] > len(lines):
        spans = f"it describes frames 1 to {len(lines)}, but there are {frames[0]} to {frames[-1]}"
        problems.add(path, spans, "Give each frame its line. Frames count from 1.")
    return found


def _label_files(
    folder: str, names: Sequence[str], problems: Problems
) -> dict[int, tuple[int, str]]:
    found: dict[int, tuple[int, str]] = {}
    for match in filter(None, map(_LABEL_FILE.fullmatch, names)):
        frame, path = int(match[1]), os.path.join(folder, match[0])
        last_line = [[], *_lines(path)][-1]
        raw = next((n for n in map(whole_number, last_line) if n is not None), None)
        if raw is None:
            problems.add(path, "its last line has no integer", "End such a file with its label.")
            continue
        # The raw labels have one more class, which the released lists count as sitting.
        label = 9 if raw == 12 else raw - (raw > 12)
        earlier, other = found.setdefault(frame, (label, path))
        if earlier != label:
            problems.add(path, f"{other} gives frame {frame} another label", "Keep one of them.")
    return found


def _lines(path: str) -> list[list[str]]:
    """Return each line's tokens. Empty lines count, but for those at the end."""
    text = read_text(path).replace("\ufeff", "")
    lines = [_TOKEN.findall(line) for line in _LINE_END.split(text)]
    while lines and not lines[-1]:
        lines.pop()
    return lines

"""Finding the messages in the source code that tell the user what to type."""

import ast
import functools
import re
from typing import NamedTuple

from tests.support import ROOT

#: Stands for each replacement field of an f-string.
FIELD = "{}"
_OPTION = r"(?:[A-Z]+|\{\})(?:[._](?:[A-Z][A-Z0-9]*|\{\}))+"
_LITERAL = r"(?:True|False|None|none|sigmoid|auto)\b|[\d.]+\b|'[^']*'|\"[^\"]*\"|\[[^]]*\]|\{\}"
# From a verb such as "set" to the end of its sentence.
_INSTRUCTION = re.compile(r"\b(?:[Ss]et|[Aa]dd|out with)\b(?:(?!\.\s|\.$).)*", re.DOTALL)
_SETTING = re.compile(rf"(?<![\w.])({_OPTION}) (?:to )?({_LITERAL})")


class Message(NamedTuple):
    """A string in the source code. `file` is relative to slowvid/, or starts with projects/."""

    file: str
    line: int
    text: str

    def settings(self):
        """Return the pairs of a config option and a value that the message advises."""
        instructions = _INSTRUCTION.findall(self.text)
        return [pair for instruction in instructions for pair in _SETTING.findall(instruction)]

    def find_in(self, printed):
        """Return the printed text from this message on, or "" if it was not printed."""
        pattern = ".*".join(map(re.escape, self.text.removeprefix(FIELD).split(FIELD)))
        match = re.search(pattern, printed, re.DOTALL)
        return printed[match.start() :] if match else ""


def _strings_below(node):
    """Yield the string literals below a node, other than docstrings."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.JoinedStr):
            parts = (
                part.value if isinstance(part, ast.Constant) else FIELD for part in child.values
            )
            yield child.lineno, "".join(parts)
        elif isinstance(child, ast.Constant):
            if isinstance(child.value, str) and not isinstance(node, ast.Expr):
                yield child.lineno, child.value
        else:
            yield from _strings_below(child)


@functools.cache
def messages_in(file):
    path = ROOT / file if file.startswith("projects/") else ROOT / "slowvid" / file
    strings = _strings_below(ast.parse(path.read_text()))
    return [Message(file, line, text) for line, text in strings if " " in text]


def all_messages():
    paths = [path for top in ("slowvid", "projects") for path in (ROOT / top).rglob("*.py")]
    files = (str(path.relative_to(ROOT)).removeprefix("slowvid/") for path in sorted(paths))
    return [message for file in files for message in messages_in(file)]

"""`Finding`, the result of a check."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """One thing that a reader of a run's results should know.

    Attributes:
        kind: The check that found it. "no problem" says that no check found anything.
        text: Whole sentences that state it, as plain text. Commands and options are in backticks.
        advice: Whole sentences that say what to try, or "".
    """

    kind: Literal[
        "near chance", "overfitted", "small test", "possible leak", "weak class", "no problem"
    ]
    text: str
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.text} {self.advice}".strip()

"""Which classes there are, and which of them a label means."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from slowvid.config import CfgNode, with_classes
from slowvid.datasets.catalog.class_files import ClassFile, Reading
from slowvid.datasets.catalog.listing import NOT_READ, Listing, tidy
from slowvid.datasets.tables.table import whole_number
from slowvid.utils.errors import UserError, did_you_mean, some_of

# A label above this is more likely a time or an id, unless MODEL.NUM_CLASSES says otherwise.
MAX_CLASSES_FROM_DATA = 100_000

# What tables hold where a value is missing, and numbers that are not one class: 0.5, `3 7`.
_NOT_A_NAME = re.compile(
    r"[-?\0]?|nan|-?inf(inity)?|n/?a|<na>|null|#.*|[-\[(]?[\d\s.,;|]+[])]?", re.I
)
# Marks that no class name has, unless a class file gives it: `run|jump`, `['run', 'jump']`.
_SEVERAL = re.compile(r".*\S\s*[|;]\s*\S.*|.*[^\s\d],\S.*|[\[({].*,.*[])}]|\d+([\s,]+\d+)+")
_ONE_LABEL = (
    "A row has one label. Several labels to a video need a frame list (docs/frame_datasets.md). "
    "If this is the name of one class, list the classes in classes.txt."
)


class Classes:
    """Class names in the model's order. `origin` says in messages where they came from."""

    def __init__(
        self, names: Sequence[str], origin: str, numbered: Mapping[int, str] | None = None
    ) -> None:
        self.names = list(names)
        self.origin = origin
        self._indices = {tidy(name): index for index, name in enumerate(names)}
        own_numbers = [number for name in names if (number := whole_number(name)) is not None]
        numbers = own_numbers if len(own_numbers) == len(names) else range(len(names))
        #: The name that each numeric label stands for.
        self.numbered = numbered or dict(zip(numbers, names, strict=True))

    def index(self, label: str) -> int:
        """Return -1 for a label that means no class."""
        number = None if label in self._indices else whole_number(label)
        name = label if number is None else self.numbered.get(number, "")
        return self._indices.get(tidy(name), -1)

    def label_rows(self, listing: Listing) -> np.ndarray:
        """Return each row's class index, and add the rows that have none to its problems."""
        labels = list(listing.label_codes)
        indices = np.array([self.index(label) for label in labels], np.int64)[listing.codes]
        explained: dict[str, tuple[str, str]] = {}
        for row in np.flatnonzero(indices < 0).tolist():
            label = labels[listing.codes[row]]
            if label == NOT_READ:
                continue
            if label not in explained:
                explained[label] = self._explain(label, listing, suggest=len(explained) < 20)
            what, advice = explained[label]
            listing.label_problems.add(listing.at(row), f"{listing.names[row]} {what}", advice)
        return indices

    def _explain(self, label: str, listing: Listing, suggest: bool) -> tuple[str, str]:
        if not label and listing.from_folders:
            return "is not in a class folder", "Put each video in a folder named for its class."
        if not label:
            return "has no label", "Write a label after each path, or in a column named `label`."
        if _is_several(label, self._indices, listing):
            return f"has label {label!r}, which is several labels", _ONE_LABEL
        numbers = sorted(self.numbered)
        if (number := whole_number(label)) is not None and numbers:
            advice = f"By {self.origin}, labels run from {numbers[0]} to {numbers[-1]}."
            if numbers[0] == 0 and number == len(numbers):
                advice += (
                    " If yours count from 1, subtract 1, or set MODEL.CLASS_NAMES to "
                    f"[1, ..., {number}]."
                )
            elif numbers[0] == 1 and number == 0:
                advice += f" If 0 is a class too, set MODEL.CLASS_NAMES to [0, ..., {numbers[-1]}]."
            return f"has label {label}", advice
        hint = did_you_mean(label, self.names).strip() if suggest else ""
        what = f"has label {label!r}, which is not a class" + (f" ({hint})" if hint else "")
        if not self.names:
            return what, "A label is one class name or one whole number from 0."
        return what, f"By {self.origin}, the classes are {some_of(self.names)}."


def classes_in(listing: Listing, count: int) -> Classes:
    """Take the classes from the labels: numbers if most of them are, and else names, sorted."""
    origin = f"the labels in {listing.source}"
    labels = [label for label in listing.label_codes if label]
    whole = {label: number for label in labels if (number := whole_number(label)) is not None}
    if listing.from_folders:
        all_numbers = len(whole) == len(labels)
        return Classes(sorted(labels, key=whole.__getitem__ if all_numbers else str), origin)
    names = [label for label in labels if label not in whole and not _NOT_A_NAME.fullmatch(label)]
    alone = {*names, *whole}
    names = [name for name in names if not _is_several(name, alone, listing)]
    counts = np.bincount(np.asarray(listing.codes), minlength=len(listing.label_codes))
    rows = dict(zip(listing.label_codes, counts, strict=True))
    if sum(rows[name] for name in names) > sum(rows[number] for number in whole):
        return Classes(sorted([*names, *whole]), origin)
    largest = max((n for n in whole.values() if n < MAX_CLASSES_FROM_DATA), default=-1)
    return Classes(numbers_as_names(count or largest + 1), "MODEL.NUM_CLASSES" if count else origin)


def classes_to_train(listing: Listing, count: int) -> Classes:
    """Like `classes_in`, but without the classes that only a mistake would add to a model."""
    classes = classes_in(listing, count)
    if alike := differing_only_in_case(classes.names):
        raise UserError(
            f"By {classes.origin}, these classes differ only in letter case: {some_of(alike)}. "
            "Spell each class in one way. If they are different classes, list all classes in "
            "MODEL.CLASS_NAMES."
        )
    numbers = {whole_number(label) for label in listing.label_codes}
    starts_at_one = 1 in numbers and 0 not in numbers and len(classes.names) > 2
    if starts_at_one and not count and classes.names == numbers_as_names(len(classes.names)):
        return Classes(classes.names[1:], classes.origin)
    return classes


def with_classes_of_run(cfg: CfgNode, names: Sequence[str]) -> CfgNode:
    """Keep a stored run's classes where `classes_to_train` would refuse or renumber them."""
    if names and (list(names) == numbers_as_names(len(names)) or differing_only_in_case(names)):
        return with_classes(cfg, names)
    return cfg


def differing_only_in_case(names: Sequence[str]) -> list[str]:
    spellings = Counter(name.casefold() for name in names)
    return [name for name in names if spellings[name.casefold()] > 1]


def numbers_as_names(count: int) -> list[str]:
    return [str(number) for number in range(count)]


def read_class_file(path: str, count: int = 0) -> Classes:
    """Read it with no labels to go by, but for `count` classes if that is known."""
    return classes_of(ClassFile(path).choose(tuple, count=count), path)


def classes_of(reading: Reading, path: str) -> Classes:
    return Classes(
        list(reading.names.values()), path, reading.names if reading.has_numbers else None
    )


def _is_several(label: str, classes: Collection[str], listing: Listing) -> bool:
    if listing.from_folders:
        return False
    parts = re.split(r"[\s,/&]+" if listing.blanks_part_labels else r"\s*[,/&]\s*", label)
    return bool(_SEVERAL.fullmatch(label)) or (len(parts) > 1 and all(p in classes for p in parts))

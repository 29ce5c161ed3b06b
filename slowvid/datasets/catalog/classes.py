"""Finds the classes of a dataset, matches them to the model's, and turns labels into indices."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from slowvid.config import CfgNode, with_classes
from slowvid.config.defaults.models import class_names
from slowvid.datasets.catalog.class_files import ClassFile, Reading
from slowvid.datasets.catalog.listing import NOT_READ, Listing, normalize_label
from slowvid.datasets.tables.table import whole_number
from slowvid.utils.errors import UserError, did_you_mean, some_of
from slowvid.utils.heads import head_name_of

# A label above this is more likely a time or an id, unless MODEL.NUM_CLASSES says otherwise.
MAX_CLASSES_FROM_DATA = 100_000
# Searching for a similar class name is slow, so only the first unknown labels get a suggestion.
_MAX_SUGGESTIONS = 20
_MAX_NAMES_TO_TYPE = 30

#: What tables hold where a value is missing, and numbers that are not one class: 0.5, `3 7`.
NOT_A_NAME = re.compile(
    r"[-?\0]?|nan|-?inf(inity)?|n/?a|<na>|null|#.*|[-\[(]?[\d\s.,;|]+[])]?", re.I
)
# Several labels in one cell: `run|jump`, `['run', 'jump']`. Only a class file makes this a name.
_SEVERAL_LABELS = re.compile(r".*\S\s*[|;]\s*\S.*|.*[^\s\d],\S.*|[\[({].*,.*[])}]|\d+([\s,]+\d+)+")
_ONE_LABEL_ADVICE = (
    "For multi-label data, set DATA.MULTI_LABEL True, and separate a row's labels with |. "
    "If this is the name of one class, list the classes in classes.txt."
)


class Classes:
    """Class names in order, which map the labels of a list to class indices.

    Args:
        names: The name of each class index.
        origin: The file or config option that gave the names, for error messages.
        numbered: The class name that each numeric label stands for. By default a number is a
            class index, unless all names are numbers themselves.
    """

    def __init__(
        self, names: Sequence[str], origin: str, numbered: Mapping[int, str] | None = None
    ) -> None:
        self.names = list(names)
        self.origin = origin
        self._indices = {normalize_label(name): index for index, name in enumerate(names)}
        numbers = [number for number in map(whole_number, names) if number is not None]
        if len(numbers) != len(names):
            numbers = list(range(len(names)))
        self.numbered = numbered or dict(zip(numbers, names, strict=True))

    def index(self, label: str) -> int:
        """Return the class index of a label, which is a name or a number, or -1 if it has none."""
        number = None if label in self._indices else whole_number(label)
        name = label if number is None else self.numbered.get(number, "")
        return self._indices.get(normalize_label(name), -1)

    def label_rows(self, listing: Listing) -> np.ndarray:
        """Return each row's class index, and add rows without one to `listing.label_problems`."""
        labels = list(listing.label_codes)
        indices = np.array([self.index(label) for label in labels], np.int64)[listing.codes]
        explanations: dict[str, tuple[str, str]] = {}
        unknown_rows = np.flatnonzero(indices < 0).tolist()
        first_extra_row = len(indices) - listing.num_extra_rows
        added = {labels[listing.codes[row]] for row in unknown_rows if row >= first_extra_row}
        new_names = {
            label
            for label in added - {"", NOT_READ}
            if not _is_several_labels(label, self._indices, listing)
        }
        how_to_add = self._how_to_add(sorted(new_names)) if new_names else ""
        for row in unknown_rows:
            label = labels[listing.codes[row]]
            if label == NOT_READ:
                continue
            if label not in explanations:
                suggest = len(explanations) < _MAX_SUGGESTIONS
                explanations[label] = self._explain(label, listing, suggest)
            problem, advice = explanations[label]
            if label in new_names and row >= first_extra_row:
                advice = how_to_add
            listing.label_problems.add(listing.at(row), f"{listing.names[row]} {problem}", advice)
        return indices

    def _how_to_add(self, new_names: Sequence[str]) -> str:
        """Return the advice for labels of `DATA.EXTRA_TRAIN_LIST` that are no classes."""
        advice = (
            f"By {self.origin}, the classes are {some_of(self.names)}. Correct any misspelt label."
        )
        names = [*self.names, *new_names]
        if len(names) > _MAX_NAMES_TO_TYPE:
            return (
                f"{advice} To add a class on purpose, list all classes in MODEL.CLASS_NAMES, or in "
                "a file that DATA.CLASS_FILE names."
            )
        # With several heads, the classes of each head must follow one another.
        heads = [head_name_of(name) for name in names]
        names.sort(key=lambda name: heads.index(head_name_of(name)))
        override = shlex.quote(json.dumps(names, ensure_ascii=False))
        return f"{advice} To add {some_of(new_names)} on purpose, set MODEL.CLASS_NAMES {override}."

    def _explain(self, label: str, listing: Listing, suggest: bool) -> tuple[str, str]:
        """Return what is wrong with a label that is no class, and how to fix it."""
        if not label and listing.from_folders:
            return "is not in a class folder", "Put each video in a folder named for its class."
        if not label:
            return "has no label", "Write a label after each path, or in a column named `label`."
        if _is_several_labels(label, self._indices, listing):
            return f"has label {label!r}, which is several labels", _ONE_LABEL_ADVICE
        numbers = sorted(self.numbered)
        number = whole_number(label)
        if number is not None and numbers:
            advice = f"By {self.origin}, labels run from {numbers[0]} to {numbers[-1]}."
            if numbers[0] == 0 and number == len(numbers):
                names = _as_override(range(1, number + 1))
                advice += f" If yours count from 1, subtract 1, or set MODEL.CLASS_NAMES {names}."
            elif numbers[0] == 1 and number == 0:
                names = _as_override(range(numbers[-1] + 1))
                advice += f" If 0 is a class too, set MODEL.CLASS_NAMES {names}."
            return f"has label {label}", advice
        problem = f"has label {label!r}, which is not a class"
        suggestion = did_you_mean(label, self.names).strip() if suggest else ""
        if suggestion:
            problem += f" ({suggestion})"
        if not self.names:
            return problem, "A label is one class name or one whole number from 0."
        return problem, f"By {self.origin}, the classes are {some_of(self.names)}."


def resolve_classes(cfg: CfgNode, found: Classes) -> Classes:
    """Reconcile the classes found in the data with `MODEL.CLASS_NAMES` and `MODEL.NUM_CLASSES`.

    Classes are matched by name. The data may list them in another order, or have only some.

    Returns:
        The classes in the model's order. Numeric labels keep the meaning they have in `found`.

    Raises:
        UserError: The data has a class that the model lacks, or the number of classes differs.
    """
    classes = _in_model_order(found, class_names(cfg))
    count = cfg.MODEL.NUM_CLASSES
    if count and classes.names and count != len(classes.names):
        raise UserError(
            f"MODEL.NUM_CLASSES is {count}, but by {classes.origin} there are "
            f"{len(classes.names)} classes: {some_of(classes.names)}. Set MODEL.NUM_CLASSES 0 to "
            "take the count from the data, or name all classes with DATA.CLASS_FILE."
        )
    return classes


def _in_model_order(found: Classes, model_names: list[str]) -> Classes:
    if not model_names or model_names == found.names:
        return found
    known_names = {normalize_label(name) for name in model_names}
    unknown_names = [name for name in found.names if normalize_label(name) not in known_names]
    if not unknown_names:
        return Classes(model_names, f"MODEL.CLASS_NAMES and {found.origin}", found.numbered)
    # A model that was trained without class names knows its classes only by their numbers.
    if model_names == numbers_as_names(len(found.names)):
        return found
    raise UserError(
        f"{found.origin} names {some_of(unknown_names)}, which are not among the "
        f"{len(model_names)} classes of MODEL.CLASS_NAMES: {some_of(model_names)}. A test takes "
        "these from its checkpoint. Classes are matched by name, so spell them alike, or name "
        "another file with DATA.CLASS_FILE."
    )


def classes_in(listing: Listing, count: int) -> Classes:
    """Infer the classes from the labels: numbers if most rows have one, and else sorted names.

    `count` is the number of classes that numeric labels index, or 0 to go by the largest label.
    """
    origin = f"the labels in {listing.source}"
    labels = [label for label in listing.label_codes if label]
    number_of: dict[str, int] = {}
    for label in labels:
        if (number := whole_number(label)) is not None:
            number_of[label] = number
    if listing.from_folders:
        if len(number_of) == len(labels):
            return Classes(sorted(labels, key=lambda label: number_of[label]), origin)
        return Classes(sorted(labels), origin)

    words = [label for label in labels if label not in number_of]
    words = [word for word in words if not NOT_A_NAME.fullmatch(word)]
    candidates = {*words, *number_of}
    names = [word for word in words if not _is_several_labels(word, candidates, listing)]
    row_counts = np.bincount(np.asarray(listing.codes), minlength=len(listing.label_codes))
    rows_with = dict(zip(listing.label_codes, row_counts, strict=True))
    if sum(rows_with[name] for name in names) > sum(rows_with[label] for label in number_of):
        return Classes(sorted([*names, *number_of]), origin)
    if count:
        return Classes(numbers_as_names(count), "MODEL.NUM_CLASSES")
    plausible = [number for number in number_of.values() if number < MAX_CLASSES_FROM_DATA]
    return Classes(numbers_as_names(max(plausible, default=-1) + 1), origin)


def classes_to_train(cfg: CfgNode, listing: Listing) -> Classes:
    """Infer a new model's classes from the training labels, if no option or file names them.

    Unlike `classes_in`, this raises an error for names that differ only in letter case, and adds
    no empty class 0 to labels that count from 1.
    """
    count = cfg.MODEL.NUM_CLASSES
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
        classes = Classes(classes.names[1:], classes.origin)
    return resolve_classes(cfg, classes)


def with_classes_of_run(cfg: CfgNode, names: Sequence[str]) -> CfgNode:
    """Keep a stored run's class `names` where `classes_to_train` would reject or renumber them."""
    if names and (list(names) == numbers_as_names(len(names)) or differing_only_in_case(names)):
        return with_classes(cfg, names)
    return cfg


def differing_only_in_case(names: Sequence[str]) -> list[str]:
    spellings = Counter(name.casefold() for name in names)
    return [name for name in names if spellings[name.casefold()] > 1]


def numbers_as_names(count: int) -> list[str]:
    """Return the names of classes that have only numbers: "0", "1" and so on."""
    return [str(number) for number in range(count)]


def read_class_file(path: str, count: int = 0) -> Classes:
    """Read a class file without a dataset. `count` is the expected number of classes, or 0."""
    reading = ClassFile(path).choose(labels=lambda: (), count=count)
    return classes_of(reading, path)


def classes_of(reading: Reading, path: str) -> Classes:
    """Return the classes of one reading of the class file at `path`."""
    numbered = reading.names if reading.has_numbers else None
    return Classes(list(reading.names.values()), path, numbered)


def _as_override(numbers: range) -> str:
    """Return a list as it is typed in a shell. For a long one, the shell writes the numbers."""
    if len(numbers) > 20:
        return f'"[$(seq -s, {numbers[0]} {numbers[-1]})]"'
    return f"'{list(numbers)}'"


def _is_several_labels(label: str, classes: Collection[str], listing: Listing) -> bool:
    if listing.from_folders:
        return False
    if _SEVERAL_LABELS.fullmatch(label):
        return True
    parts = re.split(r"[\s,/&]+" if listing.spaces_separate_labels else r"\s*[,/&]\s*", label)
    return len(parts) > 1 and all(part in classes for part in parts)

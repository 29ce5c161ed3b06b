"""Which of two classes precision, recall and the ROC curve speak of."""

from collections.abc import Sequence

from slowvid.config import CfgNode
from slowvid.config.defaults.models import class_names
from slowvid.meters.metric import Metric
from slowvid.utils.errors import UserError, did_you_mean


def positive_label(named: str, class_names: Sequence[str]) -> int:
    """Read `MODEL.POSITIVE_CLASS`. A name goes before a number, as a class may be called 1."""
    if not named:
        return 1
    if len(class_names) != 2:
        raise UserError(
            f"MODEL.POSITIVE_CLASS chooses one of two classes, but there are {len(class_names)}. "
            "Leave it unset."
        )
    for choices in (class_names, ("0", "1")):
        if named in choices:
            return choices.index(named)
    raise UserError(
        f"MODEL.POSITIVE_CLASS is {named!r}, but the classes are {' and '.join(class_names)}."
        f"{did_you_mean(named, class_names)}"
    )


def is_positive_class_unknown(cfg: CfgNode) -> bool:
    """Tell whether there are two named classes, and nothing says which of them is the positive one.

    Of the labels 0 and 1 it is 1. The order of names is only that of the alphabet.
    """
    names = class_names(cfg)
    return len(names) == 2 and names != ["0", "1"] and not cfg.MODEL.POSITIVE_CLASS


class WithPositiveClass(Metric):
    """A metric that, of two classes, is taken for the one that `MODEL.POSITIVE_CLASS` names."""

    positive = 1
    positive_name = "1"

    def configure(self, cfg: CfgNode) -> None:
        names = [str(name) for name in cfg.MODEL.CLASS_NAMES or range(cfg.MODEL.NUM_CLASSES or 2)]
        self.positive = positive_label(cfg.MODEL.POSITIVE_CLASS, names)
        if len(names) == 2:
            self.positive_name = names[self.positive]

"""The positive class of a two-class task, which precision, recall and the ROC curve refer to."""

from collections.abc import Sequence

from slowvid.config import CfgNode
from slowvid.config.defaults.models import class_names
from slowvid.meters.metric import Metric
from slowvid.utils.errors import UserError, did_you_mean


def positive_label(positive_class: str, class_names: Sequence[str]) -> int:
    """Return the label, 0 or 1, of the class that `MODEL.POSITIVE_CLASS` names.

    The option may be a class name or a label. Names are tried first, as a class may be named "1".
    """
    if not positive_class:
        return 1
    if len(class_names) != 2:
        raise UserError(
            f"MODEL.POSITIVE_CLASS chooses one of two classes, but there are {len(class_names)}. "
            "Leave it unset."
        )
    for choices in (class_names, ("0", "1")):
        if positive_class in choices:
            return choices.index(positive_class)
    raise UserError(
        f"MODEL.POSITIVE_CLASS is {positive_class!r}, but the classes are "
        f"{' and '.join(class_names)}.{did_you_mean(positive_class, class_names)}"
    )


def is_positive_class_unknown(cfg: CfgNode) -> bool:
    """Return whether there are two named classes and `MODEL.POSITIVE_CLASS` is unset.

    With the unnamed classes 0 and 1, class 1 is the positive class. Named classes are merely in
    alphabetical order, so their order does not say which is positive.
    """
    names = class_names(cfg)
    return len(names) == 2 and names != ["0", "1"] and not cfg.MODEL.POSITIVE_CLASS


class WithPositiveClass(Metric):
    """Base class of the metrics that, with two classes, refer to `MODEL.POSITIVE_CLASS`."""

    positive = 1
    positive_name = "1"

    def configure(self, cfg: CfgNode) -> None:
        """Set `positive` and `positive_name` to the label and name of `cfg`'s positive class."""
        names = [str(name) for name in cfg.MODEL.CLASS_NAMES or range(cfg.MODEL.NUM_CLASSES or 2)]
        self.positive = positive_label(cfg.MODEL.POSITIVE_CLASS, names)
        if len(names) == 2:
            self.positive_name = names[self.positive]

"""The class names of the released Action4D data, and how the config can replace them."""

from collections.abc import Sequence

from slowvid.config import CfgNode
from slowvid.utils.errors import UserError

#: The classes of the released data set, in the order of their labels.
RELEASED = (
    *("none", "drink", "clap", "read", "phone call", "use phone", "bend", "squat", "wave", "sit"),
    *("point", "lift/hold box", "open drawer", "pull/push", "eat", "yawn/stretch", "kick"),
)


def choose_class_names(cfg: CfgNode, default_names: Sequence[str]) -> list[str]:
    """Return `MODEL.CLASS_NAMES` if it is set, and otherwise `default_names`.

    If `MODEL.NUM_CLASSES` does not fit the default names, the classes are named by number.
    """
    configured_names = [str(name) for name in cfg.MODEL.CLASS_NAMES]
    if configured_names:
        has_same_classes = sorted(configured_names) == sorted(default_names)
        if has_same_classes and configured_names != list(default_names):
            raise UserError(
                "MODEL.CLASS_NAMES has this data's classes in another order than its labels: "
                f"{', '.join(default_names)}. List them in this order, or leave the option unset."
            )
        return configured_names
    if cfg.MODEL.NUM_CLASSES in (0, len(default_names)):
        return list(default_names)
    return [str(label) for label in range(cfg.MODEL.NUM_CLASSES)]

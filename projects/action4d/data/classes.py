"""The names of the classes."""

from collections.abc import Sequence

from slowvid.config import CfgNode
from slowvid.utils.errors import UserError

RELEASED = (
    *("none", "drink", "clap", "read", "phone call", "use phone", "bend", "squat", "wave", "sit"),
    *("point", "lift/hold box", "open drawer", "pull/push", "eat", "yawn/stretch", "kick"),
)


def class_names(cfg: CfgNode, usual: Sequence[str]) -> list[str]:
    """Return the config's names, or else the `usual` ones if their number fits, or else numbers."""
    if given := [str(name) for name in cfg.MODEL.CLASS_NAMES]:
        if sorted(given) == sorted(usual) and given != list(usual):
            raise UserError(
                "MODEL.CLASS_NAMES has this data's classes in another order than its labels count "
                f"them: {', '.join(usual)}. List them so, or leave the key out."
            )
        return given
    if cfg.MODEL.NUM_CLASSES in (0, len(usual)):
        return list(usual)
    return [str(label) for label in range(cfg.MODEL.NUM_CLASSES)]

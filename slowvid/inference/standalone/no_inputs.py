"""The script of a model without extra inputs gets this class, in place of all their code."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from slowvid.datasets.decoder.video import PlaybackFrame
from slowvid.datasets.sampling.view_rule import ViewBoxes, ViewRule
from slowvid.datasets.sampling.windows import FrameReader, WindowViews, window_views
from slowvid.utils.errors import UserError


class ScriptInputs:
    """Stands for the extra inputs of a model that reads only frames."""

    def __init__(self, metadata: dict[str, Any], rule: ViewRule) -> None:
        if "extra_inputs" in metadata:
            raise UserError(
                "This model has extra inputs. Use the script that was exported with it."
            )
        self._rule = rule

    def of_whole_video(
        self, path: str, views: np.ndarray, view_boxes: ViewBoxes
    ) -> dict[str, np.ndarray]:
        return {}

    def windows_of(
        self,
        path: str,
        played_frames: Iterable[PlaybackFrame],
        window: float,
        stride: float,
        read_again: FrameReader,
    ) -> Iterator[WindowViews]:
        return window_views(played_frames, self._rule, window, stride, read_again)

"""The script of a model without extra inputs gets this class, in place of all their code."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from slowvid.datasets.sampling.view_rule import ViewRule
from slowvid.datasets.sampling.windows import WindowViews
from slowvid.utils.errors import UserError


class ScriptInputs:
    """Stands for the extra inputs of a model that reads only frames."""

    def __init__(self, metadata: dict[str, Any], rule: ViewRule) -> None:
        if "extra_inputs" in metadata:
            raise UserError(
                "This model has extra inputs. Use the script that was exported with it."
            )

    def of_whole_video(self, path: str, views: np.ndarray) -> dict[str, np.ndarray]:
        return {}

    def added_to_windows(self, path: str, windows: Iterable[WindowViews]) -> Iterable[WindowViews]:
        return windows

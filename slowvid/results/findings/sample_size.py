"""Is the test too small for its scores to be trusted?"""

import os
from collections.abc import Iterator

from slowvid.config.defaults.debugging import stored_debugging_mode
from slowvid.results.evaluated_set import EvaluatedSet
from slowvid.results.findings.finding import Finding
from slowvid.runs.files import FOLD_LISTS_FOLDER
from slowvid.utils.errors import counted, some_of

_MIN_INDEPENDENT_SAMPLES = 50
_MIN_VIDEOS_OF_A_CLASS = 5


def small_test(evaluated: EvaluatedSet) -> Iterator[Finding]:
    """Yield a finding if the test has few independent samples, or few videos of some class."""
    if not evaluated.is_test:
        return
    num_videos, num_groups = evaluated.num_videos, evaluated.num_groups
    if 0 < num_groups < _MIN_INDEPENDENT_SAMPLES:
        if num_groups < num_videos:
            size = f"its {num_videos} videos come from only {counted(num_groups, 'group')}"
        else:
            size = f"it has only {counted(num_videos, 'video')}"
        text = f"The test is too small for reliable scores: {size}."
    elif rare_classes := _rare_classes(evaluated):
        text = (
            f"The test is too small to judge {some_of(rare_classes, 3)}: "
            f"{'it has' if len(rare_classes) == 1 else 'each has'} fewer than "
            f"{_MIN_VIDEOS_OF_A_CLASS} test videos."
        )
    else:
        return
    advice = "Test on more videos."
    if _can_cross_validate(evaluated):
        advice = "Add videos, or test on all that you have with `slowvid crossval`."
    yield Finding("small test", text, advice)


def _rare_classes(evaluated: EvaluatedSet) -> list[str]:
    return [
        f'"{name}"'
        for results in evaluated.classifications.values()
        for name, count in zip(results.class_names, results.truth.sum(0), strict=True)
        if count < _MIN_VIDEOS_OF_A_CLASS
    ]


def _can_cross_validate(evaluated: EvaluatedSet) -> bool:
    record, settings = evaluated.record, evaluated.run.training_settings
    fold_lists = os.path.join(str(settings.get("OUTPUT_DIR")), FOLD_LISTS_FOLDER)
    is_cross_validated = (
        "num_folds" in record or settings.get("DATA.PATH_TO_DATA_DIR") == fold_lists
    )
    has_poolable_scores = record.get("predicts") == "scores" and record.get("target_kind") not in (
        None,
        "several labels",
    )
    is_ordinary_run = not (is_cross_validated or evaluated.name or stored_debugging_mode(settings))
    return evaluated.has_own_videos and has_poolable_scores and is_ordinary_run

"""Could the test's scores be too good, because training saw something of the test?"""

from collections.abc import Iterator, Sequence

from slowvid.datasets.catalog.shared_groups import LEAKAGE_NOTE
from slowvid.results.evaluated_set import EvaluatedSet
from slowvid.results.findings.chance import is_surely_above_chance
from slowvid.results.findings.finding import Finding
from slowvid.runs.files import final_folder, fold_folder
from slowvid.runs.folder import RunFolder
from slowvid.runs.lookalikes import LOOKALIKE_CHECK, describe_fall, lookalike_fields
from slowvid.utils.types import Record

# Beyond this share of the way from guessing to a faultless model, a score is suspiciously good.
_SUSPICIOUS_GAIN = 0.97
_NAME_GROUPS = (
    "If several clips come from one recording, person or camera, name it in a `group` column or "
    "with `DATA.GROUP_PATTERN`, and train again in a new `OUTPUT_DIR`."
)


def possible_leaks(evaluated: EvaluatedSet, warnings: Sequence[str]) -> Iterator[Finding]:
    """Yield a finding for each sign that the test is not independent of the training.

    Args:
        evaluated: The test. A validation gives no finding.
        warnings: The warnings that the run logged.
    """
    if evaluated.is_test:
        for text, advice in _signs(evaluated, warnings):
            yield Finding("possible leak", f"Possible leak: {text}", advice)


def _signs(evaluated: EvaluatedSet, warnings: Sequence[str]) -> Iterator[tuple[str, str]]:
    record = evaluated.record
    if any(LEAKAGE_NOTE in warning for warning in warnings):
        text = "the splits share groups of videos, which inflates the scores."
        yield text, "Keep each group in one split, and train again in a new `OUTPUT_DIR`."
    elif evaluated.run.option("DATA.ALLOW_OVERLAP", evaluated.name):
        text = "`DATA.ALLOW_OVERLAP` is on, so the test may hold training videos."
        yield text, "Turn it off to have that checked."

    uses = {
        "num_chose_weights": "also chose the checkpoint, so the scores are too good",
        "num_chose_thresholds": "also chose the threshold, so the scores that use it are too good",
        "num_in_validation": "are also validation videos, so tuning on those inflates the scores",
    }
    separate_test = "Test on videos that are not in the validation set."
    if field := next((field for field in uses if record.get(field)), None):
        yield f"{record[field]} of the test videos {uses[field]}.", separate_test
    elif record.get("reads_validation_files"):
        text = "this test reads the data set's validation files."
        yield text, "Report its scores as validation scores."

    if failed := _failed_lookalike_check(evaluated):
        where, check = failed
        text = (
            f"inside {where}, {describe_fall(check)}. A test that has look-alikes of "
            "training videos is too easy."
        )
        yield text, _NAME_GROUPS
    elif _is_suspiciously_good(evaluated):
        text = "the score is nearly perfect, and only whole videos were kept out of training."
        yield text, _NAME_GROUPS


def _failed_lookalike_check(evaluated: EvaluatedSet) -> tuple[str, Record] | None:
    """Return a training set whose score fell in the look-alike check, and the check's result."""
    if check := evaluated.record.get(LOOKALIKE_CHECK):
        return "the training set", check
    if num_folds := evaluated.record.get("num_folds"):
        # A pooled record has the check only if half of the folds failed it.
        output_dir = evaluated.run.folder.path
        folders = {"the final model": final_folder(output_dir)}
        for number in range(1, num_folds + 1):
            folders[f"fold {number}"] = fold_folder(output_dir, number)
        for name, folder in folders.items():
            checks = RunFolder(folder).records(LOOKALIKE_CHECK)
            if checks and lookalike_fields(checks[-1]):
                return f"the training set of {name}", checks[-1]
    return None


def _is_suspiciously_good(evaluated: EvaluatedSet) -> bool:
    has_no_groups = evaluated.has_own_videos and evaluated.record.get("kept_apart") == "videos"
    return has_no_groups and any(
        headline.interval
        and is_surely_above_chance(headline)
        and (headline.gain() or 0) > _SUSPICIOUS_GAIN
        for headline in evaluated.headlines
    )

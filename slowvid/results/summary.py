"""`summarise_run`: what both the console and the report say first about a run."""

from collections.abc import Sequence
from typing import NamedTuple

from slowvid.results.evaluated_set import EvaluatedSet, evaluated_sets
from slowvid.results.findings.chance import is_surely_above_chance, near_chance
from slowvid.results.findings.finding import Finding
from slowvid.results.findings.leaks import possible_leaks
from slowvid.results.findings.overfitting import overfitting
from slowvid.results.findings.sample_size import small_test
from slowvid.results.findings.weak_class import weak_classes
from slowvid.results.headlines import Headline
from slowvid.results.logged_warnings import logged_warnings
from slowvid.results.runs import SavedRun, read_runs
from slowvid.runs.folder import RunFolder
from slowvid.utils.errors import counted


class EvaluationSummary(NamedTuple):
    """The headline metrics of one evaluated set.

    Attributes:
        title: Such as "Test", "Test of night" or "Validation at step 200".
        sample: What was scored, such as "96 videos in 12 groups", or "" if that is not known.
        headlines: Two or three metrics, with their confidence intervals and baselines.
    """

    title: str
    sample: str
    headlines: Sequence[Headline]


class RunSummary(NamedTuple):
    """A run's results in short. All text is plain, and may hold the names of the user's classes.

    Attributes:
        evaluations: One for each tested set or, without a test, for each validation set.
        findings: Plain sentences about the results, with what to try.
        warnings: The warnings of the run's latest job. They may name videos and local folders.
        earlier_warnings: The warnings that only earlier jobs logged, before the run was resumed.
    """

    evaluations: Sequence[EvaluationSummary] = ()
    findings: Sequence[Finding] = ()
    warnings: Sequence[str] = ()
    earlier_warnings: Sequence[str] = ()


def summarise_run(run: str | SavedRun) -> RunSummary:
    """Compute a run's headline metrics, and plain sentences about them.

    Args:
        run: The output folder of a run or of a cross-validation, or a run that is loaded already.
            It may be unfinished.

    Returns:
        The summary, which is empty if the run has logged nothing yet.
    """
    if isinstance(run, str):
        if not any(line.record for line in RunFolder(run).log_lines()):
            return RunSummary()
        [run] = read_runs([run])
    sets, warnings = evaluated_sets(run), logged_warnings(run.folder.path)
    evaluations = [
        EvaluationSummary(_title(evaluated), _sample(evaluated), evaluated.headlines)
        for evaluated in sets
        if evaluated.headlines
    ]
    findings = _findings(sets, [*warnings.latest, *warnings.earlier])
    return RunSummary(evaluations, findings, warnings.latest, warnings.earlier)


def _findings(sets: Sequence[EvaluatedSet], warnings: Sequence[str]) -> list[Finding]:
    overfitted = overfitting(sets[0]) if sets else None
    findings = [overfitted] if overfitted else []
    for evaluated in sets:
        at_chance = list(near_chance(evaluated, is_overfitted=bool(overfitted)))
        of_set = [*at_chance, *possible_leaks(evaluated, warnings), *small_test(evaluated)]
        # If a model has learnt nothing, it is an accident which of its classes is the weakest.
        if len(at_chance) < len(evaluated.predictions):
            of_set += weak_classes(evaluated)
        for finding in of_set:
            prefix = f"In the set {evaluated.name}: " if len(sets) > 1 else ""
            findings.append(finding._replace(text=prefix + finding.text))
    if not findings and sets and all(map(_is_tested_above_chance, sets)):
        text = "The model is better than guessing, and no check found a problem."
        findings.append(Finding("no problem", text))
    return findings


def _is_tested_above_chance(evaluated: EvaluatedSet) -> bool:
    judges = [headline for headline in evaluated.headlines if headline.gain() is not None]
    return bool(evaluated.predictions and judges) and all(map(is_surely_above_chance, judges))


def _title(evaluated: EvaluatedSet) -> str:
    of_set = f" of {evaluated.name}" if evaluated.name else ""
    if num_folds := evaluated.record.get("num_folds"):
        return f"Cross-validation over {num_folds} folds"
    if evaluated.is_test:
        return f"Test{of_set}"
    return f"Validation{of_set} at step {evaluated.record['step']}"


def _sample(evaluated: EvaluatedSet) -> str:
    if not evaluated.num_videos:
        return ""
    videos = counted(evaluated.num_videos, "video")
    has_groups = evaluated.num_groups < evaluated.num_videos
    return f"{videos} in {counted(evaluated.num_groups, 'group')}" if has_groups else videos

"""Is the model hardly better than guessing?"""

from collections.abc import Iterator

from slowvid.results.evaluated_set import EvaluatedSet
from slowvid.results.findings.finding import Finding
from slowvid.results.headlines import Headline

# A gain is the share of the way from guessing to a faultless model. A model is near chance below
# the first gain in any case, and below the second if its confidence interval includes guessing.
_NEGLIGIBLE_GAIN, _DOUBTFUL_GAIN = 0.1, 0.4
_NEARLY_ALL = 0.9


def near_chance(evaluated: EvaluatedSet, is_overfitted: bool) -> Iterator[Finding]:
    """Yield a finding for the model, or for each of its heads, if it is no better than guessing."""
    for headline in filter(is_near_chance, evaluated.headlines):
        is_worse = max(_gains_at_interval_ends(headline), default=0) < 0
        verdict = "worse than guessing" if is_worse else "near chance"
        baseline = headline.format(headline.best_baseline or 0)
        text = (
            f"The model is {verdict}. {headline.name} is {headline.value_text}, and ignoring the "
            f"videos scores {baseline}.{_single_answer(evaluated)}"
        )
        if is_worse:
            advice = "Check that the labels mean the same in training and in the test."
        elif is_overfitted:
            advice = "It has memorised its training videos, so training longer will not help."
        elif not evaluated.run.training_records():
            advice = "Check that the labels, and the classes of the model, fit these videos."
        else:
            advice = (
                "Check the videos and labels with `slowvid check`. Then train for longer, or try "
                "another `SOLVER.BASE_LR` or `MODEL.BACKBONE`."
            )
        yield Finding("near chance", text, advice)


def is_near_chance(headline: Headline) -> bool:
    """Return whether a headline that judges the model is no better than guessing."""
    gain, baseline = headline.gain(), headline.best_baseline
    if gain is None or baseline is None:
        return False
    # With hundreds of classes, a low accuracy can still be many times that of guessing.
    is_a_multiple = bool(headline.perfect) and headline.value > 2 * baseline > 0
    if gain < _NEGLIGIBLE_GAIN and not is_a_multiple:
        return True
    return gain < _DOUBTFUL_GAIN and not is_surely_above_chance(headline)


def is_surely_above_chance(headline: Headline) -> bool:
    """Return whether a headline's whole confidence interval is better than guessing.

    Without an interval, the value alone decides.
    """
    return min(_gains_at_interval_ends(headline), default=headline.gain() or 0) > 0


def _gains_at_interval_ends(headline: Headline) -> list[float]:
    return [headline.gain(end) or 0 for end in headline.interval or ()]


def _single_answer(evaluated: EvaluatedSet) -> str:
    """Return a sentence, after a space, if the model gives nearly all videos the same class."""
    results = evaluated.classifications.get("")
    if results is None or results.multi_label:
        return ""
    counts = results.predicted.sum(0)
    if counts.max() < _NEARLY_ALL * len(results.videos):
        return ""
    name = results.class_names[counts.argmax()]
    return f' It answers "{name}" for {counts.max()} of the {len(results.videos)} videos.'

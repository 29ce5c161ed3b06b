"""Does the model do much better on its training videos than on others?"""

import math
from collections.abc import Sequence

from slowvid.results.evaluated_set import EvaluatedSet
from slowvid.results.findings.finding import Finding
from slowvid.runs.scores import is_score
from slowvid.utils.types import Record

# In percentage points of accuracy.
_MIN_ACCURACY_GAP = 15
# Differences between losses are measured as shares of the first epoch's training loss, because a
# loss that doubles from 0.01 to 0.02 is no sign of anything.
_MIN_LOSS_GAP, _MIN_LOSS_RISE = 0.3, 0.2


def overfitting(evaluated: EvaluatedSet) -> Finding | None:
    """Compare the training with the validation, up to the step of the evaluated weights.

    A run without a validation is compared with its test.
    """
    run, step = evaluated.run, evaluated.record["step"]
    training = [record for record in run.of_type("train_epoch") if record["step"] <= step]
    first_set = next(iter(run.latest("val_epoch")), "")
    validation = [
        record
        for record in run.of_type("val_epoch")
        if record["step"] <= step and record.get("set", "") == first_set
    ]
    if not training:
        return None
    is_validated = bool(validation) and validation[-1]["step"] == step
    held_out, split = (validation[-1], "validation") if is_validated else (evaluated.record, "test")

    evidence = [_gap(training, held_out, split), _loss_rise(training, validation)]
    if not any(evidence):
        return None
    if run.option("MODEL.BACKBONE"):
        advice = "Add more varied training videos, or regularise more."
    else:
        advice = "Add more varied training videos, regularise more, or use a pretrained backbone."
    if evidence[1] and not run.training_settings.get("TRAIN.BEST_METRIC"):
        advice += " In a new run, `TRAIN.BEST_METRIC loss` keeps the checkpoint of the best epoch."
    text = " ".join(["The model is overfitted.", *filter(None, evidence)])
    return Finding("overfitted", text, advice)


def _gap(training: Sequence[Record], held_out: Record, split: str) -> str:
    """Return a sentence if the last epoch's training score is much better than `held_out`'s."""
    for field in ("top1_err", "joint_top1_err"):
        if _all_have(field, training[-1], held_out):
            train_error, error = training[-1][field], held_out[field]
            standard_error = math.sqrt(error * (100 - error) / (held_out.get("num_videos") or 1))
            if error - train_error <= max(_MIN_ACCURACY_GAP, 2 * standard_error):
                return ""
            return (
                f"Its accuracy is {100 - train_error:.1f}% on the training videos, but "
                f"{100 - error:.1f}% on the {split} videos."
            )
    if not _all_have("loss", training[0], training[-1], held_out):
        return ""
    first_loss, train_loss, loss = training[0]["loss"], training[-1]["loss"], held_out["loss"]
    if loss - train_loss > max(_MIN_LOSS_GAP * first_loss, train_loss) and train_loss >= 0:
        return (
            f"Its loss is {train_loss:.3g} on the training videos, but {loss:.3g} on the {split} "
            "videos."
        )
    return ""


def _loss_rise(training: Sequence[Record], validation: Sequence[Record]) -> str:
    """Return a sentence if the validation loss has risen again while the training loss fell."""
    if not (validation and _all_have("loss", *training, *validation)):
        return ""
    best, last = min(validation, key=lambda record: record["loss"]), validation[-1]
    training_then = min(training, key=lambda record: abs(record["step"] - best["step"]))
    has_risen = last["loss"] - best["loss"] > _MIN_LOSS_RISE * abs(training[0]["loss"])
    if not (has_risen and training[-1]["loss"] < min(training_then["loss"], last["loss"])):
        return ""
    return (
        f"The validation loss rose from {best['loss']:.3g} at step {best['step']} to "
        f"{last['loss']:.3g} at step {last['step']}, while the training loss fell."
    )


def _all_have(field: str, *records: Record) -> bool:
    return all(is_score(field, record.get(field)) for record in records)

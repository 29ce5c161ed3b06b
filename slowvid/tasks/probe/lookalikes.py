"""The score by which the look-alike check compares two ways of splitting the training videos."""

from torch import Tensor

from slowvid.config.tasks import TargetKind


def held_out_score(target_kind: TargetKind, scores: Tensor, labels: Tensor) -> tuple[str, float]:
    """Return the name of a metric whose best value is 1, and its value.

    Args:
        target_kind: What the videos are labelled with.
        scores: N x classes.
        labels: N class numbers, or N x classes.
    """
    from sklearn.metrics import average_precision_score, r2_score

    if labels.dim() == 1:
        return "top-1 accuracy", float((scores.argmax(1) == labels).float().mean())
    if target_kind == "numbers":
        return "explained variance (R²)", float(r2_score(labels.numpy(), scores.numpy()))
    occurs = labels.any(0)
    return "mAP", float(average_precision_score(labels[:, occurs], scores[:, occurs]))

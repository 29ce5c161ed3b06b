"""The look-alike check in a run's log records, and the sentence that reports it."""

from slowvid.utils.types import Record

#: The `_type` of the check's record, and the field of a test's record that repeats a bad result.
LOOKALIKE_CHECK = "lookalike_check"
# A smaller fall is within the noise of a cross-validation on a few dozen videos.
_LARGE_FALL = 0.1


def lookalike_fields(check: Record) -> Record:
    """Return the field for a test's record if the check's score fell by much, and else nothing."""
    if not check or check["by_video"] - check["by_cluster"] < _LARGE_FALL:
        return {}
    return {LOOKALIKE_CHECK: {name: check[name] for name in ("metric", "by_video", "by_cluster")}}


def describe_fall(check: Record) -> str:
    """Return the check's result, to follow the words "inside the training set"."""
    return (
        f"{check['metric']} falls from {check['by_video']:.0%} to {check['by_cluster']:.0%} when "
        "clusters of similar videos are held out together"
    )


def lookalike_note(record: Record) -> str:
    """Return a warning for a test's record that has the check's field, and else ""."""
    check = record.get(LOOKALIKE_CHECK)
    if not check:
        return ""
    return (
        f"Inside the training set, {describe_fall(check)}. A test that shares recordings, scenes "
        "or people with the training set is therefore too easy. Keep those in one split with a "
        "group column or DATA.GROUP_PATTERN."
    )

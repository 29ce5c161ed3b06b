"""What a test's result claims about data leakage, in its log record and in its log line.

A claim such as "the training set shares no groups with the test" is made only if it was checked.
"""

from collections.abc import Sequence

import numpy as np

from slowvid.checkpoint.seen_data import SeenData
from slowvid.datasets.identity.content import find_known
from slowvid.datasets.identity.seen import kept_apart
from slowvid.engine.evaluation import Evaluation
from slowvid.meters.state import MeterState
from slowvid.runs.lookalikes import LOOKALIKE_CHECK, lookalike_note
from slowvid.utils import distributed as du
from slowvid.utils.types import Record

#: The record fields that count test videos which are validation videos too. Each has the words
#: that follow "N of the test videos" in the log.
VALIDATION_COUNTS = {
    "num_in_validation": "were also validation videos",
    "num_chose_weights": "also chose the checkpoint, so the scores are too good",
    "num_chose_thresholds": "also chose the threshold, so the scores that use it are too good",
}


def claim_fields(evaluation: Evaluation, total: MeterState, seen: SeenData) -> Record:
    """Compare the tested videos with the data that the weights have seen. Call this on every rank.

    Returns:
        Fields for the `test_final` record. "kept_apart" is what the test is known not to share
        with training, such as "groups" or "videos", or is empty if that is not known.
    """
    is_scored = np.isin(evaluation.items, total.ids)
    items = np.array(evaluation.items)[is_scored].tolist()
    identities = evaluation.identities[is_scored]

    def compare() -> Record:
        fields: Record = {"kept_apart": ""}
        if not evaluation.allows_overlap:
            fields["kept_apart"] = kept_apart(evaluation.dataset, items, identities, seen)
        videos_by_field = {
            "num_in_validation": seen.validation_videos,
            "num_chose_weights": seen.chose_weights,
            "num_chose_thresholds": seen.chose_thresholds,
        }
        for name, videos in videos_by_field.items():
            if count := find_known(identities, videos).size:
                fields[name] = count
        if evaluation.dataset.reads_validation_files:
            fields["reads_validation_files"] = True
        return fields

    return du.on_master(compare)


def pooled_claims(fold_records: Sequence[Record], has_groups: bool) -> Record:
    """Return the claims that hold for the tests of all folds of a cross-validation together.

    Args:
        fold_records: The `test_final` record of each fold.
        has_groups: Whether the data names groups, by the same rule in all of its splits.
    """
    fold_claims = {record.get("kept_apart", "") for record in fold_records}
    if "" in fold_claims:
        weakest_claim = ""
    elif has_groups and "videos" not in fold_claims:
        weakest_claim = "groups"
    else:
        weakest_claim = "videos"
    fields: Record = {"kept_apart": weakest_claim}
    for name in VALIDATION_COUNTS:
        if count := sum(record.get(name, 0) for record in fold_records):
            fields[name] = count
    checks = [record[LOOKALIKE_CHECK] for record in fold_records if LOOKALIKE_CHECK in record]
    if 2 * len(checks) >= len(fold_records):
        fields[LOOKALIKE_CHECK] = {"metric": checks[0]["metric"]} | {
            name: float(np.mean([check[name] for check in checks]))
            for name in ("by_video", "by_cluster")
        }
    return fields


def claims_note(fields: Record) -> str:
    """Return the claims as sentences to append to a result. Each sentence starts with a space."""
    return kept_apart_note(fields) + "".join(f" {sentence}" for sentence in leak_notes(fields))


def kept_apart_note(fields: Record) -> str:
    """Return the sentence of `claims_note` that says what was kept out of training, or ""."""
    kind = fields.get("kept_apart")
    return f" The training set shares no {kind} with them." if kind else ""


def leak_notes(fields: Record) -> list[str]:
    """Return the sentences of `claims_note` that say why the scores may be too good."""
    sentences = []
    if fields.get("reads_validation_files"):
        sentences.append("This test reads the data set's validation files.")
    counts = [name for name in VALIDATION_COUNTS if fields.get(name)]
    if len(counts) > 1:
        # Videos that chose a checkpoint or a threshold are validation videos, so skip that count.
        counts = [name for name in counts if name != "num_in_validation"]
    for name in counts:
        sentences.append(f"{fields[name]} of the test videos {VALIDATION_COUNTS[name]}.")
    if note := lookalike_note(fields):
        sentences.append(note)
    return sentences

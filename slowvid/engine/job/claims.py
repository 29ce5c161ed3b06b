"""What a test's result says about the data that the weights have seen. Each part is checked."""

from collections.abc import Sequence

import numpy as np

from slowvid.checkpoint.seen_data import SeenData
from slowvid.datasets.identity.content import find_known
from slowvid.datasets.identity.seen import kept_apart
from slowvid.engine.evaluation import Evaluation
from slowvid.meters.state import MeterState
from slowvid.utils import distributed as du
from slowvid.utils.types import Record

#: The fields that count test videos which are validation videos too, and what each says of them.
VALIDATION_COUNTS = {
    "num_in_validation": "were also validation videos",
    "num_chose_weights": "also chose the checkpoint, so the scores are too good",
    "num_chose_thresholds": "also chose the threshold, so the scores that use it are too good",
}


def claim_fields(evaluation: Evaluation, total: MeterState, seen: SeenData) -> Record:
    """Return the fields of a `test_final` record that compare it with `seen`. A collective."""
    is_scored = np.isin(evaluation.items, total.ids)
    items = np.array(evaluation.items)[is_scored].tolist()
    identities = evaluation.identities[is_scored]

    def compare() -> Record:
        is_checked = not evaluation.allows_overlap
        kind = kept_apart(evaluation.dataset, items, identities, seen) if is_checked else ""
        fields: Record = {"kept_apart": kind}
        used = (seen.validation_videos, seen.chose_weights, seen.chose_thresholds)
        for name, videos in zip(VALIDATION_COUNTS, used, strict=True):
            if count := find_known(identities, videos).size:
                fields[name] = count
        if evaluation.dataset.reads_validation_files:
            fields["reads_validation_files"] = True
        return fields

    return du.on_master(compare)


def pooled_claims(folds: Sequence[Record], has_groups: bool) -> Record:
    """Return the fields that hold for the tests of all folds together.

    A fold's lists give each video a group. `has_groups` says whether the data itself had any.
    """
    kinds = {fold.get("kept_apart", "") for fold in folds}
    weakest = "groups" if has_groups and "videos" not in kinds else "videos"
    counts = {name: sum(fold.get(name, 0) for fold in folds) for name in VALIDATION_COUNTS}
    found = {name: count for name, count in counts.items() if count}
    return {"kept_apart": "" if "" in kinds else weakest, **found}


def claims_note(fields: Record) -> str:
    """Return the sentences that follow a result, each after a space."""
    sentences = []
    if fields.get("kept_apart"):
        sentences.append(f"The training set shares no {fields['kept_apart']} with them.")
    if fields.get("reads_validation_files"):
        sentences.append("This test reads the data set's validation files.")
    counted = [name for name in VALIDATION_COUNTS if fields.get(name)]
    # That videos chose something says already that they were validation videos.
    for name in [name for name in counted if name != "num_in_validation"] or counted:
        sentences.append(f"{fields[name]} of the test videos {VALIDATION_COUNTS[name]}.")
    return "".join(f" {sentence}" for sentence in sentences)

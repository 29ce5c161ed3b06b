"""Preventing data leakage: no evaluation may hold a video, or a group, that was trained on.

Videos are compared by hashes of their content, so a renamed copy is found too.
"""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from slowvid.checkpoint.metadata import CheckpointMetadata
from slowvid.checkpoint.seen_data import SeenData
from slowvid.config import CfgNode
from slowvid.config.defaults.weights import chooses_head
from slowvid.datasets.identity.content import find_known, identify_on_all_ranks, known_hashes
from slowvid.datasets.identity.seen import seen_by, trained_groups
from slowvid.engine.evaluation import Evaluation
from slowvid.engine.job.sets import build_sets
from slowvid.models.spec import model_spec
from slowvid.tasks.base import task_class
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError, ignoring_user_errors, public_name, some_of


def check_no_overlap(evaluations: Sequence[Evaluation], seen: SeenData, reason: str) -> None:
    """Raise an error if an evaluation holds a training video or group. Call this on every rank.

    Args:
        evaluations: The validation or test sets. A set with `DATA.ALLOW_OVERLAP` is not checked.
        seen: The training videos and groups.
        reason: Completes the phrases "videos that ..." and "groups that ..." in the message.
    """
    for evaluation in evaluations:
        if evaluation.allows_overlap:
            continue
        dataset, items = evaluation.dataset, evaluation.items
        positions = find_known(evaluation.identities, seen.videos)
        if positions.size:
            names = some_of(dataset.name(items[position]) for position in positions)
            raise UserError(
                f"{len(positions)} of the {len(items)} {evaluation.title} videos are, under "
                f"this name or another, videos that {reason}: {names}. Scores on them would be too "
                "good. Take them out or, if you mean it, set DATA.ALLOW_OVERLAP True."
            )
        if not seen.groups.size:
            continue
        if groups := trained_groups(dataset.named_groups(), items, seen):
            raise UserError(
                f"The {evaluation.title} set has {len(groups)} group(s) that {reason}: "
                f"{some_of(map(public_name, groups))}. Scores on them would be too good. "
                "Move their videos to the training split, or take them out. If these are other "
                "groups with the same names, rename them. To score them anyway, set "
                "DATA.ALLOW_OVERLAP True."
            )


def seen_by_checkpoint(metadata: CheckpointMetadata) -> SeenData:
    """Return the data that a checkpoint is known to have seen. Call this on every rank."""
    if metadata.trained_on is not None:
        return metadata.seen
    return du.on_master(lambda: seen_by(metadata))


def seen_by_starting_weights(cfg: CfgNode, start: CheckpointMetadata | None) -> SeenData:
    """Return the data that a run's backbone, teacher and checkpoint have seen.

    Call this on every rank.
    """
    seen = functools.reduce(SeenData.including, _seen_by_pretrained_models(cfg).values())
    return seen.including(seen_by_checkpoint(start)) if start else seen


def seen_by_run(
    cfg: CfgNode,
    training_data: SeenData,
    start: CheckpointMetadata | None,
    is_resumed: bool,
    validation_sets: Sequence[Evaluation],
    test_sets: Sequence[Evaluation],
) -> SeenData:
    """Return all data that a run's weights will have seen. Call this on every rank.

    It raises an error if a validation or test set overlaps with any of the training data.

    Args:
        cfg: The run's config.
        training_data: The videos and groups of the run's training sets.
        start: The metadata of the checkpoint that the run resumes or fine-tunes, if any.
        is_resumed: Whether `start` is a checkpoint of this same run.
        validation_sets: The run's validation sets.
        test_sets: The run's test sets.
    """
    if is_resumed and start and start.seen.predates_groups:
        # The run began before groups were checked, and must resume with the splits that it has.
        training_data = SeenData(training_data.videos, predates_groups=True)
    held_out = [*validation_sets, *test_sets]
    lists = "DATA.EXTRA_TRAIN_LIST or the" if cfg.DATA.EXTRA_TRAIN_LIST else "the"
    check_no_overlap(held_out, training_data, f"{lists} training list holds too")
    pretraining_data = _seen_by_pretrained_models(cfg)
    if start:
        pretraining_data[start.title] = seen_by_checkpoint(start)
    seen = _with_validation_videos(cfg, training_data, validation_sets)
    for model_name, seen_earlier in pretraining_data.items():
        check_no_overlap(held_out, seen_earlier, f"{model_name} was trained on")
        seen = seen.including(seen_earlier)
    return seen


def listed_for_training(cfg: CfgNode) -> SeenData:
    """Return the videos in the config's training lists. Call this on every rank.

    A job that only tests need not have such lists. The result is empty unless all ranks have them.
    """
    datasets = []
    with ignoring_user_errors():
        _, training_sets = build_sets(cfg, "train")
        datasets = list(training_sets.values())
    sizes_by_rank = du.all_gather_unaligned(tuple(len(dataset) for dataset in datasets))
    if len(set(sizes_by_rank)) > 1:
        datasets = []
    identities = [identify_on_all_ranks(dataset.media, len(dataset)) for dataset in datasets]
    no_identities = np.zeros((0, 2), np.int64)
    return SeenData(known_hashes(np.concatenate([no_identities, *identities])))


def _seen_by_pretrained_models(cfg: CfgNode) -> dict[str, SeenData]:
    """Return what the backbone has seen, and each model that the task learns from, by name."""
    return {cfg.MODEL.BACKBONE: _seen_by_backbone(cfg), **task_class(cfg).seen_by_other_models(cfg)}


def _seen_by_backbone(cfg: CfgNode) -> SeenData:
    spec = model_spec(cfg)
    if spec.seen_data:
        return spec.seen_data
    videos = np.array(spec.trained_on, np.int64)
    return SeenData(videos, group_rules={}) if videos.size else SeenData()


def _with_validation_videos(cfg: CfgNode, seen: SeenData, sets: Sequence[Evaluation]) -> SeenData:
    """Add the validation videos to `seen`, and note which of them take part in model selection."""
    if not sets:
        return seen
    videos_by_set = {evaluation.name: known_hashes(evaluation.identities) for evaluation in sets}
    all_videos = np.unique(np.concatenate(list(videos_by_set.values())))
    seen = dataclasses.replace(seen, validation_videos=all_videos)
    if cfg.TRAIN.BEST_METRIC:
        # The option is "SET/metric", or only "metric" for the first validation set.
        set_name = cfg.TRAIN.BEST_METRIC.rpartition("/")[0]
        deciding_videos = videos_by_set.get(set_name, videos_by_set[sets[0].name])
        seen = dataclasses.replace(seen, choose_best=deciding_videos)
    if chooses_head(cfg):  # Validation picks one of the heads.
        return dataclasses.replace(seen, chose_weights=all_videos)
    if cfg.TRAIN.PATIENCE:  # Early stopping chooses the last checkpoint as well as the best.
        return dataclasses.replace(seen, chose_weights=seen.choose_best)
    return seen

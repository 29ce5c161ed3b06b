"""Refusing to score a video, or a group of videos, that the weights are trained on."""

import dataclasses
import os
from collections.abc import Sequence

import numpy as np

from slowvid.checkpoint.metadata import CheckpointMetadata
from slowvid.checkpoint.seen_data import SeenData
from slowvid.config import CfgNode, with_keys
from slowvid.config.origins import origin_of
from slowvid.datasets.catalog.splitting import PLACE_KEYS
from slowvid.datasets.identity.content import find_known, identify_on_all_ranks, known_hashes
from slowvid.datasets.identity.seen import seen_by, trained_groups
from slowvid.engine.evaluation import Evaluation
from slowvid.engine.job.sets import build_sets
from slowvid.models.spec import model_spec
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError, ignoring_user_errors, public_name, some_of
from slowvid.utils.files import absolute, is_folder


def refuse_overlap(evaluations: Sequence[Evaluation], seen: SeenData, why: str) -> None:
    """`why` completes "videos that ..." and "groups that ...". A collective."""
    for evaluation in evaluations:
        if evaluation.allows_overlap:
            continue
        dataset, items = evaluation.dataset, evaluation.items
        if (places := find_known(evaluation.identities, seen.videos)).size:
            names = some_of(dataset.name(items[place]) for place in places)
            raise UserError(
                f"{len(places)} of the {len(items)} {evaluation.title} videos are, under "
                f"this name or another, videos that {why}: {names}. Scores on them would be too "
                "good. Take them out or, if you mean it, set DATA.ALLOW_OVERLAP True."
            )
        if seen.groups.size and (groups := trained_groups(dataset.named_groups(), items, seen)):
            raise UserError(
                f"The {evaluation.title} set has {len(groups)} group(s) that {why}: "
                f"{some_of(map(public_name, groups))}. Scores on them would be too good. "
                "Move their videos to the training split, or take them out. If these are other "
                "groups with the same names, rename them. To score them anyway, set "
                "DATA.ALLOW_OVERLAP True."
            )


def seen_by_weights(facts: CheckpointMetadata) -> SeenData:
    """Return the data that weights are known to have seen. A collective."""
    return facts.seen if facts.trained_on is not None else du.on_master(lambda: seen_by(facts))


def seen_by_run(
    cfg: CfgNode,
    own: SeenData,
    start: CheckpointMetadata | None,
    is_resumed: bool,
    validation_sets: Sequence[Evaluation],
    test_sets: Sequence[Evaluation],
) -> SeenData:
    """Return what a run's weights will have seen, and keep that out of its evaluations.

    `own` is the record of its training sets, and `start` the checkpoint that it goes on from.
    A collective.
    """
    if is_resumed and start and start.seen.predates_groups:
        # Its splits passed the checks of their time, and must go on as they are.
        own = SeenData(own.videos, predates_groups=True)
    held_out = [*validation_sets, *test_sets]
    refuse_overlap(held_out, own, "the training list holds too")
    inherited = {cfg.MODEL.BACKBONE: _seen_by_backbone(cfg)}
    if start:
        inherited[start.title] = seen_by_weights(start)
    seen = _with_validation(cfg, own, validation_sets)
    for title, earlier in inherited.items():
        refuse_overlap(held_out, earlier, f"{title} was trained on")
        seen = seen.including(earlier)
    return seen


def _seen_by_backbone(cfg: CfgNode) -> SeenData:
    spec = model_spec(cfg)
    videos = np.array(spec.trained_on, np.int64)
    return spec.seen_data or (SeenData(videos, group_rules={}) if videos.size else SeenData())


def _with_validation(cfg: CfgNode, seen: SeenData, sets: Sequence[Evaluation]) -> SeenData:
    if not sets:
        return seen
    videos = {evaluation.name: known_hashes(evaluation.identities) for evaluation in sets}
    all_videos = np.unique(np.concatenate(list(videos.values())))
    seen = dataclasses.replace(seen, validation_videos=all_videos)
    if cfg.TRAIN.BEST_METRIC:
        deciding = videos.get(cfg.TRAIN.BEST_METRIC.rpartition("/")[0], videos[sets[0].name])
        seen = dataclasses.replace(seen, choose_best=deciding)
    if len(cfg.PROBE.LR_FACTORS) * len(cfg.PROBE.DECAY_FACTORS) > 1:  # Validation picks a head.
        return dataclasses.replace(seen, chose_weights=all_videos)
    # Early stopping chooses the last checkpoint as well as the best.
    return dataclasses.replace(seen, chose_weights=seen.choose_best) if cfg.TRAIN.PATIENCE else seen


def is_data_of_run(facts: CheckpointMetadata, cfg: CfgNode) -> bool:
    """Whether a test takes the weights of a run on that run's own splits."""
    places = {key: facts.values.get(f"DATA.{key}") for key in PLACE_KEYS}
    is_same_place = all(cfg.DATA[key] == place for key, place in places.items())
    return is_same_place or facts.run == absolute(cfg.OUTPUT_DIR)


def listed_for_training(cfg: CfgNode) -> SeenData:
    """Return the videos of the training lists beside a test's, if all ranks have any.

    A collective.
    """
    datasets = []
    with ignoring_user_errors():
        datasets = list(build_sets(cfg, "train")[1].values())
    if len(set(du.all_gather_unaligned(tuple(map(len, datasets))))) > 1:
        datasets = []
    found = [identify_on_all_ranks(dataset.media, len(dataset)) for dataset in datasets]
    return SeenData(known_hashes(np.concatenate([np.zeros((0, 2), np.int64), *found])))


def with_split_of(facts: CheckpointMetadata, cfg: CfgNode) -> CfgNode:
    """Have class folders divided as the weights' own run divided them."""
    is_chosen = cfg.DATA.SPLIT_RUN_DIR and origin_of(cfg, "DATA.SPLIT_RUN_DIR") != "default"
    if facts.run and is_folder(os.path.join(facts.run, "splits")) and not is_chosen:
        return with_keys(cfg, {"DATA.SPLIT_RUN_DIR": facts.run})
    return cfg

"""Refusing to score a video that the weights are trained on."""

import os
from collections.abc import Sequence

import numpy as np

from slowvid.checkpoint.facts import Facts
from slowvid.config import CfgNode, with_keys
from slowvid.config.origins import origin_of
from slowvid.datasets.catalog.splitting import PLACE_KEYS
from slowvid.datasets.identity.content import among, identify_together, remembered
from slowvid.datasets.identity.saved_split import training_videos_of
from slowvid.engine.evaluation import Evaluation
from slowvid.engine.job.sets import build_sets
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError, passing_over_bad_input, some_of
from slowvid.utils.files import absolute, is_folder


def refuse_overlap(evaluations: Sequence[Evaluation], trained: np.ndarray, why: str) -> None:
    """`why` completes "videos that ...". A collective."""
    for evaluation in evaluations:
        if not evaluation.allows_overlap and (seen := among(evaluation.identities, trained)).size:
            names = some_of(evaluation.dataset.name(evaluation.items[place]) for place in seen)
            raise UserError(
                f"{len(seen)} of the {len(evaluation.items)} {evaluation.title} videos are, under "
                f"this name or another, videos that {why}: {names}. Scores on them would be too "
                "good. Take them out or, if you mean it, set DATA.ALLOW_OVERLAP True."
            )


def trained_on(facts: Facts) -> np.ndarray:
    """Return the digests of the videos that weights are known to be trained on. A collective."""
    if facts.trained_on is not None:
        return facts.trained_on
    return du.on_master(lambda: training_videos_of(facts.run, facts.values))


def is_data_of_run(facts: Facts, cfg: CfgNode) -> bool:
    """Whether a test takes the weights of a run on that run's own splits."""
    places = {key: facts.values.get(f"DATA.{key}") for key in PLACE_KEYS}
    is_same_place = all(cfg.DATA[key] == place for key, place in places.items())
    return is_same_place or facts.run == absolute(cfg.OUTPUT_DIR)


def listed_for_training(cfg: CfgNode) -> np.ndarray:
    """Return those of the training lists beside a test's, if all ranks have any. A collective."""
    datasets = []
    with passing_over_bad_input():
        datasets = list(build_sets(cfg, "train")[1].values())
    if len(set(du.all_gather_unaligned(tuple(map(len, datasets))))) > 1:
        datasets = []
    found = [identify_together(dataset.media, len(dataset)) for dataset in datasets]
    return remembered(np.concatenate([np.zeros((0, 2), np.int64), *found]))


def with_split_of(facts: Facts, cfg: CfgNode) -> CfgNode:
    """Have class folders divided as the weights' own run divided them."""
    is_chosen = cfg.DATA.SPLIT_RUN_DIR and origin_of(cfg, "DATA.SPLIT_RUN_DIR") != "default"
    if facts.run and is_folder(os.path.join(facts.run, "splits")) and not is_chosen:
        return with_keys(cfg, {"DATA.SPLIT_RUN_DIR": facts.run})
    return cfg

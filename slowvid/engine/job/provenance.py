"""What a run's weights are made from: its videos, its starting weights and its model's keys."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from slowvid.checkpoint.comparison import cannot_resume, changes_to_experiment
from slowvid.checkpoint.identity import checkpoint_hash
from slowvid.checkpoint.seen_data import SeenData
from slowvid.checkpoint.store import CheckpointStore
from slowvid.config import CfgNode
from slowvid.config.fingerprint import Values, config_values, describe_changes, shareable
from slowvid.config.loading import dump_config_without_secrets
from slowvid.config.origins import config_file_name
from slowvid.config.schema import get_key
from slowvid.datasets import Dataset
from slowvid.datasets.identity.content import identify_on_all_ranks
from slowvid.datasets.identity.manifest import DatasetManifest, WithLostItems
from slowvid.datasets.identity.seen import seen_in_training
from slowvid.engine.job.sets import check_same_lists
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError, some_of

logger = logging.getLogger(__name__)

# All that can tell of other videos, where their content is not known.
_PLACES_OF_THE_VIDEOS = ("DATA.PATH_TO_DATA_DIR", "DATA.PATH_PREFIX", "DATA.TRAIN_LIST")


class Provenance:
    """Building it is a collective."""

    def __init__(self, cfg: CfgNode, sets: Mapping[str, Dataset]) -> None:
        check_same_lists("train", sets)
        self._cfg = cfg
        self.sets = dict(sets)
        identities = {name: identify_on_all_ranks(it.media, len(it)) for name, it in sets.items()}
        self._rosters = {name: DatasetManifest.of(sets[name], identities[name]) for name in sets}
        #: The training videos and groups. Those of the starting weights are added later.
        self.seen = SeenData()
        for name, dataset in sets.items():
            self.seen = self.seen.including(seen_in_training(dataset, identities[name]))
        #: The keys of projects and of the user that shape the networks.
        self.own_keys: Sequence[str] = ()
        #: How the training videos differ, or may, from those of the checkpoint that is resumed.
        self.changes: list[str] = []
        #: The names of the checkpoints in the folder that PySlowFast wrote.
        self.foreign_checkpoints: list[str] = []
        self._config_file = config_file_name(cfg)
        self._starts = du.on_master(lambda: _starting_files(cfg))

    def facts(self) -> dict[str, Any]:
        """Return what every checkpoint says of its weights."""
        return {
            "cfg": dump_config_without_secrets(self._cfg),
            "class_names": list(self._cfg.MODEL.CLASS_NAMES),
            "own_keys": list(self.own_keys),
            "needs_thresholds": bool(self._cfg.TRAIN.THRESHOLD_BY),
            **self.seen.entries(),
        }

    def state_dict(self) -> dict[str, Any]:
        rosters = {name: roster.state_dict() for name, roster in self._rosters.items()}
        return {
            "rosters": rosters,
            "starts": self._starts,
            "config_file": self._config_file,
            "foreign_checkpoints": self.foreign_checkpoints,
        }

    def resume(self, path: str, state: Mapping[str, Any], values: Values) -> None:
        """Refuse other videos or starting weights. `values` are the checkpoint's config."""
        rosters = {
            name: DatasetManifest.from_state(it) for name, it in state.get("rosters", {}).items()
        }
        for name in filter(rosters.__contains__, self.sets):
            self._resume_set(path, name, rosters[name])
        if not any(roster.contents.any() for roster in rosters.values()):
            places = {key: get_key(self._cfg, key) for key in _PLACES_OF_THE_VIDEOS}
            self.changes += filter(None, [describe_changes(values, shareable(places))])
        self._resume_starts(path, state.get("starts", {}), values)
        self._resume_config_file(path, state.get("config_file", ""), values)
        if state:
            self.foreign_checkpoints = list(state.get("foreign_checkpoints", []))
        else:
            paths = du.on_master(CheckpointStore(self._cfg.OUTPUT_DIR, self._cfg.TASK).paths)
            self.foreign_checkpoints = [os.path.basename(path) for path in paths]

    def _resume_config_file(self, path: str, earlier: str, values: Values) -> None:
        """Two configs that share a folder may differ only in options that a resume may change."""
        is_another_file = earlier and self._config_file not in ("", earlier)
        if is_another_file and (changes := changes_to_experiment(values, self._cfg)):
            raise UserError(
                f"{path} belongs to a run of {earlier}, and {self._config_file} is another "
                f"experiment: {changes}. Choose another OUTPUT_DIR. To go on with that run, use "
                f"{earlier}, and give any changes on the command line."
            )
        self._config_file = self._config_file or earlier

    def _resume_starts(self, path: str, starts: Mapping[str, str], values: Values) -> None:
        now = config_values(self._cfg)
        for key, digest in self._starts.items():
            old, new = str(values.get(key, now[key])), now[key]
            if digest and starts.get(key):
                is_same = digest == starts[key]
            else:  # One of the files is gone or remote, so only its name can tell.
                is_same = old == new or (
                    bool(digest) and os.path.basename(old) == os.path.basename(new)
                )
            if not (is_same or _is_beside(new, path)):
                what = f"was {old or 'empty'} and is {new or 'empty'}" * (old != new)
                raise cannot_resume(path, f"{key} {what or 'holds other weights now'}")
        self._starts = dict(starts) or self._starts

    def _resume_set(self, path: str, name: str, earlier: DatasetManifest) -> None:
        dataset, roster = self.sets[name], self._rosters[name]
        if (places := roster.places_in(earlier)) is None:
            return  # Another list, which is refused with the rest of the stream of samples.
        before, after = earlier.contents[places], roster.contents
        changed = np.flatnonzero((before != after) & (before != 0) & (after != 0))
        replaced, lost = [dataset.name(int(i)) for i in changed], len(earlier.rows) - len(places)
        limit = math.ceil(self._cfg.DATA_LOADER.MAX_UNREADABLE * len(earlier.rows))
        losses = [f"the training list has lost {lost} video(s)"] * bool(lost)
        others = [f"these are other videos under the same names: {some_of(replaced)}"]
        what = ", and ".join(losses + others * bool(replaced))
        if lost + len(replaced) > limit:
            raise cannot_resume(path, f"{what} (DATA_LOADER.MAX_UNREADABLE allows {limit})")
        if what:
            logger.warning(f"Since {path} was saved, {what}.")
        self.changes += others * bool(replaced)
        contents = earlier.contents.copy()
        contents[places] = np.where(after != 0, after, before)
        self._rosters[name] = earlier._replace(contents=contents)
        if lost:
            self.sets[name] = WithLostItems(dataset, earlier, places)


def _starting_files(cfg: CfgNode) -> dict[str, str]:
    """Return each key that names weights to start from, with the file's digest if it is here."""
    digests = {}
    for key in config_values(cfg):
        if key.endswith(("_FILE_PATH", "WEIGHTS_PATH")) and not key.startswith(("TEST.", "SETS.")):
            digests[key] = ""
            if os.path.isfile(path := os.path.expanduser(str(get_key(cfg, key)))):
                digests[key] = checkpoint_hash(path).hex()
    return digests


def _is_beside(start: str, checkpoint: str) -> bool:
    """PySlowFast's users resume by naming one of the run's own checkpoints."""
    folders = {os.path.dirname(os.path.abspath(path)) for path in (start, checkpoint)}
    return len(folders) == 1 and "checkpoint_" in os.path.basename(start)

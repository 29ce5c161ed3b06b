"""What a run's weights are made from: its training videos, its initial weights and its config.

Every checkpoint stores this, and a resumed job is compared with what its checkpoint stores.
"""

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
from slowvid.checkpoint.user_code import loaded_projects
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

# If the videos have no content hashes, only these options can show that the videos have changed.
_DATA_PATH_OPTIONS = ("DATA.PATH_TO_DATA_DIR", "DATA.PATH_PREFIX", "DATA.TRAIN_LIST")


class Provenance:
    """The origin of a run's weights. Build it on every rank, since the ranks hash the videos.

    Attributes:
        training_sets: The data sets to train on, by name. After `resume`, a set that has lost a
            few videos is wrapped, so that it keeps the length and order that the run began with.
        seen: The training videos and groups. The caller adds the data of any pretraining.
        model_options: The config options of projects and of the user that shape the networks.
        video_changes: How the training videos differ, or may differ, from the checkpoint's.
        foreign_checkpoints: The names of the checkpoints in the folder that PySlowFast wrote.
    """

    def __init__(self, cfg: CfgNode, training_sets: Mapping[str, Dataset]) -> None:
        check_same_lists("train", training_sets)
        self._cfg = cfg
        self._project_code = {name: file.sha256 for name, file in loaded_projects(cfg).items()}
        self.training_sets = dict(training_sets)
        self._manifests: dict[str, DatasetManifest] = {}
        self.seen = SeenData()
        for name, dataset in training_sets.items():
            identities = identify_on_all_ranks(dataset.media, len(dataset))
            self._manifests[name] = DatasetManifest.of(dataset, identities)
            self.seen = self.seen.including(seen_in_training(dataset, identities))
        self.model_options: Sequence[str] = ()
        self.video_changes: list[str] = []
        self.foreign_checkpoints: list[str] = []
        self._config_file = config_file_name(cfg)
        self._initial_hashes = du.on_master(lambda: _hash_initial_weights(cfg))

    def checkpoint_metadata(self) -> dict[str, Any]:
        """Return the entries that describe the weights in every checkpoint."""
        return {
            "cfg": dump_config_without_secrets(self._cfg),
            "class_names": list(self._cfg.MODEL.CLASS_NAMES),
            "own_keys": list(self.model_options),
            "project_code": self._project_code,
            "needs_thresholds": bool(self._cfg.TRAIN.THRESHOLD_BY),
            **self.seen.entries(),
        }

    def state_dict(self) -> dict[str, Any]:
        """Return the entries that `resume` needs in a later job."""
        return {
            "rosters": {name: manifest.state_dict() for name, manifest in self._manifests.items()},
            "starts": self._initial_hashes,
            "config_file": self._config_file,
            "foreign_checkpoints": self.foreign_checkpoints,
        }

    def resume(self, path: str, state: Mapping[str, Any], saved_options: Values) -> None:
        """Raise an error if the run had other videos, initial weights or another config file.

        Args:
            path: The checkpoint that is resumed.
            state: The checkpoint's copy of `state_dict`. It is empty if PySlowFast wrote the file.
            saved_options: The checkpoint's config.
        """
        saved_manifests = {
            name: DatasetManifest.from_state(manifest_state)
            for name, manifest_state in state.get("rosters", {}).items()
        }
        for name in self.training_sets:
            if name in saved_manifests:
                self._resume_training_set(path, name, saved_manifests[name])
        if not any(manifest.contents.any() for manifest in saved_manifests.values()):
            data_paths = {key: get_key(self._cfg, key) for key in _DATA_PATH_OPTIONS}
            if changes := describe_changes(saved_options, shareable(data_paths)):
                self.video_changes.append(changes)
        self._resume_initial_weights(path, state.get("starts", {}), saved_options)
        self._resume_config_file(path, state.get("config_file", ""), saved_options)
        if state:
            self.foreign_checkpoints = list(state.get("foreign_checkpoints", []))
        else:
            paths = du.on_master(CheckpointStore(self._cfg.OUTPUT_DIR, self._cfg.TASK).paths)
            self.foreign_checkpoints = [os.path.basename(found) for found in paths]

    def _resume_config_file(self, path: str, saved_file: str, saved_options: Values) -> None:
        """Raise an error if the config file of a different experiment has the same `OUTPUT_DIR`."""
        is_another_file = saved_file and self._config_file not in ("", saved_file)
        changes = changes_to_experiment(saved_options, self._cfg) if is_another_file else ""
        if changes:
            raise UserError(
                f"{path} belongs to a run of {saved_file}, and {self._config_file} is another "
                f"experiment: {changes}. Choose another OUTPUT_DIR. To go on with that run, use "
                f"{saved_file}, and give any changes on the command line."
            )
        self._config_file = self._config_file or saved_file

    def _resume_initial_weights(
        self, path: str, saved_hashes: Mapping[str, str], saved_options: Values
    ) -> None:
        """Raise an error if the config names other initial weights than the run began with."""
        options = config_values(self._cfg)
        for key, file_hash in self._initial_hashes.items():
            new_path = options[key]
            old_path = str(saved_options.get(key, new_path))
            if file_hash and saved_hashes.get(key):
                is_same = file_hash == saved_hashes[key]
            elif file_hash:  # The old file was not hashed, and may have been moved since.
                is_same = os.path.basename(old_path) == os.path.basename(new_path)
            else:  # The file is gone or remote, so only its path can be compared.
                is_same = old_path == new_path
            if is_same or _is_checkpoint_of_same_run(new_path, path):
                continue
            if old_path == new_path:
                raise cannot_resume(path, f"{key} holds other weights now")
            raise cannot_resume(
                path, f"{key} was {old_path or 'empty'} and is {new_path or 'empty'}"
            )
        self._initial_hashes = dict(saved_hashes) or self._initial_hashes

    def _resume_training_set(self, path: str, name: str, saved: DatasetManifest) -> None:
        """Accept as many lost or replaced videos as `DATA_LOADER.MAX_UNREADABLE` allows."""
        dataset, manifest = self.training_sets[name], self._manifests[name]
        saved_positions = manifest.places_in(saved)
        if saved_positions is None:
            return  # This is a different list, for which `resuming.resume` raises an error.
        # A hash of 0 means that the video's content is unknown.
        old_hashes, new_hashes = saved.contents[saved_positions], manifest.contents
        is_replaced = (old_hashes != new_hashes) & (old_hashes != 0) & (new_hashes != 0)
        replaced = [dataset.name(int(index)) for index in np.flatnonzero(is_replaced)]
        num_lost = len(saved.rows) - len(saved_positions)

        changes = []
        if num_lost:
            changes.append(f"the training list has lost {num_lost} video(s)")
        if replaced:
            replacement = f"these are other videos under the same names: {some_of(replaced)}"
            changes.append(replacement)
            self.video_changes.append(replacement)
        summary = ", and ".join(changes)
        limit = math.ceil(self._cfg.DATA_LOADER.MAX_UNREADABLE * len(saved.rows))
        if num_lost + len(replaced) > limit:
            raise cannot_resume(path, f"{summary} (DATA_LOADER.MAX_UNREADABLE allows {limit})")
        if changes:
            logger.warning(f"Since {path} was saved, {summary}.")

        updated_hashes = saved.contents.copy()
        updated_hashes[saved_positions] = np.where(new_hashes != 0, new_hashes, old_hashes)
        self._manifests[name] = saved._replace(contents=updated_hashes)
        if num_lost:
            self.training_sets[name] = WithLostItems(dataset, saved, saved_positions)


def _hash_initial_weights(cfg: CfgNode) -> dict[str, str]:
    """Return each config option that can name initial weights, with the hash of the named file.

    The hash is empty if the option names no local file.
    """
    hashes = {}
    for key in config_values(cfg):
        if key.endswith(("_FILE_PATH", "WEIGHTS_PATH")) and not key.startswith(("TEST.", "SETS.")):
            path = os.path.expanduser(str(get_key(cfg, key)))
            hashes[key] = checkpoint_hash(path).hex() if os.path.isfile(path) else ""
    return hashes


def _is_checkpoint_of_same_run(named_path: str, resumed_path: str) -> bool:
    """Return whether `named_path` is a checkpoint in the folder of `resumed_path`.

    PySlowFast's users resume by naming such a checkpoint as the initial weights.
    """
    folders = {os.path.dirname(os.path.abspath(path)) for path in (named_path, resumed_path)}
    return len(folders) == 1 and "checkpoint_" in os.path.basename(named_path)

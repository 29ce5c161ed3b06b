"""Locates a backbone's files, on disk or on the Hugging Face Hub, and finds their revision."""

import functools
import glob
import hashlib
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from slowvid.checkpoint.finding import checkpoint_path
from slowvid.checkpoint.identity import checkpoint_hash
from slowvid.checkpoint.sources import hub_name, is_on_hub
from slowvid.models.pretrained.hub import COMMIT, download, has_any
from slowvid.utils.errors import UserError
from slowvid.utils.files import is_store, read_json

#: The `ModelSource.model_type` of slowvid's own runs and checkpoints.
SLOWVID_MODEL_TYPE = "slowvid"
_CONFIG_FILE = "config.json"
# Besides the weights, only these files are downloaded. So no code is ever downloaded.
_SMALL_FILES = ("*.json", "*.txt", "*.model")
_WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")
# What PEFT saves.
_ADAPTER_CONFIG_FILE = "adapter_config.json"
_ADAPTER_WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin")


class ModelSource(NamedTuple):
    """The location and revision of a pretrained model's files."""

    #: The value of `MODEL.BACKBONE`.
    name: str
    #: A commit on the Hub, or else a hash of the files. For a PEFT adapter, this is the adapter's
    #: revision, then "+", then the base model's revision.
    revision: str
    #: A slowvid checkpoint, or the model's folder. A Hub model's folder may lack the weights until
    #: `with_weights` is called.
    path: str
    #: The `PROJECTS` that may be needed to build the model of a slowvid checkpoint.
    projects: tuple[str, ...] = ()
    #: If this is an adapter that PEFT saved, the model that it adapts.
    base: "ModelSource | None" = None

    @property
    def config(self) -> dict[str, Any]:
        return self._read(_CONFIG_FILE)

    @property
    def adapter_config(self) -> dict[str, Any]:
        return self._read(_ADAPTER_CONFIG_FILE)

    @property
    def model_type(self) -> str:
        if os.path.isfile(self.path):
            return SLOWVID_MODEL_TYPE
        config = self.config
        return "timm" if "pretrained_cfg" in config else str(config.get("model_type"))

    def folder_with(self, patterns: Sequence[str]) -> str | None:
        """Return the model's folder, or else its base model's, if it has a matching file."""
        if has_any(self.path, patterns):
            return self.path
        return self.base.folder_with(patterns) if self.base else None

    def with_weights(self) -> str:
        """Download the weights if necessary, and return the model's folder."""
        patterns = _ADAPTER_WEIGHT_FILES if self.base else _WEIGHT_FILES
        if self.path != self.name:  # The model is from the Hub, and `path` is in the cache.
            commit = os.path.basename(self.path)
            download(self.name, commit, *([pattern] for pattern in patterns))
        if not has_any(self.path, patterns):
            raise UserError(f"{self.name} has no weights: no {' or '.join(patterns)}.")
        return self.path

    def _read(self, file_name: str) -> dict[str, Any]:
        content = read_json(os.path.join(self.folder_with([file_name]) or self.path, file_name))
        if not isinstance(content, dict):
            raise UserError(f"The {file_name} of {self.name} describes no model.")
        return content


def is_published(name: str) -> bool:
    """Return whether `name` is a Hub model or a model's folder, and not a run or a checkpoint."""
    path = os.path.expanduser(name)
    if os.path.exists(path):
        return _has_config(path) and not os.path.isdir(os.path.join(path, "checkpoints"))
    hub = hub_name(name)
    return is_on_hub(name) and hub is not None and hub.file is None


def find_source(name: str, revision: str = "", projects: Sequence[str] = ()) -> ModelSource:
    """Locate a model. If `revision` is given, any other revision of the files is an error."""
    model_revision, _, base_revision = revision.partition("+")
    source = _find_files(name, model_revision, projects)
    if not _is_adapter(source.path):
        return source
    base = _find_base_model(source, base_revision)
    return source._replace(revision=f"{source.revision}+{base.revision}", base=base)


def _find_base_model(adapter: ModelSource, revision: str) -> ModelSource:
    settings = adapter.adapter_config
    name = os.path.expanduser(str(settings.get("base_model_name_or_path")))
    advice = f"Correct base_model_name_or_path in the {_ADAPTER_CONFIG_FILE} of {adapter.name}."
    if not is_published(name):
        raise UserError(
            f"{adapter.name} is a PEFT adapter for {name}, which is neither a model's folder nor a "
            f"Hugging Face name. {advice}"
        )
    if not (revision or os.path.exists(name)):
        revision = settings.get("revision") or ""
    base = _find_files(name, revision, ())
    if _is_adapter(base.path) or base.model_type == "timm":
        raise UserError(
            f"{adapter.name} is a PEFT adapter for {name}, which is not a whole transformers "
            "model. Merge it with PEFT's merge_and_unload(), and save the result."
        )
    return base


def _find_files(name: str, revision: str, projects: Sequence[str]) -> ModelSource:
    if is_store(name):
        raise UserError(f"MODEL.BACKBONE: {name} is in an object store. Name a local copy of it.")
    if not os.path.exists(name):
        return _on_hub(name, revision)
    path = name if is_published(name) else checkpoint_path(name)
    if os.path.isdir(path) and not _has_config(path):
        raise UserError(f"MODEL.BACKBONE: {name} holds neither a {_CONFIG_FILE} nor a run.")
    # A folder that was copied from the Hugging Face cache is named after its commit.
    found_revision = os.path.basename(path)
    if not COMMIT.fullmatch(found_revision):
        found_revision = _hash_files(_file_stats(path), is_checkpoint=os.path.isfile(path))
    if revision not in ("", found_revision):
        advice = "Set MODEL.BACKBONE to the original backbone"
        if COMMIT.fullmatch(revision):
            advice += f", or to a copy of the Hugging Face cache's folder snapshots/{revision}"
        raise UserError(
            f"{name} is not the backbone that this checkpoint was trained with: its revision is "
            f"{found_revision}, not {revision}. {advice}."
        )
    return ModelSource(name, found_revision, path, tuple(projects))


def _has_config(folder: str) -> bool:
    return has_any(folder, [_CONFIG_FILE, _ADAPTER_CONFIG_FILE])


def _is_adapter(folder: str) -> bool:
    return has_any(folder, [_ADAPTER_CONFIG_FILE]) and not has_any(folder, _WEIGHT_FILES)


def _file_stats(path: str) -> tuple[tuple[str, int, int], ...]:
    """Return the path, size and modification time of each file that defines the model."""
    weight_patterns = _ADAPTER_WEIGHT_FILES if _is_adapter(path) else _WEIGHT_FILES
    files = []
    for pattern in ("*config.json", *weight_patterns):
        files += glob.glob(f"{glob.escape(path)}/{pattern}")
    if not files:  # `path` is a checkpoint, and not a folder.
        files = [path]
    return tuple((file, os.stat(file).st_size, os.stat(file).st_mtime_ns) for file in sorted(files))


@functools.cache
def _hash_files(file_stats: tuple[tuple[str, int, int], ...], is_checkpoint: bool) -> str:
    """Hash the files' contents. Their sizes and times serve only as the key of this cache."""
    hasher = hashlib.sha256()
    for path, *_ in file_stats:
        if is_checkpoint:
            hasher.update(checkpoint_hash(path))
        else:
            with open(path, "rb") as file:
                hasher.update(hashlib.file_digest(file, "sha256").digest())
    return hasher.hexdigest()[:16]


@functools.cache
def _on_hub(name: str, revision: str) -> ModelSource:
    """Download a Hub model's config files, but not yet its weights."""
    hub = hub_name(name)
    if not (is_published(name) and hub):
        raise UserError(
            f"MODEL.BACKBONE: there is no {name}, and that is no Hugging Face name, such as "
            "microsoft/xclip-base-patch32. If it has moved, give MODEL.BACKBONE as an override."
        )
    from huggingface_hub.utils import disable_progress_bars

    with disable_progress_bars():
        folder = download(name, revision or hub.revision or "main", _SMALL_FILES)
    if not _has_config(folder):
        raise UserError(f"{name} has no {_CONFIG_FILE}, so neither transformers nor timm saved it.")
    return ModelSource(name, os.path.basename(folder), folder)

"""Where a backbone's files are, and which version of them it is."""

import functools
import glob
import hashlib
import itertools
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from slowvid.checkpoint.finding import checkpoint_path
from slowvid.checkpoint.identity import checkpoint_hash
from slowvid.checkpoint.sources import hub_name, is_on_hub
from slowvid.utils.errors import UserError
from slowvid.utils.files import is_store, read_json

#: The `Source.model_type` of slowvid's own runs and checkpoints.
OWN = "slowvid"
_CONFIG_FILE = "config.json"
# No other file is downloaded, so no code is.
_SMALL_FILES = ("*.json", "*.txt", "*.model")
_WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")
_COMMIT = re.compile("[0-9a-f]{40}")


class Source(NamedTuple):
    #: As in `MODEL.BACKBONE`.
    name: str
    #: A commit on the Hub, or else a digest of the files.
    revision: str
    #: A folder with all but perhaps the weights, or a checkpoint of slowvid.
    path: str
    #: The modules that a checkpoint of slowvid may need.
    projects: tuple[str, ...] = ()

    @property
    def config(self) -> dict[str, Any]:
        if not isinstance(config := read_json(os.path.join(self.path, _CONFIG_FILE)), dict):
            raise UserError(f"The {_CONFIG_FILE} of {self.name} describes no model.")
        return config

    @property
    def model_type(self) -> str:
        if os.path.isfile(self.path):
            return OWN
        config = self.config
        return "timm" if "pretrained_cfg" in config else str(config.get("model_type"))

    def with_weights(self) -> str:
        """Return the folder, once the weights are in it."""
        if self.path != self.name:
            _download(self.name, self.revision, *([it] for it in _WEIGHT_FILES))
        if not _has_any(self.path, _WEIGHT_FILES):
            raise UserError(f"{self.name} has no weights: no {' or '.join(_WEIGHT_FILES)}.")
        return self.path


def is_published(name: str) -> bool:
    """Tell a model's name or folder from a run or a weights file."""
    path = os.path.expanduser(name)
    if os.path.exists(path):
        return _has_config(path) and not os.path.isdir(os.path.join(path, "checkpoints"))
    hub = hub_name(name)
    return is_on_hub(name) and hub is not None and hub.file is None


def find_source(name: str, revision: str = "", projects: Sequence[str] = ()) -> Source:
    """With a `revision`, no other version is taken."""
    if is_store(name):
        raise UserError(f"MODEL.BACKBONE: {name} is in an object store. Name a local copy of it.")
    if not os.path.exists(name):
        return _on_hub(name, revision)
    path = name if is_published(name) else checkpoint_path(name)
    if os.path.isdir(path) and not _has_config(path):
        raise UserError(f"MODEL.BACKBONE: {name} holds neither a {_CONFIG_FILE} nor a run.")
    found = os.path.basename(path)  # A copy of a folder of the Hub's cache is named by its commit.
    if not _COMMIT.fullmatch(found):
        found = _digest(_versions(path), is_checkpoint=os.path.isfile(path))
    if revision not in ("", found):
        copy = f", or a copy of the Hugging Face cache's folder snapshots/{revision}"
        raise UserError(
            f"{name} is not the backbone that these weights were trained on: its revision is "
            f"{found}, not {revision}. Name that one as MODEL.BACKBONE"
            f"{copy if _COMMIT.fullmatch(revision) else ''}."
        )
    return Source(name, found, path, tuple(projects))


def _has_config(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, _CONFIG_FILE))


def _versions(path: str) -> tuple[tuple[str, int, int], ...]:
    patterns = ("*config.json", *_WEIGHT_FILES)
    files = [it for pattern in patterns for it in glob.glob(f"{glob.escape(path)}/{pattern}")]
    return tuple(
        (it, os.stat(it).st_size, os.stat(it).st_mtime_ns) for it in sorted(files or [path])
    )


@functools.cache
def _digest(versions: tuple[tuple[str, int, int], ...], is_checkpoint: bool) -> str:
    digest = hashlib.sha256()
    for path, *_ in versions:
        if is_checkpoint:
            digest.update(checkpoint_hash(path))
        else:
            with open(path, "rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


@functools.cache
def _on_hub(name: str, revision: str) -> Source:
    if not (is_published(name) and (hub := hub_name(name))):
        raise UserError(
            f"MODEL.BACKBONE: there is no {name}, and that is no Hugging Face name, such as "
            "microsoft/xclip-base-patch32. If it has moved, give MODEL.BACKBONE as an override."
        )
    from huggingface_hub.utils import disable_progress_bars

    with disable_progress_bars():
        folder = _download(name, revision or hub.revision or "main", _SMALL_FILES)
    if not _has_config(folder):
        raise UserError(f"{name} has no {_CONFIG_FILE}, so neither transformers nor timm saved it.")
    return Source(name, os.path.basename(folder), folder)


def _download(name: str, revision: str, *choices: Sequence[str]) -> str:
    """Get the files of the first choice of patterns that the model has, and return their folder."""
    from huggingface_hub import errors, snapshot_download

    hub: Any = hub_name(name)
    fetch = functools.partial(snapshot_download, hub.repository, revision=revision)
    # A commit cannot change, so the network is asked only for what the cache lacks.
    is_commit = _COMMIT.fullmatch(revision)
    for cached, patterns in itertools.product([True, False] if is_commit else [False], choices):
        try:
            folder = str(fetch(allow_patterns=list(patterns), local_files_only=cached))
        except errors.RevisionNotFoundError:
            raise UserError(f"{hub.repository} has no revision {revision}.") from None
        except Exception as error:  # Its HTTP library, and so its errors, vary by version.
            if cached:
                continue
            raise UserError(
                f"{name} is not in the Hugging Face cache, and cannot be reached "
                f"({type(error).__name__}). Check the name and the network, log in if it is "
                "private, or give a folder with its files."
            ) from None
        if _has_any(folder, patterns):
            return folder
    raise UserError(f"{name} has no {' or '.join(itertools.chain(*choices))}.")


def _has_any(folder: str, patterns: Sequence[str]) -> bool:
    return any(glob.glob(pattern, root_dir=folder) for pattern in patterns)

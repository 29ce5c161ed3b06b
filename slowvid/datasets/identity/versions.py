"""Computes versions of a video and of the code that reads it. Cached features are keyed by both."""

import contextlib
import functools
import hashlib
import importlib.metadata
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType

from slowvid.datasets.identity.content import identify
from slowvid.utils.downloads import content_hash
from slowvid.utils.files import handler_of, is_local, is_store, pathmgr
from slowvid.utils.stores import client

_PACKAGE_FOLDER = Path(__file__).parents[2]
# The source code that turns a view's pixels into a backbone's results.
_BACKBONE_SOURCES = ("models", "runtime/runner.py", "runtime/view_cache.py")
_BACKBONE_LIBRARIES = ("torch", "transformers", "timm")
# The source code that a video passes through on its way to features.
_FEATURE_SOURCES = (
    "datasets/decoder",
    "datasets/inputs",
    "datasets/sampling",
    "datasets/transforms",
    "datasets/builtin",
    "datasets/pipeline.py",
    "datasets/video_dataset.py",
    "models",
    "inference/windows.py",
    "runtime/reader.py",
    "runtime/runner.py",
    "runtime/still_windows.py",
    "runtime/view_cache.py",
    "tasks/clips.py",
    "tasks/feature_reuse.py",
    "tasks/clip_task.py",
    "tasks/loaded_model.py",
    "tasks/probe",
    "tasks/localisation/encoder.py",
)
_FEATURE_LIBRARIES = ("av", "pillow", "opencv-python-headless", *_BACKBONE_LIBRARIES)


def video_version(media: Sequence[str], allow_urls: bool) -> str:
    """Return a text that changes when any of a video's files does, but not when they are moved."""
    if all(is_local(path) or is_store(path) for path in media):
        # The content's hash covers only parts of a file, so its size and time count too.
        # Without a hash, only the paths tell two videos apart.
        content_id, _ = identify(media, as_original=False)
        return repr([content_id or list(media), *map(file_version, media)])
    return repr([_downloaded_version(url) if allow_urls else url for url in media])


def file_version(path: str) -> str:
    """Return a text that changes when a file or a folder of frames is written, or "" on errors."""
    with contextlib.suppress(OSError):
        if is_store(path):
            return client.version(path)
        # A folder's modification time does not change when its frames are written over.
        frames = sorted(os.listdir(path)) if os.path.isdir(path) else []
        statuses = map(os.stat, [path, *(os.path.join(path, name) for name in frames)])
        return " ".join(f"{status.st_size} {status.st_mtime_ns}" for status in statuses)
    return ""


@functools.cache
def feature_code_version() -> dict[str, str]:
    """Return a hash of slowvid's decoder, transforms and models, and the libraries' versions.

    Unlike a version number, a hash cannot be forgotten by whoever changes that code.
    """
    return _code_version(_FEATURE_SOURCES, _FEATURE_LIBRARIES)


@functools.cache
def backbone_code_version() -> dict[str, str]:
    """Return a hash of slowvid's models, and the versions of the libraries that run them.

    This is for results that are found by a hash of their pixels. A change to the decoder or the
    transforms renews those only where it changes the pixels.
    """
    return _code_version(_BACKBONE_SOURCES, _BACKBONE_LIBRARIES)


def _code_version(sources: Sequence[str], libraries: Sequence[str]) -> dict[str, str]:
    versions = {"slowvid": _source_hash(_PACKAGE_FOLDER / name for name in sources)}
    for library in libraries:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[library] = importlib.metadata.version(library)
    return versions


def user_code_version(modules: Iterable[ModuleType]) -> str:
    """Return a hash of the source of these modules, including the submodules of a package."""
    files = [Path(file) for module in modules if (file := getattr(module, "__file__", None))]
    return _source_hash(file.parent if file.name == "__init__.py" else file for file in files)


def _source_hash(paths: Iterable[Path]) -> str:
    hasher = hashlib.sha256()
    for path in paths:
        files = sorted(path.rglob("*.py")) if path.is_dir() else [path]
        for file in files:
            if file.is_file():
                hasher.update(file.read_bytes())
    return hasher.hexdigest()[:16]


def _downloaded_version(url: str) -> str:
    """Return the version of a URL's local copy, or the URL itself if there is no copy."""
    with contextlib.suppress(OSError):  # Reading the video will report the error.
        if handler_of(url):
            copy = pathmgr.get_local_path(url)
            if os.path.isdir(copy):
                return video_version([copy], allow_urls=False)
            return content_hash(copy)
    return url

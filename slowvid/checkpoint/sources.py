"""Resolving a checkpoint's source, which is a path, a URL or a Hugging Face name, to a file."""

import contextlib
import functools
import logging
import os
import posixpath
import re
import urllib.parse
from typing import NamedTuple

import torch

from slowvid.utils import downloads
from slowvid.utils.errors import UserError, without_secrets
from slowvid.utils.files import is_file, is_folder

logger = logging.getLogger(__name__)

_HUB_SCHEME = "hf://"
_HUB_FILES = (
    *("model.safetensors", "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json"),
)
_HUB_NAME = re.compile(
    r"(?P<repository>\w[\w-]*/\w[\w.-]*)(@(?P<revision>refs/\w+/[^/]+|[^/]+))?(/(?P<file>.*))?"
)
_FILE_SUFFIXES = (".pyth", ".pth", ".pt", ".pkl", ".safetensors", ".bin", ".ckpt", ".tar", ".json")
# The timeout in seconds if a cached copy exists. It is short, as the copy can be used instead.
_TIMEOUT_WITH_COPY = 5


class HubName(NamedTuple):
    """The parts of a Hugging Face name."""

    repository: str
    revision: str | None
    file: str | None


def hub_name(text: str) -> HubName | None:
    """Parse a Hugging Face name.

    Args:
        text: `OWNER/NAME[@REVISION][/FILE]`, with or without `hf://` in front.

    Returns:
        The `repository`, `revision` and `file`, of which the last two may be None. If the text has
        another form, the result is None.
    """
    match = _HUB_NAME.fullmatch(text.removeprefix(_HUB_SCHEME))
    if not match:
        return None
    revision = match["revision"] and urllib.parse.unquote(match["revision"])
    return HubName(match["repository"], revision, match["file"])


def shown(source: str) -> str:
    """Return a source as messages name it: a signed URL without its token."""
    return without_secrets(downloads.escaped(source) if "://" in source else source)


def needs_hub_extra(source: str, package: str) -> UserError:
    return UserError(f"Reading {source} needs slowvid's hub extra, or: pip install {package}")


def locate(source: str) -> str:
    """Return the path of a checkpoint file, after downloading it to a cache if necessary.

    Args:
        source: A file's path, a folder with a Hugging Face model, a URL or a Hugging Face name.

    Returns:
        A local path, or the unchanged path of a file in object storage.
    """
    if _is_url(source):
        return _download(source, _downloads_folder())
    if is_on_hub(source):
        return _download_from_hub(source)
    path = os.path.expanduser(source)
    if not is_folder(path):
        return path
    for name in _HUB_FILES:
        candidate = os.path.join(path, name)
        if is_file(candidate):
            return candidate
    raise UserError(f"{source} is a folder. Name the weights file in it.")


def beside(source: str, name: str) -> str:
    """Return the source of the file `name` that is in the same folder as the file of `source`."""
    if _is_url(source):
        url = urllib.parse.urlsplit(source)
        return url._replace(path=posixpath.join(posixpath.dirname(url.path), name)).geturl()
    hub = hub_name(source) if is_on_hub(source) else None
    if hub:
        revision = f"@{urllib.parse.quote(hub.revision, safe='')}" if hub.revision else ""
        file = posixpath.join(posixpath.dirname(hub.file or ""), name)
        return f"{_HUB_SCHEME}{hub.repository}{revision}/{file}"
    return os.path.join(os.path.dirname(locate(source)), name)


def forget_download(source: str) -> None:
    """Drop a URL's cached copy, so that a bad download is not served again."""
    if _is_url(source):
        _download.cache_clear()
        with contextlib.suppress(FileNotFoundError):
            os.remove(downloads.copy_path(source, _downloads_folder()))


def _is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def is_on_hub(source: str) -> bool:
    """Tell whether a source is a Hugging Face name.

    A mistyped path should not reach the network, so anything that looks like a path is a path.
    """
    if source.startswith(_HUB_SCHEME):
        return True
    hub = hub_name(source)
    if not hub or hub.file is not None:
        return False
    has_file_suffix = source.lower().endswith(_FILE_SUFFIXES)
    return not (has_file_suffix or os.path.exists(os.path.dirname(hub.repository)))


def _downloads_folder() -> str:
    return os.path.join(torch.hub.get_dir(), "slowvid")


@functools.cache  # A job reads its weights several times, and must get the same file.
def _download(url: str, folder: str) -> str:
    path = downloads.copy_path(url, folder)
    has_copy = downloads.is_intact(path)
    if not has_copy:
        logger.info(f"Downloading {shown(url)} to {path}.")
    try:
        timeout = _TIMEOUT_WITH_COPY if has_copy else downloads.TIMEOUT_SECONDS
        return downloads.download(url, folder, timeout)
    except OSError as error:
        reason = without_secrets(str(error))
        if not has_copy:
            raise UserError(
                f"Cannot download {shown(url)}: {reason}. "
                "Try again, or fetch the file and give its path."
            ) from None
        # Compute nodes often have no network, and signed URLs expire.
        logger.warning(f"Cannot check {shown(url)} for changes ({reason}). Using the copy {path}.")
        return path


def _download_from_hub(source: str) -> str:
    try:
        from huggingface_hub import errors, hf_hub_download
    except ImportError:
        raise needs_hub_extra(f"{source} from Hugging Face", "huggingface_hub") from None
    hub = hub_name(source)
    if not hub:
        raise UserError(f"Write {shown(source)} as {_HUB_SCHEME}OWNER/NAME[@REVISION][/FILE].")
    names = [hub.file] if hub.file else _HUB_FILES
    reason = f"it has no {' or '.join(names)}. Name a file, as {_HUB_SCHEME}{hub.repository}/FILE"
    for name in names:
        try:
            return hf_hub_download(hub.repository, name, revision=hub.revision)
        except errors.LocalEntryNotFoundError:
            reason = "it cannot be reached. Check the name and the network, or give a file's path"
        except errors.EntryNotFoundError:
            continue
        except errors.RevisionNotFoundError:
            reason = f"it has no branch, tag or commit {hub.revision}"
            break
        except Exception as error:  # The HTTP errors of huggingface_hub vary by version.
            reason = f"{type(error).__name__}. Check the name, and log in if the model is private"
            break
    raise UserError(f"{shown(source)} is not a file, and Hugging Face cannot provide it: {reason}.")

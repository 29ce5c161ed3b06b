"""From what a user wrote to a file: a path, a URL or a Hugging Face name."""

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
# In seconds. It is short, because a copy is at hand if the server cannot be reached.
_TIMEOUT_WITH_COPY = 5


class HubName(NamedTuple):
    repository: str
    revision: str | None
    file: str | None


def hub_name(text: str) -> HubName | None:
    """Read OWNER/NAME[@REVISION][/FILE]."""
    if not (match := _HUB_NAME.fullmatch(text.removeprefix(_HUB_SCHEME))):
        return None
    revision = match["revision"] and urllib.parse.unquote(match["revision"])
    return HubName(match["repository"], revision, match["file"])


def shown(source: str) -> str:
    """Return a source as messages name it: a signed URL without its token."""
    return without_secrets(downloads.escaped(source) if "://" in source else source)


def needs_hub_extra(source: str, package: str) -> UserError:
    return UserError(f"Reading {source} needs slowvid's hub extra, or: pip install {package}")


def locate(source: str) -> str:
    """Return a path for `pathmgr`. A URL or a Hugging Face name is downloaded to a cache."""
    if _is_url(source):
        return _download(source, _downloads_folder())
    if is_on_hub(source):
        return _download_from_hub(source)
    path = os.path.expanduser(source)
    if not is_folder(path):
        return path
    for name in _HUB_FILES:
        if is_file(inside := os.path.join(path, name)):
            return inside
    raise UserError(f"{source} is a folder. Name the weights file in it.")


def beside(source: str, name: str) -> str:
    """Return the source of the file `name` in the folder of what `locate(source)` gives."""
    if _is_url(source):
        url = urllib.parse.urlsplit(source)
        return url._replace(path=posixpath.join(posixpath.dirname(url.path), name)).geturl()
    if is_on_hub(source) and (hub := hub_name(source)):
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
    """A mistyped path should not reach the network, so anything that looks like one is a path."""
    if source.startswith(_HUB_SCHEME):
        return True
    if not (hub := hub_name(source)) or hub.file is not None:
        return False
    is_file = source.lower().endswith(_FILE_SUFFIXES)
    return not (is_file or os.path.exists(os.path.dirname(hub.repository)))


def _downloads_folder() -> str:
    return os.path.join(torch.hub.get_dir(), "slowvid")


@functools.cache  # A job reads its weights several times, and must get the same ones.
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
    if not (hub := hub_name(source)):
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
        except Exception as error:  # Its HTTP library, and so its errors, vary by version.
            reason = f"{type(error).__name__}. Check the name, and log in if the model is private"
            break
    raise UserError(f"{shown(source)} is no file, and Hugging Face did not give it: {reason}.")

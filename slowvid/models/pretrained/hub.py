"""Downloading a model's files from the Hugging Face Hub, into its cache."""

import functools
import glob
import itertools
import re
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

from slowvid.checkpoint.sources import hub_name
from slowvid.utils.errors import UserError

COMMIT = re.compile("[0-9a-f]{40}")


def download(name: str, revision: str, *choices: Sequence[str]) -> str:
    """Get the files of the first choice of patterns that the model has, and return their folder."""
    from huggingface_hub import errors, snapshot_download

    hub: Any = hub_name(name)
    fetch = functools.partial(snapshot_download, hub.repository, revision=revision)
    # A commit cannot change, so the network is asked only for what the cache lacks.
    is_commit = COMMIT.fullmatch(revision)
    for cached, patterns in itertools.product([True, False] if is_commit else [False], choices):
        try:
            folder = str(fetch(allow_patterns=list(patterns), local_files_only=cached))
        except errors.RevisionNotFoundError:
            raise UserError(f"{hub.repository} has no revision {revision}.") from None
        except Exception as error:  # Its HTTP library, and so its errors, vary by version.
            if cached:
                continue
            raise UserError(_explain_failure(name, hub.repository, error)) from None
        if has_any(folder, patterns):
            return folder
    raise UserError(f"{name} has no {' or '.join(itertools.chain(*choices))}.")


def has_any(folder: str, patterns: Sequence[str]) -> bool:
    return any(glob.glob(pattern, root_dir=folder) for pattern in patterns)


def _explain_failure(name: str, repository: str, error: Exception) -> str:
    from huggingface_hub.errors import GatedRepoError

    # The library reports most answers as the cause of an error about its cache.
    cause = error.__cause__ if not hasattr(error, "response") else error
    if isinstance(cause, GatedRepoError):
        return (
            f"{name} is a gated model. Accept its licence at https://huggingface.co/{repository}, "
            "and log in with `hf auth login` or set HF_TOKEN."
        )
    status = getattr(getattr(cause, "response", None), "status_code", None)
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return (
            f"{name} is not in the Hugging Face cache, and the Hub's rate limit has been reached "
            "(HTTP 429). Try again in five minutes. Logging in with `hf auth login` raises the "
            "limit."
        )
    return (
        f"{name} is not in the Hugging Face cache, and cannot be reached ({type(error).__name__}). "
        "Check the name and the network, log in if it is private, or give a folder with its files."
    )

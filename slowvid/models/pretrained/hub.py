"""Downloads a model's files from the Hugging Face Hub into the Hugging Face cache."""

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
    """Download some of a model's files, and return their folder in the cache.

    Args:
        name: The model's name on the Hub.
        revision: A branch, tag or commit.
        *choices: Alternative lists of file patterns. The first list that matches a file is used.
    """
    from huggingface_hub import errors, snapshot_download

    hub: Any = hub_name(name)
    fetch = functools.partial(snapshot_download, hub.repository, revision=revision)
    # A commit cannot change, so the network is asked only for what the cache lacks.
    cache_only_attempts = [True, False] if COMMIT.fullmatch(revision) else [False]
    for cache_only, patterns in itertools.product(cache_only_attempts, choices):
        try:
            folder = str(fetch(allow_patterns=list(patterns), local_files_only=cache_only))
        except errors.RevisionNotFoundError:
            raise UserError(f"{hub.repository} has no revision {revision}.") from None
        except Exception as error:  # The types vary with huggingface_hub's HTTP library.
            if cache_only:
                continue
            raise UserError(_explain_failure(name, hub.repository, error)) from None
        if has_any(folder, patterns):
            return folder
    raise UserError(f"{name} has no {' or '.join(itertools.chain(*choices))}.")


def has_any(folder: str, patterns: Sequence[str]) -> bool:
    """Return whether any file in `folder` matches any of the glob patterns."""
    return any(glob.glob(pattern, root_dir=folder) for pattern in patterns)


def _explain_failure(name: str, repository: str, error: Exception) -> str:
    from huggingface_hub.errors import GatedRepoError

    # huggingface_hub wraps most HTTP errors in an error about its cache.
    cause = error if hasattr(error, "response") else error.__cause__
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

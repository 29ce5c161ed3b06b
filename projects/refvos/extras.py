"""Importing the packages of the `refvos` extra, only once they are needed."""

import importlib
from typing import Any

from slowvid.utils.errors import UserError


def require(module: str, purpose: str) -> Any:
    """Import `module`, or raise a `UserError` that says that `purpose` needs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"{purpose} needs {module} ({error}). Install slowvid with its refvos extra."
        ) from None

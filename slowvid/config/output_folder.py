"""The default `OUTPUT_DIR` of a config file that does not set one."""

import importlib.resources
import os
from pathlib import Path
from urllib.parse import urlsplit

from slowvid.utils.files import is_local


def default_output_dir(config_path: str) -> str:
    """Return `output/` and the config's path without its suffix, such as `output/Kinetics/X3D_M`.

    The path keeps its folders, because configs in different folders often share a file name.
    """
    name = _short_name(config_path)
    return str(Path("output", name.parent, name.stem))


def _short_name(config_path: str) -> Path:
    """Return a config's path under slowvid's configs or the working directory, or its file name."""
    if not is_local(config_path):
        file_name = Path(urlsplit(config_path).path).name
        return Path(file_name)
    shipped = shipped_name(config_path)
    if shipped is not None:
        return shipped
    path = Path(os.path.abspath(config_path))
    if path.is_relative_to(Path.cwd()):
        return path.relative_to(Path.cwd())
    return Path(path.name)


def shipped_name(config_path: str) -> Path | None:
    """Return the short name of a config that comes with slowvid, or None for any other config."""
    path = Path(config_path).resolve()
    for package in ("slowvid.configs", "slowvid.projects"):
        root = Path(str(importlib.resources.files(package))).resolve()
        if path.is_relative_to(root):
            return Path(*(part for part in path.relative_to(root).parts if part != "configs"))
    return None

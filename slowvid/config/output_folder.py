"""The output folder of a config file that names none."""

import importlib.resources
import os
from pathlib import Path
from urllib.parse import urlsplit

from slowvid.utils.files import is_local


def default_output_dir(config_path: str) -> str:
    """Return `output/` and the config's path without its suffix, such as `output/Kinetics/X3D_M`.

    The path keeps its folders, because configs in different folders often share a file name.
    """
    if not is_local(config_path):
        name = Path(Path(urlsplit(config_path).path).name)
    elif shipped := shipped_name(config_path):
        name = shipped
    elif (path := Path(os.path.abspath(config_path))).is_relative_to(Path.cwd()):
        name = path.relative_to(Path.cwd())
    else:
        name = Path(path.name)
    return str(Path("output", name.parent, name.stem))


def shipped_name(config_path: str) -> Path | None:
    """Return the short name of a config that comes with slowvid, or None for any other config."""
    path = Path(config_path).resolve()
    for package in ("slowvid.configs", "slowvid.projects"):
        root = Path(str(importlib.resources.files(package))).resolve()
        if path.is_relative_to(root):
            return Path(*(part for part in path.relative_to(root).parts if part != "configs"))
    return None

"""Generating each demo data set once in a test session, and not once in each run's folder."""

import os
import shutil

from slowvid.datasets.builtin.demo import files
from slowvid.utils.files import build_once

#: The environment variable that names the session's folder. Without it, nothing is shared.
FOLDER_VARIABLE = "SLOWVID_TEST_DEMO_DATA"


def share_between_runs():
    """From here on, this process's runs get their own copy of the session's data."""
    files.build_once = _build_by_copying


def _build_by_copying(folder, write):
    if FOLDER_VARIABLE not in os.environ:
        return build_once(folder, write)

    def copy(target):
        # The folder's name holds every setting that changes the data.
        original = os.path.join(os.environ[FOLDER_VARIABLE], os.path.basename(folder))
        build_once(original, write)
        shutil.copytree(original, target, copy_function=shutil.copyfile, dirs_exist_ok=True)

    return build_once(folder, copy)

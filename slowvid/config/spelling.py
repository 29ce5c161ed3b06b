"""Finding a misspelt config option before torch is imported, which takes several seconds."""

import os
from collections.abc import Sequence
from typing import Any

from slowvid.config.loading import check_settings
from slowvid.config.sources import file_settings, find_config, override_settings
from slowvid.runs.files import CONFIG_FILE, TEST_CONFIG_FILE

# A checkpoint may bring one of slowvid's projects, whose options cannot be read without torch.
_PROJECT_SECTIONS = ("ACTION4D.", "REFVOS.", "VIDEOMOCO.", "VSR.")


def check_job_spelling(cfg_path: str, overrides: Sequence[Any]) -> None:
    """Raise an error if a config file or an override has an unknown option or a wrong type."""
    check_settings(file_settings(find_config(cfg_path)) + override_settings(overrides))


def check_model_spelling(cfg_path: str, overrides: Sequence[Any]) -> None:
    """Like `check_job_spelling`, for `--opts` and the optional `--cfg` of a trained model.

    Options that depend on the checkpoint or on users' modules are checked when the model is loaded.
    """
    settings = override_settings(overrides)
    # A run may be someone else's, so nothing that its config names may be read or imported.
    if cfg_path and os.path.basename(cfg_path) not in (CONFIG_FILE, TEST_CONFIG_FILE):
        settings = file_settings(find_config(cfg_path)) + settings
    if any(setting.key == "PROJECTS" and setting.value for setting in settings):
        return
    check_settings(
        [setting for setting in settings if not setting.key.startswith(_PROJECT_SECTIONS)]
    )

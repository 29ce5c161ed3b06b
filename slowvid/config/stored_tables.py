"""Lets a run that was saved without `DATA.STRICT_TABLES` read its lists as it did then."""

from yacs.config import CfgNode

from slowvid.config.loading import with_keys
from slowvid.config.origins import choice_of, stored_run_values
from slowvid.utils import distributed as du

_KEY = "DATA.STRICT_TABLES"


def with_tables_of_stored_run(cfg: CfgNode, folder: str) -> CfgNode:
    """Return the config with the `DATA.STRICT_TABLES` of the run in `folder`, unless it is set.

    Call this on every rank. Only the master rank reads the folder.
    """
    stored = du.on_master(lambda: stored_run_values(with_keys(cfg, {"OUTPUT_DIR": folder})))
    if not stored or stored.get(_KEY) or choice_of(cfg, _KEY):
        return cfg
    return with_keys(cfg, {_KEY: False})

"""Looks a backbone up on the Hugging Face Hub once per job, instead of once per rank."""

import contextlib

from slowvid.checkpoint.sources import is_on_hub
from slowvid.config import CfgNode
from slowvid.config.loading import with_derived_values
from slowvid.models.pretrained.build import source_of
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError


def with_shared_revision(cfg: CfgNode) -> CfgNode:
    """Return `cfg` with the backbone's commit, as found by rank 0. Every rank must call this.

    The Hub limits the request rate per address. A rank that knows the commit makes no request for
    files that are already in its cache.
    """
    name = cfg.MODEL.BACKBONE
    if not name or du.get_world_size() == 1:
        return cfg
    revision = du.on_master(lambda: source_of(cfg).revision if is_on_hub(name) else "")
    if not revision:
        return cfg
    if not cfg.MODEL.BACKBONE_REVISION:
        cfg = with_derived_values(cfg, {"MODEL.BACKBONE_REVISION": revision}, f"the model {name}")
    if du.get_local_rank() == 0:  # Each node may have a separate cache to fill.
        with contextlib.suppress(UserError):  # Every rank of the node reports the error later.
            source_of(cfg)
    du.barrier()
    return cfg

"""Looking a backbone up on the Hub once for a whole job, and not once on each rank."""

import contextlib

from slowvid.checkpoint.sources import is_on_hub
from slowvid.config import CfgNode
from slowvid.config.loading import with_values
from slowvid.models.pretrained.build import source_of
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError


def with_shared_revision(cfg: CfgNode) -> CfgNode:
    """Return `cfg` with the commit of its backbone that the master finds. A collective.

    The Hub limits the requests from one address, and a rank that knows the commit makes none for
    the files that are in its cache.
    """
    name = cfg.MODEL.BACKBONE
    if not name or du.get_world_size() == 1:
        return cfg
    revision = du.on_master(lambda: source_of(cfg).revision if is_on_hub(name) else "")
    if not revision:
        return cfg
    if not cfg.MODEL.BACKBONE_REVISION:
        cfg = with_values(cfg, {"MODEL.BACKBONE_REVISION": revision}, f"the model {name}")
    if du.get_local_rank() == 0:  # Each machine may have a cache of its own.
        with contextlib.suppress(UserError):  # Every rank of the machine will report it.
            source_of(cfg)
    du.barrier()
    return cfg

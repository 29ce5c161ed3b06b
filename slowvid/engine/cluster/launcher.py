"""Starting this machine's ranks with torchrun, torch's launcher."""

import logging
import os
import sys
from collections.abc import Sequence
from urllib.parse import urlsplit

import psutil
from torch.distributed import run as torchrun
from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

from slowvid.config import CfgNode
from slowvid.config.defaults.run import procs_per_machine
from slowvid.engine.cluster.environment import how_to_resume
from slowvid.engine.cluster.gpus import with_gpu_count
from slowvid.engine.cluster.process_group import check_gpus
from slowvid.engine.cluster.rendezvous import connect, wait_for_all
from slowvid.utils.errors import UserError
from slowvid.utils.machine import usable_cores
from slowvid.utils.signals import STOP_SIGNALS

logger = logging.getLogger(__name__)


def launch(cfg: CfgNode, argv: Sequence[str]) -> None:
    """Run `slowvid run ARGV` as this machine's ranks, and exit with their status."""
    cfg = with_gpu_count(cfg)
    check_gpus(cfg.NUM_GPUS)
    procs = procs_per_machine(cfg)
    threads_per_rank = 1 if cfg.NUM_GPUS else max(usable_cores() // procs, 1)
    os.environ.setdefault("OMP_NUM_THREADS", str(threads_per_rank))
    # By default torchrun kills the ranks 30 s after a signal, even while they save a checkpoint.
    # torch reads this variable from version 2.12 on.
    os.environ.setdefault("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", str(cfg.DIST_TIMEOUT))
    options = [f"--nproc-per-node={procs}", f"--nnodes={cfg.NUM_SHARDS}"]
    # The list leaves out SIGHUP, which torchrun would act on even under nohup.
    options += [f"--signals-to-handle={','.join(number.name for number in STOP_SIGNALS)}"]
    # The ranks say what went wrong; the launcher would bury that under its own reports.
    for name in ("torch.distributed.elastic", "torch.distributed.elastic.agent.server.api"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    host, port = "localhost", 0  # A job on one machine takes any free port.
    if cfg.NUM_SHARDS > 1:
        address = urlsplit(cfg.INIT_METHOD)
        host, port = address.hostname or host, address.port or port
        logger.info(f"Shard {cfg.SHARD_ID} of {cfg.NUM_SHARDS} is joining at {host}:{port}.")
        if host == "localhost" or host.startswith("127."):
            logger.warning(
                f"Other machines cannot reach {host}. Put shard 0's address in INIT_METHOD."
            )
    # torchrun goes on to use this same key-value store.
    store = connect(host, port, cfg.DIST_TIMEOUT, serve=cfg.SHARD_ID == 0)
    wait_for_all(store, "shard", cfg.SHARD_ID, cfg.NUM_SHARDS, cfg.DIST_TIMEOUT)
    options += [f"--node-rank={cfg.SHARD_ID}", f"--master-addr={host}"]
    options += [f"--master-port={store.port}", f"--rdzv-conf=timeout={cfg.DIST_TIMEOUT}"]
    try:
        torchrun.run(torchrun.parse_args([*options, "-m", "slowvid", "run", *argv]))
    except SignalException as stop:
        for unfinished in psutil.Process().children():  # If a third signal cut the wait short.
            unfinished.kill()
        sys.exit(128 + stop.sigval)
    except ChildFailedError as failure:
        rank, process = failure.get_first_failure()
        if process.exitcode < 0:
            raise UserError(
                f"Rank {rank} was killed by {process.signal_name()}. {how_to_resume(cfg)}"
            ) from None
        sys.exit(process.exitcode)

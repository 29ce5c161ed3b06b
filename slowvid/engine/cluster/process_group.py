"""Setting up one rank's device and process group, and tearing them down however the job ends."""

import contextlib
import logging
import math
import os
import re
import sys
from collections.abc import Iterator

import torch

from slowvid.config import CfgNode
from slowvid.config.defaults.run import procs_per_machine
from slowvid.engine.cluster.environment import how_to_resume, is_rank
from slowvid.engine.cluster.heartbeat import RankHeartbeat, returns_in_time
from slowvid.engine.cluster.network_interface import set_gloo_interface
from slowvid.engine.cluster.rendezvous import connect, wait_for_all
from slowvid.engine.cluster.watchdog import Watchdog, exit_at_once
from slowvid.utils import distributed as du
from slowvid.utils.distributed.failures import RankFailed, RankFailure, is_failed_collective
from slowvid.utils.errors import UserError
from slowvid.utils.signals import Stopped, StopRequest
from slowvid.utils.stores import client as store_client

logger = logging.getLogger(__name__)


def check_gpus(wanted: int) -> None:
    """Raise a `UserError` if this process sees fewer GPUs than the job needs on each machine."""
    found = torch.cuda.device_count() if wanted else 0
    if wanted <= found:
        return
    if is_rank():  # The number of ranks has replaced NUM_GPUS, so lowering that would not help.
        raise UserError(
            f"Each of this machine's {wanted} ranks must see {wanted} GPUs, but this one sees "
            f"{found}. Under Slurm, ask for --gpus-per-node={wanted}, without --gpus-per-task or "
            "--gpu-bind. Under torchrun, lower --nproc-per-node. For the CPU, add NUM_GPUS 0."
        )
    advice = f"NUM_GPUS {found}" if found else "NUM_GPUS 0 (and NUM_PROCS 2 for two processes)"
    raise UserError(
        f"NUM_GPUS is {wanted}, but this machine shows {found} GPUs. Add {advice} to the command."
    )


@contextlib.contextmanager
def joined_process_group(cfg: CfgNode, stop: StopRequest) -> Iterator[torch.device]:
    """Connect to the other ranks, listen for stop signals, and give this rank's device.

    The process group is destroyed on leaving. If several ranks of a machine end with the same
    error message, only the first raises the error, and the rest raise a silent `SystemExit`.
    """
    local_size = procs_per_machine(cfg)
    rank, world_size = 0, 1
    if is_rank():
        rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if world_size != local_size * cfg.NUM_SHARDS:
        raise UserError(
            f"The config asks for {local_size * cfg.NUM_SHARDS} processes, but there are "
            f"{world_size}. Start it with `slowvid run` or tools/run_net.py."
        )
    device = torch.device("cpu")
    if cfg.NUM_GPUS:
        check_gpus(cfg.NUM_GPUS)
        device = torch.device("cuda", rank % local_size)
        torch.cuda.set_device(device)
    if world_size == 1:
        with stop:
            yield device
        return

    heartbeat = _join(cfg, rank, world_size, device)
    # The signal handlers are never removed. When one rank exits, the launcher signals the other
    # ranks, which may still have to print their error.
    stop.listen()
    monitor = du.failure_monitor()
    watchdog = Watchdog(monitor)
    # A stalled upload must end in time for the master to write the checkpoint to its own disk.
    store_client.longest_upload_seconds = cfg.DIST_TIMEOUT / 2
    all_finished = False
    try:
        try:
            yield device
            du.barrier()  # Shard 0 serves the key-value store, so it must not leave first.
            all_finished = True
        except Stopped:
            raise
        except Exception as error:
            monitor.report(error)
            if not is_failed_collective(error):
                raise
            if monitor.failure:
                raise RankFailed(monitor.failure) from None
            explained = _explain_failed_collective(heartbeat, error, cfg)
            monitor.note(RankFailure(rank, str(explained)))  # Other ranks may be blocked in NCCL.
            returns_in_time(heartbeat.share_failure, seconds=1)
            raise explained from None
    except (UserError, Stopped) as ending:
        if isinstance(ending, RankFailed) and ending.rank // local_size == rank // local_size:
            raise SystemExit(1) from None  # That rank prints its error on this machine itself.
        if heartbeat.is_first_to_say(str(ending)):
            raise
        raise SystemExit(getattr(ending, "exit_status", 1)) from None
    finally:
        store_client.longest_upload_seconds = math.inf
        watchdog.stop()
        heartbeat.stop()
        if all_finished:
            if not returns_in_time(du.destroy, cfg.DIST_TIMEOUT):
                logger.warning("The job is done, but its teardown took longer than DIST_TIMEOUT.")
        elif not returns_in_time(du.destroy):
            # NCCL's teardown waits for the other ranks, which may be waiting for this one.
            exit_at_once(sys.exception())


def _join(cfg: CfgNode, rank: int, world_size: int, device: torch.device) -> RankHeartbeat:
    """Wait for all ranks, start this rank's heartbeat, and create the process groups."""
    if "MASTER_ADDR" not in os.environ or "MASTER_PORT" not in os.environ:
        raise UserError("RANK is set, but MASTER_ADDR or MASTER_PORT is not.")
    host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    logger.info(f"Rank {rank} of {world_size} is joining at {host}:{port}.")
    torchrun_serves = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    job_store = connect(host, port, cfg.DIST_TIMEOUT, serve=rank == 0 and not torchrun_serves)
    store = wait_for_all(job_store, "rank", rank, world_size, cfg.DIST_TIMEOUT)
    # The heartbeat gets a second connection, since a call on a connection blocks all other calls.
    heartbeat = RankHeartbeat(
        store.clone(), rank, world_size, procs_per_machine(cfg), cfg.DIST_TIMEOUT
    )
    set_gloo_interface(store, host, port, rank, world_size, cfg.DIST_TIMEOUT)
    backend = cfg.DIST_BACKEND if device.type == "cuda" else "gloo"
    du.init(backend, store, rank, world_size, cfg.DIST_TIMEOUT)
    return heartbeat


def _explain_failed_collective(
    heartbeat: RankHeartbeat, error: Exception, cfg: CfgNode
) -> UserError:
    """Return an error that says whether a rank is gone, a rank is slow, or the network failed."""
    timeout = cfg.DIST_TIMEOUT
    if lost := heartbeat.find_lost():
        cause = f"Lost contact with {lost}. Its own output may say why."
    elif re.search("timed out|timeout", str(error), re.IGNORECASE):
        cause = f"Every rank is alive, but one kept the rest waiting {timeout} s (DIST_TIMEOUT)."
    else:
        cause = f"The ranks lost their connection: {str(error).splitlines()[0]}"
    return UserError(f"{cause} Start every machine again. {how_to_resume(cfg)}")

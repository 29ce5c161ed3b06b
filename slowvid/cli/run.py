"""Train and test a model, in one process or on many machines."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from slowvid.cli.arguments import config_parser, parse
from slowvid.cli.printing import say
from slowvid.config import CfgNode
from slowvid.config.defaults.run import procs_per_machine
from slowvid.config.loading import build_config
from slowvid.config.sources import Setting, file_settings, find_config, override_settings
from slowvid.config.tasks import task_traits
from slowvid.utils.logging import buffered_log_records, logging_to_console

_FLAGS = {"shard_id": "SHARD_ID", "num_shards": "NUM_SHARDS", "init_method": "INIT_METHOD"}
_FEW_GROUPS = 50


def main(argv: Sequence[str]) -> None:
    parser = config_parser("run", __doc__)
    parser.add_argument("--shard_id", metavar="I", help="this machine's index, from 0")
    parser.add_argument("--num_shards", metavar="N", help="the number of machines")
    parser.add_argument("--init_method", metavar="URL", help="shard 0's address: tcp://HOST:PORT")
    args = parse(parser, argv)
    flags = {key: getattr(args, flag) for flag, key in _FLAGS.items() if getattr(args, flag)}

    from slowvid.engine import Stopped, run_job
    from slowvid.engine.cluster.environment import is_rank
    from slowvid.engine.cluster.launcher import launch

    with buffered_log_records() as notices:
        cfg = load(args.cfg, args.overrides, flags)
    if is_rank() or procs_per_machine(cfg) * cfg.NUM_SHARDS == 1:
        try:
            _suggest_folds(cfg, run_job(cfg, notices))
        except Stopped as stopped:
            say(str(stopped), aside=True)
            sys.exit(stopped.exit_status)
    else:
        with logging_to_console():
            launch(cfg, argv)


def _suggest_folds(cfg: CfgNode, records: Mapping[str, Mapping[str, Any]]) -> None:
    groups = records.get("test", {}).get("num_groups", _FEW_GROUPS)
    is_a_fold = os.path.join(cfg.OUTPUT_DIR, "lists") == cfg.DATA.PATH_TO_DATA_DIR
    could_help = cfg.TRAIN.ENABLE and cfg.TRAIN.DATASET == "kinetics" and not is_a_fold
    could_help = could_help and task_traits(cfg).can_cross_validate
    if groups < _FEW_GROUPS and could_help and os.environ.get("RANK", "0") == "0":
        say(
            f"A test of {groups} groups tells little. `slowvid crossval` tests on them all.",
            aside=True,
        )


def load(path: str, overrides: Sequence[str], flags: dict[str, str]) -> CfgNode:
    """Slurm overrides the file, and the command line Slurm. Ranks that exist override all."""
    from slowvid.engine.cluster.environment import is_rank, read_environment

    in_file = file_settings(find_config(path))
    typed = override_settings([*overrides, *(word for flag in flags.items() for word in flag)])
    decided = read_environment(os.environ, on_gpus=_asks_for_gpus([*in_file, *typed]))
    given = override_settings([word for item in decided.items() for word in item])
    return build_config(in_file + typed + given if is_rank() else in_file + given + typed)


def _asks_for_gpus(settings: Sequence[Setting]) -> bool:
    from slowvid.engine.cluster.gpus import auto_takes_gpu

    texts = {setting.key: setting.text for setting in settings}
    if texts.get("NUM_GPUS") == "auto":
        return auto_takes_gpu(has_cpu_processes=texts.get("NUM_PROCS", "1") != "1")
    return texts.get("NUM_GPUS") != "0"

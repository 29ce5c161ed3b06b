"""Train and test a model, in one process or on many machines."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from slowvid.cli.arguments import config_parser, parse_args
from slowvid.cli.printing import say
from slowvid.config import CfgNode
from slowvid.config.defaults.debugging import debugging_mode
from slowvid.config.defaults.run import procs_per_machine
from slowvid.config.loading import build_config
from slowvid.config.sources import Setting, file_settings, find_config, override_settings
from slowvid.config.spelling import check_job_spelling
from slowvid.config.tasks import task_traits
from slowvid.utils.logging import buffered_log_records, logging_to_console

# The config option that each of PySlowFast's flags sets.
_FLAGS = {"shard_id": "SHARD_ID", "num_shards": "NUM_SHARDS", "init_method": "INIT_METHOD"}
# With fewer independent test samples than this, cross-validation is suggested.
_FEW_GROUPS = 50


def main(argv: Sequence[str]) -> None:
    parser = config_parser("run", __doc__)
    parser.add_argument("--shard_id", metavar="I", help="this machine's index, from 0")
    parser.add_argument("--num_shards", metavar="N", help="the number of machines")
    parser.add_argument("--init_method", metavar="URL", help="shard 0's address: tcp://HOST:PORT")
    args = parse_args(parser, argv)
    flags = {key: getattr(args, flag) for flag, key in _FLAGS.items() if getattr(args, flag)}
    check_job_spelling(args.cfg, args.overrides)

    from slowvid.engine import Stopped, run_job
    from slowvid.engine.cluster.environment import is_rank
    from slowvid.engine.cluster.launcher import launch

    with buffered_log_records() as early_log_records:
        cfg = load(args.cfg, args.overrides, flags)
    if is_rank() or procs_per_machine(cfg) * cfg.NUM_SHARDS == 1:
        try:
            records = run_job(cfg, early_log_records)
            _suggest_cross_validation(cfg, records)
        except Stopped as stopped:
            say(str(stopped), to_stderr=True)
            sys.exit(stopped.exit_status)
    else:
        with logging_to_console():
            launch(cfg, argv)


def _suggest_cross_validation(cfg: CfgNode, records: Mapping[str, Mapping[str, Any]]) -> None:
    num_groups = records.get("test", {}).get("num_groups", _FEW_GROUPS)
    is_fold = os.path.join(cfg.OUTPUT_DIR, "lists") == cfg.DATA.PATH_TO_DATA_DIR
    # "kinetics" is the data set class that reads users' own lists and class folders.
    trains_on_own_videos = cfg.TRAIN.ENABLE and cfg.TRAIN.DATASET == "kinetics"
    could_help = trains_on_own_videos and task_traits(cfg).can_cross_validate and not is_fold
    could_help = could_help and not debugging_mode(cfg)
    if num_groups < _FEW_GROUPS and could_help and os.environ.get("RANK", "0") == "0":
        say(
            f"The test has only {num_groups} independent samples, so its scores are unreliable. "
            "`slowvid crossval` tests on all the videos.",
            to_stderr=True,
        )


def load(path: str, overrides: Sequence[str], flags: dict[str, str]) -> CfgNode:
    """Load a job's config from its file, its command line and the launcher's environment.

    Slurm's allocation overrides the file, and the command line overrides both. In a process that
    was started as a rank, the environment overrides everything, as the ranks exist already.
    """
    from slowvid.engine.cluster.environment import is_rank, read_environment

    from_file = file_settings(find_config(path))
    from_command_line = override_settings([*overrides, *_as_words(flags)])
    on_gpus = _asks_for_gpus([*from_file, *from_command_line])
    from_environment = override_settings(_as_words(read_environment(os.environ, on_gpus=on_gpus)))
    if is_rank():
        return build_config(from_file + from_command_line + from_environment)
    return build_config(from_file + from_environment + from_command_line)


def _as_words(options: Mapping[str, Any]) -> list[Any]:
    return [word for key_and_value in options.items() for word in key_and_value]


def _asks_for_gpus(settings: Sequence[Setting]) -> bool:
    from slowvid.engine.cluster.gpus import auto_takes_gpu

    texts = {setting.key: setting.text for setting in settings}
    if texts.get("NUM_GPUS") == "auto":
        return auto_takes_gpu(has_cpu_processes=texts.get("NUM_PROCS", "1") != "1")
    return texts.get("NUM_GPUS") != "0"

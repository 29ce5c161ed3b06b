"""Train and test a model, in one process or on many machines."""

import contextlib
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from slowvid.cli.arguments import config_parser, parse_args
from slowvid.cli.printing import say
from slowvid.config import CfgNode
from slowvid.config.defaults.run import procs_per_machine
from slowvid.config.loading import build_config
from slowvid.config.sources import Setting, file_settings, find_config, override_settings
from slowvid.config.spelling import check_job_spelling
from slowvid.utils.logging import buffered_log_records, logging_to_console

# The config option that each of PySlowFast's flags sets.
_FLAGS = {"shard_id": "SHARD_ID", "num_shards": "NUM_SHARDS", "init_method": "INIT_METHOD"}


def main(argv: Sequence[str]) -> None:
    parser = config_parser("run", __doc__)
    parser.add_argument("--shard_id", metavar="I", help="this machine's index, from 0")
    parser.add_argument("--num_shards", metavar="N", help="the number of machines")
    parser.add_argument("--init_method", metavar="URL", help="shard 0's address: tcp://HOST:PORT")
    args = parse_args(parser, argv)
    flags = {key: getattr(args, flag) for flag, key in _FLAGS.items() if getattr(args, flag)}
    check_job_spelling(args.cfg, args.overrides)

    from slowvid.cli.conclusion import is_whole_experiment, show_conclusion
    from slowvid.engine import Stopped, run_job
    from slowvid.engine.cluster.environment import is_rank
    from slowvid.engine.cluster.launcher import launch
    from slowvid.engine.result_table import without_leak_notes

    with buffered_log_records() as early_log_records:
        cfg = load(args.cfg, args.overrides, flags)
    if is_rank() or procs_per_machine(cfg) * cfg.NUM_SHARDS == 1:
        concludes = os.environ.get("RANK", "0") == "0" and is_whole_experiment(cfg)
        try:
            with without_leak_notes() if concludes else contextlib.nullcontext():
                run_job(cfg, early_log_records)
        except Stopped as stopped:
            say(str(stopped), to_stderr=True)
            sys.exit(stopped.exit_status)
        if concludes:
            show_conclusion(cfg, model_folder=cfg.OUTPUT_DIR)
    else:
        with logging_to_console():
            launch(cfg, argv)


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

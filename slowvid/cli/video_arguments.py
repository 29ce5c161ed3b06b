"""The arguments of the commands that go through every video of a data set."""

import argparse

from slowvid.cli.arguments import add_worker_arguments, config_parser
from slowvid.config import CfgNode, config_for_set, load_config
from slowvid.utils.machine import usable_cores


def video_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    parser = config_parser(command, description)
    parser.add_argument("--set", default="", metavar="NAME", help="one of the config's SETS")
    add_worker_arguments(parser, usable_cores())
    return parser


def config_of(args: argparse.Namespace) -> CfgNode:
    cfg = load_config(args.cfg, args.overrides)

    from slowvid.models.spec import with_model_input

    return config_for_set(with_model_input(cfg), args.set)

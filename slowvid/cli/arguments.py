"""Command-line arguments that several commands share."""

import argparse
from collections.abc import Sequence

from slowvid.cli.help import CommandParser
from slowvid.config import CfgNode, config_for_set, load_config
from slowvid.utils.machine import usable_cores


def config_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    """Return a parser for `--cfg FILE` and overrides."""
    parser = CommandParser(command, description)
    parser.add_argument("--cfg", required=True, metavar="FILE", help="a YAML config")
    parser.add_argument("--opts", action="store_true", help="may stand before the overrides")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="config overrides")
    return parser


def video_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    """Return a parser for a command that goes through every video of a data set."""
    parser = config_parser(command, description)
    parser.add_argument("--set", default="", metavar="NAME", help="one of the config's SETS")
    add_worker_arguments(parser, usable_cores())
    return parser


def config_of(args: argparse.Namespace) -> CfgNode:
    """Load the config that a `video_parser` names, with its model's input defaults filled in."""
    cfg = load_config(args.cfg, args.overrides)

    from slowvid.models.spec import with_model_input

    return config_for_set(with_model_input(cfg), args.set)


def add_worker_arguments(parser: argparse.ArgumentParser, workers: int) -> None:
    add = parser.add_argument
    add(
        "--workers",
        type=positive_int,
        default=workers,
        metavar="N",
        help="how many processes decode videos (default on this machine: %(default)s)",
    )
    add_timeout(parser)


def add_timeout(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--timeout",
        type=positive_int,
        default=120,
        metavar="SECONDS",
        help="give up on a video that yields no frame for this long (default: 120)",
    )


def positive_int(text: str) -> int:
    """An argparse type for a whole number from 1."""
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def parse_args(parser: argparse.ArgumentParser, argv: Sequence[str]) -> argparse.Namespace:
    """Parse flags and overrides in any order."""
    return parser.parse_intermixed_args(argv)

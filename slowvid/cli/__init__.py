"""The `slowvid` command. Each subcommand imports torch after parsing, so that help is instant."""

import argparse
import contextlib
import importlib
import os
import sys
from collections.abc import Iterator, Sequence

from slowvid.utils.errors import UserError

__all__ = ["main", "short_errors"]

# Each is a module here with `main(argv)`.
_COMMANDS = {
    "run": "train and test a model",
    "predict": "classify videos, whole or along a timeline",
    "extract": "write the features of videos",
    "export": "write a model as ONNX or for torch.export",
    "average": "average the weights of several fine-tuning runs into one model",
    "report": "write an HTML page about one run or several",
    "check": "decode a data set and list what is wrong with it",
    "prepare": "re-encode a data set for fast sampling",
    "bench": "time the loader and the model apart, and say which limits the run",
}


@contextlib.contextmanager
def short_errors() -> Iterator[None]:
    """Turn a `UserError` into its message and exit status 1."""
    try:
        yield
    except UserError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # The reader of our output, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)


def main(argv: Sequence[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="slowvid", description="Train and use video models.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(argv[:1]).command
    # torch's C++ warnings come once per rank, and with stack traces when a peer is lost.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    with short_errors():
        importlib.import_module(f"slowvid.cli.{command}").main(argv[1:])

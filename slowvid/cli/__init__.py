"""The `slowvid` command. Each subcommand imports torch after parsing, so that help is instant."""

import argparse
import contextlib
import errno
import importlib
import os
import sys
from collections.abc import Iterator, Sequence

from slowvid import __version__
from slowvid.utils.errors import UserError, safe_message

__all__ = ["main", "short_errors"]

# Each command is a module of this package with a function `main(argv)`.
_COMMANDS = {
    "run": "train and test a model",
    "crossval": "train and test on each of several folds, for a score on all the videos",
    "sweep": "train a grid of settings with several seeds, and rank them by validation",
    "predict": "classify videos and streams, or find their events",
    "extract": "write the features of videos",
    "search": "rank extracted videos by their similarity to a sentence or a video",
    "export": "write a model as ONNX or for torch.export",
    "average": "average the weights of several fine-tuning runs into one model",
    "report": "write an HTML page about one run or several",
    "check": "decode a data set and list what is wrong with it",
    "prepare": "re-encode a data set for fast sampling",
    "bench": "time the loader and the model apart, and say which limits the run",
}
_WRITE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


@contextlib.contextmanager
def short_errors() -> Iterator[None]:
    """Within this context, end the program with a short message in place of a traceback.

    A `UserError` or an `OSError` prints its message, and exits with status 1. Ctrl-C exits with
    130, and a closed output pipe with 141. Any other exception is a bug, and keeps its traceback.
    """
    try:
        yield
        print(end="", flush=True)  # A write that fails must fail here, and not as Python exits.
    except UserError as error:
        sys.exit(safe_message(f"error: {error}"))
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # The program that reads the output, such as `head`, has exited.
        _discard_output()
        sys.exit(141)
    except Exception as error:
        message = _describe_os_error(error)
        if not message:
            raise
        try:
            print(end="", flush=True)
        except OSError:
            _discard_output()
        sys.exit(safe_message(f"error: {message}"))


def _describe_os_error(error: BaseException) -> str:
    """Return a message if the error comes from the operating system, or else an empty string."""
    # Libraries such as torch wrap a failed write in an exception of another type.
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, OSError) and cause.errno in _WRITE_ERRNOS:
            return f"Cannot write {cause.filename or 'the output'}: {cause.strerror}."
        cause = cause.__cause__ or cause.__context__
    if not isinstance(error, OSError):
        return ""
    path = error.filename2 or error.filename
    return f"{path}: {error.strerror}." if path else str(error)


def _discard_output() -> None:
    """Send standard output to the null device, or Python would flush it again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(argv: Sequence[str] | None = None) -> None:
    """Run a command, as `slowvid` does in a shell. A failure raises `SystemExit`.

    Args:
        argv: The command's name and then its arguments. By default they come from `sys.argv`.
    """
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        prog="slowvid",
        description="Train and use video models.",
        epilog="Each command has its own help, with examples: slowvid run --help",
    )
    parser.add_argument("--version", action="version", version=f"slowvid {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(argv[:1]).command
    # torch's C++ warnings come once per rank, and with stack traces when a peer is lost.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    with short_errors(), _safe_path_in_children():
        importlib.import_module(f"slowvid.cli.{command}").main(argv[1:])


@contextlib.contextmanager
def _safe_path_in_children() -> Iterator[None]:
    """Keep child processes from importing modules in the working directory.

    Python looks there first by default, and the directory may be someone else's run.
    """
    previous = os.environ.get("PYTHONSAFEPATH")
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        yield
    finally:
        del os.environ["PYTHONSAFEPATH"]
        if previous is not None:
            os.environ["PYTHONSAFEPATH"] = previous

"""The `slowvid` command. Each subcommand imports torch after parsing, so that help is instant."""

import argparse
import contextlib
import errno
import importlib
import os
import sys
from collections.abc import Iterator, Sequence

from slowvid.utils.errors import UserError, safe_message

__all__ = ["main", "short_errors"]

# Each is a module here with `main(argv)`.
_COMMANDS = {
    "run": "train and test a model",
    "crossval": "train and test on each of several folds, for a score on all the videos",
    "predict": "classify videos and streams, or find their events",
    "extract": "write the features of videos",
    "search": "rank extracted videos by a sentence, or by likeness to a video",
    "export": "write a model as ONNX or for torch.export",
    "average": "average the weights of several fine-tuning runs into one model",
    "report": "write an HTML page about one run or several",
    "check": "decode a data set and list what is wrong with it",
    "prepare": "re-encode a data set for fast sampling",
    "bench": "time the loader and the model apart, and say which limits the run",
}
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


@contextlib.contextmanager
def short_errors() -> Iterator[None]:
    """Turn a `UserError`, or a file that the system refuses, into a message and exit status 1."""
    try:
        yield
        print(end="", flush=True)
    except UserError as error:
        sys.exit(safe_message(f"error: {error}"))
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # The reader of our output, such as `head`, has had enough.
        _discard_output()
        sys.exit(141)
    except Exception as error:
        if not (refusal := _refusal_behind(error)):
            raise
        try:
            print(end="", flush=True)
        except OSError:
            _discard_output()
        sys.exit(safe_message(f"error: {refusal}"))


def _refusal_behind(error: BaseException) -> str:
    """Libraries such as torch raise errors of their own over a failed write."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, OSError) and cause.errno in _CANNOT_WRITE:
            return f"Cannot write {cause.filename or 'the output'}: {cause.strerror}."
        cause = cause.__cause__ or cause.__context__
    if isinstance(error, OSError) and (file := error.filename2 or error.filename):
        return f"{file}: {error.strerror}."
    return str(error) if isinstance(error, OSError) else ""


def _discard_output() -> None:
    """Or Python would try to write it again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(argv: Sequence[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="slowvid", description="Train and use video models.")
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
    """A spawned Python imports from the working folder first, which may be someone else's run."""
    before = os.environ.get("PYTHONSAFEPATH")
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        yield
    finally:
        del os.environ["PYTHONSAFEPATH"]
        if before is not None:
            os.environ["PYTHONSAFEPATH"] = before

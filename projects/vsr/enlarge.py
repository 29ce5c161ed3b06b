"""Upscale a video file, or a folder of frames, by 4. Memory use does not grow with its length."""

import argparse
import contextlib
import os
from collections.abc import Sequence

import av
import torch

from slowvid.cli import short_errors
from slowvid.datasets.writing import CONTAINERS, UncopyableSound, write_pictures, write_video
from slowvid.runtime.runner import Runner
from slowvid.utils.errors import UserError
from slowvid.utils.files import pathmgr
from slowvid.utils.machine import DEVICE_HELP, choose_device
from slowvid.utils.outputs import check_outputs, set_aside
from slowvid.utils.progress import with_progress

from .data.frames import open_clip
from .streaming import LOOKAHEAD, WINDOW, enlarge_frames
from .weights import load_model

_FOLDER_FPS = 25.0
_DEFAULT_CRF = 17


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m slowvid.projects.vsr.enlarge", description=__doc__
    )
    add = parser.add_argument
    add("input", help="a video file or a folder of frames")
    add("output", help=f"a {', '.join(CONTAINERS)} file, or a folder for PNG frames")
    add("--checkpoint", required=True, metavar="FILE", help="from slowvid or MMEditing")
    add("--window", type=int, default=WINDOW, help="frames finished at a time (%(default)s)")
    add("--lookahead", type=int, default=LOOKAHEAD, help="later frames seen too (%(default)s)")
    add("--crf", type=int, help=f"x264's quality, from 0, the best, to 51 ({_DEFAULT_CRF})")
    add("--fps", type=float, help=f"the frame rate of a folder of frames ({_FOLDER_FPS:g})")
    add("--device", help=DEVICE_HELP)
    add("--no-sound", action="store_true", help="leave the audio out")
    add(
        "--overwrite",
        action="store_true",
        help="replace an existing video file, without keeping it",
    )
    args = parser.parse_args(argv)
    if args.window < 1 or args.lookahead < 0:
        parser.error("--window must be at least 1, and --lookahead at least 0")
    if args.crf is not None and not 0 <= args.crf <= 51:
        parser.error("--crf must be from 0 to 51")
    if args.fps is not None and not 0.01 <= args.fps <= 1000:
        parser.error("--fps must be from 0.01 to 1000")
    with short_errors():
        _enlarge(args)


def _enlarge(args: argparse.Namespace) -> None:
    as_video = _is_video_output(args)
    check_outputs([args.output], [args.input, args.checkpoint], are_folders=not as_video)
    clip = open_clip(args.input)
    timing = clip.timing()
    is_file = timing.fps is not None  # A folder of frames has no frame rate.
    if args.fps and is_file:
        raise UserError(f"--fps is for folders of frames. {args.input} keeps its own timing.")
    if args.no_sound and not is_file:
        raise UserError(f"--no-sound has no effect, as the folder {args.input} has no audio.")
    model = load_model(args.checkpoint)
    runner = Runner.as_saved(model, model.saved_options, choose_device(args.device))
    enlarged = enlarge_frames(model, runner, clip, args.window, args.lookahead)
    frames = with_progress(enlarged, "Enlarging", timing.num_frames, "frames")
    try:
        with contextlib.nullcontext() if args.overwrite else set_aside([args.output]):
            if as_video:
                timing = timing._replace(fps=timing.fps or args.fps or _FOLDER_FPS)
                crf = _DEFAULT_CRF if args.crf is None else args.crf
                source_file = clip.path if is_file else ""
                copy_audio = not args.no_sound
                write_video(
                    args.output, frames, timing, crf, source_file, copy_audio, as_stored=True
                )
            else:
                write_pictures(args.output, frames)
    except UncopyableSound as error:
        raise UserError(f"{error} Try another of {', '.join(CONTAINERS)}, or --no-sound.") from None
    except av.FFmpegError as error:
        raise UserError(f"Cannot write {args.output}: {error.strerror or error}.") from None
    except torch.OutOfMemoryError:
        raise UserError("The device is out of memory. Lower --window and --lookahead.") from None
    print(f"Wrote {timing.num_frames} frames to {args.output}.")


def _is_video_output(args: argparse.Namespace) -> bool:
    """Return True for a video file and False for a folder. Any other output is an error."""
    path = args.output
    suffix = "" if pathmgr.isdir(path) else os.path.splitext(path)[1].lower()
    if not suffix:
        is_given = {
            "--crf": args.crf is not None,
            "--fps": args.fps is not None,
            "--no-sound": args.no_sound,
            "--overwrite": args.overwrite,
        }
        for option, given in is_given.items():
            if given:
                raise UserError(f"{option} is for video files, but {path} is a folder. Remove it.")
        return False
    if suffix not in CONTAINERS:
        raise UserError(f"Cannot write {suffix}. Name a {', '.join(CONTAINERS)} file, or a folder.")
    return True


if __name__ == "__main__":
    main()

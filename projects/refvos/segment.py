"""Segment what a sentence describes in a video, and write its masks and an overlay video."""

import argparse
import os
from collections.abc import Iterator, Sequence

import av
import numpy as np
import torch
from tqdm import tqdm

from slowvid.cli import short_errors
from slowvid.datasets.decoder import open_video
from slowvid.datasets.writing import write_video
from slowvid.utils.errors import UserError
from slowvid.utils.files import pathmgr, require_writable
from slowvid.utils.machine import choose_device

from .canvas import overlay
from .data.clips import StoredClip, read_picture, write_picture, zero_flow
from .data.flow_folder import stored_method
from .estimators import add_estimator_arguments, chosen_estimator
from .streaming import segment_frames
from .weights import load_model

_FOLDER_FPS = 25.0


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m slowvid.projects.refvos.segment", None, __doc__)
    add = parser.add_argument
    add("input", help="a video file or a folder of frames")
    add("sentence", help="what to segment, in quotes")
    add("output", help="a new folder, for masks/ and overlay.mp4")
    add("--checkpoint", required=True, metavar="FILE")
    add("--bert", default="", metavar="FOLDER", help="BERT's vocabulary, if it has moved")
    cutoff = parser.add_mutually_exclusive_group().add_argument
    cutoff("--threshold", type=float, default=0.5, help="mark pixels above this probability (0.5)")
    cutoff(
        "--benchmark-threshold",
        action="store_true",
        help="mark pixels above half of each frame's highest probability, as the test does",
    )
    add("--fps", type=float, help=f"the rate of a folder of frames ({_FOLDER_FPS:g})")
    add("--flow", metavar="FOLDER", help="ready flow pictures, named like the frames")
    add_estimator_arguments(parser, "as in training")
    args = parser.parse_args(argv)
    if not args.sentence.strip():
        parser.error("the sentence is empty")
    if not 0 < args.threshold < 1:
        parser.error("--threshold must be between 0 and 1")
    if args.fps is not None and not 0.01 <= args.fps <= 1000:
        parser.error("--fps must be from 0.01 to 1000")
    if args.flow and (args.method or args.raft_weights):
        parser.error("--flow takes the place of --method and --raft-weights")
    with short_errors():
        _segment(args)


def _overlaid(
    results: Iterator[tuple[np.ndarray, np.ndarray]], files: list[str]
) -> Iterator[torch.Tensor]:
    """Yield the tinted frames. Each mask is saved as its frame passes."""
    for path, (frame, mask) in zip(tqdm(files, unit="frame", disable=None), results, strict=False):
        write_picture(path, mask.astype(np.uint8) * 255)
        yield overlay(torch.from_numpy(frame), torch.from_numpy(mask))


def _segment(args: argparse.Namespace) -> None:
    if pathmgr.exists(args.output) and (not pathmgr.isdir(args.output) or pathmgr.ls(args.output)):
        raise UserError(f"{args.output} is in use. Name a new or empty folder.")
    require_writable(args.output)
    video = open_video(args.input)
    timing = video.timing()
    if timing.fps and args.fps:
        raise UserError(f"--fps is for folders of frames. {args.input} keeps its own timing.")
    names = StoredClip(video.path, "").frame_names
    if len(set(names)) < len(names):
        raise UserError(f"Two pictures in {args.input} share a name. Keep one file for each frame.")
    model, cfg = load_model(args.checkpoint, args.bert)
    if args.flow:
        _check_method(args.flow, cfg.REFVOS.MODEL.FLOW_METHOD)
        flows = _ready_flows(args.flow, names)
    elif cfg.REFVOS.DATA.BLANK_FLOW and not (args.method or args.raft_weights):
        flows = iter([zero_flow()])
    else:
        estimator = chosen_estimator(args, args.method or cfg.REFVOS.MODEL.FLOW_METHOD)
        flows = estimator.pictures(frame.numpy() for frame in video)
    results = segment_frames(
        model.to(choose_device(args.device)),
        (frame.numpy() for frame in video),
        flows,
        args.sentence,
        side=cfg.REFVOS.MODEL.SIZE,
        neighbours=cfg.REFVOS.MODEL.NEIGHBOURS,
        threshold=None if args.benchmark_threshold else args.threshold,
    )
    files = [os.path.join(args.output, "masks", f"{name}.png") for name in names]
    path = os.path.join(args.output, "overlay.mp4")
    timing = timing._replace(fps=timing.fps or args.fps or _FOLDER_FPS)
    try:
        write_video(path, _overlaid(results, files), timing)
    except (OSError, av.FFmpegError) as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from None
    except torch.OutOfMemoryError:
        raise UserError("The device is out of memory. Try --device cpu.") from None
    print(f"Wrote {len(files)} masks and overlay.mp4 to {args.output}.")


def _check_method(folder: str, trained: str) -> None:
    if (method := stored_method(os.path.dirname(os.path.abspath(folder)))) not in (None, trained):
        raise UserError(
            f"{folder} was computed with {method}, but the model was trained with {trained}. "
            "Leave --flow out."
        )


def _ready_flows(folder: str, names: Sequence[str]) -> Iterator[np.ndarray]:
    files = [os.path.join(folder, f"{name}.png") for name in names[:-1]]
    if missing := next((path for path in files if not pathmgr.isfile(path)), None):
        raise UserError(f"--flow lacks {missing}. Each frame but the last needs a flow picture.")
    return map(read_picture, files)


if __name__ == "__main__":
    main()

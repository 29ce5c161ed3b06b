"""Segment what a sentence describes in a video, and write its masks and an overlay video."""

import argparse
import os
from collections.abc import Iterator, Sequence

import av
import numpy as np
import torch

from slowvid.cli import short_errors
from slowvid.datasets.decoder import open_video
from slowvid.datasets.writing import write_video
from slowvid.runtime.runner import Runner
from slowvid.utils.errors import UserError
from slowvid.utils.files import pathmgr
from slowvid.utils.machine import choose_device
from slowvid.utils.outputs import check_outputs, set_aside
from slowvid.utils.progress import with_progress

from .canvas import overlay
from .data.clips import StoredClip, read_rgb, write_png, zero_flow
from .data.flow_folder import stored_method
from .estimators import add_estimator_arguments, build_estimator
from .streaming import segment_frames
from .weights import load_model

_FOLDER_FPS = 25.0


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m slowvid.projects.refvos.segment", description=__doc__
    )
    add = parser.add_argument
    add("input", help="a video file or a folder of frames")
    add("sentence", help="what to segment, in quotes")
    add("output", help="a folder for masks/ and overlay.mp4")
    add("--checkpoint", required=True, metavar="FILE")
    add("--bert", default="", metavar="FOLDER", help="BERT's vocabulary, if it has moved")
    thresholds = parser.add_mutually_exclusive_group()
    thresholds.add_argument(
        "--threshold", type=float, default=0.5, help="mark pixels above this probability (0.5)"
    )
    thresholds.add_argument(
        "--benchmark-threshold",
        action="store_true",
        help="mark pixels above half of each frame's highest probability, as the test does",
    )
    add("--fps", type=float, help=f"the frame rate of a folder of frames ({_FOLDER_FPS:g})")
    add("--flow", metavar="FOLDER", help="precomputed flow images, named like the frames")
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


def _save_masks_and_overlay(
    results: Iterator[tuple[np.ndarray, np.ndarray]], files: list[str]
) -> Iterator[torch.Tensor]:
    """Save each frame's mask to its path in `files`, and yield the frame with the mask tinted."""
    paths = with_progress(files, "Segmenting", len(files), "frames")
    for path, (frame, mask) in zip(paths, results, strict=False):
        write_png(path, mask.astype(np.uint8) * 255)
        yield overlay(torch.from_numpy(frame), torch.from_numpy(mask))


def _segment(args: argparse.Namespace) -> None:
    inputs = [args.input, args.checkpoint, args.bert, args.flow, args.raft_weights]
    check_outputs([args.output], inputs, are_folders=True)
    video = open_video(args.input)
    timing = video.timing()
    if timing.fps and args.fps:
        raise UserError(f"--fps is for folders of frames. {args.input} keeps its own timing.")
    names = StoredClip(video.path, flow_root="").frame_names
    if len(set(names)) < len(names):
        raise UserError(f"Two images in {args.input} share a name. Keep one file for each frame.")
    model, cfg = load_model(args.checkpoint, args.bert)
    if args.flow:
        _check_flow_method(args.flow, cfg.REFVOS.MODEL.FLOW_METHOD)
        flows = _read_flow_images(args.flow, names)
    elif cfg.REFVOS.DATA.BLANK_FLOW and not (args.method or args.raft_weights):
        flows = iter([zero_flow()])  # `segment_frames` repeats the last flow image.
    else:
        estimator = build_estimator(args, args.method or cfg.REFVOS.MODEL.FLOW_METHOD)
        flows = estimator.flow_images(frame.numpy() for frame in video)
    results = segment_frames(
        model,
        Runner.as_saved(model, model.saved_options, choose_device(args.device)),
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
        with set_aside([args.output]):
            write_video(path, _save_masks_and_overlay(results, files), timing)
    except av.FFmpegError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from None
    except torch.OutOfMemoryError:
        raise UserError("The device is out of memory. Try --device cpu.") from None
    print(f"Wrote {len(files)} masks and overlay.mp4 to {args.output}.")


def _check_flow_method(folder: str, trained_method: str) -> None:
    """Raise an error if a video's flow folder was computed with another method than the model's."""
    method = stored_method(os.path.dirname(os.path.abspath(folder)))
    if method is not None and method != trained_method:
        raise UserError(
            f"{folder} was computed with {method}, but the model was trained with "
            f"{trained_method}. Leave --flow out."
        )


def _read_flow_images(folder: str, frame_names: Sequence[str]) -> Iterator[np.ndarray]:
    """Check now that every flow image exists, and return an iterator that reads them."""
    files = [os.path.join(folder, f"{name}.png") for name in frame_names[:-1]]
    for path in files:
        if not pathmgr.isfile(path):
            raise UserError(f"--flow lacks {path}. Each frame but the last needs a flow image.")
    return (read_rgb(path) for path in files)


if __name__ == "__main__":
    main()

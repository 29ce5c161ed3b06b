"""Compute the optical flow images of a data set. Run again, it continues where it stopped."""

import argparse
import itertools
import os
from collections.abc import Sequence

from slowvid.cli import short_errors
from slowvid.utils.errors import DecodeError, UserError, some_of
from slowvid.utils.files import pathmgr
from slowvid.utils.progress import with_progress

from .data.a2d import A2dSentences, JhmdbSentences
from .data.clips import StoredClip, write_png
from .data.dataset import FLOW_FOLDER, StoredDataset, flow_root
from .data.davis import RefDavis
from .data.flow_folder import begin_folder, begin_video, check_folder, stored_method
from .data.youtube_vos import RefYoutubeVos
from .estimators import FlowEstimator, add_estimator_arguments, build_estimator

_DATASETS: dict[str, type[StoredDataset]] = {
    "a2d_sentences": A2dSentences,
    "jhmdb_sentences": JhmdbSentences,
    "ref_davis": RefDavis,
    "ref_youtube_vos": RefYoutubeVos,
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m slowvid.projects.refvos.flow", description=__doc__
    )
    add = parser.add_argument
    add("dataset", choices=_DATASETS)
    add("folder", help="the data set's folder, as in DATA.PATH_TO_DATA_DIR")
    add("--output", default="", metavar="FOLDER", help=f"in place of {FLOW_FOLDER} in that folder")
    add("--part", nargs=2, type=int, default=(0, 1), metavar=("I", "N"), help="do shard I of N")
    add("--overwrite", action="store_true", help="compute existing images again")
    add_estimator_arguments(parser, "the folder's, or else raft")
    args = parser.parse_args(argv)
    part_index, num_parts = args.part
    if not 0 <= part_index < num_parts:
        parser.error("--part counts from 0, so I must be from 0 to N - 1")
    with short_errors():
        _compute(args)


def _compute(args: argparse.Namespace) -> None:
    root = os.path.expanduser(args.folder)
    sources = _DATASETS[args.dataset].video_sources(root)
    if not sources:
        raise UserError(f"{root} holds no videos in a layout of {args.dataset}.")
    output = flow_root(root, args.output)
    method = args.method or stored_method(output) or "raft"
    check_folder(output, sources, method)
    estimator = build_estimator(args, method)
    begin_folder(output, method, estimator.weights_hash)
    part_index, num_parts = args.part
    sources_of_part = sources[part_index::num_parts]
    written, failures = 0, []
    for source in with_progress(sources_of_part, "Computing the flow", len(sources_of_part)):
        try:
            written += _write_flow(StoredClip(source, output), estimator, args.overwrite)
        except DecodeError as error:
            failures.append(error)
    num_videos = len(sources_of_part) - len(failures)
    print(f"Wrote {written} new flow images of {num_videos} videos to {output}.")
    if failures:
        raise UserError("These videos could not be read:\n" + some_of(failures, 20, "\n"))


def _write_flow(clip: StoredClip, estimator: FlowEstimator, overwrite: bool) -> int:
    """Write a video's missing flow images, or all with `overwrite`, and return their number."""
    files = clip.flow_files()
    begin_video(clip, overwrite)
    paths_to_write = {path for path in files if overwrite or not pathmgr.isfile(path)}
    if paths_to_write:
        for path, (frame, next_frame) in zip(files, itertools.pairwise(clip), strict=False):
            if path in paths_to_write:
                write_png(path, estimator.flow_image(frame, next_frame))
    return len(paths_to_write)


if __name__ == "__main__":
    main()

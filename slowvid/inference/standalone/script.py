"""Score videos, or find their events, with the ONNX model beside this script.

`slowvid export` wrote this file. It gives the results of `slowvid predict`, and needs only:

    pip install av numpy onnxruntime

Run it with --help, or import `ExportedModel`, which is near the end of the file. The code before
that is copied from slowvid (Apache License 2.0).
"""

import argparse
import functools
import json
import math
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnxruntime

from slowvid.datasets.builtin.charades import StrideSampler
from slowvid.datasets.builtin.ssv2 import SegmentSampler
from slowvid.datasets.decoder.container import open_source
from slowvid.datasets.decoder.conversion import Geometry
from slowvid.datasets.decoder.frame_rate import at_steady_rate, timing_of_frames
from slowvid.datasets.decoder.sequential import decode_in_order
from slowvid.datasets.decoder.video import PlaybackFrame
from slowvid.datasets.sampling.clips import ClipSampler
from slowvid.datasets.sampling.view_rule import ViewRule
from slowvid.datasets.sampling.windows import WindowViews
from slowvid.datasets.transforms.spatial import Resizing
from slowvid.inference.events import EventRule, WindowMerger
from slowvid.inference.export_metadata import METADATA_KEY
from slowvid.inference.prediction.event_tables import EventTable, event_object
from slowvid.inference.prediction.tables import ScoreTable
from slowvid.inference.standalone.inputs import ScriptInputs
from slowvid.inference.standalone.picking import frame_converter, pick_frames
from slowvid.inference.windows import Window
from slowvid.runtime.reader import _DEFAULT_WINDOW_SECONDS, as_decode_error
from slowvid.utils.errors import DecodeError, UserError
from slowvid.utils.events import Event
from slowvid.utils.heads import LabelHead

# `slowvid export` fills in the name.
MODEL_FILE = "model.onnx"
_VIEWS_PER_BATCH = 4


class ExportedModel:
    """An exported model that samples clips and crops from a video file as its test did.

    Results are float32 NumPy arrays. An unreadable video raises `DecodeError`.

    Args:
        path: The .onnx file. By default it is the one beside this script.
        providers: ONNX Runtime's execution providers.

    Attributes:
        class_names: The name of each class, in the order of the scores.
        heads: For a model with several heads, each head's `name` and `class_names`. Its scores are
            `scores[head.outputs]`.
        metadata: All that the export says of its input and output.
    """

    def __init__(
        self, path: str = "", providers: Sequence[str] = ("CPUExecutionProvider",)
    ) -> None:
        path = os.fspath(path) or os.path.join(os.path.dirname(__file__), MODEL_FILE)
        if not os.path.isfile(path):
            raise UserError(f"There is no model {path}. Name it with --model.")
        options = onnxruntime.SessionOptions()
        # Waiting threads must not hold the cores while the next window is decoded.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(path, options, providers=list(providers))
        self.metadata = json.loads(self._session.get_modelmeta().custom_metadata_map[METADATA_KEY])
        self.class_names: list[str] = self.metadata["class_names"]
        self.thresholds = tuple(self.metadata.get("thresholds", ()))
        self.heads = [LabelHead(**head) for head in self.metadata.get("heads", ())]
        self.gives_features = self._session.get_outputs()[0].name == "features"
        self._rule = _view_rule(self.metadata)
        self._inputs = ScriptInputs(self.metadata, self._rule)

    def scores(self, video: str) -> np.ndarray:
        """Return a whole video's score for each class or, with `--features`, its feature vector."""
        video = os.fspath(video)
        with as_decode_error(video):
            with open_source(video) as source:
                timestamps = [(frame.pts, frame.dts) for frame in decode_in_order(source)]
                indices = self._rule.indices(timing_of_frames(source, timestamps))
            distinct, places = np.unique(indices, return_inverse=True)
            frames = pick_frames(video, distinct.tolist(), self.metadata)
            scaled = [self._rule.scale(pixels[None]) for pixels in frames]
            places = places.reshape(indices.shape)
            views, view_boxes = self._rule.cut_with_boxes(np.concatenate(scaled), places)
            inputs = self._inputs.of_whole_video(video, views, view_boxes)
        whole = WindowViews(0, 0, views, list(range(len(views))), inputs)
        whole = whole.without_repeated_crops(self._rule)
        return self._combine(self._run(video, whole.views, whole.inputs)[whole.order])

    def timeline(
        self, video: str, window: float | None = None, stride: float | None = None
    ) -> Iterator[Window]:
        """Score sliding windows, in one pass over the video and in bounded memory.

        Args:
            video: A video file.
            window: A window's length in seconds. By default it is the length of a training clip.
            stride: The seconds from one window's start to the next. By default it is `window`.

        Yields:
            Each window's start and end in seconds, and its scores.
        """
        video = os.fspath(video)
        if window is None:
            clip_frames = self.metadata["num_frames"] * self.metadata["sampling_rate"]
            window = self.metadata.get("clip_seconds") or clip_frames / self.metadata["target_fps"]
            window = window or _DEFAULT_WINDOW_SECONDS
        stride = window if stride is None else stride
        if not (0 < window < math.inf and 0 < stride < math.inf):
            raise UserError(f"The window ({window}) and stride ({stride}) are seconds, above 0.")
        read_again = functools.partial(self._play_again, video)
        for cut in self._inputs.windows_of(video, self._play(video), window, stride, read_again):
            values: Any = self._combine(self._run(video, cut.views, cut.inputs)[cut.order])
            yield Window(cut.start, cut.end, values)

    def events(
        self, video: str, window: float | None = None, stride: float | None = None, **rule: Any
    ) -> Iterator[Event]:
        """Find a video's events.

        Args:
            video: A video file.
            window: As for `timeline`.
            stride: As for `timeline`.
            **rule: `threshold`, `labels`, `shortest` and `gap`, as `EventRule` describes them.

        Returns:
            The events as they end, each with its start, end, class name and score.
        """
        if self.gives_features or self.metadata.get("regression"):
            raise UserError("Events need a model that scores classes.")
        merger = WindowMerger(
            self.class_names,
            self.thresholds,
            self.metadata["multi_label"],
            self.metadata.get("positive_class", ""),
            EventRule(**rule),
            self.heads,
        )
        return merger.events(self.timeline(video, window, stride))

    def _play(self, video: str) -> Iterator[PlaybackFrame]:
        convert = frame_converter(self.metadata)
        with as_decode_error(video), open_source(video) as source:
            frames = decode_in_order(source)
            for fps, frame in at_steady_rate(frames, source, self.metadata["target_fps"]):
                convert.geometry = convert.geometry or Geometry.of(frame)
                yield PlaybackFrame(fps, functools.partial(convert, frame))

    def _play_again(self, video: str, positions: np.ndarray, fps: float) -> Iterator[np.ndarray]:
        wanted = set(positions.tolist())
        for position, played in enumerate(self._play(video)):
            if position in wanted:
                yield played.pixels()

    def _run(self, video: str, views: np.ndarray, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return a row for each of the uint8 views, V x T x H x W x 3, with their extra inputs."""
        arrays = {"clips": views, **inputs}
        starts = range(0, len(views), _VIEWS_PER_BATCH)
        batches = (
            {name: array[start : start + _VIEWS_PER_BATCH] for name, array in arrays.items()}
            for start in starts
        )
        rows = np.concatenate([self._session.run(None, batch)[0] for batch in batches])
        if not np.isfinite(rows).all():
            raise DecodeError(f"{video}: the outputs of the model are not finite.")
        return rows

    def _combine(self, rows: np.ndarray) -> np.ndarray:
        return rows.max(axis=0) if self.metadata["combine_views"] == "max" else rows.mean(axis=0)


def _view_rule(metadata: dict[str, Any]) -> ViewRule:
    """Build the rule that an export's metadata describes."""
    placement = metadata["clip_positions"]
    sampler_class = {"stride": StrideSampler, "segments": SegmentSampler}.get(
        placement, ClipSampler
    )
    sampler = sampler_class(
        metadata["num_frames"],
        metadata["sampling_rate"],
        metadata["target_fps"],
        cover_both_ends=placement == "both_ends",
        single_clip_at_start=placement == "spread",
    )
    return ViewRule(
        sampler,
        metadata["short_side"],
        metadata["crop_size"],
        clips=metadata["num_clips"],
        crops=len(metadata.get("whole_picture_views") or metadata["crop_positions"]),
        first_crop=metadata["crop_positions"] == [0],
        resizing=Resizing(metadata["resize"], metadata["keep_aspect"], metadata["crop_rounding"]),
        whole_picture="whole_picture_views" in metadata,
        brighten=metadata.get("brighten", False),
        pads_last_window="last_window" not in metadata,
    )


def _parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Score videos, or find their events.")
    add = parser.add_argument
    add("videos", nargs="+", metavar="video", help="a video file")
    add("--model", default="", metavar="FILE", help="default: the .onnx file beside this script")
    add("--window", type=float, metavar="SECONDS", help="give a result for each window")
    add("--stride", type=float, metavar="SECONDS", help="between windows (default: a window)")
    add("--top", type=int, metavar="K", help="classes to name (default: 3, or 1 for each head)")
    add("--json", action="store_true", help="print each result as a line of JSON")
    add = parser.add_argument_group("events").add_argument
    add("--events", action="store_true", help="merge windows into events")
    add("--labels", nargs="+", metavar="CLASS", help="default: the positive class, or else all")
    add("--threshold", type=float, metavar="SCORE", help="default: the model's own")
    add("--shortest", type=float, metavar="SECONDS", help="drop shorter events (default: 0)")
    add("--gap", type=float, metavar="SECONDS", help="bridge pauses up to this (default: 0)")
    args = parser.parse_args(argv)
    options = {name: getattr(args, name) for name in ("labels", "threshold", "shortest", "gap")}
    args.rule = {name: value for name, value in options.items() if value is not None}
    if args.rule and not args.events:
        parser.error(f"--{next(iter(args.rule))} needs --events")
    if not 0 <= (args.threshold or 0) <= 1 or min(args.shortest or 0, args.gap or 0) < 0:
        parser.error("--threshold is from 0 to 1, and --shortest and --gap are 0 or more")
    if args.top is not None and (args.top < 1 or args.events):
        parser.error("--top is 1 or more, and has no effect on events")
    return args


def _event_lines(model: ExportedModel, video: str, args: argparse.Namespace) -> Iterator[str]:
    has_events = False
    for event in model.events(video, args.window, args.stride, **args.rule):
        has_events = True
        if args.json:
            yield json.dumps(event_object(video, event))
        else:
            yield from EventTable().lines([(video, event)])
    if not has_events and not args.json:
        yield from EventTable().lines([(video, None)])


def _score_lines(model: ExportedModel, video: str, args: argparse.Namespace) -> Iterator[str]:
    is_timed = args.window is not None or args.stride is not None
    is_regression = model.metadata.get("regression", False)
    if args.top and (is_regression or model.gives_features):
        raise UserError("--top needs a model that scores classes.")
    table = ScoreTable(
        model.class_names,
        model.metadata["multi_label"],
        top=args.top or (1 if model.heads else 3),
        timed=is_timed,
        thresholds=model.thresholds,
        regression=is_regression,
        heads=model.heads,
    )
    windows: Any
    if is_timed:
        windows = model.timeline(video, args.window, args.stride)
    else:
        scores: Any = model.scores(video)
        windows = [Window(0, 0, scores)]
    for window in windows:
        if model.gives_features:
            times = {"start": window.start, "end": window.end} if is_timed else {}
            yield json.dumps({"video": video, **times, "features": window.values.tolist()})
        elif args.json:
            yield json.dumps(table.as_object(video, window))
        else:
            yield from table.lines([(video, window)])


def main(argv: Sequence[str] | None = None) -> None:
    """Print the results of each video. Unreadable videos are named at the end, with status 1."""
    args = _parse_arguments(argv)
    failures = []
    try:
        model = ExportedModel(args.model)
        for video in args.videos:
            try:
                for line in (_event_lines if args.events else _score_lines)(model, video, args):
                    print(line, flush=True)
            except DecodeError as error:
                failures.append(f"error: {error}")
    except UserError as error:
        failures.append(f"error: {error}")
    if failures:
        sys.exit("\n".join(failures))

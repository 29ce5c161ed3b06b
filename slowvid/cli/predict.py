"""Classify videos or a live stream, find their events, or find who does what in them."""

import argparse
import contextlib
import itertools
import math
import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from slowvid.cli.arguments import add_timeout, parse, positive
from slowvid.cli.model_arguments import add_video_arguments, model_parser, overrides_of
from slowvid.cli.printing import say
from slowvid.utils.errors import UserError
from slowvid.utils.signals import StopRequest

if TYPE_CHECKING:
    from slowvid.inference.events import EventFinder, EventRule
    from slowvid.inference.live.sources import LiveSource
    from slowvid.inference.prediction.tables import ScoreTable
    from slowvid.inference.prediction.videos import Method, Prediction
    from slowvid.tasks.loaded_model import LoadedModel

_OF_MERGING = ("shortest", "gap")
_OF_EVENTS = ("threshold", "labels", "cut", *_OF_MERGING)


def main(argv: Sequence[str]) -> None:
    args = _arguments(argv)

    from slowvid.inference.inputs import list_videos
    from slowvid.inference.prediction.copies import Clips, drawing_paths
    from slowvid.inference.prediction.videos import Prediction
    from slowvid.utils.outputs import check_outputs, set_aside

    videos = list_videos(args.videos, skip=args.draw)
    drawings = drawing_paths(videos, args.draw) if args.draw else {}
    clips = Clips(args.cut, videos) if args.cut else None
    if args.kind == "vtt" and len(videos) > 1:
        raise UserError(f"A WebVTT file is for one video, and there are {len(videos)}.")
    inputs = [*videos, args.checkpoint, args.cfg]
    table_files = [args.out] if args.out else []
    clip_folders = [args.cut] if args.cut else []
    check_outputs(table_files, inputs)
    check_outputs(list(drawings.values()), inputs)
    check_outputs(clip_folders, inputs, are_folders=True)
    trained = _load(args)
    if live := _live_source(args, trained):
        return _follow(args, trained, live)
    _refuse(args, ["every_window"], "is for live input. No window of a file is skipped")
    prediction = Prediction(trained, drawings, clips, args.timeout)
    method, table = _method_and_table(args, trained, prediction)
    if not (write := getattr(table, f"write_{args.kind}", None)) and args.out:
        raise UserError("A WebVTT file holds the events that --events finds.")
    results = prediction.results(method, videos, show_progress=bool(args.out))
    with contextlib.ExitStack() as outputs:
        # The folder goes first, as the other outputs may lie inside it.
        for paths in (clip_folders, list(drawings.values()), table_files):
            outputs.enter_context(set_aside(paths))
        if not write:
            for line in table.lines(results):
                say(line)
        elif first := next(results, None):  # Without any result, an earlier file stays.
            write(args.out, itertools.chain([first], results))
            say(f"Wrote the results of {prediction.done} of {len(videos)} videos to {args.out}.")
    return prediction.raise_what_went_wrong()


def _arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = model_parser("predict", __doc__)
    add_video_arguments(parser)
    add, path = parser.add_argument, os.path.expanduser
    add("--classes", nargs="+", metavar="TEXT", help="for a published model that reads text")
    add("--top", type=positive, metavar="K", help="how many classes to name (default: 3)")
    add("--out", type=path, default="", metavar="FILE", help="a .csv, .json or .vtt file to write")
    add("--draw", type=path, default="", metavar="PATH", help="a folder or .mp4 for labelled video")
    add("--detector", metavar="MODEL", help="finds people (default: facebook/detr-resnet-50)")
    add_timeout(parser)
    add, seconds = parser.add_argument_group("events").add_argument, _number_up_to(math.inf)
    add("--events", action="store_true", help="merge windows into events")
    add("--labels", nargs="+", metavar="CLASS", help="default: the positive class, or else all")
    add("--threshold", type=_number_up_to(1), metavar="SCORE", help="default: the model's own")
    add("--shortest", type=seconds, metavar="SECONDS", help="drop shorter events (default: 0)")
    add("--gap", type=seconds, metavar="SECONDS", help="bridge pauses up to this (default: 0)")
    add("--cut", type=path, metavar="FOLDER", help="write a clip of each event")
    live = "A video may also be - for standard input, a pipe, /dev/video0, or a stream's URL."
    add = parser.add_argument_group("live input", live).add_argument
    add("--every-window", action="store_true", help="let the source wait, instead of skipping")

    def fail(message: str, as_usual: Callable[[str], NoReturn] = parser.error) -> NoReturn:
        for url in (word for word in argv if "://" in word):  # It may hold a password.
            message = message.replace(url, "URL").replace(repr(url), "URL")
        as_usual(message)

    parser.error = fail  # type: ignore[method-assign]
    args = parse(parser, argv)
    args.kind = os.path.splitext(args.out)[1].lower().removeprefix(".")
    if args.out and (args.kind not in ("csv", "json", "vtt") or os.path.isdir(args.out)):
        fail("--out must be a file that ends in .csv, .json or .vtt")
    if args.top and (args.kind == "csv" or args.events) and not args.draw:
        fail("--top would change nothing in events, or in a CSV file, which has every score")
    return args


def _number_up_to(most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 <= float(text) <= most:
            raise argparse.ArgumentTypeError(f"{text} is not from 0 to {most}")
        return float(text)

    return number


def _refuse(args: argparse.Namespace, options: Sequence[str], reason: str) -> None:
    for option in options:
        if (value := getattr(args, option)) is not False and value not in (None, ""):
            raise UserError(f"--{option.replace('_', '-')} {reason}.")


def _load(args: argparse.Namespace) -> "LoadedModel":
    from slowvid.models.pretrained.source import is_published
    from slowvid.tasks.loaded_model import load_trained

    if args.classes and not is_published(args.checkpoint):
        raise UserError("--classes needs a published model, such as microsoft/xclip-base-patch32.")
    classes = ["MODEL.HEAD", "text", "MODEL.CLASS_NAMES", args.classes] if args.classes else []
    return load_trained(args.checkpoint, args.cfg, [*overrides_of(args), *classes])


def _method_and_table(
    args: argparse.Namespace, trained: "LoadedModel", prediction: "Prediction"
) -> tuple["Method[Any]", Any]:
    from slowvid.inference.actions import USUAL_DETECTOR, USUAL_STRIDE, ActionFinder
    from slowvid.inference.events import localised
    from slowvid.inference.localiser import Localiser
    from slowvid.inference.prediction.action_tables import ActionTable
    from slowvid.inference.prediction.event_tables import EventTable
    from slowvid.inference.windows import WindowPredictor
    from slowvid.runtime.reader import Spacing

    if trained.task.predicts == "segments":
        unused = ["window", "stride", "top", "draw", "detector", *_OF_MERGING]
        _refuse(args, unused, "does not apply to a localisation model")
        say(f"Using {trained.title}.", aside=True)
        localiser = prediction.readers.enter_context(Localiser(trained, args.device, args.timeout))
        find = localised(localiser, trained, _event_rule(args))
        return prediction.events(find), EventTable(lists_every_video=True)
    if trained.task.predicts == "boxes":
        unused = ["window", "clips", "crops", "events", *_OF_EVENTS]
        _refuse(args, unused, "does not apply to an action detection model")
        detector, table = args.detector or USUAL_DETECTOR, _score_table(args, trained, timed=False)
        say(f"Using {trained.title}, on the people that {detector} finds.", aside=True)
        people = ActionFinder(trained, detector, args.device)
        return prediction.actions(people, args.stride or USUAL_STRIDE, table), ActionTable(table)
    is_timed = bool(args.window or args.stride or args.events)
    table, finder = _classifier(args, trained, is_timed)
    spacing = Spacing(args.window, args.stride) if is_timed else None
    windows_of = prediction.windows(WindowPredictor(trained, args.device), spacing, table)
    if finder:
        return prediction.events(lambda video: finder.events(windows_of(video))), EventTable()
    return windows_of, table


def _classifier(
    args: argparse.Namespace, trained: "LoadedModel", timed: bool
) -> tuple["ScoreTable", "EventFinder | None"]:
    from slowvid.inference.events import EventFinder

    trained.require("scores")
    _refuse(args, ["detector"], "is for an action detection model")
    _refuse(args, () if args.events else _OF_EVENTS, "needs --events")
    views = f"{trained.views.clips} x {trained.views.crops} views"
    say(f"Using {trained.title}, with {views}.", aside=True)
    finder = EventFinder(trained, _event_rule(args)) if args.events else None
    return _score_table(args, trained, timed), finder


def _event_rule(args: argparse.Namespace) -> "EventRule":
    from slowvid.inference.events import EventRule

    return EventRule(args.threshold, args.labels or (), args.shortest or 0, args.gap or 0)


def _score_table(args: argparse.Namespace, trained: "LoadedModel", timed: bool) -> "ScoreTable":
    from slowvid.inference.prediction.tables import ScoreTable

    if (regression := trained.task.target_kind == "numbers") and args.top:
        raise UserError("Regression gives every target, so --top would change nothing.")
    multi_label, top = trained.task.target_kind == "several labels", args.top or 3
    return ScoreTable(trained.class_names, multi_label, top, timed, trained.thresholds, regression)


def _live_source(args: argparse.Namespace, trained: "LoadedModel") -> "LiveSource | None":
    from slowvid.inference.live.sources import live_source

    sources = (live_source(name, trained.cfg.DATA.ALLOW_URLS) for name in args.videos)
    live = next(filter(None, sources), None)
    if live and len(args.videos) > 1:
        files = " To fetch files by URL, set DATA.ALLOW_URLS True." * live.name.startswith("http")
        raise UserError(f"{live.name} is live, and so must be the only video.{files}")
    return live


def _follow(args: argparse.Namespace, trained: "LoadedModel", live: "LiveSource") -> None:
    from slowvid.inference.live.following import LivePrediction
    from slowvid.inference.live.reading import LiveDecoder
    from slowvid.inference.live.receiver import Receiver
    from slowvid.inference.windows import WindowPredictor
    from slowvid.runtime.reader import Spacing

    if trained.task.predicts in ("boxes", "segments"):
        raise UserError(f"{live.name} is live, which needs a classifier. Record it to a file.")
    _refuse(args, ("out", "draw", "cut"), f"is for files. {live.name} is live, and prints lines")
    table, finder = _classifier(args, trained, timed=True)
    model = WindowPredictor(trained, args.device)
    decoder = LiveDecoder(live, model.reader, Spacing(args.window, args.stride))
    receiver = Receiver(decoder, args.timeout, may_skip=not args.every_window)
    following = LivePrediction(receiver, model, table, finder)
    try:
        with StopRequest() as stop, receiver:
            for line in following.lines(lambda: stop.signal):
                print(line, flush=True)
    finally:
        say(f"Scored {following.scored} windows, and skipped {following.skipped}.", aside=True)
    if stop.signal:
        sys.exit(128 + stop.signal)

"""Classify videos or a live stream, find their events, or detect people's actions in them."""

import argparse
import contextlib
import functools
import itertools
import json
import math
import os
import sys
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from slowvid.cli.arguments import add_timeout, parse_args, positive_int
from slowvid.cli.model_arguments import (
    add_video_arguments,
    check_overrides,
    model_parser,
    overrides_of,
    single_crop,
)
from slowvid.cli.printing import say
from slowvid.utils.errors import UserError
from slowvid.utils.signals import StopRequest

if TYPE_CHECKING:
    from slowvid.inference.events import EventRule
    from slowvid.inference.live.sources import LiveSource
    from slowvid.inference.prediction.modes import PredictOptions
    from slowvid.tasks.loaded_model import LoadedModel
    from slowvid.utils.events import Event

_TOOL_FORMATS = ("label-studio", "elan")


def main(argv: Sequence[str]) -> None:
    args = _parse_arguments(argv)
    check_overrides(args)

    from slowvid.inference.inputs import list_videos
    from slowvid.inference.prediction.copies import EventClips, drawing_paths
    from slowvid.inference.prediction.modes import mode_of
    from slowvid.inference.prediction.videos import PredictionJob
    from slowvid.utils.outputs import check_outputs, set_aside

    videos = list_videos(args.videos, skip=args.draw)
    if args.format == "vtt" and len(videos) > 1:
        raise UserError(f"A WebVTT file is for one video, and there are {len(videos)}.")
    drawings = drawing_paths(videos, args.draw) if args.draw else {}
    clips = EventClips(args.cut, videos) if args.cut else None

    inputs = [*videos, args.checkpoint, args.cfg]
    table_files = _table_files(args, videos)
    drawing_files = list(drawings.values())
    clip_folders = [args.cut] if args.cut else []
    check_outputs(table_files, inputs)
    check_outputs(drawing_files, inputs)
    check_outputs(clip_folders, inputs, are_folders=True)
    trained = _load_model(args)
    # Only now is it known which file of a run's folder is read.
    check_outputs(clip_folders, [trained.path], are_folders=True)

    live_sources = _find_live_sources(args, trained)
    if live_sources:
        _predict_live(args, trained, live_sources)
        return
    _refuse_options(args, ["every_window"], "is for live input. No window of a file is skipped")
    _refuse_unused_options(args, trained)
    job = PredictionJob(
        trained.cfg, drawings, clips, args.timeout, _announce_event if args.out else None
    )
    plan = mode_of(trained).plan(trained, _predict_options(args), job)
    say(f"Using {plan.description}.", to_stderr=True)
    write_table = _table_writer(args, trained, plan.table, videos)

    results = plan.select(job.results(plan.predict, videos))
    with contextlib.ExitStack() as outputs:
        # The folder of clips is moved first, as the other outputs may lie inside it.
        for paths in (clip_folders, drawing_files, table_files):
            outputs.enter_context(set_aside(paths))
        if write_table is None:
            for line in plan.table.lines(results):
                say(line)
        elif first_result := next(results, None):  # Without any result, no file is written.
            write_table(itertools.chain([first_result], results))
            say(f"Wrote the results of {job.num_done} of {len(videos)} videos to {args.out}.")
    job.raise_errors()


def _table_files(args: argparse.Namespace, videos: Sequence[str]) -> list[str]:
    """Return the files that `--out` stands for."""
    from slowvid.inference.prediction.elan import elan_files
    from slowvid.inference.prediction.label_studio import label_studio_files

    if args.format == "label-studio":
        return label_studio_files(args.out)
    if args.format == "elan":
        return list(elan_files(videos, args.out).values())
    return [args.out] if args.out else []


def _table_writer(
    args: argparse.Namespace, trained: "LoadedModel", table: object, videos: Sequence[str]
) -> Callable[[Iterable[Any]], None] | None:
    """Return the function that writes the results to `--out`, or None if they are printed."""
    from slowvid.inference.prediction.elan import elan_files, write_elan
    from slowvid.inference.prediction.label_studio import write_label_studio
    from slowvid.inference.prediction.review import Review

    if not args.out:
        return None
    if args.format == "label-studio":
        return functools.partial(write_label_studio, Review(trained, table, videos), args.out)
    if args.format == "elan":
        files = elan_files(videos, args.out)
        return functools.partial(write_elan, Review(trained, table, videos), files)
    if not hasattr(table, f"write_{args.format}"):
        raise UserError("A WebVTT file holds the events that --events finds.")
    return functools.partial(getattr(table, f"write_{args.format}"), args.out)


def _announce_event(video: str, event: "Event") -> None:
    from slowvid.inference.prediction.event_tables import EventTable

    for line in EventTable().lines([(video, event)]):
        say(line, to_stderr=True)


def _parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = model_parser("predict", __doc__)
    add_video_arguments(parser)
    path, seconds = os.path.expanduser, _number_up_to(math.inf)
    add = parser.add_argument
    add("--classes", nargs="+", metavar="TEXT", help="for a published model with a text encoder")
    add("--top", type=positive_int, metavar="K", help="how many classes to name (default: 3)")
    add("--least-sure", type=positive_int, metavar="N", help="list the N most worth labelling")
    add("--out", type=path, default="", metavar="FILE", help="a .csv, .json, .vtt or .eaf file")
    add("--format", choices=_TOOL_FORMATS, help="write --out for correction in this tool")
    add("--draw", type=path, default="", metavar="PATH", help="a folder or .mp4 for labelled video")
    add("--detector", metavar="MODEL", help="finds people (default: facebook/detr-resnet-50)")
    add_timeout(parser)

    add = parser.add_argument_group("events").add_argument
    add("--events", action="store_true", help="merge windows into events")
    add("--labels", nargs="+", metavar="CLASS", help="default: the positive class, or else all")
    add("--threshold", type=_number_up_to(1), metavar="SCORE", help="default: the model's own")
    add("--shortest", type=seconds, metavar="SECONDS", help="drop shorter events (default: 0)")
    add("--gap", type=seconds, metavar="SECONDS", help="bridge pauses up to this (default: 0)")
    add("--cut", type=path, metavar="FOLDER", help="write a clip of each event")

    live_help = (
        "A video may also be - for standard input, a pipe, /dev/video0, or a stream's URL. Several "
        "live sources share one model, and may each have a --crop, in their order."
    )
    add = parser.add_argument_group("live input", live_help).add_argument
    add("--every-window", action="store_true", help="let the source wait, instead of skipping")

    argparse_error = parser.error

    def error_without_urls(message: str) -> NoReturn:
        for word in argv:
            if "://" in word:  # A URL may hold a password.
                message = message.replace(word, "URL").replace(repr(word), "URL")
        argparse_error(message)

    parser.error = error_without_urls  # type: ignore[method-assign]
    args = parse_args(parser, argv)
    extension = os.path.splitext(args.out)[1].lower().removeprefix(".")
    if args.format == "label-studio" and extension != "json":
        parser.error("--format label-studio needs --out with a file that ends in .json")
    if args.format == "elan" and (not args.out or extension in ("csv", "json", "vtt")):
        parser.error("--format elan needs --out with a folder, or with a file that ends in .eaf")
    args.format = args.format or {"eaf": "elan"}.get(extension, extension)
    is_table = args.format in ("csv", "json", "vtt") and not os.path.isdir(args.out)
    if args.out and not (is_table or args.format in _TOOL_FORMATS):
        parser.error("--out must be a file that ends in .csv, .json, .vtt or .eaf")
    if args.top and args.format in _TOOL_FORMATS and not args.draw:
        parser.error("--top has no effect on the files for an annotation tool")
    if args.least_sure and (args.events or args.draw):
        parser.error("--least-sure lists videos or windows. Leave out --events and --draw")
    if args.top and (args.format == "csv" or args.events) and not args.draw:
        parser.error("--top has no effect on events, or on a CSV file, which has every score")
    return args


def _number_up_to(maximum: float) -> Callable[[str], float]:
    """Return an argparse type for a number from 0 to `maximum`."""

    def number(text: str) -> float:
        if not 0 <= float(text) <= maximum:
            raise argparse.ArgumentTypeError(f"{text} is not from 0 to {maximum}")
        return float(text)

    return number


def _event_rule(args: argparse.Namespace) -> "EventRule":
    from slowvid.inference.events import EventRule

    return EventRule(args.threshold, args.labels or (), args.shortest or 0, args.gap or 0)


def _predict_options(args: argparse.Namespace) -> "PredictOptions":
    from slowvid.inference.prediction.modes import PredictOptions

    return PredictOptions(
        window=args.window,
        stride=args.stride,
        top=args.top,
        events=args.events,
        event_rule=_event_rule(args),
        detector=args.detector,
        device=args.device,
        crop=single_crop(args),
        skip_still=args.skip_still or 0,
        least_sure=args.least_sure,
    )


def _refuse_options(args: argparse.Namespace, options: Sequence[str], reason: str) -> None:
    """Raise an error if one of the options was given. `reason` follows the option's name."""
    for option in options:
        value = getattr(args, option)
        is_given = value is not False and value not in (None, "")  # A 0 counts as given.
        if is_given:
            raise UserError(f"--{option.replace('_', '-')} {reason}.")


def _refuse_unused_options(
    args: argparse.Namespace, trained: "LoadedModel", is_live: bool = False
) -> None:
    from slowvid.inference.prediction.modes import EVENT_OPTIONS, mode_of

    mode = mode_of(trained)
    _refuse_options(args, mode.unused_options, f"does not apply to {mode.model_kind}")
    finds_events = args.events or trained.task.predicts == "segments"
    if not finds_events:
        _refuse_options(args, EVENT_OPTIONS, "needs --events")
    if not (finds_events or args.window or args.stride or is_live):
        _refuse_options(args, ["skip_still"], "needs --window, --stride or --events")


def _load_model(args: argparse.Namespace) -> "LoadedModel":
    from slowvid.models.pretrained.source import is_published
    from slowvid.tasks.loaded_model import load_trained

    if args.classes and not is_published(args.checkpoint):
        raise UserError("--classes needs a published model, such as microsoft/xclip-base-patch32.")
    text_head = ["MODEL.HEAD", "text", "MODEL.CLASS_NAMES", args.classes] if args.classes else []
    return load_trained(args.checkpoint, args.cfg, [*overrides_of(args), *text_head])


def _find_live_sources(args: argparse.Namespace, trained: "LoadedModel") -> "list[LiveSource]":
    """Return the inputs if all of them are live, and nothing if all of them are files."""
    from slowvid.inference.live.sources import live_source

    found = [live_source(name, trained.cfg.DATA.ALLOW_URLS) for name in args.videos]
    sources = [source for source in found if source is not None]
    if sources and len(sources) < len(found):
        message = f"{sources[0].name} is live, so the other inputs must be live too, and not files."
        if sources[0].name.startswith("http"):
            message += " To fetch files by URL, add --opts DATA.ALLOW_URLS True."
        raise UserError(message)
    return sources


def _predict_live(
    args: argparse.Namespace, trained: "LoadedModel", sources: "Sequence[LiveSource]"
) -> None:
    """Print a JSON line for each window or event, until all sources end or a signal arrives."""
    from slowvid.inference.live.cameras import CameraGroup, CameraSetting
    from slowvid.inference.prediction.event_tables import event_object
    from slowvid.inference.prediction.modes import describe_classifier, mode_of, score_table
    from slowvid.inference.windows import WindowPredictor
    from slowvid.runtime.reader import Spacing

    first_name = sources[0].name
    if not mode_of(trained).takes_live_input:
        raise UserError(f"{first_name} is live, which needs a classifier. Record it to a file.")
    reason = f"is for files. {first_name} is live, and prints lines"
    _refuse_options(args, ("out", "draw", "cut", "least_sure"), reason)
    trained.require("scores")
    _refuse_unused_options(args, trained, is_live=True)
    crops = args.crop or [None]
    if len(crops) == 1:
        crops *= len(sources)
    if len(crops) != len(sources):
        raise UserError(
            f"--crop is given {len(crops)} times for {len(sources)} source(s). Give it once for "
            "all of them, or once for each, in their order."
        )
    say(f"Using {describe_classifier(trained)}.", to_stderr=True)

    table = score_table(trained, args.top, timed=True)
    group = CameraGroup(
        WindowPredictor(trained, args.device).with_options(skip_still=args.skip_still or 0),
        [CameraSetting(source, crop) for source, crop in zip(sources, crops, strict=True)],
        Spacing(args.window, args.stride),
        args.timeout,
        may_skip=not args.every_window,
    )
    stop = StopRequest()
    results: Generator[tuple[Any, Any], None, None] = (
        group.events(_event_rule(args), lambda: stop.signal)
        if args.events
        else group.windows(lambda: stop.signal)
    )
    as_object: Any = event_object if args.events else table.as_object
    try:
        with stop, contextlib.closing(results):
            for camera, result in results:
                fields = {**as_object(camera.name, result), "skipped": camera.skipped}
                print(json.dumps(fields), flush=True)
    finally:
        for camera in group.cameras:
            whose = f"{camera.name}: " if len(sources) > 1 else ""
            counts = f"Scored {camera.scored} windows, and skipped {camera.skipped}."
            say(whose + counts, to_stderr=True)
    if stop.signal:
        sys.exit(128 + stop.signal)

"""Implements `slowvid check`, which decodes every frame of a dataset and reports on it."""

import functools
import os
import statistics
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from slowvid.config import CfgNode, with_keys
from slowvid.data_tools.contact_sheet import write_contact_sheet
from slowvid.data_tools.splits import (
    Seconds,
    distinct_paths,
    load_splits,
    needed_splits,
    paths_of,
    spans_by_path,
    time_spans,
)
from slowvid.datasets.decoder import Timing, open_video
from slowvid.datasets.decoder.geometry import Geometry
from slowvid.datasets.decoder.notices import collected_notices
from slowvid.datasets.decoder.sequential import ffmpeg_errors
from slowvid.datasets.decoder.tone_mapping import is_hdr
from slowvid.datasets.events import Events
from slowvid.datasets.identity.content import find_known, identify_many, known_hashes
from slowvid.datasets.pipeline import ClipPipeline
from slowvid.datasets.transforms.brightness import DARK_LEVEL
from slowvid.datasets.video_dataset import VideoDataset
from slowvid.utils.errors import DecodeError, public_name, some_of, without_secrets
from slowvid.utils.files import pathmgr, write_csv
from slowvid.utils.logging import each_message_once
from slowvid.utils.outputs import check_outputs, set_aside
from slowvid.utils.workers import WorkerFailure, WorkerHeartbeat, WorkerPool

_TABLE_FILE, _SHEET_FILE = "videos.csv", "clips.jpg"
_SHEET_ROWS = 12
_CLASSES_SHOWN = 10
_TABLE_COLUMNS = (
    *("split", "path", "status", "cause"),
    *("frames", "fps", "width", "height", "brightness"),
)
_FRAMES_FOR_BRIGHTNESS = 3


class VideoInfo(NamedTuple):
    """What is known of a video that decodes to its end."""

    timing: Timing
    width: int
    height: int
    #: The mean RGB value, from 0 to 255, of a few frames that are spread over the whole video.
    brightness: float
    #: Whether each process must decode the whole file before it can read a clip.
    sequential: bool
    #: Describes damage or doubtful times, which do not stop a run. Empty if there are none.
    flaw: str
    #: The timing of each span that the lists name, or why the span cannot be read.
    spans: Mapping[Seconds, Timing | WorkerFailure]
    #: Where the video is not shown as it is stored, as texts that follow a count of videos.
    corrections: Sequence[str] = ()


#: The result of decoding one video.
_Inspection = VideoInfo | WorkerFailure


class CheckResult(NamedTuple):
    """The summary to print, and the number of problems in it."""

    text: str
    #: Counts bad videos and spans, splits that would stop a run, and files that cannot be written.
    num_problems: int


@each_message_once()  # A list is read for each split, and again if it has missing videos.
def check_dataset(cfg: CfgNode, folder: str, workers: int, timeout: float) -> CheckResult:
    """Decode all videos of all splits, and write videos.csv and clips.jpg.

    Args:
        cfg: The config that names the data.
        folder: Where to write the two files.
        workers: The number of decoding processes.
        timeout: The seconds after which a decoder that makes no progress is given up on.
    """
    outputs = [os.path.join(folder, name) for name in (_TABLE_FILE, _SHEET_FILE)]
    check_outputs(outputs, _label_files(cfg))
    datasets, list_problems = load_splits(cfg)
    if list_problems:
        # Missing videos need not keep the other videos from being checked.
        datasets, _ = load_splits(with_keys(cfg, {"DATA.SKIP_MISSING": True}))
    problems = [*dict.fromkeys(list_problems.values()), *_overlaps(cfg, datasets)]
    spans = spans_by_path(datasets.values())
    pipeline = next((dataset.pipeline for dataset in datasets.values()), None)
    inspect = functools.partial(_inspect, pipeline, spans, cfg.DATA.TARGET_FPS, cfg.DATA.ALLOW_URLS)
    paths = distinct_paths(datasets.values())
    by_path = dict(WorkerPool(inspect, timeout, workers).imap(paths, "Checking"))
    rows = {split: list(_by_row(dataset, by_path)) for split, dataset in datasets.items()}

    lines: list[str] = []
    for split, dataset in datasets.items():
        lines += _summary(split, dataset, rows[split])
    flawed, unreadable = [], []
    for path in paths:
        inspection = by_path[path]
        if isinstance(inspection, VideoInfo) and inspection.flaw:
            flawed.append(f"  {path}: {inspection.flaw}")
        unreadable += [f"  {path}: {cause}" for cause in _failure_causes(inspection)]
    if flawed:
        lines += [f"Flawed, but used as they play ({len(flawed)}):", *flawed]
    if unreadable:
        lines += [f"Unreadable ({len(unreadable)}):", *unreadable]
    written: list[str] = []
    try:
        with set_aside(outputs):
            written.extend(_write_files(folder, datasets, rows, cfg.RNG_SEED))
    except OSError as error:  # The summary took long to make, so it is shown even on a full disk.
        problems.append(f"Cannot write to {folder}: {error.strerror}.")
    text = without_secrets("\n".join(lines + problems + written))
    return CheckResult(text, len(unreadable) + len(problems))


def _label_files(cfg: CfgNode) -> Iterator[str]:
    """Yield the paths at which the data set may have a label file named like an output."""
    data = cfg.DATA
    if data.PATH_TO_DATA_DIR and pathmgr.isfile(os.path.join(data.PATH_TO_DATA_DIR, _TABLE_FILE)):
        yield os.path.join(data.PATH_TO_DATA_DIR, _TABLE_FILE)
    for name in (data.TRAIN_LIST, data.VAL_LIST, data.TEST_LIST):
        if name:
            yield from (name, os.path.join(data.PATH_TO_DATA_DIR, name))


def _overlaps(cfg: CfgNode, datasets: Mapping[str, VideoDataset]) -> Iterator[str]:
    """Yield a message for each evaluated split that has a training video, or a copy of one."""
    needed = needed_splits(cfg)
    evaluated_splits = [split for split in datasets if split != "train" and needed[split]]
    if cfg.DATA.ALLOW_OVERLAP or "train" not in datasets or not evaluated_splits:
        return
    train = datasets["train"]
    training_hashes = known_hashes(identify_many(train.media, range(len(train))))
    for split in evaluated_splits:
        dataset = datasets[split]
        leaked = find_known(identify_many(dataset.media, range(len(dataset))), training_hashes)
        if leaked.size:
            yield (
                f"{len(leaked)} of the {len(dataset)} {split} videos are, under this name or "
                f"another, in the training split too: {some_of(map(dataset.name, leaked))}. This "
                "is data leakage, which stops a run. Take them out or, if you mean it, set "
                "DATA.ALLOW_OVERLAP True."
            )


def _write_files(
    folder: str,
    datasets: Mapping[str, VideoDataset],
    rows: Mapping[str, Sequence[_Inspection]],
    seed: int,
) -> Iterator[str]:
    """Write the table and the contact sheet, and yield a message after each."""
    if datasets:
        table = os.path.join(folder, _TABLE_FILE)
        write_csv(table, _TABLE_COLUMNS, _table_rows(datasets, rows))
        has_spans = bool(spans_by_path(datasets.values()))
        yield f"A row for each {'video or span' if has_spans else 'video'}: {table}"
    if "train" not in datasets:
        return
    if indices := _sheet_videos(datasets["train"], rows["train"], seed):
        sheet = os.path.join(folder, _SHEET_FILE)
        write_contact_sheet(datasets["train"], indices, seed, sheet)
        yield f"Augmented training clips: {sheet}"


@collected_notices()  # Later reads would log again what the flaw already says.
def _inspect(
    pipeline: ClipPipeline | None,
    spans: Mapping[str, Collection[Seconds]],
    fps: float,
    allow_urls: bool,
    path: str,
    heartbeat: WorkerHeartbeat,
) -> VideoInfo:
    """Decode every frame of one video, and read its extra inputs. This runs in a worker process."""
    as_stored = pipeline is not None and pipeline.as_stored
    video = open_video(path, allow_urls=allow_urls, as_stored=as_stored)
    num_decoded, has_hdr, began = 0, False, time.monotonic()
    geometries: set[Geometry] = set()
    with collected_notices() as flaws:
        # Some damage that FFmpeg skips or conceals shows only in its log.
        with ffmpeg_errors() as errors:
            for frame in video.stored_frames():
                geometries.add(Geometry.of(frame))
                has_hdr = has_hdr or is_hdr(frame)
                num_decoded += 1
                heartbeat()
        timing = video.timing(heartbeat)
    if errors:
        _, _, first_message = errors[0]
        flaws.append(f"FFmpeg went past {len(errors)} error(s): {first_message.strip()}")
    flaw = " Also, ".join(flaws)
    if num_decoded != timing.num_frames:
        raise DecodeError(f"{path}: only {num_decoded} of its {timing.num_frames} frames decode.")
    # Some files must be decoded from their start again, which sends no heartbeat.
    heartbeat(grace=2 * (time.monotonic() - began))
    part_centres = (np.arange(_FRAMES_FOR_BRIGHTNESS) + 0.5) / _FRAMES_FOR_BRIGHTNESS
    frames = video.read((part_centres * num_decoded).astype(int)).numpy()
    _, height, width, _ = frames.shape
    brightness = float(frames[:, ::4, ::4].mean())
    if pipeline is not None:
        pipeline.inputs.of_video(video, pipeline.views, lambda: pipeline.views(video).numpy(), path)
    sorted_spans = sorted(spans.get(path, ()), key=lambda span: span[0])
    span_timings = {
        span: result if isinstance(result, WorkerFailure) else _without_onsets(result)
        for span, result in time_spans(video, sorted_spans, fps).items()
    }
    timing, corrections = _without_onsets(timing), [*_corrections(geometries, has_hdr, as_stored)]
    return VideoInfo(
        timing, width, height, brightness, video.sequential, flaw, span_timings, corrections
    )


def _corrections(geometries: Collection[Geometry], has_hdr: bool, as_stored: bool) -> Iterator[str]:
    """Describe where a video is not shown as it is stored, and what the decoder does about it."""
    left_as_is = "which DATA.AS_DISPLAYED False leaves uncorrected" if as_stored else ""
    if has_hdr:
        yield f"in HDR, {left_as_is or 'which is tone-mapped to SDR'}"
    if any(geometry.pixel_aspect != 1 for geometry in geometries):
        yield f"with non-square pixels, {left_as_is or 'which are made square'}"
    if len(geometries) > 1:
        yield f"with a change of size or shape, {left_as_is or 'fitted into the first size'}"


def _without_onsets(timing: Timing) -> Timing:
    """Empty the frame times, as those of all videos would not fit in the main process.

    An empty array, unlike None, still tells that the frame rate is variable.
    """
    if timing.onsets is None:
        return timing
    return timing._replace(onsets=timing.onsets[:0].copy())


def _failure_causes(inspection: _Inspection) -> list[str]:
    """Return why a video, or each of its bad spans, cannot be read."""
    if isinstance(inspection, WorkerFailure):
        return [inspection.cause]
    return [span.cause for span in inspection.spans.values() if isinstance(span, WorkerFailure)]


def _by_row(dataset: VideoDataset, by_path: Mapping[str, _Inspection]) -> Iterator[_Inspection]:
    """Yield the inspection of each of the dataset's rows. A row with a span gets its timing."""
    for index, path in enumerate(paths_of(dataset)):
        inspection, span = by_path[path], dataset.catalog.span(index)
        if isinstance(inspection, WorkerFailure) or span is None:
            yield inspection
        else:
            timing = inspection.spans[span]
            yield (
                timing if isinstance(timing, WorkerFailure) else inspection._replace(timing=timing)
            )


def _summary(split: str, dataset: VideoDataset, rows: Sequence[_Inspection]) -> Iterator[str]:
    """Yield the lines that describe one split."""
    readable = [row for row in rows if isinstance(row, VideoInfo)]
    yield f"{split}: {len(readable)} of {len(dataset)} {_row_unit(dataset)} are readable"
    if dataset.class_names:
        yield f"  classes  {_class_counts(dataset)}"
    if not readable:
        return
    sizes = Counter(f"{video.width}x{video.height}" for video in readable)
    yield f"  sizes    {some_of(f'{size} ({count})' for size, count in sizes.most_common())}"
    timings = [video.timing for video in readable]
    yield f"  frames   {_range_and_median([timing.num_frames for timing in timings])}"
    frames_and_fps = [(timing.num_frames, timing.fps) for timing in timings if timing.fps]
    if frames_and_fps:
        yield f"  seconds  {_range_and_median([frames / fps for frames, fps in frames_and_fps])}"
        yield f"  fps      {_range_and_median([fps for _, fps in frames_and_fps])}"
    yield from _describe_brightness(dataset, readable)
    sampler = dataset.pipeline.sampler
    if num_short := sum(timing.num_frames < int(sampler.span(timing)) for timing in timings):
        yield f"  {num_short} shorter than a clip, so the last frame repeats"
    if num_variable := sum(timing.onsets is not None for timing in timings):
        yield f"  {num_variable} at a variable frame rate"
    for correction, count in Counter(text for row in readable for text in row.corrections).items():
        yield f"  {count} {correction}"
    num_sequential = sum(video.sequential for video in readable)
    if num_sequential and not isinstance(dataset, Events):  # Localisation reads no clips.
        yield (
            f"  {num_sequential} decoded in full by each worker before its first clip; "
            "`slowvid prepare` fixes that"
        )


def _row_unit(dataset: VideoDataset) -> str:
    """Return what the rows of a split are: "videos", "spans" or both."""
    num_spans = sum(dataset.catalog.span(index) is not None for index in range(len(dataset)))
    if not num_spans:
        return "videos"
    return "spans" if num_spans == len(dataset) else "videos and spans"


def _describe_brightness(dataset: VideoDataset, videos: Sequence[VideoInfo]) -> Iterator[str]:
    """Yield a line that counts the dark videos and says what a run does about them, if any."""
    levels = [round(video.brightness) for video in videos if video.brightness <= DARK_LEVEL]
    if levels:
        is_on = dataset.pipeline.views.brighten
        advice = "DATA.BRIGHTEN brightens them" if is_on else "consider DATA.BRIGHTEN True"
        yield f"  {len(levels)} dark (brightness {_range_and_median(levels)}, of 255); {advice}"


def _class_counts(dataset: VideoDataset) -> str:
    """Describe the number of classes, and the sizes of the smallest classes."""
    names = dataset.class_names
    labels, unit = dataset.catalog.labels, _row_unit(dataset)
    if isinstance(dataset, Events):
        labels, unit = np.concatenate(dataset.events)[:, 2].astype(int), "events"
    elif dataset.catalog.targets is not None:
        classes_by_video = map(dataset.catalog.classes, range(len(dataset)))
        labels = np.array([label for classes in classes_by_video for label in classes], int)
    counts = np.bincount(labels[labels >= 0], minlength=len(names))
    smallest_first = [
        f"{names[label]} ({counts[label]})" for label in np.argsort(counts, kind="stable")
    ]
    text = f"{len(names)}: {some_of(smallest_first, _CLASSES_SHOWN)}"
    if len(names) > _CLASSES_SHOWN:
        text += f"; at most {counts.max()} {unit}"
    return text


def _range_and_median(values: list[int] | list[float]) -> str:
    least, most = round(min(values), 2), round(max(values), 2)
    if least == most:
        return f"{least:g}"
    return f"{least:g} to {most:g}, median {round(statistics.median(values), 2):g}"


def _table_rows(
    datasets: Mapping[str, VideoDataset], rows: Mapping[str, Sequence[_Inspection]]
) -> Iterator[tuple[object, ...]]:
    """Yield the rows of videos.csv, with the cells of `_TABLE_COLUMNS`."""
    for split, dataset in datasets.items():
        for index, row in enumerate(rows[split]):
            name = public_name(dataset.name(index))
            if isinstance(row, WorkerFailure):
                yield split, name, "unreadable", without_secrets(row.cause), "", "", "", "", ""
                continue
            status = "flawed" if row.flaw else "ok"
            fps = round(row.timing.fps, 3) if row.timing.fps else ""
            measures = (row.timing.num_frames, fps, row.width, row.height, round(row.brightness, 1))
            yield split, name, status, row.flaw, *measures


def _sheet_videos(dataset: VideoDataset, rows: Sequence[_Inspection], seed: int) -> list[int]:
    """Choose readable videos at random, taking one from each class in turn."""
    class_counts: Counter[int] = Counter()
    position_in_class = {}
    for index in np.random.default_rng(abs(seed)).permutation(len(dataset)).tolist():
        if isinstance(rows[index], VideoInfo):
            label = dataset.catalog.label(index)
            position_in_class[index] = class_counts[label]
            class_counts[label] += 1
    return sorted(position_in_class, key=lambda index: position_in_class[index])[:_SHEET_ROWS]

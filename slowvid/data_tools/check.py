"""`slowvid check`: decoding every frame of a data set, and saying what was found."""

import functools
import os
import statistics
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
from slowvid.datasets.decoder.sequential import ffmpeg_errors
from slowvid.datasets.events import Events
from slowvid.datasets.identity.content import find_known, identify_many, known_hashes
from slowvid.datasets.video_dataset import VideoDataset
from slowvid.utils.errors import DecodeError, public_name, some_of, without_secrets
from slowvid.utils.files import pathmgr, write_csv
from slowvid.utils.outputs import check_outputs, set_aside
from slowvid.utils.workers import WorkerFailure, WorkerHeartbeat, WorkerPool

_TABLE_FILE, _SHEET_FILE = "videos.csv", "clips.jpg"
_SHEET_ROWS = 12
_TABLE_COLUMNS = ("split", "path", "status", "cause", "frames", "fps", "width", "height")


class VideoInfo(NamedTuple):
    """What is known of a video that decodes to its end."""

    timing: Timing
    width: int
    height: int
    #: Whether each process must decode the whole file before it can read a clip.
    sequential: bool
    #: Damage that does not stop a run, or nothing.
    flaw: str
    #: Those that the lists name.
    spans: Mapping[Seconds, Timing | WorkerFailure]


class Report(NamedTuple):
    text: str
    #: Bad videos and spans, splits that a run would refuse, and files that cannot be written.
    num_problems: int


def check_dataset(cfg: CfgNode, folder: str, workers: int, timeout: float) -> Report:
    """Write videos.csv and clips.jpg into `folder`."""
    outputs = [os.path.join(folder, name) for name in (_TABLE_FILE, _SHEET_FILE)]
    check_outputs(outputs, _label_files(cfg))
    datasets, list_problems = load_splits(cfg)
    if list_problems:
        # Missing files need not keep the others from being checked.
        datasets = load_splits(with_keys(cfg, {"DATA.SKIP_MISSING": True}))[0]
    problems = [*dict.fromkeys(list_problems.values()), *_overlaps(cfg, datasets)]
    spans = spans_by_path(datasets.values())
    inspect = functools.partial(_inspect, spans, cfg.DATA.TARGET_FPS, cfg.DATA.ALLOW_URLS)
    paths = distinct_paths(datasets.values())
    found = dict(WorkerPool(inspect, timeout, workers).imap(paths))
    rows = {split: list(_facts_by_row(dataset, found)) for split, dataset in datasets.items()}

    lines = [line for split in datasets for line in _summary(split, datasets[split], rows[split])]
    bad = [f"  {path}: {cause}" for path in paths for cause in _causes(found[path])]
    flawed = [f"  {p}: {f.flaw}" for p in paths if isinstance(f := found[p], VideoInfo) and f.flaw]
    lines += [f"Flawed, but used as they play ({len(flawed)}):", *flawed] if flawed else []
    lines += [f"Unreadable ({len(bad)}):", *bad] if bad else []
    written: list[str] = []
    try:
        with set_aside(outputs):
            written.extend(_write_files(folder, datasets, rows, cfg.RNG_SEED))
    except OSError as error:  # The disk may have filled since, and the summary took long.
        problems.append(f"Cannot write to {folder}: {error.strerror}.")
    text = without_secrets("\n".join(lines + problems + written))
    return Report(text, len(bad) + len(problems))


def _label_files(cfg: CfgNode) -> Iterator[str]:
    """Yield the paths at which the data set may have a label file named like an output."""
    data = cfg.DATA
    if data.PATH_TO_DATA_DIR and pathmgr.isfile(os.path.join(data.PATH_TO_DATA_DIR, _TABLE_FILE)):
        yield os.path.join(data.PATH_TO_DATA_DIR, _TABLE_FILE)
    for name in (data.TRAIN_LIST, data.VAL_LIST, data.TEST_LIST):
        if name:
            yield from (name, os.path.join(data.PATH_TO_DATA_DIR, name))


def _overlaps(cfg: CfgNode, datasets: Mapping[str, VideoDataset]) -> Iterator[str]:
    """Yield a message for each scored split that has a training video, or a copy of one."""
    needed = needed_splits(cfg)
    scored = [split for split in datasets if split != "train" and needed[split]]
    if cfg.DATA.ALLOW_OVERLAP or "train" not in datasets or not scored:
        return
    train = datasets["train"]
    trained = known_hashes(identify_many(train.media, range(len(train))))
    for split in scored:
        dataset = datasets[split]
        if (seen := find_known(identify_many(dataset.media, range(len(dataset))), trained)).size:
            yield (
                f"{len(seen)} of the {len(dataset)} {split} videos are, under this name or "
                f"another, in the training split too: {some_of(map(dataset.name, seen))}. A run "
                "refuses that. Take them out or, if you mean it, set DATA.ALLOW_OVERLAP True."
            )


def _write_files(
    folder: str,
    datasets: Mapping[str, VideoDataset],
    rows: Mapping[str, Sequence[VideoInfo | WorkerFailure]],
    seed: int,
) -> Iterator[str]:
    if datasets:
        table = os.path.join(folder, _TABLE_FILE)
        write_csv(table, _TABLE_COLUMNS, _table_rows(datasets, rows))
        yield f"A row for each video: {table}"
    if "train" in datasets and (shown := _sheet_videos(datasets["train"], rows["train"], seed)):
        sheet = os.path.join(folder, _SHEET_FILE)
        write_contact_sheet(datasets["train"], shown, seed, sheet)
        yield f"Augmented training clips: {sheet}"


def _inspect(
    spans: Mapping[str, Collection[Seconds]],
    fps: float,
    allow_urls: bool,
    path: str,
    heartbeat: WorkerHeartbeat,
) -> VideoInfo:
    video = open_video(path, allow_urls=allow_urls)
    count = 0
    with ffmpeg_errors() as errors:  # The only sign of damage that it skips or paints over.
        for _ in video.stored_frames():
            count += 1
            heartbeat()
    flaw = f"FFmpeg went past {len(errors)} error(s): {errors[0][2].strip()}" if errors else ""
    timing = video.timing(heartbeat)
    if count != timing.num_frames:
        raise DecodeError(f"{path}: only {count} of its {timing.num_frames} frames decode.")
    _, height, width, _ = video.read([0]).shape
    timed = time_spans(video, sorted(spans.get(path, ()), key=lambda span: span[0]), fps)
    timed = {
        span: it if isinstance(it, WorkerFailure) else _brief(it) for span, it in timed.items()
    }
    return VideoInfo(_brief(timing), width, height, video.sequential, flaw, timed)


def _brief(timing: Timing) -> Timing:
    """The onsets of every video would not fit in one process, and only their presence is told."""
    return timing._replace(onsets=None if timing.onsets is None else timing.onsets[:0].copy())


def _causes(facts: VideoInfo | WorkerFailure) -> list[str]:
    results = [facts] if isinstance(facts, WorkerFailure) else facts.spans.values()
    return [result.cause for result in results if isinstance(result, WorkerFailure)]


def _facts_by_row(
    dataset: VideoDataset, found: Mapping[str, VideoInfo | WorkerFailure]
) -> Iterator[VideoInfo | WorkerFailure]:
    for index, path in enumerate(paths_of(dataset)):
        facts, span = found[path], dataset.catalog.span(index)
        if isinstance(facts, WorkerFailure) or span is None:
            yield facts
        else:
            timing = facts.spans[span]
            yield timing if isinstance(timing, WorkerFailure) else facts._replace(timing=timing)


def _summary(
    split: str, dataset: VideoDataset, rows: Sequence[VideoInfo | WorkerFailure]
) -> Iterator[str]:
    good = [facts for facts in rows if isinstance(facts, VideoInfo)]
    yield f"{split}: {len(good)} of {len(dataset)} videos are readable"
    if names := dataset.class_names:
        labels, unit = dataset.catalog.labels, "videos"
        if isinstance(dataset, Events):
            labels, unit = np.concatenate(dataset.events)[:, 2].astype(int), "events"
        counts = np.bincount(labels[labels >= 0], minlength=len(names))
        fewest_first = [f"{names[i]} ({counts[i]})" for i in np.argsort(counts, kind="stable")]
        rest = f"; at most {counts.max()} {unit}" if len(names) > 10 else ""
        yield f"  classes  {len(names)}: {some_of(fewest_first, 10)}{rest}"
    if not good:
        return
    sizes = Counter(f"{facts.width}x{facts.height}" for facts in good)
    yield f"  sizes    {some_of(f'{size} ({count})' for size, count in sizes.most_common())}"
    timings = [facts.timing for facts in good]
    yield f"  frames   {_spread([timing.num_frames for timing in timings])}"
    if timed := [(timing.num_frames, timing.fps) for timing in timings if timing.fps]:
        yield f"  seconds  {_spread([frames / fps for frames, fps in timed])}"
        yield f"  fps      {_spread([fps for _, fps in timed])}"
    notes = {
        "shorter than a clip, so the last frame repeats": sum(
            timing.num_frames < int(dataset.pipeline.sampler.span(timing)) for timing in timings
        ),
        "at a variable frame rate": sum(timing.onsets is not None for timing in timings),
        "decoded in full by each worker before its first clip; `slowvid prepare` fixes that": sum(
            facts.sequential for facts in good
        ),
    }
    yield from (f"  {count} {note}" for note, count in notes.items() if count)


def _spread(values: list[int] | list[float]) -> str:
    least, median, most = (round(f(values), 2) for f in (min, statistics.median, max))
    return f"{least:g}" if least == most else f"{least:g} to {most:g}, median {median:g}"


def _table_rows(
    datasets: Mapping[str, VideoDataset], rows: Mapping[str, Sequence[VideoInfo | WorkerFailure]]
) -> Iterator[tuple[object, ...]]:
    for split, dataset in datasets.items():
        for index, facts in enumerate(rows[split]):
            name = public_name(dataset.name(index))
            if isinstance(facts, WorkerFailure):
                yield split, name, "unreadable", without_secrets(facts.cause), "", "", "", ""
                continue
            frames, fps, _ = facts.timing
            shape = frames, round(fps, 3) if fps else "", facts.width, facts.height
            yield split, name, "flawed" if facts.flaw else "ok", facts.flaw, *shape


def _sheet_videos(
    dataset: VideoDataset, rows: Sequence[VideoInfo | WorkerFailure], seed: int
) -> list[int]:
    """Choose readable videos at random, from each class in turn."""
    seen: Counter[int] = Counter()
    turns = {}
    for index in np.random.default_rng(abs(seed)).permutation(len(dataset)).tolist():
        if isinstance(rows[index], VideoInfo):
            label = dataset.catalog.label(index)
            turns[index] = seen[label]
            seen[label] += 1
    return sorted(turns, key=turns.__getitem__)[:_SHEET_ROWS]

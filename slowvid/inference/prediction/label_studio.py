"""Writing predictions as tasks of Label Studio, together with the labelling config for them."""

import os
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from slowvid.datasets.catalog.annotations.label_studio import LOCAL_FILES_URL, TIMELINE_RATE_FIELD
from slowvid.datasets.decoder import open_video
from slowvid.inference.prediction.review import Mark, PredictedVideo, Review
from slowvid.inference.prediction.tables import write_json_list
from slowvid.utils.errors import DecodeError, public_name
from slowvid.utils.files import atomic_write, is_local

_VIDEO_TAG = "video"


def label_studio_files(path: str) -> list[str]:
    """Return the files that `write_label_studio` writes: the tasks, and the labelling config."""
    return [path, f"{os.path.splitext(path)[0]}.xml"]


def write_label_studio(review: Review, path: str, results: Iterable[tuple[str, Any]]) -> None:
    """Write a task for each video, the least sure first. Label Studio shows them in that order."""
    tasks_path, config_path = label_studio_files(path)
    write_json_list(tasks_path, (_task(review, video) for video in review.videos(results)))
    config = _labelling_config(review)
    ElementTree.indent(config)
    with atomic_write(config_path, "w") as file:
        file.write(ElementTree.tostring(config, encoding="unicode") + "\n")


def _labelling_config(review: Review) -> ElementTree.Element:
    view = ElementTree.Element("View")
    # Label Studio counts frames at this rate, whatever the video's is.
    frame_rate = {"frameRate": f"${TIMELINE_RATE_FIELD}"} if review.is_timed else {}
    ElementTree.SubElement(view, "Video", frame_rate, name=_VIDEO_TAG, value="$video")
    for tier, classes in review.tiers.items():
        attributes = {"name": tier, "toName": _VIDEO_TAG}
        if len(review.tiers) > 1:
            ElementTree.SubElement(view, "Header", value=tier)
        if not classes:
            ElementTree.SubElement(view, "Number", attributes, step="any")
            continue
        if review.is_timed:
            control, option = ElementTree.SubElement(view, "TimelineLabels", attributes), "Label"
        else:
            attributes["choice"] = "multiple" if review.is_multi_label else "single"
            control, option = ElementTree.SubElement(view, "Choices", attributes), "Choice"
        for name in classes:
            ElementTree.SubElement(control, option, value=name)
    return view


def _task(review: Review, video: PredictedVideo) -> dict[str, Any]:
    url = public_name(video.path)
    if is_local(video.path):
        url = LOCAL_FILES_URL + quote(os.fsencode(os.path.abspath(video.path).lstrip("/")))
    data: dict[str, Any] = {"video": url}
    if review.is_timed:
        fps = data[TIMELINE_RATE_FIELD] = _frame_rate(review, video.path)
        results = [_timeline_result(mark, fps) for mark in video.marks]
    else:
        results = list(_whole_video_results(review, video))
    for number, result in enumerate(results):
        result.update(id=f"r{number}", to_name=_VIDEO_TAG)
    score = round(video.certainty, 4)
    return {
        "data": data,
        "predictions": [{"model_version": "slowvid", "score": score, "result": results}],
    }


def _frame_rate(review: Review, path: str) -> float:
    """Return the video's frame rate. Times are right at any rate, as the task names it."""
    try:
        fps = open_video(path, allow_urls=review.cfg.DATA.ALLOW_URLS).timing().fps
    except DecodeError:
        fps = None
    # Label Studio takes a rate below 1 for the length of a frame.
    return round(max(fps or review.cfg.DATA.TARGET_FPS, 1), 6)


def _timeline_result(mark: Mark, fps: float) -> dict[str, Any]:
    # Frames count from 1, and a range includes its last frame.
    first = round(mark.start * fps) + 1
    frames = {"start": first, "end": max(round(mark.end * fps), first)}
    return {
        "from_name": mark.tier,
        "type": "timelinelabels",
        "value": {"ranges": [frames], "timelinelabels": [mark.value]},
        "score": round(mark.score or 0, 4),
    }


def _whole_video_results(review: Review, video: PredictedVideo) -> Iterator[dict[str, Any]]:
    for tier, classes in review.tiers.items():
        values = [mark.value for mark in video.marks if mark.tier == tier]
        if values:
            kind, value = ("choices", values) if classes else ("number", values[0])
            yield {"from_name": tier, "type": kind, "value": {kind: value}}

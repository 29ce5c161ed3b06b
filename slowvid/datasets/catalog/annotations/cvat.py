"""Reads the format "CVAT for video 1.1". Each visible stretch of a track is an event."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from slowvid.datasets.catalog.annotations.source import Annotation, AnnotationSource
from slowvid.utils.errors import UserError


def read_cvat(path: str, root: Element, source: AnnotationSource) -> Iterator[Annotation]:
    """Yield the events of an exported job, task or project."""
    if root.find("image") is not None:
        raise UserError(f"{path} is CVAT for images. Export it as CVAT for video 1.1.")
    project_tasks = root.findall("meta/project/tasks/task")
    tasks = project_tasks or root.findall("meta/task") or root.findall("meta/job")
    if not tasks:
        raise UserError(f"{path} names no task. Export it from CVAT as CVAT for video 1.1.")
    # A project numbers the frames of the tasks in each subset one after another.
    next_frame_of_subset: dict[str, int] = {}
    for task in tasks:
        video = task.findtext("source") or root.findtext("meta/source") or task.findtext("name")
        if not video:
            raise UserError(f"{path} does not name its video. Export the task, and not a job.")
        step = int((task.findtext("frame_filter") or "1").removeprefix("step="))
        subset = task.findtext("subset") or "default"
        columns = {} if subset == "default" else {"subset": subset}
        tracks, offset = root.findall("track"), 0
        if project_tasks:
            tracks = [track for track in tracks if track.get("task_id") == task.findtext("id")]
            offset = next_frame_of_subset.get(subset, 0)
            length = int(task.findtext("start_frame") or 0) + step * int(task.findtext("size", ""))
            next_frame_of_subset[subset] = offset + length
        if tracks or not project_tasks:
            yield Annotation(path, video, columns=columns)
        else:
            source.left_out["task(s) without a track"].append(video)
        for track in tracks:
            place = f"{path}, track {track.get('id')}"
            for first, stop in _visible_frames(track, step):
                start = source.frame_onset(video, first - offset, place)
                end = source.frame_onset(video, stop - offset, place)
                yield Annotation(place, video, track.attrib["label"], (start, end), columns=columns)


def _visible_frames(track: Element, step: int) -> Iterator[tuple[int, int]]:
    """Yield the first frame of each stretch, counted from 0, and the first frame after it."""
    first = last = None
    for shape in sorted(track, key=lambda shape: int(shape.attrib["frame"])):
        frame = int(shape.attrib["frame"])
        # A skeleton has no `outside` of its own, but its points do.
        parts = [shape] if "outside" in shape.attrib else shape.findall("points")
        if not all(part.get("outside") == "1" for part in parts):
            first, last = frame if first is None else first, frame
        elif first is not None:
            yield first, frame
            first = None
    if first is not None and last is not None:
        yield first, last + step

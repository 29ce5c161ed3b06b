"""Reads projects of the VGG Image Annotator (VIA) 3: temporal segments and attributes of files."""

from collections.abc import Iterator
from typing import Any

from slowvid.datasets.catalog.annotations.source import Annotation, AnnotationSource
from slowvid.datasets.catalog.lists.cells import WHOLE_VIDEO
from slowvid.utils.errors import UserError

_CHECKBOX = 2


def is_via(content: Any) -> bool:
    """Whether parsed JSON is a project of VIA 3."""
    return isinstance(content, dict) and content.keys() >= {"project", "file", "metadata"}


def read_via(path: str, project: Any, source: AnnotationSource) -> Iterator[Annotation]:
    """Yield each attribute's values. Times are in seconds, and a single time is a point event."""
    files, views = project["file"], project.get("view", {})
    annotated = set()
    for key, entry in project["metadata"].items():
        place = f"{path}, annotation {key}"
        file_ids = views[str(entry["vid"])]["fid_list"] if views else [entry["vid"]]
        if len(file_ids) != 1:
            raise UserError(f"{place} is about {len(file_ids)} files, and a row has one video.")
        video, times = files[str(file_ids[0])]["fname"], entry["z"]
        if entry.get("xy"):
            source.left_out["region(s) in single frames, which are no events"].append(key)
            continue
        annotated.add(video)
        if len(times) > 2:
            raise UserError(f"{place} has {len(times)} times, and a span has two.")
        span = (float(times[0]), float(times[-1])) if times else WHOLE_VIDEO
        if not entry["av"]:
            yield Annotation(place, video, span=span)
        for attribute_id, value in entry["av"].items():
            attribute = project.get("attribute", {}).get(attribute_id, {})
            name, options = attribute.get("aname", attribute_id), attribute.get("options") or {}
            # An attribute with options stores their ids.
            values = str(value).split(",") if attribute.get("type") == _CHECKBOX else [str(value)]
            for chosen in values:
                yield Annotation(place, video, options.get(chosen, chosen), span, name, name)
    for file in files.values():
        if file["fname"] not in annotated:
            source.left_out["video(s) without annotations"].append(file["fname"])

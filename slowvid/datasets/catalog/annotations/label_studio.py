"""Reads the JSON export of Label Studio: choices, numbers and timeline labels."""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from slowvid.datasets.catalog.annotations.source import Annotation, AnnotationSource
from slowvid.datasets.catalog.folders import VIDEO_EXTENSION
from slowvid.datasets.catalog.lists.cells import WHOLE_VIDEO, columns_option, roles_of
from slowvid.datasets.tables.columns import column_name
from slowvid.utils.errors import UserError

#: The URL under which Label Studio serves a local file, without the file's path.
LOCAL_FILES_URL = "/data/local-files/?d="
#: The field in which the tasks of `predict` hold the rate at which their frames are counted.
TIMELINE_RATE_FIELD = "timeline_fps"
_UPLOADED_FILE = re.compile(r"/(?:data|storage-data)/.*upload/\d+/(?:[0-9a-f]{8}-)?(.+)")
_FRAME_RATE_ATTRIBUTE = re.compile(r"<Video\b[^>]*\bframerate\s*=\s*[\"']([^\"']*)", re.IGNORECASE)
_DEFAULT_FRAME_RATE = 24
_FRAME_RATE_FIELDS = ("fps", "framerate", "frameRate", "frame_rate")
_LABEL_TYPES = ("choices", "timelinelabels", "labels", "taxonomy", "number", "rating")


def is_label_studio(content: Any) -> bool:
    """Whether parsed JSON is a list of tasks, one task, or an annotation as webhooks send it."""
    first = content[0] if isinstance(content, list) and content else content
    if not isinstance(first, dict):
        return False
    is_task = "data" in first and bool(first.keys() & {"annotations", "predictions"})
    return is_task or ("task" in first and bool(first.keys() & {"annotation", "result"}))


def read_label_studio(path: str, content: Any, source: AnnotationSource) -> Iterator[Annotation]:
    """Yield the submitted annotations of all tasks. Predictions and drafts are never labels."""
    is_any_submitted = False
    for number, item in enumerate(content if isinstance(content, list) else [content], start=1):
        task = item if "data" in item else item["task"]
        annotations = (
            item.get("annotations", []) if task is item else [item.get("annotation", item)]
        )
        place = f"{path}, task {task.get('id', number)}"
        data = task["data"]
        video = _video_in(data, place, source)
        results = _submitted_results(annotations, place)
        if results is None:
            source.left_out["task(s) that nobody has submitted"].append(video)
            continue
        is_any_submitted = True
        columns = {
            name: str(value)
            for name, value in data.items()
            if isinstance(value, str | int | float)
            and name not in (*_FRAME_RATE_FIELDS, TIMELINE_RATE_FIELD)
            and not VIDEO_EXTENSION.search(str(value))
        }
        yield Annotation(place, video, columns=columns)
        project = item.get("project")
        config = project.get("label_config", "") if isinstance(project, dict) else ""
        for result in results:
            if "from_name" not in result:  # A relation between two regions.
                continue
            control, kind, value = result["from_name"], result["type"], result["value"]
            if kind not in (*_LABEL_TYPES, "textarea") or "sequence" in value:
                if column_name(control) not in roles_of(source.cfg):
                    raise UserError(
                        f"{place}: {control} holds {kind} results, and only choices, numbers and "
                        "timeline labels are read. To leave it out, set "
                        f"{columns_option({column_name(control): 'ignore'})}."
                    )
                yield Annotation(place, video, tier=control, tier_type=None)
                continue
            if "ranges" in value:
                fps = _frame_rate(data, config, source, place)
                # Frames count from 1, and a range includes its last frame.
                spans = [
                    (max(frames["start"] - 1, 0) / fps, frames["end"] / fps)
                    for frames in value["ranges"]
                ]
            else:  # Labels on an audio track's timeline are in seconds.
                spans = [(value["start"], value["end"]) if "start" in value else WHOLE_VIDEO]
            tier_type = None if kind == "textarea" else control
            for start, end in spans:
                for label in _labels_in(value, kind):
                    span = float(start), float(end)
                    yield Annotation(place, video, label, span, control, tier_type, columns)
    if not is_any_submitted:
        raise UserError(
            f"{path} has no submitted annotation. Review the tasks in Label Studio, and export "
            "the project as JSON."
        )


def _labels_in(value: dict[str, Any], kind: str) -> list[str]:
    labels = value.get("text" if kind == "textarea" else kind, [])
    if not isinstance(labels, list):
        return [f"{labels:.15e}" if isinstance(labels, float) else str(labels)]
    # A taxonomy gives the path to each chosen class.
    names = ["/".join(label) if isinstance(label, list) else str(label) for label in labels]
    return names or [""]


def _submitted_results(annotations: list[Any], place: str) -> list[Any] | None:
    """Return the results of a task's one annotation, or None if the task has none."""
    submitted = [item for item in annotations if not item.get("was_cancelled")]
    trusted = [item for item in submitted if item.get("ground_truth")] or submitted
    contents = {
        frozenset(json.dumps(result.get("value"), sort_keys=True) for result in item["result"])
        for item in trusted
    }
    if len(contents) > 1:
        raise UserError(
            f"{place} has {len(trusted)} annotations that disagree. In Label Studio, delete the "
            "wrong ones or mark one as ground truth, and export the project again."
        )
    return trusted[0]["result"] if trusted else None


def _video_in(data: dict[str, Any], place: str, source: AnnotationSource) -> str:
    """Return the path of a task's video, without what Label Studio has added to it."""
    urls = {
        text for text in data.values() if isinstance(text, str) and VIDEO_EXTENSION.search(text)
    }
    url = data.get("video") or data.get("video_url") or (urls.pop() if len(urls) == 1 else None)
    if not isinstance(url, str):
        raise UserError(f"{place}: cannot tell which field is the video. Name it `video`.")
    if LOCAL_FILES_URL in url:
        # The path starts at Label Studio's document root, which is / by default.
        path = parse_qs(urlsplit(url).query.replace("+", "%2B"))["d"][0]
        from_root = f"/{path.lstrip('/')}"
        return from_root if source.find(from_root) else path
    uploaded = _UPLOADED_FILE.search(url)
    return unquote(uploaded[1]) if uploaded else url


def _frame_rate(data: dict[str, Any], config: str, source: AnnotationSource, place: str) -> float:
    """Label Studio counts frames at the rate in its labelling config, and not at the video's."""
    if config:
        match = _FRAME_RATE_ATTRIBUTE.search(config)
        rate = match[1] if match else ""
        return float((data.get(rate[1:]) if rate.startswith("$") else rate) or _DEFAULT_FRAME_RATE)
    if TIMELINE_RATE_FIELD in data:  # DATA.ANNOTATION_FPS is then meant for the run's other lists.
        return float(data[TIMELINE_RATE_FIELD])
    in_task = next((data[name] for name in _FRAME_RATE_FIELDS if data.get(name)), 0)
    if not (source.cfg.DATA.ANNOTATION_FPS or in_task):
        raise UserError(
            f"{place} counts frames at a rate that the export does not give. Set "
            "DATA.ANNOTATION_FPS to the frameRate of the <Video> tag in the project's labelling "
            f"config, or to {_DEFAULT_FRAME_RATE} if the tag has none."
        )
    return float(source.cfg.DATA.ANNOTATION_FPS or in_task)

"""Writing predictions as ELAN files, in the format EAF 3.0, with one file for each video."""

import datetime
import mimetypes
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from slowvid.inference.prediction.copies import distinct_stems
from slowvid.inference.prediction.review import Mark, PredictedVideo, Review
from slowvid.utils.errors import UserError, public_name
from slowvid.utils.files import atomic_write, is_local

_SCHEMA_ATTRIBUTE = "{http://www.w3.org/2001/XMLSchema-instance}noNamespaceSchemaLocation"
_SCHEMA = "http://www.mpi.nl/tools/elan/EAFv3.0.xsd"
_LANGUAGE = "und"  # A controlled vocabulary needs a language, and this one is "undetermined".


def elan_files(videos: Sequence[str], target: str) -> dict[str, str]:
    """Return the ELAN file of each video. `target` is a folder or, for one video, an .eaf file."""
    if not target.lower().endswith(".eaf"):
        stems = zip(videos, distinct_stems(videos, "--out"), strict=True)
        return {video: os.path.join(target, f"{stem}.eaf") for video, stem in stems}
    if len(videos) > 1:
        raise UserError(
            f"An ELAN file is for one video, and there are {len(videos)}. Name a folder with "
            "--out, and add --format elan."
        )
    return dict.fromkeys(videos, target)


def write_elan(
    review: Review, files: Mapping[str, str], results: Iterable[tuple[str, Any]]
) -> None:
    """Write each video's predictions into its file in `files`."""
    for video in review.videos(results):
        document = _document(review, video, files[video.path])
        ElementTree.indent(document)
        with atomic_write(files[video.path]) as file:
            ElementTree.ElementTree(document).write(file, "UTF-8", xml_declaration=True)


def _document(review: Review, video: PredictedVideo, path: str) -> Element:
    now = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
    attributes = {"AUTHOR": "slowvid", "DATE": now, "FORMAT": "3.0", "VERSION": "3.0"}
    document = Element("ANNOTATION_DOCUMENT", {**attributes, _SCHEMA_ATTRIBUTE: _SCHEMA})
    header = SubElement(document, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    SubElement(header, "MEDIA_DESCRIPTOR", _media_attributes(video.path, path))
    SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(len(video.marks))

    time_order = SubElement(document, "TIME_ORDER")
    slots: list[Element] = []

    def new_slot(milliseconds: int) -> str:
        slot_id = f"ts{len(slots) + 1}"
        slots.append(Element("TIME_SLOT", TIME_SLOT_ID=slot_id, TIME_VALUE=str(milliseconds)))
        return slot_id

    for tier_type in review.tiers:
        marks = [mark for mark in video.marks if mark.tier == tier_type]
        for number, lane in enumerate(_without_overlaps(marks), start=1):
            name = tier_type if number == 1 else f"{tier_type} {number}"
            tier = SubElement(document, "TIER", LINGUISTIC_TYPE_REF=tier_type, TIER_ID=name)
            for mark in lane:
                start, end = map(new_slot, _milliseconds(mark))
                annotation = SubElement(
                    SubElement(tier, "ANNOTATION"),
                    "ALIGNABLE_ANNOTATION",
                    ANNOTATION_ID=f"a{len(slots) // 2}",
                    TIME_SLOT_REF1=start,
                    TIME_SLOT_REF2=end,
                )
                SubElement(annotation, "ANNOTATION_VALUE").text = str(mark.value)
    time_order.extend(sorted(slots, key=lambda slot: int(slot.attrib["TIME_VALUE"])))
    _add_tier_types(document, review.tiers)
    return document


def _media_attributes(video: str, elan_file: str) -> dict[str, str]:
    mime_type = mimetypes.guess_type(video)[0] or "video/*"
    if not is_local(video):
        return {"MEDIA_URL": public_name(video), "MIME_TYPE": mime_type}
    attributes = {"MEDIA_URL": f"file://{os.path.abspath(video)}", "MIME_TYPE": mime_type}
    if is_local(elan_file):
        relative = os.path.relpath(video, os.path.dirname(os.path.abspath(elan_file)))
        attributes["RELATIVE_MEDIA_URL"] = relative if relative[:3] == "../" else f"./{relative}"
    return attributes


def _milliseconds(mark: Mark) -> tuple[int, int]:
    start = round(mark.start * 1000)
    return start, max(round(mark.end * 1000), start + 1)


def _without_overlaps(marks: Sequence[Mark]) -> list[list[Mark]]:
    """Share marks among as few tiers as possible. Annotations in one tier may not overlap."""
    lanes: list[list[Mark]] = [[]]
    for mark in sorted(marks, key=_milliseconds):
        start, _ = _milliseconds(mark)
        free = (lane for lane in lanes if not lane or _milliseconds(lane[-1])[1] <= start)
        lane = next(free, None)
        if lane is None:
            lanes.append([mark])
        else:
            lane.append(mark)
    return lanes


def _add_tier_types(document: Element, classes_of_type: Mapping[str, Sequence[str]]) -> None:
    """Declare each type of tier, with its classes as the vocabulary that ELAN offers."""
    for name, classes in classes_of_type.items():
        vocabulary = {"CONTROLLED_VOCABULARY_REF": name} if classes else {}
        flags = {"GRAPHIC_REFERENCES": "false", "TIME_ALIGNABLE": "true"}
        SubElement(document, "LINGUISTIC_TYPE", vocabulary | flags, LINGUISTIC_TYPE_ID=name)
    SubElement(document, "LANGUAGE", LANG_ID=_LANGUAGE)
    for name, classes in classes_of_type.items():
        if classes:
            entries = SubElement(document, "CONTROLLED_VOCABULARY", CV_ID=name)
            for number, class_name in enumerate(classes):
                entry = SubElement(entries, "CV_ENTRY_ML", CVE_ID=f"cveid{number}")
                SubElement(entry, "CVE_VALUE", LANG_REF=_LANGUAGE).text = class_name

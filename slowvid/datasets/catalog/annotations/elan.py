"""Reads ELAN's .eaf files. Each annotation is an event, and its value is its label."""

import os
from collections.abc import Iterator
from urllib.parse import unquote
from xml.etree.ElementTree import Element

from slowvid.datasets.catalog.annotations.source import Annotation, AnnotationSource
from slowvid.utils.errors import UserError


def read_elan(path: str, root: Element, source: AnnotationSource) -> Iterator[Annotation]:
    """Yield the annotations of all tiers. One without a value has its tier's name as its label."""
    video, origin = _master_video(path, root, source)
    yield Annotation(path, video)
    times = {slot.get("TIME_SLOT_ID"): slot.get("TIME_VALUE") for slot in root.iter("TIME_SLOT")}
    by_id = {item.attrib["ANNOTATION_ID"]: item for item in root.findall("TIER/ANNOTATION/*")}
    parent_ids = {item.get("ANNOTATION_REF") for item in by_id.values()}
    for tier in root.findall("TIER"):
        name, tier_type = tier.attrib["TIER_ID"], tier.get("LINGUISTIC_TYPE_REF", "")
        columns = {"tier": name, "participant": tier.get("PARTICIPANT", "")}
        for item in tier.findall("ANNOTATION/*"):
            value = (item.findtext("ANNOTATION_VALUE") or "").strip()
            if not value and (
                "ANNOTATION_REF" in item.attrib or item.get("ANNOTATION_ID") in parent_ids
            ):
                continue  # It only gives its times to another tier, or has not been filled in.
            place = f"{path}, tier {name}, annotation {item.get('ANNOTATION_ID')}"
            aligned = item
            for _ in by_id:  # A chain of references cannot be longer, unless it is a cycle.
                if "ANNOTATION_REF" not in aligned.attrib:
                    break
                aligned = by_id[aligned.attrib["ANNOTATION_REF"]]
            start, end = (times[aligned.attrib[f"TIME_SLOT_REF{edge}"]] for edge in (1, 2))
            if start is None or end is None:
                raise UserError(f"{place} is not aligned with the video. Give it times in ELAN.")
            span = (int(start) + origin) / 1000, (int(end) + origin) / 1000
            yield Annotation(place, video, value or name, span, name, tier_type, columns)


def _master_video(path: str, root: Element, source: AnnotationSource) -> tuple[str, int]:
    """Return the first linked video, and its time in milliseconds at the timeline's start."""
    for media in root.findall("HEADER/MEDIA_DESCRIPTOR"):
        if media.get("MIME_TYPE", "").startswith("audio"):
            continue
        origin = int(media.get("TIME_ORIGIN", 0))
        relative = media.get("RELATIVE_MEDIA_URL", "").removeprefix("file:/").lstrip("/")
        full = media.attrib["MEDIA_URL"].removeprefix("file://").removeprefix("file:")
        names = [os.path.join(os.path.dirname(path), relative)] if relative else []
        # ELAN leaves spaces in these URLs as they are, and other programs escape them.
        names = [spelling for name in [*names, full] for spelling in (name, unquote(name))]
        found = next(filter(os.path.exists, names), None) or next(filter(source.find, names), full)
        return found, origin
    raise UserError(f"{path} links no video. Add one in ELAN, under Edit > Linked Files.")

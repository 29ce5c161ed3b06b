"""Writes a user's videos and lists, and remembers what is true of each file."""

import csv
import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from slowvid.datasets.builtin.demo.files import write_h264

COLOURS = {"blue": (50, 50, 200), "green": (50, 200, 50), "red": (200, 50, 50)}
PEOPLE = ["anna", "ben", "carla", "dev", "emil", "fay", "gus", "hana"]
SPLIT_OF_PERSON = ["train"] * 4 + ["val"] * 2 + ["test"] * 2
SECONDS = 2
#: By kind of group. Every name has the file's serial number, which its prepared copy keeps.
FILE_NAMES = {
    "none": "{label}/file{serial:03d}.mp4",
    "column": "{label}/file{serial:03d}.mp4",
    "pattern": "{label}/file{serial:03d}-by-{person}.mp4",
    "folder": "{label}/{person}/file{serial:03d}.mp4",
    "recording": "{label}/v_{label}_g{person_number:02d}_c{serial:03d}.mp4",  # As in UCF101.
}


@dataclass(frozen=True)
class RawVideo:
    path: Path
    label: str
    person: str
    split: str
    #: None if nothing groups the videos.
    group: str | None

    @property
    def camera(self):
        return f"camera {len(self.person)}"

    @property
    def content_hash(self):
        return hashlib.sha256(self.path.read_bytes()).hexdigest()


def _double_shown_width(path):
    """The header of an MP4 file's first track ends in the size at which it is shown."""
    content = bytearray(path.read_bytes())
    width_at = content.index(b"tkhd", content.rindex(b"moov")) + 80
    width = int.from_bytes(content[width_at : width_at + 4])
    content[width_at : width_at + 4] = (2 * width).to_bytes(4)
    path.write_bytes(content)


class RawData:
    """All files of one draw, in any number of data folders."""

    def __init__(self, drawn):
        self.drawn = drawn
        self.rng = np.random.default_rng(drawn.seed)
        self.videos = []

    def find(self, name):
        """Return the raw video behind a name in one of slowvid's lists or tables."""
        return self.videos[int(re.search(r"(?:file|_c)(\d{3})", name)[1])]

    def write(self, folder, takes, leak=""):
        """Write `takes` videos of every person for every class, and the lists if there are any."""
        first = len(self.videos)
        labels = list(COLOURS)[: self.drawn.num_classes]
        for label in labels:
            for person, split in zip(PEOPLE, SPLIT_OF_PERSON, strict=True):
                for _ in range(takes):
                    self._write_video(folder, label, person, split)
        if leak == "group":
            self._write_video(folder, labels[0], PEOPLE[0], "test")
        if leak == "copy":
            copy = self._write_video(folder, labels[0], PEOPLE[-1], "test")
            copy.path.write_bytes(self.videos[first].path.read_bytes())
        if self.drawn.uses_lists:
            self._write_lists(Path(folder), self.videos[first:])

    def write_corrections(self, folder):
        """Write a table with one long span of a new video of each class, and return its path."""
        labels = list(COLOURS)[: self.drawn.num_classes]
        videos = [self._write_video(folder, label, PEOPLE[0], "train") for label in labels]
        whole = {"start": 0, "end": SECONDS}
        rows = [self._rows_of(video, Path(folder).absolute())[0] | whole for video in videos]
        with open(Path(folder, "corrected.csv"), "w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
        return file.name

    def _write_video(self, folder, label, person, split):
        kind = self.drawn.groups
        name = FILE_NAMES[kind].format(
            label=label,
            serial=len(self.videos),
            person=person,
            person_number=PEOPLE.index(person) + 1,
        )
        has_split_folders = self.drawn.given_splits and not self.drawn.uses_lists
        path = Path(folder, split if has_split_folders else "", name).absolute()
        path.parent.mkdir(parents=True, exist_ok=True)
        fps = self.drawn.fps
        # The picture differs along time and width, so that a wrong clip or crop changes a score.
        blocks = self.rng.normal(COLOURS[label], 40, (fps * SECONDS, 2, 3, 3)).clip(0, 255)
        if len(self.videos) % 5 == 0:  # Dark enough to be brightened.
            blocks /= 4
        audio = None
        if self.drawn.extra_inputs:
            np.save(path.with_suffix(".pose.npy"), self.rng.random((len(blocks), 17, 3)))
            if len(self.videos) % 7:  # Its loudness varies, so that a wrong time changes a score.
                audio = self.rng.normal(0, self.rng.uniform(0, 0.2, 8 * SECONDS).repeat(1000))
        write_h264(str(path), blocks.astype(np.uint8).repeat(16, 1).repeat(16, 2), fps, audio, 8000)
        if self.drawn.wide_pixels:
            _double_shown_width(path)
        group = {"none": None, "recording": f"{label} {person}"}.get(kind, person)
        self.videos.append(RawVideo(path, label, person, split, group))
        return self.videos[-1]

    def _write_lists(self, folder, videos):
        lists = {}
        for video in videos:
            name = video.split if self.drawn.given_splits else "train"
            lists.setdefault(name, []).extend(self._rows_of(video, folder.absolute()))
        for name, rows in lists.items():
            for row in rows if self.drawn.maps_columns else ():
                row["Recording"] = row.pop("path")
                if "start" in row:
                    row["In"], row["Out"] = (
                        row.pop(key) * self.drawn.fps for key in ("start", "end")
                    )
            with open(folder / f"{name}.csv", "w", newline="") as file:
                writer = csv.DictWriter(file, list(rows[0]))
                writer.writeheader()
                writer.writerows(rows)

    def _rows_of(self, video, folder):
        row = {"path": video.path.relative_to(folder), "label": video.label}
        row["camera"] = video.camera
        is_left = self.videos.index(video) % 2
        if self.drawn.labels == "heads":
            row["side"] = "left" if is_left else "right"
        if self.drawn.labels == "several" and is_left:
            row["label"] += "|left"
        if self.drawn.task == "regression":
            row["label"] = round(COLOURS[video.label][2] + self.rng.normal(0, 10), 2)
        if self.drawn.groups == "column":
            row["group"] = self.rng.choice([video.person, video.person.title()])
        if self.drawn.task == "localisation":
            return [row | {"start": 0.5, "end": 1.5}]
        if self.drawn.spans:
            return [row | {"start": second, "end": second + 1} for second in range(SECONDS)]
        return [row]

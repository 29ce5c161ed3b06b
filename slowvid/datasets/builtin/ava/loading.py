"""From a config to a split's frames and key frames, checked against each other."""

import dataclasses
import logging
import os
from collections.abc import Sequence

import numpy as np

from slowvid.config import CfgNode, with_keys
from slowvid.datasets.builtin.ava.annotations import (
    BoxFile,
    read_boxes,
    read_exclusions,
    read_label_map,
)
from slowvid.datasets.builtin.ava.key_frames import KeyFrames
from slowvid.datasets.builtin.frame_list import FrameList
from slowvid.datasets.builtin.listed_videos import SKIP_MISSING
from slowvid.datasets.catalog.classes import MAX_CLASSES_FROM_DATA
from slowvid.datasets.tables.table import Problems, raise_problems, whole_number
from slowvid.utils.errors import UserError, did_you_mean, some_of
from slowvid.utils.files import absolute, is_missing

logger = logging.getLogger(__name__)

_OPTIONAL_FILES = ("GROUNDTRUTH_FILE", "LABEL_MAP_FILE", "EXCLUSION_FILE")


class AvaSplit:
    """Training has its own files. Validation and the test share theirs."""

    def __init__(self, cfg: CfgNode, split: str, problems: Problems) -> None:
        self._cfg, self._split, self._problems = cfg, split, problems
        keys, training = cfg.AVA, split == "train"
        label_maps = self._paths("LABEL_MAP_FILE")
        self._named = read_label_map(label_maps[0], problems) if label_maps else {}
        lists = self._paths("TRAIN_LISTS" if training else "TEST_LISTS", "FRAME_LIST_DIR")
        root = os.path.expanduser(keys.FRAME_DIR) or os.path.dirname(lists[0] if lists else "")
        self.frames = FrameList(lists, root, problems)
        self._excluded: set[tuple[str, float]] = set()
        for path in [] if training else self._paths("EXCLUSION_FILE"):
            self._excluded = read_exclusions(path, problems)

        true_paths = self._paths("TRAIN_GT_BOX_LISTS" if training else "GROUNDTRUTH_FILE")
        true = {path: read_boxes(path, problems) for path in true_paths}
        # In a file of true boxes the last column is a person's id, which is no score.
        predicted = {
            path: true.get(path) or read_boxes(path, problems, keys.DETECTION_SCORE_THRESH)
            for path in self._paths(f"{'TRAIN' if training else 'TEST'}_PREDICT_BOX_LISTS")
        }
        files = list((true | predicted).values())
        self._inputs = files if training else list(predicted.values())
        self._truths = [] if training else list(true.values())

        self.class_names = self._find_classes(files)
        #: Whether each class counts in the mAP.
        self.scored = [
            not self._named or c + 1 in self._named for c in range(len(self.class_names))
        ]
        #: The place in `frames` of each annotated video whose images are there.
        self.videos = self._find_videos(files) if lists else {}
        for file in files:
            self._check_times(file)
        if self._truths and not problems:
            self._compare_videos(self._truths[0])

    def key_frames(self) -> KeyFrames:
        inputs, truths = (
            [_only(file, np.isin(file.names, list(self.videos))) for file in files]
            for files in (self._inputs, self._truths)
        )
        # True boxes that come with the key frames without people name all that were annotated.
        annotated = {key for file in self._truths if file.empty for key in file.key_frames()}
        if not any(len(file.lines) for file in inputs):
            threshold = self._cfg.AVA.DETECTION_SCORE_THRESH
            key = "TRAIN_GT_BOX_LISTS" if self._split == "train" else "TEST_PREDICT_BOX_LISTS"
            raise UserError(
                f"AVA.{key} gives no box in a video that is there. A predicted box needs a score "
                f"of {threshold} (AVA.DETECTION_SCORE_THRESH). Files of true boxes serve too."
            )
        for every in (
            (4, 0) if self._split == "val" and not self._cfg.AVA.FULL_TEST_ON_VAL else (0,)
        ):

            def keep(video: str, second: float, every: int = every) -> bool:
                if annotated and (video, second) not in annotated:
                    return False
                return (video, second) not in self._excluded and not (every and second % every)

            if len(found := KeyFrames(inputs, truths, keep)):
                return found
            if every:
                logger.warning("No key frame's second divides by 4, so validation takes them all.")
        raise UserError("AVA.EXCLUSION_FILE excludes every key frame.")

    def _paths(self, key: str, folder_key: str = "ANNOTATION_DIR") -> list[str]:
        """Return those of a key's files that exist."""
        keys, paths = self._cfg.AVA, []
        names = [keys[key]] if key in _OPTIONAL_FILES else keys[key]
        if not names and folder_key == "FRAME_LIST_DIR":
            self._problems.add(f"AVA.{key}", "it is empty", "Name at least one frame list.")
        for name in filter(None, names):
            path = os.path.join(os.path.expanduser(keys[folder_key]), os.path.expanduser(name))
            if not is_missing(path):
                paths.append(absolute(path))
                continue
            advice = f"Set AVA.{folder_key}, or name your own files."
            advice += ' If you have no such file, set its key to "".' * (key in _OPTIONAL_FILES)
            advice += " For true boxes alone, set it to []." * (key == "TRAIN_PREDICT_BOX_LISTS")
            self._problems.add(f"AVA.{key}", f"there is no {absolute(path)}", advice)
        return paths

    def _find_classes(self, files: Sequence[BoxFile]) -> list[str]:
        model = self._cfg.MODEL
        seen = [int(file.actions.max(initial=0)) for file in files]
        count = model.NUM_CLASSES or len(model.CLASS_NAMES)
        count = count or min(max([0, *self._named, *seen]), MAX_CLASSES_FROM_DATA)
        more = "add to MODEL.CLASS_NAMES" if model.CLASS_NAMES else "raise MODEL.NUM_CLASSES"
        advice = f"Action ids run from 1 to {count}. For more, {more}."
        for action in self._named:
            if action > count:
                self._problems.add("AVA.LABEL_MAP_FILE", f"it has action {action}", advice)
        for file in files:
            for row in np.flatnonzero(file.actions > count):
                self._problems.add(file.at(row), f"the action is {file.actions[row]}", advice)
        if self._split == "train" and files and not any(seen):
            advice = "Write each box's action, from 1, in the seventh column."
            self._problems.add(files[0].path, "no training box has an action", advice)
        names = [self._named.get(action, str(action)) for action in range(1, count + 1)]
        given = [str(name) for name in model.CLASS_NAMES]
        # Detections are written by id, so classes in another order cannot simply be matched.
        advice = "Number the actions as the model does, in the label map and the boxes."
        for action, name in enumerate(given, start=1):
            ours = self._named.get(action, name)
            if name != ours and (whole_number(name) is None or ours in given):
                what = f"action {action} is {ours!r}, but the model's is {name!r}"
                self._problems.add("AVA.LABEL_MAP_FILE", f"{what} (MODEL.CLASS_NAMES)", advice)
        return given or names

    def _find_videos(self, files: Sequence[BoxFile]) -> dict[str, int]:
        listed = {name: video for video, name in enumerate(self.frames.names)}
        found: dict[str, int] = {}
        absent: dict[str, tuple[str, str, str]] = {}
        for file in files:
            first_rows = np.unique(file.videos, return_index=True)[1]
            for name, row in zip(file.names, first_rows, strict=True):
                if name in found or name in absent:
                    continue
                if name not in listed:
                    hint = did_you_mean(name, listed).strip() if len(absent) < 5 else ""
                    what = f"video {name} is in no frame list" + f" ({hint})" * bool(hint)
                    absent[name] = file.at(row), what, f"List its frames. {SKIP_MISSING}"
                elif image := self.frames.missing_image(listed[name], self._cfg.DATA.SKIP_MISSING):
                    advice = f"Set AVA.FRAME_DIR to where the lists' paths start. {SKIP_MISSING}"
                    absent[name] = f"Video {name}", f"there is no {absolute(image)}", advice
                else:
                    found[name] = listed[name]
        if not (self._cfg.DATA.SKIP_MISSING and found):
            for problem in absent.values():
                self._problems.add(*problem)
        elif absent:
            logger.warning(
                f"Left out {len(absent)} missing {self._split} videos: {some_of(absent)}."
            )
        return found

    def _compare_videos(self, truth: BoxFile) -> None:
        """A video on one side only would count as nothing but false, or missed, detections."""
        annotated, searched = (
            {name for file in files for name in (*file.names, *(v for v, _ in file.empty))}
            for files in (self._truths, self._inputs)
        )
        for name in [] if truth.empty else sorted(self.videos.keys() - annotated):
            advice = "Take out its predicted boxes. If nobody is in it, add `video,second` lines."
            self._problems.add(truth.path, f"video {name} is not in it", advice)
        if searched and (missed := sorted((self.videos.keys() & annotated) - searched)):
            logger.warning(f"No box is predicted in {some_of(missed)}: all true ones are missed.")

    def _check_times(self, file: BoxFile) -> None:
        start, fps = self._cfg.AVA.START_SECOND, self._cfg.AVA.FPS
        known = [self.frames.lengths[self.videos[n]] if n in self.videos else 0 for n in file.names]
        lengths = np.array(known, np.int64)[file.videos]
        frames = np.round((file.seconds - start) * fps)
        advice = (
            f"Frames are taken to be {fps:g} a second (AVA.FPS), from second {start:g} "
            "(AVA.START_SECOND). Set these to fit your data, or list the missing frames."
        )
        # The moment at which a video ends still belongs to it.
        for row in np.flatnonzero((lengths > 0) & ((frames < 0) | (frames > lengths))):
            what = (
                f"second {file.seconds[row]:g} is outside {file.names[file.videos[row]]}, whose "
                f"{lengths[row]} frames span seconds {start:g} to {start + lengths[row] / fps:g}"
            )
            self._problems.add(file.at(row), what, advice)


def load_split(cfg: CfgNode, split: str) -> AvaSplit:
    problems = Problems()
    loaded = AvaSplit(cfg, split, problems)
    if problems and split == "train" and (cfg.TRAIN.EVAL_PERIOD or cfg.TEST.ENABLE):
        # Report on the other files too, so that one round of corrections is enough.
        known = {"AVA.LABEL_MAP_FILE": "", "MODEL.NUM_CLASSES": len(loaded.class_names)}
        AvaSplit(with_keys(cfg, known), "test", problems)
    raise_problems(problems)
    return loaded


def _only(file: BoxFile, wanted_videos: np.ndarray) -> BoxFile:
    rows = wanted_videos[file.videos]
    columns = ("videos", "seconds", "boxes", "actions", "lines")
    return dataclasses.replace(file, **{name: getattr(file, name)[rows] for name in columns})

"""Reading the frame lists and annotations of an AVA split, and checking them against each other."""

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
from slowvid.datasets.builtin.frame_list_dataset import SKIP_ADVICE
from slowvid.datasets.catalog.classes import MAX_CLASSES_FROM_DATA
from slowvid.datasets.tables.table import Problems, raise_problems, whole_number
from slowvid.utils.errors import UserError, did_you_mean, some_of
from slowvid.utils.files import absolute, is_missing

logger = logging.getLogger(__name__)

_OPTIONAL_FILES = ("GROUNDTRUTH_FILE", "LABEL_MAP_FILE", "EXCLUSION_FILE")


class AvaSplit:
    """The files of one split. Validation and the test read the same files.

    Mistakes in the files are added to `problems`, so that all of them can be reported together.
    """

    def __init__(self, cfg: CfgNode, split: str, problems: Problems) -> None:
        self._cfg, self._split, self._problems = cfg, split, problems
        ava, training = cfg.AVA, split == "train"
        label_maps = self._paths("LABEL_MAP_FILE")
        self._action_names = read_label_map(label_maps[0], problems) if label_maps else {}
        frame_lists = self._paths("TRAIN_LISTS" if training else "TEST_LISTS", "FRAME_LIST_DIR")
        root = os.path.expanduser(ava.FRAME_DIR)
        if not root and frame_lists:
            root = os.path.dirname(frame_lists[0])
        self.frames = FrameList(frame_lists, root, problems)
        self._excluded: set[tuple[str, float]] = set()
        if not training:
            for path in self._paths("EXCLUSION_FILE"):
                self._excluded = read_exclusions(path, problems)

        truth_paths = self._paths("TRAIN_GT_BOX_LISTS" if training else "GROUNDTRUTH_FILE")
        ground_truth = {path: read_boxes(path, problems) for path in truth_paths}
        predicted = {}
        predicted_option = "TRAIN_PREDICT_BOX_LISTS" if training else "TEST_PREDICT_BOX_LISTS"
        for path in self._paths(predicted_option):
            if path in ground_truth:
                # The last column of ground truth is a person id, so no score threshold applies.
                predicted[path] = ground_truth[path]
            else:
                predicted[path] = read_boxes(path, problems, ava.DETECTION_SCORE_THRESH)
        files = list((ground_truth | predicted).values())
        # The boxes that the model classifies, and the boxes against which it is scored.
        self._inputs = files if training else list(predicted.values())
        self._truths = [] if training else list(ground_truth.values())

        self.class_names = self._find_classes(files)
        #: Whether each class counts in the mAP. With a label map, only the classes in it do.
        self.scored = [
            not self._action_names or action in self._action_names
            for action in range(1, len(self.class_names) + 1)
        ]
        #: The index in `frames` of each annotated video whose images exist.
        self.videos = self._find_videos(files) if frame_lists else {}
        for file in files:
            self._check_times(file)
        if self._truths and not problems:
            self._compare_videos(self._truths[0])

    def key_frames(self) -> KeyFrames:
        """Return the key frames to train on or to evaluate."""
        ava = self._cfg.AVA
        inputs = [_select_videos(file, list(self.videos)) for file in self._inputs]
        truths = [_select_videos(file, list(self.videos)) for file in self._truths]
        if not any(len(file.lines) for file in inputs):
            option = "TRAIN_GT_BOX_LISTS" if self._split == "train" else "TEST_PREDICT_BOX_LISTS"
            raise UserError(
                f"AVA.{option} gives no box in a video that is there. A predicted box needs a "
                f"score of {ava.DETECTION_SCORE_THRESH} (AVA.DETECTION_SCORE_THRESH). Files of "
                "ground-truth boxes can be used too."
            )
        # A ground-truth file that lists key frames without people lists every annotated key frame.
        annotated = {key for file in self._truths if file.empty for key in file.key_frames()}

        def is_included(video: str, second: float) -> bool:
            if annotated and (video, second) not in annotated:
                return False
            return (video, second) not in self._excluded

        def is_in_validation_subset(video: str, second: float) -> bool:
            return is_included(video, second) and second % 4 == 0

        if self._split == "val" and not ava.FULL_TEST_ON_VAL:
            key_frames = KeyFrames(inputs, truths, is_in_validation_subset)
            if len(key_frames):
                return key_frames
            logger.warning("No key frame's second divides by 4, so validation takes them all.")
        key_frames = KeyFrames(inputs, truths, is_included)
        if not len(key_frames):
            raise UserError("AVA.EXCLUSION_FILE excludes every key frame.")
        return key_frames

    def _paths(self, option: str, folder_option: str = "ANNOTATION_DIR") -> list[str]:
        """Return the existing files that an `AVA` option names. A missing file is a problem."""
        ava, paths = self._cfg.AVA, []
        names = [ava[option]] if option in _OPTIONAL_FILES else ava[option]
        if not names and folder_option == "FRAME_LIST_DIR":
            self._problems.add(f"AVA.{option}", "it is empty", "Name at least one frame list.")
        for name in names:
            if not name:
                continue
            path = os.path.join(os.path.expanduser(ava[folder_option]), os.path.expanduser(name))
            if not is_missing(path):
                paths.append(absolute(path))
                continue
            advice = f"Set AVA.{folder_option}, or name your own files."
            if option in _OPTIONAL_FILES:
                advice += ' If you have no such file, set the option to "".'
            elif option == "TRAIN_PREDICT_BOX_LISTS":
                advice += " To train on ground-truth boxes alone, set it to []."
            self._problems.add(f"AVA.{option}", f"there is no {absolute(path)}", advice)
        return paths

    def _find_classes(self, files: Sequence[BoxFile]) -> list[str]:
        """Return the class names, and check that every action id has a class."""
        model = self._cfg.MODEL
        largest_ids = [int(file.actions.max(initial=0)) for file in files]
        num_classes = model.NUM_CLASSES or len(model.CLASS_NAMES)
        if not num_classes:
            num_classes = min(max([0, *self._action_names, *largest_ids]), MAX_CLASSES_FROM_DATA)
        remedy = "add to MODEL.CLASS_NAMES" if model.CLASS_NAMES else "raise MODEL.NUM_CLASSES"
        advice = f"Action ids run from 1 to {num_classes}. For more, {remedy}."
        for action in self._action_names:
            if action > num_classes:
                self._problems.add("AVA.LABEL_MAP_FILE", f"it has action {action}", advice)
        for file in files:
            for row in np.flatnonzero(file.actions > num_classes):
                self._problems.add(file.at(row), f"the action is {file.actions[row]}", advice)
        if self._split == "train" and files and not any(largest_ids):
            advice = "Write each box's action, from 1, in the seventh column."
            self._problems.add(files[0].path, "no training box has an action", advice)
        names = [
            self._action_names.get(action, str(action)) for action in range(1, num_classes + 1)
        ]
        model_names = [str(name) for name in model.CLASS_NAMES]
        # Detections are written by id, so classes in another order cannot simply be matched.
        advice = "Number the actions as the model does, in the label map and the boxes."
        for action, name in enumerate(model_names, start=1):
            label_map_name = self._action_names.get(action, name)
            # A model trained without names knows its classes by number, which fits any name.
            is_number = whole_number(name) is not None
            if name != label_map_name and (not is_number or label_map_name in model_names):
                problem = f"action {action} is {label_map_name!r}, but the model's is {name!r}"
                self._problems.add("AVA.LABEL_MAP_FILE", f"{problem} (MODEL.CLASS_NAMES)", advice)
        return model_names or names

    def _find_videos(self, files: Sequence[BoxFile]) -> dict[str, int]:
        """Return the index in `frames` of each annotated video, and check that its images exist."""
        listed = {name: video for video, name in enumerate(self.frames.names)}
        found: dict[str, int] = {}
        absent: dict[str, tuple[str, str, str]] = {}
        for file in files:
            first_rows = np.unique(file.videos, return_index=True)[1]
            for name, row in zip(file.names, first_rows, strict=True):
                if name in found or name in absent:
                    continue
                if name not in listed:
                    problem = f"video {name} is in no frame list"
                    # Searching for similar names is slow, so only the first few get a hint.
                    hint = did_you_mean(name, listed).strip() if len(absent) < 5 else ""
                    if hint:
                        problem += f" ({hint})"
                    absent[name] = file.at(row), problem, f"List its frames. {SKIP_ADVICE}"
                elif image := self.frames.missing_image(listed[name], self._cfg.DATA.SKIP_MISSING):
                    advice = f"Set AVA.FRAME_DIR to where the lists' paths start. {SKIP_ADVICE}"
                    absent[name] = f"Video {name}", f"there is no {absolute(image)}", advice
                else:
                    found[name] = listed[name]
        if not (self._cfg.DATA.SKIP_MISSING and found):
            for where, problem, advice in absent.values():
                self._problems.add(where, problem, advice)
        elif absent:
            logger.warning(
                f"Left out {len(absent)} missing {self._split} videos: {some_of(absent)}."
            )
        return found

    def _compare_videos(self, truth: BoxFile) -> None:
        """Check that the ground truth and the predicted boxes cover the same videos.

        A video in only one of them would give nothing but false detections, or nothing but misses.
        """
        annotated, predicted = _video_names(self._truths), _video_names(self._inputs)
        if not truth.empty:
            advice = "Take out its predicted boxes. If nobody is in it, add `video,second` lines."
            for name in sorted(self.videos.keys() - annotated):
                self._problems.add(truth.path, f"video {name} is not in it", advice)
        missed = sorted((self.videos.keys() & annotated) - predicted)
        if predicted and missed:
            logger.warning(
                f"No box is predicted in {some_of(missed)}, so every box there counts as missed."
            )

    def _check_times(self, file: BoxFile) -> None:
        """Check that every key frame lies within its video's listed frames."""
        start, fps = self._cfg.AVA.START_SECOND, self._cfg.AVA.FPS
        video_lengths = [
            self.frames.lengths[self.videos[name]] if name in self.videos else 0
            for name in file.names
        ]
        lengths = np.array(video_lengths, np.int64)[file.videos]
        frames = np.round((file.seconds - start) * fps)
        advice = (
            f"Frames are taken to be {fps:g} a second (AVA.FPS), from second {start:g} "
            "(AVA.START_SECOND). Set these to fit your data, or list the missing frames."
        )
        # The moment at which a video ends still belongs to it.
        for row in np.flatnonzero((lengths > 0) & ((frames < 0) | (frames > lengths))):
            problem = (
                f"second {file.seconds[row]:g} is outside {file.names[file.videos[row]]}, whose "
                f"{lengths[row]} frames span seconds {start:g} to {start + lengths[row] / fps:g}"
            )
            self._problems.add(file.at(row), problem, advice)


def load_split(cfg: CfgNode, split: str) -> AvaSplit:
    """Read a split's files, and raise one `UserError` that lists all the mistakes in them."""
    problems = Problems()
    loaded = AvaSplit(cfg, split, problems)
    if problems and split == "train" and (cfg.TRAIN.EVAL_PERIOD or cfg.TEST.ENABLE):
        # Report on the other files too, so that one round of corrections is enough.
        known = {"AVA.LABEL_MAP_FILE": "", "MODEL.NUM_CLASSES": len(loaded.class_names)}
        AvaSplit(with_keys(cfg, known), "test", problems)
    raise_problems(problems)
    return loaded


def _video_names(files: Sequence[BoxFile]) -> set[str]:
    """Return every video that the files mention, with or without a box."""
    names: set[str] = set()
    for file in files:
        names.update(file.names)
        names.update(video for video, _ in file.empty)
    return names


def _select_videos(file: BoxFile, video_names: Sequence[str]) -> BoxFile:
    """Return a copy of a box file with only the rows of the given videos."""
    is_selected = np.isin(file.names, video_names)[file.videos]
    return dataclasses.replace(
        file,
        videos=file.videos[is_selected],
        seconds=file.seconds[is_selected],
        boxes=file.boxes[is_selected],
        actions=file.actions[is_selected],
        lines=file.lines[is_selected],
    )

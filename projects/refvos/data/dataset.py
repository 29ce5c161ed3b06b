"""The base classes of the data sets, in which a sample is one sentence in one frame."""

import bisect
import hashlib
import itertools
import math
import os
import random
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torchvision.transforms import v2

from slowvid.config import CfgNode
from slowvid.datasets import Dataset, DecodeError, SampleKey
from slowvid.datasets.tables import Problems, raise_problems
from slowvid.utils.errors import UserError
from slowvid.utils.files import pathmgr
from slowvid.utils.seeding import derive_seed

from ..canvas import fitted_size, pad_to_square, resize_and_stack
from ..config import HELD_OUT, MAX_GAP, gaps_in_training
from .clips import FlowClip, zero_flow
from .flow_folder import stored_method
from .masks import MASKS_ADVICE, Masks

FLOW_FOLDER = "allframes_flow"
# Masks may be stored at another scale than frames, but not in another shape.
_ASPECT_TOLERANCE = 0.03


class Referral(NamedTuple):
    """A sentence, and the frames in which the object that it describes has a mask."""

    clip: FlowClip
    sentence: str
    masks: Masks
    frames: Sequence[str]


class ReferringDataset(Dataset):
    """Base class of the data sets. A subclass lists its sentences in `find_referrals`.

    A sample is a clip of T frames, of which the last is to be segmented, on a square of side S:

    - `frames` and `flows`: uint8 RGB, T x S x S x 3;
    - `positions`: the T frames' positions in their video;
    - `mask`: bool, S x S;
    - `sentence`: a string;
    - in evaluation only, `truth`: the mask at its original size;
    - in evaluation only, `referral`: an integer that the samples of one sentence share.
    """

    sample_options = (MAX_GAP,)

    def __init__(self, cfg: CfgNode, split: str) -> None:
        self.split = split
        self.training = split == "train"
        self.options = cfg.REFVOS.DATA
        self.side, self.neighbours = cfg.REFVOS.MODEL.SIZE, cfg.REFVOS.MODEL.NEIGHBOURS
        self.referrals = self.find_referrals(cfg)
        # The index of each referral's first sample, and then the number of samples.
        frame_counts = [len(referral.frames) for referral in self.referrals]
        self._starts = [0, *itertools.accumulate(frame_counts)]
        largest_gap = max(gaps_in_training(cfg)) if self.training else 1
        self._check_files(flow_reach=self.neighbours * largest_gap)
        self._jitter = None
        if self.training and any(self.options.COLOR_JITTER):
            self._jitter = v2.ColorJitter(*self.options.COLOR_JITTER)

    def find_referrals(self, cfg: CfgNode) -> list[Referral]:
        """Return the sentences of `self.split`, in the same order on every rank."""
        raise NotImplementedError

    def __len__(self) -> int:
        return self._starts[-1]

    def name(self, index: int) -> str:
        referral, frame = self.item(index)
        return f"{referral.clip.name}/{frame}".rstrip("/") + f": {referral.sentence}"

    def media(self, index: int) -> Sequence[str]:
        referral, _ = self.item(index)
        return referral.clip.media

    def row(self, index: int) -> str:
        referral, _ = self.item(index)
        return f"{self.name(index)} {referral.masks.instance}"

    def item(self, index: int) -> tuple[Referral, str]:
        """Return a sample's referral, and the name of the frame to segment."""
        referral_index = self._referral_index(index)
        referral = self.referrals[referral_index]
        return referral, referral.frames[index - self._starts[referral_index]]

    def fingerprint(self) -> str:
        objects = [referral.masks.instance for referral in self.referrals]
        return hashlib.sha256(f"{super().fingerprint()} {objects}".encode()).hexdigest()

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        (clip, sentence, masks, _), frame = self.item(key.index)
        max_gap = key.options.get(MAX_GAP, self.options.MAX_GAP) if self.training else 1
        target, length = clip.frame_names.index(frame), len(clip.frame_names)
        positions = clip_positions(target, length, self.neighbours, max_gap)
        images, truth = clip.frames(positions), masks.read(frame)
        height, width = images[-1].shape[:2]
        mask_height, mask_width = truth.shape[:2]
        if not math.isclose(mask_width / mask_height, width / height, rel_tol=_ASPECT_TOLERANCE):
            raise DecodeError(
                f"{masks.file(frame)}: the mask is {mask_width}x{mask_height}, but the "
                f"frame of {clip.name} is {width}x{height}."
            )
        size = fitted_size((height, width), self.side)
        frames = resize_and_stack(images, size)
        if self._jitter:
            frames = self._jitter(frames.permute(0, 3, 1, 2).contiguous()).permute(0, 2, 3, 1)
        flows = [zero_flow()] * len(positions) if self.options.BLANK_FLOW else clip.flows(positions)
        sample = {
            "frames": pad_to_square(frames, self.side),
            "flows": pad_to_square(resize_and_stack(flows, size), self.side),
            "mask": pad_to_square(resize_and_stack([truth], size), self.side)[0],
            "positions": torch.tensor(positions),
            "sentence": sentence,
        }
        if self.training:
            return sample
        referral = torch.tensor(self._referral_index(key.index))
        return {**sample, "truth": torch.from_numpy(truth), "referral": referral}

    def collate(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        # The masks in `truth` differ in size, so they stay a list.
        stackable = [
            {key: value for key, value in sample.items() if key != "truth"} for sample in samples
        ]
        batch = super().collate(stackable)
        if self.training:
            return batch
        return {**batch, "truth": [sample["truth"] for sample in samples]}

    def _referral_index(self, index: int) -> int:
        return bisect.bisect_right(self._starts, index) - 1

    def _check_files(self, flow_reach: int) -> None:
        """Raise a `UserError` that lists every missing frame, flow image and mask."""
        problems = Problems()
        targets_by_clip: dict[FlowClip, set[str]] = defaultdict(set)
        mask_files: set[str] = set()
        for referral in self.referrals:
            targets_by_clip[referral.clip].update(referral.frames)
            mask_files.update(referral.masks.file(frame) for frame in referral.frames)
        mask_files.discard("")  # Generated masks have no file.
        for clip, targets in targets_by_clip.items():
            clip.check(targets, None if self.options.BLANK_FLOW else flow_reach, problems)
        for path in sorted(mask_files):
            if not pathmgr.isfile(path):
                problems.add(path, "no such mask", MASKS_ADVICE)
        raise_problems(problems)


class StoredDataset(ReferringDataset):
    """A data set under `DATA.PATH_TO_DATA_DIR`, with named splits."""

    def read_split(self, name: str) -> list[Referral]:
        """Return the sentences of the split that the data set calls `name`."""
        raise NotImplementedError

    @classmethod
    def video_sources(cls, root: str) -> list[str]:
        """Return every video file or frame folder that needs flow images."""
        raise NotImplementedError

    def find_referrals(self, cfg: CfgNode) -> list[Referral]:
        self.root = os.path.expanduser(cfg.DATA.PATH_TO_DATA_DIR)
        if not pathmgr.isdir(self.root):
            raise UserError(f"DATA.PATH_TO_DATA_DIR is {self.root!r}, which is not a folder.")
        self.skip_missing = cfg.DATA.SKIP_MISSING
        self.flow_root = flow_root(self.root, self.options.FLOW_DIR)
        if not self.options.BLANK_FLOW:
            self._check_flow_method(cfg.REFVOS.MODEL.FLOW_METHOD)

        option = f"{self.split.upper()}_SPLIT"
        split_name = self.options[option]
        if split_name == HELD_OUT and not self.options.HELD_OUT_SHARE:
            raise UserError(
                f"REFVOS.DATA.{option} is {HELD_OUT}, but REFVOS.DATA.HELD_OUT_SHARE is 0. Raise "
                "it, or name another split. TRAIN.EVAL_PERIOD 0 trains without validation."
            )
        if split_name == HELD_OUT:
            _, referrals = self._read_train_and_held_out()
        elif split_name == self.options.TRAIN_SPLIT:
            referrals, _ = self._read_train_and_held_out()
        else:
            referrals = self.read_split(split_name)
        if not any(referral.frames for referral in referrals):
            raise UserError(f"{self.root} has no samples in {split_name!r} (REFVOS.DATA.{option}).")
        return referrals

    def _check_flow_method(self, model_method: str) -> None:
        method = stored_method(self.flow_root)
        if method is not None and method != model_method:
            raise UserError(
                f"{self.flow_root} was computed with {method}, but REFVOS.MODEL.FLOW_METHOD is "
                f"{model_method}. Set that to {method} to train on it. A trained model needs flow "
                "from the method that it was trained with."
            )

    def _read_train_and_held_out(self) -> tuple[list[Referral], list[Referral]]:
        """Split the training sentences by video, into those to train on and those held out."""
        referrals = self.read_split(self.options.TRAIN_SPLIT)
        # Sorting by a hash of the name is a shuffle that is the same in every run.
        videos = sorted({referral.clip.name for referral in referrals}, key=derive_seed)
        held_out_videos = set(videos[: math.ceil(self.options.HELD_OUT_SHARE * len(videos))])
        train = [referral for referral in referrals if referral.clip.name not in held_out_videos]
        held_out = [referral for referral in referrals if referral.clip.name in held_out_videos]
        return train, held_out


def first_present(root: str, candidates: Sequence[str]) -> str:
    """Return the first of the relative paths `candidates` that exists under `root`, or raise."""
    for name in candidates:
        path = os.path.join(root, name)
        if pathmgr.exists(path):
            return path
    raise UserError(
        f"{root} has no {' or '.join(candidates)}. projects/refvos/README.md shows the layouts."
    )


def flow_root(root: str, chosen_folder: str) -> str:
    """Return the folder of flow images: `chosen_folder` if given, or else the default in `root`."""
    return os.path.expanduser(chosen_folder) or os.path.join(root, FLOW_FOLDER)


def clip_positions(target: int, length: int, neighbours: int, max_gap: int = 1) -> list[int]:
    """Return the positions of a clip's frames: earlier frames, later frames, and last the target.

    Args:
        target: The position of the frame to segment.
        length: The video's number of frames. Beyond its ends, the first or last frame repeats.
        neighbours: How many frames to take on each side of the target.
        max_gap: Each gap between two frames is drawn from 1 to this value.
    """

    def neighbours_towards(direction: int) -> list[int]:
        positions, position = [], target
        for _ in range(neighbours):
            position += direction * random.randint(1, max_gap)
            positions.append(min(max(position, 0), length - 1))
        return positions

    earlier = neighbours_towards(-1)
    later = neighbours_towards(1)
    return [*reversed(earlier), *later, target]

"""Samples of a sentence and a frame, whichever layout they come from."""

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

from ..canvas import centred, fitted_size, scaled
from ..config import HELD_OUT, MAX_GAP, gaps_in_training
from .clips import Clip, zero_flow
from .flow_folder import stored_method
from .masks import MASKS_ADVICE, Masks

FLOW_FOLDER = "allframes_flow"
# Masks may be stored at another scale than frames, but not in another shape.
_ASPECT_TOLERANCE = 0.03


class Referral(NamedTuple):
    """A sentence, and the frames in which the object that it describes has a mask."""

    clip: Clip
    sentence: str
    masks: Masks
    frames: Sequence[str]


class ReferringDataset(Dataset):
    """A sample has, for T frames of which the last is to be segmented, on a square of side S:

    `frames` and `flows`, uint8 T x S x S x 3; `positions`, the frames' places in their video;
    `mask`, boolean S x S; `sentence`; and in evaluation `truth`, the mask at its own size, and
    `referral`, a number that the frames of one sentence share.
    """

    sample_options = (MAX_GAP,)

    def __init__(self, cfg: CfgNode, split: str) -> None:
        self.split, self.training, self.keys = split, split == "train", cfg.REFVOS.DATA
        self.side, self.neighbours = cfg.REFVOS.MODEL.SIZE, cfg.REFVOS.MODEL.NEIGHBOURS
        self.referrals = self.find_referrals(cfg)
        self._starts = [0, *itertools.accumulate(len(it.frames) for it in self.referrals)]
        self._check_files(self.neighbours * (max(gaps_in_training(cfg)) if self.training else 1))
        jitters = self.training and any(self.keys.COLOR_JITTER)
        self._jitter = v2.ColorJitter(*self.keys.COLOR_JITTER) if jitters else None

    def find_referrals(self, cfg: CfgNode) -> list[Referral]:
        raise NotImplementedError

    def __len__(self) -> int:
        return self._starts[-1]

    def name(self, index: int) -> str:
        referral, frame = self.item(index)
        return f"{referral.clip.name}/{frame}".rstrip("/") + f": {referral.sentence}"

    def media(self, index: int) -> Sequence[str]:
        return self.item(index)[0].clip.media

    def row(self, index: int) -> str:
        return f"{self.name(index)} {self.item(index)[0].masks.instance}"

    def item(self, index: int) -> tuple[Referral, str]:
        number = self._referral_of(index)
        return self.referrals[number], self.referrals[number].frames[index - self._starts[number]]

    def fingerprint(self) -> str:
        objects = [referral.masks.instance for referral in self.referrals]
        return hashlib.sha256(f"{super().fingerprint()} {objects}".encode()).hexdigest()

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        (clip, sentence, masks, _), frame = self.item(key.index)
        max_gap = key.options.get(MAX_GAP, self.keys.MAX_GAP) if self.training else 1
        target, length = clip.frame_names.index(frame), len(clip.frame_names)
        positions = clip_positions(target, length, self.neighbours, max_gap)
        pictures, truth = clip.frames(positions), masks.read(frame)
        height, width = pictures[-1].shape[:2]
        if not math.isclose(
            truth.shape[1] / truth.shape[0], width / height, rel_tol=_ASPECT_TOLERANCE
        ):
            raise DecodeError(
                f"{masks.file(frame)}: the mask is {truth.shape[1]}x{truth.shape[0]}, but the "
                f"frame of {clip.name} is {width}x{height}."
            )
        size = fitted_size((height, width), self.side)
        frames = scaled(pictures, size)
        if self._jitter:
            frames = self._jitter(frames.permute(0, 3, 1, 2).contiguous()).permute(0, 2, 3, 1)
        flows = [zero_flow()] * len(positions) if self.keys.BLANK_FLOW else clip.flows(positions)
        sample = {
            "frames": centred(frames, self.side),
            "flows": centred(scaled(flows, size), self.side),
            "mask": centred(scaled([truth], size), self.side)[0],
            "positions": torch.tensor(positions),
            "sentence": sentence,
        }
        if self.training:
            return sample
        referral = torch.tensor(self._referral_of(key.index))
        return {**sample, "truth": torch.from_numpy(truth), "referral": referral}

    def collate(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        stackable = [{k: v for k, v in sample.items() if k != "truth"} for sample in samples]
        batch = super().collate(stackable)
        return batch if self.training else {**batch, "truth": [it["truth"] for it in samples]}

    def _referral_of(self, index: int) -> int:
        return bisect.bisect_right(self._starts, index) - 1

    def _check_files(self, reach: int) -> None:
        problems = Problems()
        targets: dict[Clip, set[str]] = defaultdict(set)
        mask_files: set[str] = set()
        for clip, _, masks, frames in self.referrals:
            targets[clip].update(frames)
            mask_files.update(map(masks.file, frames))
        for clip, names in targets.items():
            clip.check(names, None if self.keys.BLANK_FLOW else reach, problems)
        for path in sorted(filter(None, mask_files)):
            if not pathmgr.isfile(path):
                problems.add(path, "no such mask", MASKS_ADVICE)
        raise_problems(problems)


class StoredDataset(ReferringDataset):
    """A data set under `DATA.PATH_TO_DATA_DIR`, with named splits."""

    def read_split(self, name: str) -> list[Referral]:
        raise NotImplementedError

    @classmethod
    def video_sources(cls, root: str) -> list[str]:
        """Return every video file or frame folder that needs flow pictures."""
        raise NotImplementedError

    def find_referrals(self, cfg: CfgNode) -> list[Referral]:
        self.root = os.path.expanduser(cfg.DATA.PATH_TO_DATA_DIR)
        if not pathmgr.isdir(self.root):
            raise UserError(f"DATA.PATH_TO_DATA_DIR is {self.root!r}, which is not a folder.")
        self.skip_missing = cfg.DATA.SKIP_MISSING
        self.flow_root = flow_root(self.root, self.keys.FLOW_DIR)
        method = None if self.keys.BLANK_FLOW else stored_method(self.flow_root)
        if method not in (None, cfg.REFVOS.MODEL.FLOW_METHOD):
            raise UserError(
                f"{self.flow_root} was computed with {method}, but REFVOS.MODEL.FLOW_METHOD is "
                f"{cfg.REFVOS.MODEL.FLOW_METHOD}. Set that to {method} to train on it. A trained "
                "model needs the flow of its own method."
            )
        key, share = f"{self.split.upper()}_SPLIT", self.keys.HELD_OUT_SHARE
        wants_held_out = self.keys[key] == HELD_OUT
        if wants_held_out and not share:
            raise UserError(
                f"REFVOS.DATA.{key} is {HELD_OUT}, but REFVOS.DATA.HELD_OUT_SHARE is 0. Raise it, "
                "or name another split. TRAIN.EVAL_PERIOD 0 trains without validation."
            )
        name = self.keys.TRAIN_SPLIT if wants_held_out else self.keys[key]
        referrals = self.read_split(name)
        if name == self.keys.TRAIN_SPLIT:
            videos = sorted({it.clip.name for it in referrals}, key=derive_seed)
            held_out = set(videos[: math.ceil(share * len(videos))])
            referrals = [it for it in referrals if (it.clip.name in held_out) == wants_held_out]
        if not any(referral.frames for referral in referrals):
            raise UserError(
                f"{self.root} has no samples in {self.keys[key]!r} (REFVOS.DATA.{key})."
            )
        return referrals


def first_present(root: str, candidates: Sequence[str]) -> str:
    for name in candidates:
        if pathmgr.exists(path := os.path.join(root, name)):
            return path
    raise UserError(
        f"{root} has no {' or '.join(candidates)}. projects/refvos/README.md shows the layouts."
    )


def flow_root(root: str, elsewhere: str) -> str:
    return os.path.expanduser(elsewhere) or os.path.join(root, FLOW_FOLDER)


def clip_positions(target: int, length: int, neighbours: int, max_gap: int = 1) -> list[int]:
    """Return earlier frames, later frames and then the target. The video's ends are repeated."""

    def away(direction: int) -> list[int]:
        gaps = (random.randint(1, max_gap) for _ in range(neighbours))
        places = (target + direction * distance for distance in itertools.accumulate(gaps))
        return [min(max(place, 0), length - 1) for place in places]

    return [*reversed(away(-1)), *away(1), target]

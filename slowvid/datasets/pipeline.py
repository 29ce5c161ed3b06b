"""All that happens between a video and a network, in training, the test and `predict` alike.

To add an augmentation, write it in `transforms/`, give it keys in `config/defaults/recipes.py`, and
list it in `build_augmentation` below. One that works on a whole batch goes into `on_device`.
A key that switches it on belongs in `WORKER_KEYS` or `DEVICE_KEYS`, and in `RECIPE_SWITCHES` of
`config/no_effect/table.py`.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from slowvid.config import CfgNode
from slowvid.config.defaults.recipes import rand_augment_options
from slowvid.datasets.decoder import Video
from slowvid.datasets.sampling.clips import ClipSampler
from slowvid.datasets.sampling.view_rule import ViewRule
from slowvid.datasets.transforms.augmentation import Augmentation, RandomErasing, Transform
from slowvid.datasets.transforms.colours import ColourAugmentation
from slowvid.datasets.transforms.mixing import Mixing
from slowvid.datasets.transforms.normalization import Normalization
from slowvid.datasets.transforms.spatial import Resizing, TrainingCrop
from slowvid.utils.errors import UserError

#: The `recipe_keys` that `augmentation` acts on, and those that `on_device` does.
WORKER_KEYS = ("AUG.ENABLE",)
DEVICE_KEYS = ("DATA.SSL_COLOR_JITTER", "DATA.COLOR_RND_GRAYSCALE")


@dataclass(frozen=True)
class ClipPipeline:
    """Its parts are in the order in which a clip meets them."""

    # In a loader worker, on one video, in uint8.
    #: `open_video`'s `short_side`.
    decoding_short_side: int
    #: Which clips and crops are evaluated. Its sampler draws the training clips too.
    views: ViewRule
    training_crop: TrainingCrop
    # Still in the worker, or else on the device: see `DATA_LOADER.AUGMENT_ON_DEVICE`.
    augmentation: Augmentation
    # On the device, on a batch.
    colours: ColourAugmentation
    mixing: Mixing
    normalize: Normalization

    @classmethod
    def from_config(cls, cfg: CfgNode, split: str = "test") -> "ClipPipeline":
        """What happens on the device is the same for every split."""
        data, mixup = cfg.DATA, cfg.MIXUP
        # Code of the user's may make other channels out of the three.
        if set(data.INPUT_CHANNEL_NUM) != {3} and not (cfg.PROJECTS or cfg.TASK_NAME):
            raise UserError(
                f"DATA.INPUT_CHANNEL_NUM is {data.INPUT_CHANNEL_NUM}, but videos have 3 channels."
            )
        return cls(
            decoding_short_side(cfg),
            _build_view_rule(cfg, split),
            _build_training_crop(cfg),
            build_augmentation(cfg) if split == "train" else Augmentation(),
            build_colour_augmentation(cfg),
            Mixing(mixup.ALPHA, mixup.CUTMIX_ALPHA, mixup.PROB, mixup.SWITCH_PROB)
            if mixup.ENABLE
            else Mixing(0, 0),
            Normalization(tuple(data.MEAN), tuple(data.STD), data.REVERSE_INPUT_CHANNEL),
        )

    @property
    def sampler(self) -> ClipSampler:
        return self.views.sampler

    def with_views(self, **changes: Any) -> "ClipPipeline":
        """Return a copy with other fields of `ViewRule`, such as its `sampler`."""
        return dataclasses.replace(self, views=dataclasses.replace(self.views, **changes))

    def training_crops(self, video: Video, options: Mapping[str, int]) -> list[Tensor]:
        """Return T x H x W x 3 for each view of one random clip, ready for `augmentation`."""
        crop = self.training_crop
        if (size := options.get("crop_size", crop.size)) != crop.size:
            # Multigrid lowers only the least scale, so a small crop can still span the picture.
            least = round(crop.scales[0] * size / crop.size)
            crop = dataclasses.replace(crop, size=size, scales=(least, max(least, crop.scales[1])))
        sampler = dataclasses.replace(
            self.sampler,
            num_frames=options.get("num_frames", self.sampler.num_frames),
            sampling_rate=options.get("sampling_rate", self.sampler.sampling_rate),
        )
        if (widest := options.get("max_sampling_rate", 0)) > sampler.sampling_rate:
            rate = int(torch.randint(sampler.sampling_rate, widest + 1, ()))
            sampler = dataclasses.replace(sampler, sampling_rate=rate)
        indices = sampler.random(video.timing())
        if self.augmentation.views == 1 and not crop.glides:
            # Nothing needs the pixels outside the box, so they are never copied.
            return [crop.finish(video.read(indices, crop.box))]
        clip = video.read(indices)
        return [crop(clip) for _ in range(self.augmentation.views)]

    def on_device(self, clips: Tensor) -> Tensor:
        """Augment a training batch of N x T x H x W x 3, from 0 to 255."""
        return self.colours(clips)


def build_augmentation(cfg: CfgNode) -> Augmentation:
    keys = cfg.AUG
    if not keys.ENABLE:
        return Augmentation()
    transforms: list[Transform] = []
    if keys.AA_TYPE:
        # Here, as torchvision is slow to import.
        from slowvid.datasets.transforms.rand_augment import RandAugment

        options = rand_augment_options(keys.AA_TYPE)
        transforms.append(RandAugment(**options, interpolation=keys.INTERPOLATION))
    # These belong to the channels of the decoded frames, since any swap comes after normalising.
    mean, std = tuple(cfg.DATA.MEAN), tuple(cfg.DATA.STD)
    erasing = RandomErasing(keys.RE_PROB, keys.RE_MODE, keys.RE_COUNT, mean, std)
    return Augmentation(keys.NUM_SAMPLE, [*transforms, erasing])


def build_colour_augmentation(cfg: CfgNode) -> ColourAugmentation:
    data = cfg.DATA
    in_frames, in_pixels = zip(data.SSL_BLUR_SIGMA_MIN, data.SSL_BLUR_SIGMA_MAX, strict=True)
    return ColourAugmentation(
        jitter_chance=0.8 if data.SSL_MOCOV2_AUG else float(data.SSL_COLOR_JITTER),
        jitter=(*data.SSL_COLOR_BRI_CON_SAT, data.SSL_COLOR_HUE),
        grey_chance=data.COLOR_RND_GRAYSCALE,
        blur_chance=0.5 if data.SSL_MOCOV2_AUG else 0.0,
        blur_frames=in_frames,
        blur_pixels=in_pixels,
        blur_taps=data.SSL_BLUR_TAPS,
    )


def decoding_short_side(cfg: CfgNode) -> int:
    """It is the same in all splits, so that they look alike, and no less than any of them needs."""
    data = cfg.DATA
    needed = (*data.TRAIN_JITTER_SCALES, data.TRAIN_CROP_SIZE, data.TEST_CROP_SIZE)
    return max(data.DECODING_SHORT_SIZE, *needed) if data.DECODING_SHORT_SIZE else 0


def _build_view_rule(cfg: CfgNode, split: str) -> ViewRule:
    data, short_side = cfg.DATA, cfg.DATA.TRAIN_JITTER_SCALES[0]
    sampler = ClipSampler(
        data.NUM_FRAMES,
        data.SAMPLING_RATE,
        target_fps=data.TARGET_FPS,
        jitter_fps=data.TRAIN_JITTER_FPS,
        cover_both_ends=data.USE_OFFSET_SAMPLING,
        single_clip_at_start=cfg.TEST.SINGLE_CLIP == "start",
    )
    resizing = _build_resizing(cfg)
    if split != "test":
        count = cfg.VAL.NUM_ENSEMBLE_VIEWS if split == "val" else 1
        spread = count if count > 1 else None
        return ViewRule(sampler, short_side, data.TRAIN_CROP_SIZE, spread, resizing=resizing)
    size, clips, crops = (
        data.TEST_CROP_SIZE,
        cfg.TEST.NUM_ENSEMBLE_VIEWS,
        cfg.TEST.NUM_SPATIAL_CROPS,
    )
    short_side = size if crops > 1 else short_side
    return ViewRule(sampler, short_side, size, clips, crops, resizing=resizing)


def _build_resizing(cfg: CfgNode) -> Resizing:
    return Resizing(cfg.DATA.INTERPOLATION, cfg.DATA.KEEP_ASPECT, cfg.DATA.CROP_ROUNDING)


def _build_training_crop(cfg: CfgNode) -> TrainingCrop:
    data = cfg.DATA
    return TrainingCrop(
        data.TRAIN_CROP_SIZE,
        tuple(data.TRAIN_JITTER_SCALES),
        inverse_uniform=data.INV_UNIFORM_SAMPLE,
        area=tuple(data.TRAIN_JITTER_SCALES_RELATIVE),
        aspect=tuple(data.TRAIN_JITTER_ASPECT_RELATIVE),
        motion_shift=data.TRAIN_JITTER_MOTION_SHIFT,
        random_flip=data.RANDOM_FLIP,
        resizing=_build_resizing(cfg),
    )

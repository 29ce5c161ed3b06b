"""The preprocessing between a video and a network, shared by training, testing and `predict`.

To add a built-in augmentation, write it in `transforms/`, give it config options in
`config/defaults/recipes.py`, and list it in `build_augmentation` below. An augmentation that works
on a whole batch goes into `ClipPipeline.on_device` instead. The option that switches it on belongs
in `WORKER_KEYS` or `DEVICE_KEYS`, and in `RECIPE_SWITCHES` of `config/no_effect/table.py`.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slowvid.config import CfgNode
from slowvid.config.defaults.recipes import rand_augment_options
from slowvid.datasets.decoder import Video
from slowvid.datasets.inputs.building import build_inputs
from slowvid.datasets.inputs.clip import sample_positions
from slowvid.datasets.inputs.reader import InputArrays, InputReader
from slowvid.datasets.sampling.clips import ClipSampler
from slowvid.datasets.sampling.view_rule import ViewRule
from slowvid.datasets.transforms.adaptive_crop import AdaptiveCrop
from slowvid.datasets.transforms.augmentation import Augmentation, RandomErasing, Transform
from slowvid.datasets.transforms.colours import ColourAugmentation
from slowvid.datasets.transforms.mixing import Mixing
from slowvid.datasets.transforms.normalization import Normalization
from slowvid.datasets.transforms.registry import RegisteredAugmentation
from slowvid.datasets.transforms.spatial import RandomCrop, Resizing, TrainingCrop
from slowvid.utils.errors import UserError

#: The config options that switch on `ClipPipeline.augmentation`. See `Dataset.recipe_keys`.
WORKER_KEYS = ("AUG.ENABLE", "AUG.TRANSFORMS")
#: The config options that switch on `ClipPipeline.on_device`.
DEVICE_KEYS = ("DATA.SSL_COLOR_JITTER", "DATA.COLOR_RND_GRAYSCALE")


@dataclass(frozen=True)
class ClipPipeline:
    """The steps that turn a video into a network's input. Build one with `from_config`.

    The attributes are in the order in which they are applied. The first three work on one video,
    in uint8, in a loader worker. The next three work on a batch, on the device.

    Attributes:
        decoding_short_side: The `short_side` for `open_video`.
        views: Which clips and crops are evaluated. Its sampler also draws the training clips.
        training_crop: The random crop and flip of a training clip.
        augmentation: RandAugment and random erasing. They run in the worker or on the device, as
            `DATA_LOADER.AUGMENT_ON_DEVICE` says.
        colours: Colour jitter, greyscale and blur.
        mixing: Mixup and cutmix.
        normalize: Turns N x T x H x W x 3 from 0 to 255 into normalised N x 3 x T x H x W.
        inputs: Reads the extra inputs of each view, such as its audio, in the loader worker.
        as_stored: The `as_stored` for `open_video`.
    """

    decoding_short_side: int
    views: ViewRule
    training_crop: TrainingCrop
    augmentation: Augmentation
    colours: ColourAugmentation
    mixing: Mixing
    normalize: Normalization
    inputs: InputReader = dataclasses.field(default_factory=InputReader)
    as_stored: bool = False

    @classmethod
    def from_config(cls, cfg: CfgNode, split: str = "test") -> "ClipPipeline":
        """Build the pipeline of a split.

        Args:
            cfg: The config.
            split: "train", "val" or "test". It decides `views` and `augmentation` only.

        Returns:
            The pipeline.
        """
        data, mixup = cfg.DATA, cfg.MIXUP
        # A user's project or task may compute other channels from the three RGB channels.
        if set(data.INPUT_CHANNEL_NUM) != {3} and not (cfg.PROJECTS or cfg.TASK_NAME):
            raise UserError(
                f"DATA.INPUT_CHANNEL_NUM is {data.INPUT_CHANNEL_NUM}, but videos have 3 channels."
            )
        if mixup.ENABLE:
            mixing = Mixing(mixup.ALPHA, mixup.CUTMIX_ALPHA, mixup.PROB, mixup.SWITCH_PROB)
        else:
            mixing = Mixing(mixup_alpha=0, cutmix_alpha=0)
        return cls(
            decoding_short_side=decoding_short_side(cfg),
            views=_build_view_rule(cfg, split),
            training_crop=_build_training_crop(cfg),
            augmentation=build_augmentation(cfg) if split == "train" else Augmentation(),
            colours=build_colour_augmentation(cfg),
            mixing=mixing,
            normalize=Normalization(tuple(data.MEAN), tuple(data.STD), data.REVERSE_INPUT_CHANNEL),
            inputs=build_inputs(cfg, is_training=split == "train"),
            as_stored=not data.AS_DISPLAYED,
        )

    @property
    def sampler(self) -> ClipSampler:
        """The sampler that chooses the frames of a clip."""
        return self.views.sampler

    def with_views(self, **changes: Any) -> "ClipPipeline":
        """Return a copy of this pipeline with other `views`.

        Args:
            **changes: New values for fields of `ViewRule`, such as `sampler`.
        """
        return dataclasses.replace(self, views=dataclasses.replace(self.views, **changes))

    def without_inputs(self) -> "ClipPipeline":
        """Return a copy of this pipeline that reads only frames."""
        return dataclasses.replace(self, inputs=InputReader())

    def training_crops(self, video: Video, options: Mapping[str, int]) -> list[Tensor]:
        """Decode one random clip of a video, and cut random crops from it.

        Args:
            video: The opened video.
            options: `SampleKey.options`, which may override "crop_size", "num_frames" and
                "sampling_rate". With "max_sampling_rate", the rate is drawn at random up to it.

        Returns:
            `augmentation.views` uint8 crops of T x H x W x 3, ready for `augmentation`.
        """
        return self.without_inputs().training_crops_and_inputs(video, options)[0]

    def training_crops_and_inputs(
        self, video: Video, options: Mapping[str, int], path: str = ""
    ) -> tuple[list[Tensor], InputArrays]:
        """Do the work of `training_crops`, and read the extra inputs of each crop.

        Args:
            video: The opened video.
            options: As for `training_crops`.
            path: The path beside which the video's files are, if that is not `video.path`.

        Returns:
            The crops, and by field name an array with a row for each crop.
        """
        crop = self.training_crop
        size = options.get("crop_size", crop.size)
        if size != crop.size:
            # Multigrid lowers only the minimum scale, so a small crop can still span the frame.
            min_scale = round(crop.scales[0] * size / crop.size)
            scales = (min_scale, max(min_scale, crop.scales[1]))
            crop = dataclasses.replace(crop, size=size, scales=scales)
        sampler = dataclasses.replace(
            self.sampler,
            num_frames=options.get("num_frames", self.sampler.num_frames),
            sampling_rate=options.get("sampling_rate", self.sampler.sampling_rate),
        )
        max_sampling_rate = options.get("max_sampling_rate", 0)
        if max_sampling_rate > sampler.sampling_rate:
            sampling_rate = int(torch.randint(sampler.sampling_rate, max_sampling_rate + 1, ()))
            sampler = dataclasses.replace(sampler, sampling_rate=sampling_rate)
        timing = video.timing()
        if not self.inputs:
            crops = self._random_crops(video, sampler.random(timing), crop)
            return [drawn.frames for drawn in crops], {}
        positions = sample_positions(sampler.random, timing)
        crops = self._random_crops(video, timing.frames_at(positions), crop)
        inputs = self.inputs.of_training_crops(video, sampler, positions, crops, path)
        return [drawn.frames for drawn in crops], inputs

    def _random_crops(
        self, video: Video, indices: np.ndarray, crop: TrainingCrop
    ) -> list[RandomCrop]:
        if self.augmentation.views > 1 or crop.needs_whole_frames:
            clip = video.read(indices)
            return [crop.draw(clip) for _ in range(self.augmentation.views)]
        # Nothing needs the pixels outside the box, so they are never copied.
        draw_box = functools.cache(crop.box)
        return [crop.finish(video.read(indices, draw_box), draw_box(*video.frame_size))]

    def on_device(self, clips: Tensor) -> Tensor:
        """Apply the augmentations that work on a whole training batch.

        Args:
            clips: N x T x H x W x 3, from 0 to 255.

        Returns:
            Clips of the same shape and range. They are floats if any augmentation is on.
        """
        return self.colours(clips)


def build_augmentation(cfg: CfgNode) -> Augmentation:
    """Build the per-clip augmentation that the `AUG` options describe."""
    aug = cfg.AUG
    # A job that does not train need not import the modules that register these.
    names = aug.TRANSFORMS if cfg.TRAIN.ENABLE else []
    transforms: list[Transform] = [RegisteredAugmentation(str(name), cfg) for name in names]
    if not aug.ENABLE:
        return Augmentation(transforms=tuple(transforms))
    if aug.AA_TYPE:
        # Imported only when needed, because torchvision is slow to import.
        from slowvid.datasets.transforms.rand_augment import RandAugment

        options = rand_augment_options(aug.AA_TYPE)
        transforms.append(RandAugment(**options, interpolation=aug.INTERPOLATION))
    # The mean and std are in the decoded frames' channel order: any swap comes after normalising.
    mean, std = tuple(cfg.DATA.MEAN), tuple(cfg.DATA.STD)
    erasing = RandomErasing(aug.RE_PROB, aug.RE_MODE, aug.RE_COUNT, mean, std)
    return Augmentation(aug.NUM_SAMPLE, [*transforms, erasing])


def build_colour_augmentation(cfg: CfgNode) -> ColourAugmentation:
    """Build the colour jitter, greyscale and blur that the `DATA` options describe."""
    data = cfg.DATA
    # Each of the two options holds a temporal and a spatial value.
    temporal_sigmas, spatial_sigmas = zip(
        data.SSL_BLUR_SIGMA_MIN, data.SSL_BLUR_SIGMA_MAX, strict=True
    )
    return ColourAugmentation(
        jitter_chance=0.8 if data.SSL_MOCOV2_AUG else float(data.SSL_COLOR_JITTER),
        jitter=(*data.SSL_COLOR_BRI_CON_SAT, data.SSL_COLOR_HUE),
        grey_chance=data.COLOR_RND_GRAYSCALE,
        blur_chance=0.5 if data.SSL_MOCOV2_AUG else 0.0,
        blur_frames=temporal_sigmas,
        blur_pixels=spatial_sigmas,
        blur_taps=data.SSL_BLUR_TAPS,
    )


def decoding_short_side(cfg: CfgNode) -> int:
    """Return the short side to which large frames are shrunk as they are decoded, or 0 for none.

    It is the same in all splits, so that they look alike, and no less than any split needs.
    """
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
    if split == "test":
        size, num_clips = data.TEST_CROP_SIZE, cfg.TEST.NUM_ENSEMBLE_VIEWS
        num_crops = cfg.TEST.NUM_SPATIAL_CROPS
    else:
        num_clips = cfg.VAL.NUM_ENSEMBLE_VIEWS if split == "val" else 1
        num_clips = num_clips if num_clips > 1 else None  # None takes the centre clip.
        size, num_crops = data.TRAIN_CROP_SIZE, 1
    whole_picture = data.WHOLE_PICTURE and num_crops == 1
    if whole_picture or num_crops > 1:
        short_side = size
    if whole_picture and data.KEEP_ASPECT:
        num_crops = 2
    return ViewRule(
        sampler,
        short_side,
        size,
        num_clips,
        num_crops,
        resizing=_build_resizing(cfg),
        whole_picture=whole_picture,
        pads_last_window=data.PAD_LAST_WINDOW,
        brighten=data.BRIGHTEN,
    )


def _build_resizing(cfg: CfgNode) -> Resizing:
    return Resizing(cfg.DATA.INTERPOLATION, cfg.DATA.KEEP_ASPECT, cfg.DATA.CROP_ROUNDING)


def _build_training_crop(cfg: CfgNode) -> TrainingCrop:
    data, resizing = cfg.DATA, _build_resizing(cfg)
    follows_motion = data.WHOLE_PICTURE and data.KEEP_ASPECT
    crop_class: Callable[..., TrainingCrop] = TrainingCrop
    if follows_motion or data.BRIGHTEN:
        crop_class = functools.partial(
            AdaptiveCrop, follows_motion=follows_motion, brighten=data.BRIGHTEN
        )
    if data.WHOLE_PICTURE:
        resizing = resizing._replace(keep_aspect=False)
    return crop_class(
        data.TRAIN_CROP_SIZE,
        tuple(data.TRAIN_JITTER_SCALES),
        inverse_uniform=data.INV_UNIFORM_SAMPLE,
        area=tuple(data.TRAIN_JITTER_SCALES_RELATIVE),
        aspect=tuple(data.TRAIN_JITTER_ASPECT_RELATIVE),
        motion_shift=data.TRAIN_JITTER_MOTION_SHIFT,
        random_flip=data.RANDOM_FLIP,
        resizing=resizing,
    )

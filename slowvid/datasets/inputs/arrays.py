"""The extra inputs `sensors`, `pose` and `flow`: per-frame arrays beside a video."""

import numpy as np
import torch
from torch import Tensor, nn

from slowvid.config import CfgNode
from slowvid.datasets.inputs.base import INPUT_REGISTRY, ExtraInput
from slowvid.datasets.inputs.clip import Clip
from slowvid.utils.errors import DecodeError

# A keypoint may lie outside the frame, but a coordinate beyond this must be in pixels.
_LARGEST_FRACTION = 4


@INPUT_REGISTRY.register()
class Sensors(ExtraInput):
    """Any numbers for each frame, as T x `INPUTS.SENSORS.SHAPE`. Crops and flips leave them alone.

    Args:
        cfg: The run's config.
    """

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        self.suffixes = [cfg.INPUTS.SENSORS.SUFFIX]
        self.shape = (cfg.DATA.NUM_FRAMES, *cfg.INPUTS.SENSORS.SHAPE)

    def read(self, clip: Clip) -> np.ndarray:
        """Return the rows of the clip's frames."""
        return _rows_of_shape(clip, self, "INPUTS.SENSORS.SHAPE")


@INPUT_REGISTRY.register()
class Pose(ExtraInput):
    """Keypoints, as T x `INPUTS.POSE.SHAPE`, whose x and y run from -1 to 1 across the crop.

    In the file, x and y are fractions of the frame's width and height. A keypoint that is NaN or
    has a confidence of 0 there becomes all zeros.

    Args:
        cfg: The run's config.
    """

    is_spatial = True

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        options = cfg.INPUTS.POSE
        self.suffixes = [options.SUFFIX]
        self.shape = (cfg.DATA.NUM_FRAMES, *options.SHAPE)
        self.mirrored_order = list(range(options.SHAPE[-2]))
        for left, right in options.FLIP_PAIRS:
            self.mirrored_order[left], self.mirrored_order[right] = right, left

    def read(self, clip: Clip) -> np.ndarray:
        """Return the keypoints of the clip's frames, moved into its crop and flipped with it."""
        points = _rows_of_shape(clip, self, "INPUTS.POSE.SHAPE")
        is_unseen = np.isnan(points).any(-1) | (points[..., 2:] == 0).any(-1)
        if (np.abs(points[~is_unseen][:, :2]) > _LARGEST_FRACTION).any():
            raise DecodeError(
                f"{clip.video}: its keypoints seem to be in pixels. Divide x by the frame's "
                "width, and y by its height."
            )
        left, top, width, height = clip.crop
        points[..., :2] = 2 * (points[..., :2] - (left, top)) / (width, height) - 1
        points[is_unseen] = 0
        if clip.flipped:
            points[..., 0] *= -1
            return points[..., self.mirrored_order, :]
        return points


@INPUT_REGISTRY.register()
class Flow(ExtraInput):
    """Optical flow in the clip's crop, as T x `INPUTS.FLOW.SIZE` x `SIZE` x 2.

    The two channels are the motion to the right and downwards, in pixels of that size.

    Args:
        cfg: The run's config.
    """

    is_spatial = True

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        self.suffixes = [cfg.INPUTS.FLOW.SUFFIX]
        self.size = cfg.INPUTS.FLOW.SIZE
        self.shape = (cfg.DATA.NUM_FRAMES, self.size, self.size, 2)

    def read(self, clip: Clip) -> np.ndarray:
        """Return the flow of the clip's frames, cropped, resized and flipped as they are."""
        rows = _resampled_in_time(clip.rows(self.suffixes[0]), self.shape[0])
        if rows.ndim != 4 or rows.shape[3] != 2:
            raise DecodeError(
                f"{clip.video}: each frame's flow has the shape {list(rows.shape[1:])}. Save it "
                "as frames x H x W x 2."
            )
        height, width = rows.shape[1:3]
        crop, size = clip.crop, self.size
        row_weights = _overlaps(crop.top * height, crop.height * height, size, height)
        column_weights = _overlaps(crop.left * width, crop.width * width, size, width)
        planes = np.moveaxis(rows, 3, 1)  # T x 2 x H x W.
        flow = np.moveaxis(row_weights @ planes @ column_weights.T, 1, 3)
        flow *= (size / (crop.width * width), size / (crop.height * height))
        return flow[:, :, ::-1] * (-1, 1) if clip.flipped else flow

    def build_encoder(self, width: int) -> nn.Module:
        """Return a small network of convolutions over time and space."""
        return nn.Sequential(
            _ChannelsFirst(),
            nn.Conv3d(2, width, 3, stride=(1, 2, 2), padding=1),
            nn.ReLU(),
            nn.Conv3d(width, width, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.AdaptiveAvgPool3d(1),
            nn.Flatten(),
        )

    def summarise(self, values: Tensor) -> Tensor:
        """Return the mean and the peak of the motion in each of four directions, as N x 12."""
        per_frame = torch.cat([values, -values], dim=-1).relu().flatten(2, 3)  # N x T x pixels x 4.
        means = per_frame.mean(2)
        statistics = means.mean(1), means.amax(1), per_frame.amax(2).mean(1)
        return torch.cat(statistics, dim=1).log1p()


class _ChannelsFirst(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        return values.movedim(-1, 1)


def _overlaps(start: float, length: float, num_cells: int, num_pixels: int) -> np.ndarray:
    """Return cells x pixels weights, which average the pixels under equal parts of a range."""
    edges = np.linspace(start, start + length, num_cells + 1)[:, None]
    pixels = np.arange(num_pixels)
    overlaps = (np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)).clip(min=0)
    return (overlaps / overlaps.sum(1, keepdims=True)).astype(np.float32)


def _rows_of_shape(clip: Clip, extra: ExtraInput, option: str) -> np.ndarray:
    """Return the clip's rows, or raise an error if they do not have the configured shape."""
    rows = _resampled_in_time(clip.rows(extra.suffixes[0]), extra.shape[0])
    rows = rows[:, None] if rows.ndim == 1 else rows
    if rows.shape != tuple(extra.shape):
        raise DecodeError(
            f"{clip.video}: each row of its {extra.suffixes[0]} file has the shape "
            f"{list(rows.shape[1:])}, but {option} is {list(extra.shape[1:])}."
        )
    return rows


def _resampled_in_time(rows: np.ndarray, num_frames: int) -> np.ndarray:
    """Repeat or drop rows, because multigrid training varies the number of frames in a clip."""
    return rows[np.linspace(0, len(rows) - 1, num_frames).round().astype(int)]

"""The extra input `motion`: statistics of the optical flow, computed from the video itself."""

import math

import numpy as np

from slowvid.config import CfgNode
from slowvid.datasets.inputs.base import INPUT_REGISTRY, ExtraInput
from slowvid.datasets.inputs.clip import Clip
from slowvid.datasets.inputs.grey_frames import import_opencv

# The flow is measured between frames that are this far apart.
_FLOW_STEP_SECONDS = 0.1
# In a longer clip, this many pairs of frames are spread evenly, so that the cost stays bounded.
_MAX_FRAME_PAIRS = 48
# This percentile of a clip's grey values becomes white, so that a lamp does not set the contrast.
_WHITE_PERCENTILE = 99
_FAST_PERCENTILE = 97
# Speeds well below this, in pixels for each step, count as no motion.
_SPEED_FLOOR = 0.01
_CAMERA_SPEED_FLOOR = 0.1


@INPUT_REGISTRY.register()
class Motion(ExtraInput):
    """36 numbers that say how much the whole picture moves, in which direction, and when.

    `flow_statistics` describes them.

    Args:
        cfg: The run's config.
    """

    shape = (36,)
    needs_grey_frames = True
    ignores_crop = True
    is_summary = True

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        import_opencv()  # A missing package is reported before any video is read.

    def read(self, clip: Clip) -> np.ndarray:
        """Return the statistics of the flow from the clip's first frame to its last."""
        last_time = clip.times[-1] if len(clip.times) > 1 else clip.end
        num_steps = max(math.floor((last_time - clip.start) / _FLOW_STEP_SECONDS + 1e-3), 1)
        steps = np.linspace(0, num_steps - 1, min(num_steps, _MAX_FRAME_PAIRS)).round()
        distinct_steps, places = np.unique([steps, steps + 1], return_inverse=True)
        frames = clip.grey_frames(clip.start + distinct_steps * _FLOW_STEP_SECONDS)
        frames = _with_full_contrast(frames[:, :, ::-1] if clip.flipped else frames)
        pairs = zip(*places.reshape(2, -1), strict=True)
        return flow_statistics(np.stack([_flow(frames[one], frames[two]) for one, two in pairs]))


def flow_statistics(flows: np.ndarray) -> np.ndarray:
    """Summarise a clip's optical flow.

    Each flow's median is taken to be the camera's motion, and is subtracted. Motion is split into
    four speeds: to the right, downwards, to the left and upwards.

    Args:
        flows: N x H x W x 2, the motion to the right and downwards in pixels.

    Returns:
        36 logarithms. The first 32 are 4 x 2 x 4: for the whole clip and for each third, the mean
        and the 97th percentile over the picture of the four speeds, averaged over time. The last
        four are the speeds of the camera's mean motion.
    """
    velocities = np.ascontiguousarray(flows.reshape(len(flows), -1, 2).transpose(0, 2, 1))
    medians = np.median(velocities, axis=2, keepdims=True)
    speeds = _four_speeds(velocities - medians)
    by_step = np.stack([speeds.mean(2), np.percentile(speeds, _FAST_PERCENTILE, axis=2)], axis=1)
    count = len(by_step)
    thirds = [by_step[part * count // 3 : math.ceil((part + 1) * count / 3)] for part in range(3)]
    means = np.stack([steps.mean(0) for steps in [by_step, *thirds]])
    camera = _four_speeds(medians.mean(0, keepdims=True))
    return np.log(np.append(means + _SPEED_FLOOR, camera + _CAMERA_SPEED_FLOOR))


def _four_speeds(velocities: np.ndarray) -> np.ndarray:
    """Split N x 2 x pixels velocities into N x 4 x pixels speeds, which are not negative."""
    return np.concatenate([velocities, -velocities], axis=1).clip(min=0)


def _flow(frame: np.ndarray, next_frame: np.ndarray) -> np.ndarray:
    """Return the optical flow of Farneback (2003) between two H x W frames, as H x W x 2."""
    if np.array_equal(frame, next_frame):
        return np.zeros((*frame.shape, 2), np.float32)
    return import_opencv().calcOpticalFlowFarneback(
        frame,
        next_frame,
        None,
        pyr_scale=0.5,
        levels=2,
        winsize=9,
        iterations=2,
        poly_n=5,
        poly_sigma=1.1,
        flags=0,
    )


def _with_full_contrast(frames: np.ndarray) -> np.ndarray:
    """Stretch a clip's grey frames so that white is 255, and brighten them if they are dark.

    Farneback's method finds almost no motion where the contrast is low. Brighter values are not
    clipped, because a small bright object may be what moves.
    """
    black, white = np.percentile(frames, [0, _WHITE_PERCENTILE])
    stretched = (frames - black) / max(white - black, 1)
    mean = stretched.clip(max=1).mean()
    gamma = math.log(0.5) / math.log(np.clip(mean, 0.1, 0.5))
    return (255 * stretched**gamma).astype(np.float32)

"""Extra inputs: motion, audio, poses, optical flow and sensors beside the frames."""

from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.rules import at_least, one_of

CONFIG_DEFAULTS: dict[str, Any] = {
    "INPUTS": {
        # The inputs that the model gets beside the frames: any of motion, audio, pose, flow and
        # sensors, or an `ExtraInput` that a module in PROJECTS registers.
        "EXTRA": [],
        # The number of features into which a trained model encodes each extra input.
        "WIDTH": 64,
        # Set this to False to measure what the extra inputs achieve without the pictures.
        "USE_FRAMES": True,
        "AUDIO": {
            # "log_mel" for a log-mel spectrogram, or "waveform".
            "FORM": "log_mel",
            # The audio is mixed to one channel, and resampled to this many samples a second.
            "SAMPLE_RATE": 16000,
            # The number of frequency bands in the spectrogram.
            "MEL_BANDS": 64,
            # The number of time steps in a clip's spectrogram.
            "STEPS": 128,
        },
        "POSE": {
            # The file beside each video: with this suffix, walk.mp4 has its poses in walk.pose.npy.
            "SUFFIX": ".pose.npy",
            # The shape of one frame's row, such as [keypoints, 3] or [people, keypoints, 2]. The
            # last axis holds x and y as fractions of the frame's width and height, and optionally
            # a confidence.
            "SHAPE": [17, 3],
            # The keypoints that swap places when a clip is flipped. The default is COCO's order.
            "FLIP_PAIRS": [[1, 2], [3, 4], [5, 6], [7, 8], [9, 10], [11, 12], [13, 14], [15, 16]],
        },
        "FLOW": {
            # The file beside each video, of frames x H x W x 2 at any resolution. It holds the
            # motion to the right and downwards, in pixels of that resolution.
            "SUFFIX": ".flow.npy",
            # The side of the square to which the clip's crop of the flow is resized.
            "SIZE": 32,
        },
        "SENSORS": {
            # The file beside each video, with any numbers for each frame.
            "SUFFIX": ".sensors.npy",
            # The shape of one frame's row, such as [6] for a file of frames x 6.
            "SHAPE": [1],
        },
    }
}


def has_input(cfg: CfgNode, name: str) -> bool:
    """Tell whether `INPUTS.EXTRA` lists the input with this lower-case name."""
    return name in (str(listed).lower() for listed in cfg.INPUTS.EXTRA)


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Yield an error message for each invalid option of the extra inputs."""
    inputs = cfg.INPUTS
    if not all(isinstance(name, str) and name.isidentifier() for name in inputs.EXTRA):
        yield f"INPUTS.EXTRA is {inputs.EXTRA}; write a list of names, such as [audio, pose]."
    yield from at_least(cfg, 1, "INPUTS.WIDTH", "INPUTS.FLOW.SIZE")
    yield from at_least(cfg, 1, "INPUTS.AUDIO.MEL_BANDS", "INPUTS.AUDIO.STEPS")
    yield from at_least(cfg, 1000, "INPUTS.AUDIO.SAMPLE_RATE")
    yield from one_of(cfg, "INPUTS.AUDIO.FORM", ("log_mel", "waveform"))
    if has_input(cfg, "audio") and inputs.AUDIO.FORM == "waveform" and cfg.MODEL.TUNING == "frozen":
        yield (
            "A head on a frozen backbone reads statistics of each input, and those of a waveform "
            "tell only its loudness. Set INPUTS.AUDIO.FORM log_mel."
        )
    for section in ("POSE", "FLOW", "SENSORS"):
        suffix = inputs[section].SUFFIX
        if not suffix.endswith(".npy") or "/" in suffix:
            yield f"INPUTS.{section}.SUFFIX is {suffix!r}; give a file name's end, such as .x.npy."
    if not _is_shape(inputs.SENSORS.SHAPE):
        yield f"INPUTS.SENSORS.SHAPE is {inputs.SENSORS.SHAPE}; list sizes, such as [6]."
    yield from _check_pose(inputs.POSE)


def _check_pose(pose: CfgNode) -> Iterator[str]:
    if not (_is_shape(pose.SHAPE) and len(pose.SHAPE) > 1 and pose.SHAPE[-1] in (2, 3)):
        yield f"INPUTS.POSE.SHAPE is {pose.SHAPE}; write [keypoints, 2] or [keypoints, 3]."
        return
    keypoints = range(pose.SHAPE[-2])
    are_pairs = all(
        isinstance(pair, list) and len(pair) == 2 and all(index in keypoints for index in pair)
        for pair in pose.FLIP_PAIRS
    )
    is_coco_order = CONFIG_DEFAULTS["INPUTS"]["POSE"]["FLIP_PAIRS"] == pose.FLIP_PAIRS
    if not are_pairs or (is_coco_order and len(keypoints) != 17):
        yield (
            f"INPUTS.POSE.FLIP_PAIRS does not fit {len(keypoints)} keypoints. List the indices of "
            "each left and right pair, such as [[1, 2], [3, 4]], or set it to [] if there are none."
        )


def _is_shape(sizes: list[Any]) -> bool:
    return bool(sizes) and all(isinstance(size, int) and size > 0 for size in sizes)

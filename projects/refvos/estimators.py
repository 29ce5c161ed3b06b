"""Optical flow estimators, whose results the network sees as RGB flow images.

In a flow image, hue is the direction of motion, saturation is the speed, and white is no motion.
"""

import argparse
import hashlib
import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor
from torchvision.models import optical_flow
from torchvision.utils import flow_to_image

from slowvid.checkpoint import load_strict, read_weights
from slowvid.config import default_config
from slowvid.runtime.runner import Item, Runner
from slowvid.utils.errors import UserError
from slowvid.utils.machine import DEVICE_HELP, choose_device

from .canvas import fitted_size, resize_and_stack
from .data.flow_folder import METHODS
from .extras import require
from .modeling.layers import resize

# Larger frames are shrunk to this side first.
_MAX_SIDE = 640
# RAFT needs sides of at least 128 pixels that are multiples of 8.
_MIN_SIDE, _MULTIPLE = 128, 8


class FlowEstimator:
    """Base class of the estimators. A subclass implements `estimate`."""

    #: A hash of the estimator's weights, or "" if it has none.
    weights_hash = ""

    def estimate(self, pair: Tensor) -> Tensor:
        """Map two uint8 frames, 2 x H x W x 3, to their flow, 2 x H x W, in pixels, x first."""
        raise NotImplementedError

    def flow_image(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the flow between two frames as uint8 RGB. The fastest motion has full colour."""
        longer_side = min(max(first.shape[:2]), _MAX_SIDE)
        height, width = fitted_size(first.shape, longer_side)
        input_height, input_width = _valid_input_side(height), _valid_input_side(width)
        flow = self.estimate(resize_and_stack([first, second], (input_height, input_width)))
        flow = resize(flow[None], (height, width))[0]
        # Resizing the field also changes the lengths of its vectors.
        scale = torch.tensor([width / input_width, height / input_height])[:, None, None]
        return flow_to_image(flow * scale).permute(1, 2, 0).contiguous().numpy()

    def flow_images(self, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield the flow image from each frame to the next, so one fewer than there are frames."""
        for first, second in itertools.pairwise(frames):
            yield self.flow_image(first, second)


def _valid_input_side(side: int) -> int:
    return max(math.ceil(side / _MULTIPLE) * _MULTIPLE, _MIN_SIDE)


class DenseInverseSearch(FlowEstimator):
    """OpenCV's dense inverse search, which runs on the CPU and needs no weights."""

    def __init__(self) -> None:
        self._cv2 = require("cv2", "OpenCV's optical flow")
        self._cv2.setNumThreads(torch.get_num_threads())
        self._method = self._cv2.DISOpticalFlow.create(self._cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)

    def estimate(self, pair: Tensor) -> Tensor:
        grey = [self._cv2.cvtColor(frame, self._cv2.COLOR_RGB2GRAY) for frame in pair.numpy()]
        return torch.from_numpy(self._method.calc(*grey, None)).permute(2, 0, 1)


class Raft(FlowEstimator):
    """torchvision's RAFT, large or small, from the checkpoint `source`.

    If `source` is empty, the large model's default weights are downloaded.
    """

    def __init__(self, source: str, device: torch.device) -> None:
        source = source or optical_flow.Raft_Large_Weights.DEFAULT.url
        weights = read_weights(source)
        is_large = any(name.startswith("mask_predictor.") for name in weights)
        self.net = optical_flow.raft_large() if is_large else optical_flow.raft_small()
        load_strict(self.net, weights, source)
        values = (parameter.detach().numpy().tobytes() for parameter in self.net.parameters())
        self.weights_hash = hashlib.sha256(b"".join(values)).hexdigest()[:16]
        self._runner = Runner(self.net.eval(), default_config(), device, name="RAFT")

    def estimate(self, pair: Tensor) -> Tensor:
        return self._runner.run_unbatched(self._flow, Item("The video", {"pair": pair})).cpu()

    def _flow(self, pair: Tensor) -> Tensor:
        frames = pair.permute(0, 3, 1, 2).contiguous() / 127.5 - 1
        refinements = self.net(frames[:1], frames[1:])
        return refinements[-1][0]


def add_estimator_arguments(parser: argparse.ArgumentParser, default_method: str) -> None:
    """Add the options that `build_estimator` reads. `default_method` is text for the help."""
    add = parser.add_argument
    method_help = f"the optical flow method; raft downloads its weights ({default_method})"
    add("--method", choices=METHODS, help=method_help)
    add("--raft-weights", default="", metavar="FILE", help="a checkpoint of torchvision's RAFT")
    add("--device", help=DEVICE_HELP)


def build_estimator(args: argparse.Namespace, method: str) -> FlowEstimator:
    """Return the estimator for `method`, with the weights and device that `args` name."""
    if method == "opencv":
        if args.raft_weights:
            raise UserError("--raft-weights is for --method raft. Leave one of the two out.")
        return DenseInverseSearch()
    device = choose_device(args.device)
    try:
        return Raft(args.raft_weights, device)
    except UserError as error:
        raise UserError(
            f"{error}\nGive RAFT's file as --raft-weights, or use --method opencv."
        ) from None

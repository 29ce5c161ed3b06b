"""Optical flow, and its pictures: hue is direction, and white is standing still."""

import argparse
import hashlib
import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor
from torchvision.models import optical_flow
from torchvision.utils import flow_to_image

from slowvid.checkpoint import load_strict, read_weights
from slowvid.utils.errors import UserError
from slowvid.utils.machine import DEVICE_HELP, choose_device

from .canvas import fitted_size, scaled
from .data.flow_folder import METHODS
from .extras import require
from .modeling.layers import resize

_MAX_SIDE = 640
# RAFT takes nothing smaller, and only multiples of 8.
_MIN_SIDE, _MULTIPLE = 128, 8


class Estimator:
    #: Tells its weights from others, if it has any.
    digest = ""

    def estimate(self, pair: Tensor) -> Tensor:
        """Map two uint8 frames, 2 x H x W x 3, to 2 x H x W pixels moved right and down."""
        raise NotImplementedError

    def picture(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return uint8 RGB, with full colour at the fastest motion. Large frames are shrunk."""
        size = fitted_size(first.shape, min(max(first.shape[:2]), _MAX_SIDE))
        height, width = (max(-(-side // _MULTIPLE) * _MULTIPLE, _MIN_SIDE) for side in size)
        flow = resize(self.estimate(scaled([first, second], (height, width)))[None], size)[0]
        stretch = torch.tensor([size[1] / width, size[0] / height])[:, None, None]
        return flow_to_image(flow * stretch).permute(1, 2, 0).contiguous().numpy()

    def pictures(self, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield one picture fewer than there are frames."""
        return itertools.starmap(self.picture, itertools.pairwise(frames))


class DenseInverseSearch(Estimator):
    def __init__(self) -> None:
        self._cv2 = require("cv2", "OpenCV's optical flow")
        self._cv2.setNumThreads(torch.get_num_threads())
        self._method = self._cv2.DISOpticalFlow.create(self._cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)

    def estimate(self, pair: Tensor) -> Tensor:
        grey = [self._cv2.cvtColor(frame, self._cv2.COLOR_RGB2GRAY) for frame in pair.numpy()]
        return torch.from_numpy(self._method.calc(*grey, None)).permute(2, 0, 1)


class Raft(Estimator):
    """`source` holds the weights of torchvision's large or small RAFT. Empty, they are fetched."""

    def __init__(self, source: str, device: torch.device) -> None:
        source = source or optical_flow.Raft_Large_Weights.DEFAULT.url
        weights = read_weights(source)
        is_large = any(name.startswith("mask_predictor.") for name in weights)
        self.net = optical_flow.raft_large() if is_large else optical_flow.raft_small()
        load_strict(self.net, weights, source)
        values = (parameter.detach().numpy().tobytes() for parameter in self.net.parameters())
        self.digest = hashlib.sha256(b"".join(values)).hexdigest()[:16]
        self.net.to(device).eval()
        self.device = device

    @torch.inference_mode()
    def estimate(self, pair: Tensor) -> Tensor:
        frames = pair.to(self.device).permute(0, 3, 1, 2).contiguous() / 127.5 - 1
        return self.net(frames[:1], frames[1:])[-1][0].cpu()


def add_estimator_arguments(parser: argparse.ArgumentParser, usual: str) -> None:
    add = parser.add_argument
    add("--method", choices=METHODS, help=f"of optical flow; raft downloads its weights ({usual})")
    add("--raft-weights", default="", metavar="FILE", help="a file of torchvision's RAFT")
    add("--device", help=DEVICE_HELP)


def chosen_estimator(args: argparse.Namespace, method: str) -> Estimator:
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

"""Running BasicVSR over a video of any length in bounded memory."""

import itertools
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from .metrics import to_uint8
from .modeling.model import BasicVSR

WINDOW = 20
LOOKAHEAD = 10


@torch.no_grad()
def enlarge_frames(
    model: BasicVSR, frames: Iterable[Tensor], window: int = WINDOW, lookahead: int = LOOKAHEAD
) -> Iterator[Tensor]:
    """Upscale a stream of frames, with only `window + lookahead` of them in memory.

    The forward branch's features are carried through the whole video, exactly as for a whole
    clip. The backward branch starts afresh `lookahead` frames after the end of each window.

    Args:
        model: The network, on the device to run on.
        frames: uint8 RGB frames, each H x W x 3.
        window: How many frames are finished at a time.
        lookahead: How many frames after a window the backward branch sees.

    Yields:
        uint8 RGB frames on the CPU, each 4H x 4W x 3.
    """
    if window < 1 or lookahead < 0:
        raise ValueError("The window must be at least 1, and the lookahead at least 0.")
    device = next(model.parameters()).device
    inputs = (frame.to(device).permute(2, 0, 1)[None] / 255 for frame in frames)
    buffer_size = window + lookahead
    buffer = list(itertools.islice(inputs, buffer_size))  # Each frame is 1 x 3 x H x W.
    previous_frame = forward_features = None
    while buffer:
        clip = torch.stack(buffer)
        # A buffer that is not full holds the end of the video, so all its frames can be finished.
        num_ready = window if len(buffer) == buffer_size else len(buffer)
        backward_features = model.propagate_backward(clip, model.flow(clip[:-1], clip[1:]))
        for frame, features in zip(buffer[:num_ready], backward_features, strict=False):
            if previous_frame is None:
                forward_features = model.forward_resblocks([frame], [])[-1]
            else:
                flow = model.spynet(frame, previous_frame)
                pair = [previous_frame, frame]
                forward_features = model.forward_resblocks(pair, [flow], forward_features)[-1]
            previous_frame = frame
            output = to_uint8(model.reconstruct(frame, features, forward_features))
            yield output[0].permute(1, 2, 0).cpu()
        del backward_features  # Free the memory before the next window's features are computed.
        del buffer[:num_ready]
        buffer.extend(itertools.islice(inputs, buffer_size - len(buffer)))

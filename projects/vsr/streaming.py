"""Running BasicVSR over a video of any length in bounded memory."""

import itertools
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from slowvid.runtime.runner import Item, Runner

from .metrics import to_uint8
from .modeling.model import BasicVSR

WINDOW = 20
LOOKAHEAD = 10


def enlarge_frames(
    model: BasicVSR, runner: Runner, frames: Iterable[Tensor], window: int, lookahead: int
) -> Iterator[Tensor]:
    """Upscale a stream of frames, with only `window + lookahead` of them in memory.

    The forward branch's features are carried through the whole video, exactly as for a whole
    clip. The backward branch starts afresh `lookahead` frames after the end of each window.

    Args:
        model: The network.
        runner: Runs that network, on its device and in its dtype.
        frames: uint8 RGB frames, each H x W x 3.
        window: How many frames are finished at a time.
        lookahead: How many frames after a window the backward branch sees.

    Yields:
        uint8 RGB frames on the CPU, each 4H x 4W x 3.
    """
    if window < 1 or lookahead < 0:
        raise ValueError("The window must be at least 1, and the lookahead at least 0.")
    inputs = (frame.to(runner.device).permute(2, 0, 1)[None] / 255 for frame in frames)
    previous_frame: Tensor | None = None
    forward_features: Tensor | None = None

    def propagate_backward(clip: Tensor) -> list[Tensor]:
        return model.propagate_backward(clip, model.flow(clip[:-1], clip[1:]))

    def enlarge_next_frame(frame: Tensor, backward_features: Tensor) -> Tensor:
        nonlocal previous_frame, forward_features
        if previous_frame is None:
            forward_features = model.forward_resblocks([frame], [])[-1]
        else:
            flow = model.spynet(frame, previous_frame)
            pair = [previous_frame, frame]
            forward_features = model.forward_resblocks(pair, [flow], forward_features)[-1]
        previous_frame = frame
        return model.reconstruct(frame, backward_features, forward_features)

    buffer_size = window + lookahead
    buffer = list(itertools.islice(inputs, buffer_size))  # Each frame is 1 x 3 x H x W.
    while buffer:
        # A buffer that is not full holds the end of the video, so all its frames can be finished.
        num_ready = window if len(buffer) == buffer_size else len(buffer)
        clip = Item("The video", {"clip": torch.stack(buffer)})
        window_features = runner.run_unbatched(propagate_backward, clip)
        for frame, features in zip(buffer[:num_ready], window_features, strict=False):
            item = Item("The video", {"frame": frame, "backward_features": features})
            output = to_uint8(runner.run_unbatched(enlarge_next_frame, item))
            yield output[0].permute(1, 2, 0).cpu()
        del window_features  # Free the memory before the next window's features are computed.
        del buffer[:num_ready]
        buffer.extend(itertools.islice(inputs, buffer_size - len(buffer)))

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
    """Map uint8 RGB frames, H x W x 3, to 4H x 4W x 3, holding `window + lookahead` at a time.

    Features from earlier frames are carried through the whole video, exactly as for a whole clip.
    Those from later frames start `lookahead` frames after the end of each window.
    """
    if window < 1 or lookahead < 0:
        raise ValueError("The window must be at least 1, and the lookahead at least 0.")
    device = next(model.parameters()).device
    source = (frame.to(device).permute(2, 0, 1)[None] / 255 for frame in frames)
    waiting: list[Tensor] = []
    previous: list[Tensor] = []  # The last frame that is done, and `carried` its features.
    carried = None
    while waiting := waiting + list(itertools.islice(source, window + lookahead - len(waiting))):
        ahead = torch.stack(waiting)
        count = window if len(ahead) == window + lookahead else len(ahead)
        later = model.propagate_backward(ahead, model.flow(ahead[:-1], ahead[1:]))
        for frame, from_later in zip(waiting[:count], later, strict=False):
            flows = [model.spynet(frame, other) for other in previous]
            carried = model.forward_resblocks([*previous, frame], flows, carried)[-1]
            previous = [frame]
            yield to_uint8(model.reconstruct(frame, from_later, carried))[0].permute(1, 2, 0).cpu()
        del later, waiting[:count]

"""BasicVSR (Chan et al., CVPR 2021), under the weight names of MMEditing's checkpoints."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .flow import SPyNet, warp

SCALE = 4
_SLOPE = 0.1
_DETAIL_GAIN = 16
# Without gradients, frames go through SPyNet and the upsampler this many input pixels at a time.
_PIXELS_AT_ONCE = 2**15


class Flows(NamedTuple):
    """Each is (T - 1) x N x 2 x H x W. Entry t lies between frames t and t + 1."""

    from_next: Tensor  # Warps frame t + 1 onto frame t.
    from_previous: Tensor  # Warps frame t onto frame t + 1.


def _conv(inputs: int, outputs: int, gain: float | None = None) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, 3, padding=1)
    if gain is not None:
        with torch.no_grad():
            nn.init.kaiming_normal_(conv.weight).mul_(gain)
            nn.init.zeros_(conv.bias)  # type: ignore[arg-type]
    return conv


def _activate(x: Tensor) -> Tensor:
    return F.leaky_relu(x, _SLOPE, inplace=True)


def _join(*parts: Tensor) -> Tensor:
    """Concatenate channels, in the layout that convolutions run fastest on."""
    return torch.cat(parts, dim=1).contiguous(memory_format=torch.channels_last)


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = _conv(channels, channels, gain=0.1)
        self.conv2 = _conv(channels, channels, gain=0.1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv2(F.relu(self.conv1(x), inplace=True))


class _Branch(nn.Module):
    """Carries features along the clip in one direction."""

    def __init__(self, channels: int, blocks: int) -> None:
        super().__init__()
        self.channels = channels
        first = _conv(3 + channels, channels)
        with torch.no_grad():
            # Only detail is to be learnt, so start blind to brightness. Short runs gain much.
            on_frame = first.weight[:, :3]
            on_frame.sub_(on_frame.mean((2, 3), keepdim=True)).mul_(_DETAIL_GAIN)
        self.main = nn.Sequential(
            first,
            nn.LeakyReLU(_SLOPE, inplace=True),
            nn.Sequential(*(_ResidualBlock(channels) for _ in range(blocks))),
        )

    def forward(
        self, frames: Sequence[Tensor], flows: Sequence[Tensor], first: Tensor | None = None
    ) -> list[Tensor]:
        """Return the features of each frame. `flows[t]` warps `frames[t]` onto `frames[t + 1]`.

        `first` gives the first frame's features, to go on from an earlier call.
        """
        if first is None:
            count, _, height, width = frames[0].shape
            nothing = frames[0].new_zeros(count, self.channels, height, width)
            first = self.main(_join(frames[0], nothing))
        features = [first]
        for frame, flow in zip(frames[1:], flows, strict=True):
            features.append(self.main(_join(frame, warp(features[-1], flow))))
        return features


class _Upsampler(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.upsample_conv = _conv(inputs, 4 * outputs, gain=1.0)

    def forward(self, x: Tensor) -> Tensor:
        return F.pixel_shuffle(_activate(self.upsample_conv(x)), 2)


class BasicVSR(nn.Module):
    """Enlarges a clip four times. The defaults are the published size."""

    def __init__(
        self,
        channels: int = 64,
        blocks: int = 30,
        high_channels: int = 64,
        spynet: SPyNet | None = None,
    ) -> None:
        super().__init__()
        self.spynet = spynet or SPyNet()
        self.backward_resblocks = _Branch(channels, blocks)
        self.forward_resblocks = _Branch(channels, blocks)
        self.fusion = nn.Conv2d(2 * channels, channels, 1)
        self.upsample1 = _Upsampler(channels, channels)
        self.upsample2 = _Upsampler(channels, high_channels)
        self.conv_hr = _conv(high_channels, high_channels)
        self.conv_last = _conv(high_channels, 3)
        self.register_load_state_dict_pre_hook(_accept_mmediting_names)

    def forward(self, clip: Tensor, with_flows: bool = False) -> Tensor | tuple[Tensor, Flows]:
        """Map N x T x 3 x H x W, RGB from 0 to 1, to N x T x 3 x 4H x 4W, not clamped."""
        frames = clip.transpose(0, 1)
        flows = Flows(self.flow(frames[:-1], frames[1:]), self.flow(frames[1:], frames[:-1]))
        later = self.propagate_backward(frames, flows.from_next)
        earlier = self.forward_resblocks(frames.unbind(), flows.from_previous.unbind())
        output = _over_time(self.reconstruct, frames, later, earlier).transpose(0, 1)
        return (output, flows) if with_flows else output

    def flow(self, frames: Tensor, others: Tensor) -> Tensor:
        """Return the T x N x 2 x H x W flows that warp `others` onto `frames`. T may be 0."""
        return _over_time(self.spynet, frames, others) if len(frames) else frames[:, :, :2]

    def propagate_backward(self, frames: Tensor, from_next: Tensor) -> list[Tensor]:
        """Return the features that each of T frames gets from itself and from later ones."""
        return self.backward_resblocks(frames.unbind()[::-1], from_next.unbind()[::-1])[::-1]

    def reconstruct(self, frame: Tensor, later: Tensor, earlier: Tensor) -> Tensor:
        """Enlarge N x 3 x H x W frames, given their features from both directions."""
        x = _activate(self.fusion(_join(later, earlier)))
        x = _activate(self.conv_hr(self.upsample2(self.upsample1(x))))
        return self.conv_last(x) + F.interpolate(frame, scale_factor=SCALE, mode="bilinear")


def generator_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Pick BasicVSR out of one of MMEditing's files: the averaged copy, if there is one."""
    for prefix in ("generator_ema.", "generator."):
        if names := [name for name in weights if name.startswith(prefix)]:
            return {name.removeprefix(prefix): weights[name] for name in names}
    return {name: tensor for name, tensor in weights.items() if name != "step_counter"}


def _accept_mmediting_names(_: nn.Module, weights: dict, prefix: str, *unused: Any) -> None:
    if not prefix:
        ours = generator_weights(weights)
        weights.clear()  # torch passes its own copy.
        weights.update(ours)


def _over_time(function: Callable[..., Tensor], frames: Tensor, *more: Tensor | list) -> Tensor:
    """Apply a function of single frames to T x N x ... sequences, as few large batches."""
    length, count, _, height, width = frames.shape
    step = length
    if not torch.is_grad_enabled():
        step = max(1, _PIXELS_AT_ONCE // (count * height * width))
    parts = [
        function(*(torch.cat(tuple(x[start : start + step])) for x in (frames, *more)))
        for start in range(0, length, step)
    ]
    return (parts[0] if len(parts) == 1 else torch.cat(parts)).unflatten(0, (length, count))

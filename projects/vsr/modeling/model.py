"""BasicVSR (Chan et al., CVPR 2021), under the weight names of MMEditing's checkpoints."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .flow import SPyNet, warp

SCALE = 4
_LEAKY_RELU_SLOPE = 0.1
# At initialisation, the filters that read the input frame are scaled up by this factor.
_DETAIL_GAIN = 16
# Without gradients, frames go through SPyNet and the upsampler this many input pixels at a time.
_PIXELS_AT_ONCE = 2**15


class Flows(NamedTuple):
    """The optical flow in both directions, each (T - 1) x N x 2 x H x W.

    Entry t lies between frames t and t + 1.
    """

    from_next: Tensor  # Warps frame t + 1 onto frame t.
    from_previous: Tensor  # Warps frame t onto frame t + 1.


def _conv(in_channels: int, out_channels: int, gain: float | None = None) -> nn.Conv2d:
    """Return a 3 x 3 convolution. A `gain` gives it scaled Kaiming weights and a zero bias."""
    conv = nn.Conv2d(in_channels, out_channels, 3, padding=1)
    if gain is not None:
        with torch.no_grad():
            nn.init.kaiming_normal_(conv.weight).mul_(gain)
            nn.init.zeros_(conv.bias)  # type: ignore[arg-type]
    return conv


def _leaky_relu(x: Tensor) -> Tensor:
    return F.leaky_relu(x, _LEAKY_RELU_SLOPE, inplace=True)


def _cat_channels(*parts: Tensor) -> Tensor:
    """Concatenate channels, in the channels-last format, on which convolutions run fastest."""
    return torch.cat(parts, dim=1).contiguous(memory_format=torch.channels_last)


class _ResidualBlock(nn.Module):
    """Two 3 x 3 convolutions with a skip connection, and no normalisation."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = _conv(channels, channels, gain=0.1)
        self.conv2 = _conv(channels, channels, gain=0.1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv2(F.relu(self.conv1(x), inplace=True))


class _PropagationBranch(nn.Module):
    """A recurrent branch that carries features along the clip in one direction."""

    def __init__(self, channels: int, blocks: int) -> None:
        super().__init__()
        self.channels = channels
        first = _conv(3 + channels, channels)
        with torch.no_grad():
            # The network only has to learn detail, so the filters start with zero mean, which
            # makes them blind to brightness. This helps short runs most.
            frame_filters = first.weight[:, :3]
            frame_filters.sub_(frame_filters.mean((2, 3), keepdim=True)).mul_(_DETAIL_GAIN)
        self.main = nn.Sequential(
            first,
            nn.LeakyReLU(_LEAKY_RELU_SLOPE, inplace=True),
            nn.Sequential(*(_ResidualBlock(channels) for _ in range(blocks))),
        )

    def forward(
        self, frames: Sequence[Tensor], flows: Sequence[Tensor], first: Tensor | None = None
    ) -> list[Tensor]:
        """Return the features of each frame, as a list of T tensors, N x C x H x W.

        Args:
            frames: T tensors, N x 3 x H x W, in the order of propagation.
            flows: T - 1 tensors, N x 2 x H x W. `flows[t]` warps frame t onto frame t + 1.
            first: The first frame's features, to continue from an earlier call.
        """
        if first is None:
            batch_size, _, height, width = frames[0].shape
            zero_features = frames[0].new_zeros(batch_size, self.channels, height, width)
            first = self.main(_cat_channels(frames[0], zero_features))
        features = [first]
        for frame, flow in zip(frames[1:], flows, strict=True):
            features.append(self.main(_cat_channels(frame, warp(features[-1], flow))))
        return features


class _Upsampler(nn.Module):
    """Doubles the height and width, by a convolution and a pixel shuffle."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.upsample_conv = _conv(in_channels, 4 * out_channels, gain=1.0)

    def forward(self, x: Tensor) -> Tensor:
        return F.pixel_shuffle(_leaky_relu(self.upsample_conv(x)), 2)


class BasicVSR(nn.Module):
    """Upscales a clip by 4, with features that are propagated forwards and backwards in time.

    The defaults are the published size.

    Args:
        channels: The width of the two propagation branches.
        blocks: The number of residual blocks in each branch.
        high_channels: The width of the layers at high resolution.
        spynet: The optical flow network. The default is a SPyNet of the published size.
    """

    #: The config options of the checkpoint that `load_model` read, for `Runner.as_saved`.
    saved_options: Mapping[str, Any] = {}
    #: What `Runner` compiles. Each takes single frames, so a video's length causes no recompiling.
    inference_methods = (
        "spynet.forward",
        "backward_resblocks.main.forward",
        "forward_resblocks.main.forward",
        "reconstruct",
    )

    def __init__(
        self,
        channels: int = 64,
        blocks: int = 30,
        high_channels: int = 64,
        spynet: SPyNet | None = None,
    ) -> None:
        super().__init__()
        self.spynet = spynet or SPyNet()
        self.backward_resblocks = _PropagationBranch(channels, blocks)
        self.forward_resblocks = _PropagationBranch(channels, blocks)
        self.fusion = nn.Conv2d(2 * channels, channels, 1)
        self.upsample1 = _Upsampler(channels, channels)
        self.upsample2 = _Upsampler(channels, high_channels)
        self.conv_hr = _conv(high_channels, high_channels)
        self.conv_last = _conv(high_channels, 3)
        self.register_load_state_dict_pre_hook(_accept_mmediting_names)

    def forward(self, clip: Tensor, with_flows: bool = False) -> Tensor | tuple[Tensor, Flows]:
        """Upscale a batch of clips.

        Args:
            clip: N x T x 3 x H x W, RGB from 0 to 1.
            with_flows: Whether to return the estimated optical flow too.

        Returns:
            The upscaled clips, N x T x 3 x 4H x 4W, not clamped. With `with_flows`, a tuple of
            those clips and their `Flows`.
        """
        frames = clip.transpose(0, 1)
        flows = Flows(self.flow(frames[:-1], frames[1:]), self.flow(frames[1:], frames[:-1]))
        later = self.propagate_backward(frames, flows.from_next)
        earlier = self.forward_resblocks(frames.unbind(), flows.from_previous.unbind())
        output = _apply_to_frames(self.reconstruct, frames, later, earlier).transpose(0, 1)
        return (output, flows) if with_flows else output

    def flow(self, frames: Tensor, others: Tensor) -> Tensor:
        """Estimate the optical flow that warps each of `others` onto its match in `frames`.

        Args:
            frames: T x N x 3 x H x W, RGB from 0 to 1. T may be 0.
            others: The same shape.

        Returns:
            T x N x 2 x H x W, in pixels, x first.
        """
        if len(frames) == 0:
            return frames[:, :, :2]  # An empty tensor of the right shape.
        return _apply_to_frames(self.spynet, frames, others)

    def propagate_backward(self, frames: Tensor, from_next: Tensor) -> list[Tensor]:
        """Run the backward branch, from the last frame to the first.

        Args:
            frames: T x N x 3 x H x W, RGB from 0 to 1.
            from_next: (T - 1) x N x 2 x H x W. Entry t warps frame t + 1 onto frame t.

        Returns:
            The features of each frame, in the order of `frames`: T tensors, N x C x H x W.
        """
        reversed_features = self.backward_resblocks(frames.unbind()[::-1], from_next.unbind()[::-1])
        return reversed_features[::-1]

    def reconstruct(self, frame: Tensor, later: Tensor, earlier: Tensor) -> Tensor:
        """Upscale single frames, given their features from both branches.

        Args:
            frame: N x 3 x H x W, RGB from 0 to 1.
            later: The backward branch's features, N x C x H x W.
            earlier: The forward branch's features, N x C x H x W.

        Returns:
            N x 3 x 4H x 4W, not clamped.
        """
        x = _leaky_relu(self.fusion(_cat_channels(later, earlier)))
        x = _leaky_relu(self.conv_hr(self.upsample2(self.upsample1(x))))
        return self.conv_last(x) + F.interpolate(frame, scale_factor=SCALE, mode="bilinear")


def generator_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Pick BasicVSR's weights out of an MMEditing state dict, preferring the EMA copy."""
    for prefix in ("generator_ema.", "generator."):
        if names := [name for name in weights if name.startswith(prefix)]:
            return {name.removeprefix(prefix): weights[name] for name in names}
    return {name: tensor for name, tensor in weights.items() if name != "step_counter"}


def _accept_mmediting_names(module: nn.Module, weights: dict, prefix: str, *unused: Any) -> None:
    """Let `load_state_dict` take MMEditing's state dicts, when BasicVSR is the root module."""
    if not prefix:
        renamed = generator_weights(weights)
        weights.clear()  # torch passes the hook a copy, so the caller's dict is unchanged.
        weights.update(renamed)


def _apply_to_frames(
    function: Callable[..., Tensor], frames: Tensor, *other_inputs: Tensor | list
) -> Tensor:
    """Apply a function of single frames to T x N x ... sequences, with time folded into the batch.

    Without gradients, it runs in chunks of time steps, to bound the memory.
    """
    length, batch_size, _, height, width = frames.shape
    chunk_length = length
    if not torch.is_grad_enabled():
        chunk_length = max(1, _PIXELS_AT_ONCE // (batch_size * height * width))
    results = []
    for start in range(0, length, chunk_length):
        chunk = slice(start, start + chunk_length)
        arguments = [torch.cat(tuple(sequence[chunk])) for sequence in (frames, *other_inputs)]
        results.append(function(*arguments))
    result = results[0] if len(results) == 1 else torch.cat(results)
    return result.unflatten(0, (length, batch_size))

"""`ExtraInput`, the base class of everything that a model gets beside the frames."""

from collections.abc import Sequence

import numpy as np
from fvcore.common.registry import Registry
from torch import Tensor, nn

from slowvid.config import CfgNode
from slowvid.datasets.inputs.clip import Clip
from slowvid.datasets.inputs.sources import ClipSource

#: Maps the names in `INPUTS.EXTRA` to subclasses of `ExtraInput`.
INPUT_REGISTRY = Registry("INPUT")


class ExtraInput:
    """Gives a tensor for each clip. A subclass sets `shape` and implements `read`.

    Training, the test, the feature cache, `predict` and live input all call `read` in the same way.
    It runs in worker processes, so the object must be picklable, and must keep no state.

    Args:
        cfg: The run's config.
    """

    #: The shape of what `read` returns: (features,), or (time steps, ...) for a sequence.
    shape: Sequence[int]
    #: The suffixes of the files beside each video that `read` uses, such as ".pose.npy". slowvid
    #: checks that they exist, copies them in `prepare`, and notices in its cache when they change.
    suffixes: Sequence[str] = ()
    #: Whether `read` calls `Clip.audio`. If so, `prepare` and live input keep the audio.
    needs_audio = False
    #: Whether `read` calls `Clip.grey_frames`. If so, windows and live input keep such frames.
    needs_grey_frames = False
    #: Whether a video may lack this input. `is_present` then says which videos have it. The others
    #: get zeros, and the batch marks them with a 0 in `has_NAME`.
    is_optional = False
    #: Whether the values are positions in the picture. Such an input follows `Clip.crop` and
    #: `Clip.flipped`, and augmentations that move the picture in other ways are refused.
    is_spatial = False
    #: Whether all crops of a clip have the same values. `read` is then called for only one of them.
    ignores_crop = False
    #: Whether the values are finished features. A head on a pretrained backbone then gives them as
    #: much weight as the backbone's features, and needs no encoder if all its inputs are such.
    is_summary = False

    def __init__(self, cfg: CfgNode) -> None:
        self.cfg = cfg

    def read(self, clip: Clip) -> np.ndarray | Tensor:
        """Compute the input for one crop of one clip.

        Args:
            clip: The clip's times, crop and flip, with access to its frames, audio and files.

        Returns:
            Finite numbers of the shape `self.shape`. They are converted to float32.

        Raises:
            DecodeError: If this video's data is damaged. The video then counts as unreadable.
        """
        raise NotImplementedError

    def is_present(self, source: ClipSource) -> bool:
        """Tell whether a video has this input. This is called only if `is_optional` is set.

        Args:
            source: The video, with `has_audio` and `has_file(suffix)`.

        Returns:
            By default, whether it has the audio and all the files that the class declares.
        """
        has_files = all(source.has_file(suffix) for suffix in self.suffixes)
        return has_files and (source.has_audio if self.needs_audio else True)

    def build_encoder(self, width: int) -> nn.Module | None:
        """Build the network that a trained model applies to this input.

        Args:
            width: `INPUTS.WIDTH`.

        Returns:
            A module that maps N x `shape` to N x `width`, or None for slowvid's own: a linear
            layer for a vector, and convolutions over time for a sequence. The module's input is
            already standardised.
        """
        return None

    def summarise(self, values: Tensor) -> Tensor | None:
        """Compute the features that a head on a frozen backbone reads, without any weights.

        Args:
            values: N x `shape`.

        Returns:
            N x K, or None for slowvid's own: a vector as it is, and for a sequence each channel's
            mean in each third, its standard deviation, and its mean change from step to step.
        """
        return None

"""`Backbone`, the interface that wraps each family of pretrained models, and its helpers."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from slowvid.checkpoint.seen_data import SeenData
from slowvid.models.pretrained.reuse import NamedTensors, active_reuse, compute_once
from slowvid.models.pretrained.source import SLOWVID_MODEL_TYPE, ModelSource
from slowvid.models.spec import InputSpec
from slowvid.utils.errors import UserError, some_of

_FAMILIES: dict[str, type["Backbone"]] = {}


class BackboneInfo(NamedTuple):
    """What can be known about a backbone from its config files, without loading its weights."""

    input: InputSpec
    takes_any_frames: bool = False
    takes_any_size: bool = False
    #: The classes of the published classifier, if the model has a classifier.
    class_names: Sequence[str] = ()
    multi_label: bool = False
    #: Whether the published classifier starts with a norm. See `Backbone.keep_final_norm`.
    has_final_norm: bool = False
    #: The remaining fields are passed on to `ModelSpec`, which describes them.
    defaults: Mapping[str, Any] = MappingProxyType({})
    trained_on: Sequence[int] = ()
    seen_data: SeenData | None = None


class Backbone(nn.Module):
    """Wraps a published network. Defining a subclass registers it for its `model_types`.

    In every method, `clips` are normalised, N x T x 3 x H x W. Unlike elsewhere in
    `slowvid.models`, the frames come before the channels, as `transformers` expects.

    Args:
        source: Where the model's files are.
        with_classifier: Whether to load the published classifier too, for `classify`.
    """

    #: The values of `ModelSource.model_type` that this class handles.
    model_types: ClassVar[Sequence[str]] = ()
    #: The publisher's module.
    network: Any
    #: The size D of a feature vector.
    width: int

    def __init_subclass__(cls) -> None:
        # `vars` skips an inherited list, so a subclass does not replace its parent by accident.
        for model_type in vars(cls).get("model_types", ()):
            _FAMILIES[model_type] = cls

    def __init__(self, source: ModelSource, with_classifier: bool = False) -> None:
        super().__init__()
        self.source = source

    @classmethod
    def describe(cls, source: ModelSource) -> BackboneInfo:
        """Read the model's expected input and its classes, without loading the weights."""
        raise NotImplementedError

    def forward(self, clips: Tensor) -> Tensor:
        """Return N x (1 + K) x `width`: the clip's feature, then a feature per time step."""
        raise NotImplementedError

    def encode(self, clips: Tensor) -> NamedTensors:
        """Return what is cached of each view: `forward`'s "features", and all else for `match`."""
        return {"features": self(clips)}

    def encode_once(self, clips: Tensor) -> NamedTensors:
        """Return `encode`'s result, from the active `FeatureReuse` for the views that it knows."""
        reuse = active_reuse(self)
        if reuse is None or reuse.views is None:
            return self.encode(clips)
        return compute_once(self.encode, clips, reuse.views)

    def features_once(self, clips: Tensor) -> Tensor:
        """Return `forward`'s result, from the active `FeatureReuse` for the views that it knows."""
        reuse = active_reuse(self)
        if reuse is None or reuse.views is None:
            return self(clips)
        return self.encode_once(clips)["features"]

    def frame_by_frame(self, compute: Callable[[Tensor], Tensor], clips: Tensor) -> Tensor:
        """Run an image model, but not on the frames that the active `FeatureReuse` knows.

        Args:
            compute: A method of this backbone, which turns M x 3 x H x W into M x D.
            clips: N x T x 3 x H x W.

        Returns:
            N x T x D.
        """
        frames, reuse = clips.flatten(0, 1), active_reuse(self)
        if reuse is None:
            rows = compute(frames)
        else:
            rows = compute_once(
                lambda new_frames: {"rows": compute(new_frames)},
                frames,
                reuse.frames,
                label=compute.__name__,
            )["rows"]
        return rows.unflatten(0, clips.shape[:2])

    def classify(self, clips: Tensor) -> Tensor:
        """Return the logits of the published classifier, N x classes."""
        raise NotImplementedError

    def embed_text(self, sentences: Sequence[str]) -> Tensor:
        """Return an embedding for each sentence, to compare with the features of clips."""
        raise UserError(
            f"{self.source.name} has no text encoder. Use X-CLIP, CLIP, SigLIP or VideoPrism LvT."
        )

    def match(self, clips: Tensor, texts: Tensor) -> Tensor:
        """Return N x sentences similarity logits, where `texts` is a result of `embed_text`."""
        raise NotImplementedError

    def drop_text_encoder(self) -> None:
        """Delete the modules that only `embed_text` needs, to free their memory."""

    def for_tuning(self) -> "Backbone":
        """Return the backbone to use for fine-tuning or LoRA. Usually that is `self`."""
        return self

    def keep_final_norm(self) -> None:
        """From now on, pass the features through the norm of the published classifier."""
        raise NotImplementedError

    def depths(self) -> dict[str, int]:
        """Map the names of `network`'s parameters to their depth, for layer-wise learning rates.

        The stem has depth 0, and the blocks count from 1. Other parameters are left out.
        """
        raise NotImplementedError

    def recompute_blocks(self) -> None:
        """Turn on activation checkpointing."""
        raise NotImplementedError


def family_of(source: ModelSource) -> type[Backbone]:
    """Return the `Backbone` subclass that handles the model's type."""
    if source.model_type not in _FAMILIES:
        known = some_of(sorted(_FAMILIES.keys() - {SLOWVID_MODEL_TYPE}), 20)
        raise UserError(
            f"{source.name} is of the type {source.model_type}, which slowvid does not support, "
            f"and a model's own code is never run. The supported types are: {known}."
        )
    return _FAMILIES[source.model_type]


@contextlib.contextmanager
def short_model_errors(name: str) -> Iterator[None]:
    """Turn any exception from loading the model `name` into a `UserError` with a short message."""
    try:
        yield
    except UserError:
        raise
    except ModuleNotFoundError as error:
        raise UserError(
            f"{name} needs slowvid's pretrained extra, or: pip install {error.name}"
        ) from None
    except Exception as error:
        reason = " ".join(str(error).split()[:60])
        raise UserError(f"{name} cannot be loaded. {type(error).__name__}: {reason}") from None


def with_mean(steps: Tensor) -> Tensor:
    """Return `Backbone.forward`'s result. The clip's feature is the mean of N x K x D `steps`."""
    return with_pooled(steps.mean(1), steps)


def with_pooled(pooled: Tensor, steps: Tensor) -> Tensor:
    """Return `Backbone.forward`'s result, from N x D clip features and N x K x D step features."""
    return torch.cat([pooled[:, None], steps], dim=1)


def by_step(tokens: Tensor, steps: int) -> Tensor:
    """Average N x (steps * patches) x D tokens over each step's patches, to N x steps x D."""
    return tokens.unflatten(1, (steps, -1)).mean(2)


def cosines(features: Tensor, texts: Tensor) -> Tensor:
    """Return the N x K cosine similarities of N x D features with K x D, or N x K x D, texts."""
    return functional.cosine_similarity(features[:, None], texts, dim=-1)

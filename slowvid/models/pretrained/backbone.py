"""What the adapter of a family of pretrained models does."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from slowvid.checkpoint.seen_data import SeenData
from slowvid.models.pretrained.source import OWN, ModelSource
from slowvid.models.spec import InputSpec
from slowvid.utils.errors import UserError, some_of

_FAMILIES: dict[str, type["Backbone"]] = {}


class BackboneInfo(NamedTuple):
    """What is known of a backbone without its weights."""

    input: InputSpec
    takes_any_frames: bool = False
    takes_any_size: bool = False
    #: Those of its own classifier, if it has one.
    class_names: Sequence[str] = ()
    multi_label: bool = False
    #: Whether that classifier normalises the features first. See `Backbone.keep_final_norm`.
    has_final_norm: bool = False
    #: As in `ModelSpec`.
    defaults: Mapping[str, Any] = MappingProxyType({})
    trained_on: Sequence[int] = ()
    seen_data: SeenData | None = None


class Backbone(nn.Module):
    """The publisher's network. A subclass is the family of the `model_types` that it lists.

    Clips are normalised, N x T x 3 x H x W.
    """

    model_types: ClassVar[Sequence[str]] = ()
    network: Any
    #: Of a feature.
    width: int

    def __init_subclass__(cls) -> None:
        _FAMILIES.update(dict.fromkeys(vars(cls).get("model_types", ()), cls))

    def __init__(self, source: ModelSource, with_classifier: bool = False) -> None:
        super().__init__()
        self.source = source

    @classmethod
    def describe(cls, source: ModelSource) -> BackboneInfo:
        raise NotImplementedError

    def forward(self, clips: Tensor) -> Tensor:
        """Return N x (1 + K) x `width`: each clip's feature, then those of K steps in time."""
        raise NotImplementedError

    def classify(self, clips: Tensor) -> Tensor:
        """Return the logits of its own classifier."""
        raise NotImplementedError

    def embed_text(self, sentences: Sequence[str]) -> Tensor:
        """Return a row for each, to compare with the features of clips."""
        raise UserError(
            f"{self.source.name} does not read text. X-CLIP, CLIP, SigLIP and VideoPrism LvT do."
        )

    def match(self, clips: Tensor, texts: Tensor) -> Tensor:
        """Return N x texts logits, for rows of `embed_text`."""
        raise NotImplementedError

    def drop_text_encoder(self) -> None:
        """Free what only `embed_text` needs."""

    def for_tuning(self) -> "Backbone":
        """Return the backbone whose weights are to be trained or adapted."""
        return self

    def keep_final_norm(self) -> None:
        """From now on, pass the features through the norm of its own classifier."""
        raise NotImplementedError

    def depths(self) -> dict[str, int]:
        """Number `network`'s parameters: 0 in the stem, then by block. Leave out the rest."""
        raise NotImplementedError

    def recompute_blocks(self) -> None:
        """Turn on activation checkpointing."""
        raise NotImplementedError


def family_of(source: ModelSource) -> type[Backbone]:
    if source.model_type not in _FAMILIES:
        known = some_of(sorted(_FAMILIES.keys() - {OWN}), 20)
        raise UserError(
            f"{source.name} is of the type {source.model_type}, for which slowvid has no adapter, "
            f"and a model's own code is never run. It has: {known}."
        )
    return _FAMILIES[source.model_type]


@contextlib.contextmanager
def short_model_errors(name: str) -> Iterator[None]:
    """Turn whatever a library raises over a model's files into a message."""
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
    """Return `Backbone.forward`'s result for a clip whose feature is the mean of N x K x D."""
    return with_pooled(steps.mean(1), steps)


def with_pooled(pooled: Tensor, steps: Tensor) -> Tensor:
    return torch.cat([pooled[:, None], steps], dim=1)


def by_step(tokens: Tensor, steps: int) -> Tensor:
    """Average N x (steps * places) x D over the places."""
    return tokens.unflatten(1, (steps, -1)).mean(2)


def cosines(features: Tensor, texts: Tensor) -> Tensor:
    """Return N x K, of N x D with K x D, or with N x K x D."""
    return functional.cosine_similarity(features[:, None], texts, dim=-1)

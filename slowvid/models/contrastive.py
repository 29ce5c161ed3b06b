"""The networks of contrastive pre-training: SimCLR, MoCo, BYOL and SwAV.

Each network is a video encoder with a projection head, plus the method's extra parts, such as a
momentum encoder or a queue. Attribute names match PySlowFast's checkpoints.
"""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slowvid.config import CfgNode
from slowvid.config.defaults.pretraining.contrastive import encoder_config
from slowvid.models import options
from slowvid.models.base import VideoModel
from slowvid.models.build import build_model
from slowvid.models.knn import KnnBank
from slowvid.models.layers.norm import BatchNorm, freeze_norms, set_norm_mode
from slowvid.models.spec import MODEL_REGISTRY, model_spec, register_model
from slowvid.utils.errors import UserError
from slowvid.utils.plugins import lookup

__all__ = ["MomentumEmbedder"]


class Encoded(NamedTuple):
    """A network's training output for V augmented views of N videos, in float32."""

    #: V x N x D, of unit length.
    embeddings: Tensor
    #: V x N x ..., the input of the loss: BYOL's predictions, SwAV's prototype scores, or for the
    #: other methods the embeddings again.
    outputs: Tensor


class ProjectionMlp(nn.Module):
    """An MLP of `depth` linear layers, with ReLU and optional batch norm between the layers."""

    def __init__(self, dim_in: int, hidden: int, dim_out: int, depth: int, norm: bool) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for _ in range(depth - 1):
            layers.append(nn.Linear(dim_in, hidden, bias=not norm))
            if norm:
                layers.append(BatchNorm(hidden))
            layers.append(nn.ReLU())
            dim_in = hidden
        self.projection = nn.Sequential(*layers, nn.Linear(dim_in, dim_out))
        for layer in self.projection:
            if isinstance(layer, nn.Linear):
                nn.init.kaiming_uniform_(layer.weight, nonlinearity="linear")
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.projection(x)


class Embedder(nn.Module):
    """SimCLR's network, and the base class of the others. `backbone` ends in a projection head."""

    def __init__(self, backbone: VideoModel) -> None:
        super().__init__()
        self.backbone = backbone
        self.knn_mem: KnnBank | None = None
        self.register_load_state_dict_pre_hook(_expand_encoder_checkpoint)

    def forward(self, *views: Sequence[Tensor]) -> Encoded | Tensor:
        """Embed V views of the same N videos.

        Args:
            *views: Each view is a list of pathways, N x C x T x H x W.

        Returns:
            An `Encoded` in training mode. In eval mode, only the unit-length embeddings, VN x D.
        """
        projections = [project(self.backbone, view) for view in views]
        embeddings = l2_normalize(torch.stack(projections))
        if not self.training:
            return embeddings.flatten(0, 1)
        return Encoded(embeddings, self.outputs(projections, embeddings))

    def outputs(self, projections: Sequence[Tensor], embeddings: Tensor) -> Tensor:
        """Return `Encoded.outputs`, given each view's projection before and after normalisation."""
        return embeddings


class MomentumEmbedder(Embedder):
    """MoCo's and BYOL's network: a query encoder, and a momentum encoder that computes the keys.

    Args:
        backbone: The query encoder, whose head projects to `dim` channels.
        dim: The size D of an embedding.
        queue_length: The number of negative keys in MoCo's queue.

    Attributes:
        backbone_hist: The momentum encoder, an exponential moving average of `backbone`.
        queue_x: The queue of keys, `queue_length` x D.
        ptr: The write position in the queue, as a tensor with one element.
        iter: The number of `follow` calls so far, as a tensor with one element.
    """

    ptr: Tensor
    queue_x: Tensor
    iter: Tensor

    def __init__(self, backbone: VideoModel, dim: int, queue_length: int) -> None:
        super().__init__(backbone)
        self.backbone_hist = copy.deepcopy(backbone).requires_grad_(False)
        # BYOL does not use the queue, but PySlowFast's BYOL checkpoints contain a queue.
        self.register_buffer("ptr", torch.zeros(1, dtype=torch.int64))
        self.register_buffer("queue_x", l2_normalize(torch.randn(queue_length, dim)))
        self.register_buffer("iter", torch.zeros(1, dtype=torch.int64))

    def outputs(self, projections: Sequence[Tensor], embeddings: Tensor) -> Tensor:
        """Compute the input of the loss.

        Args:
            projections: For each of V views, the projection head's output, N x D.
            embeddings: The projections, normalised to unit length and stacked to V x N x D.

        Returns:
            V x N x D: the predictor's normalised output for BYOL, or `embeddings` for MoCo.
        """
        if predictors := getattr(self.backbone.head, "predictors", None):
            return l2_normalize(torch.stack([predictors[0](view) for view in projections]))
        return embeddings

    @torch.no_grad()
    def keys(self, pathways: Sequence[Tensor]) -> Tensor:
        """Embed one view with the momentum encoder, without gradients.

        Args:
            pathways: For each pathway, normalised clips of N x C x T x H x W.

        Returns:
            The keys, N x D and of unit length.
        """
        return l2_normalize(project(self.backbone_hist, pathways))

    @torch.no_grad()
    def follow(self, momentum: float) -> None:
        """Update the momentum encoder's parameters from the query encoder, and increment `iter`.

        Args:
            momentum: The weight of the old value, as in `momentum * key + (1 - momentum) * query`.
        """
        average = torch.optim.swa_utils.get_ema_multi_avg_fn(momentum)
        average(list(self.backbone_hist.parameters()), list(self.backbone.parameters()), None)
        self.iter.add_(1)


class PrototypeEmbedder(Embedder):
    """SwAV's network. Its optional queue holds embeddings of the first two views, L x 2 x D."""

    ptr: Tensor
    queue_x: Tensor

    def __init__(self, backbone: VideoModel, dim: int, prototypes: int, queue_length: int) -> None:
        super().__init__(backbone)
        self.swav_prototypes = nn.Linear(dim, prototypes, bias=False)
        self.prototypes_learn = True
        self.normalise_prototypes()
        if queue_length:
            self.register_buffer("ptr", torch.zeros(1, dtype=torch.int64))
            self.register_buffer("queue_x", torch.zeros(queue_length, 2, dim))

    def outputs(self, projections: Sequence[Tensor], embeddings: Tensor) -> Tensor:
        weight: Tensor = self.swav_prototypes.weight
        if not self.prototypes_learn:
            weight = weight.detach() + 0 * weight  # DDP waits for a gradient, so give it zeros.
        with torch.autocast(weight.device.type, enabled=False):
            return F.linear(embeddings, weight)

    @torch.no_grad()
    def normalise_prototypes(self) -> None:
        self.swav_prototypes.weight.copy_(l2_normalize(self.swav_prototypes.weight))


def _expand_encoder_checkpoint(
    model: Embedder, state: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    """Rename and copy a state dict's entries, so that a checkpoint with fewer parts loads.

    A plain classifier's weights initialise the encoder. A missing momentum encoder is initialised
    from the encoder.
    """

    def names_under(start: str) -> list[str]:
        return [name for name in state if name.startswith(start)]

    encoder, key_encoder = f"{prefix}backbone.", f"{prefix}backbone_hist."
    if not names_under(encoder):
        for name in names_under(prefix):
            state[encoder + name.removeprefix(prefix)] = state.pop(name)
    if isinstance(model, MomentumEmbedder) and not names_under(key_encoder):
        for name in names_under(encoder):
            state[key_encoder + name.removeprefix(encoder)] = state[name]


def project(encoder: VideoModel, pathways: Sequence[Tensor]) -> Tensor:
    """Return the projection head's output for one view, N x D.

    The features are pooled over the whole clip first. In eval mode the head would otherwise slide
    over a larger crop, and give the MLP inputs unlike those of training.
    """
    return encoder.head.projection(encoder.head.dropout(encoder.features(pathways)))


def l2_normalize(x: Tensor) -> Tensor:
    """Scale the last dimension to unit length, in at least float32."""
    return F.normalize(x.to(torch.promote_types(x.dtype, torch.float32)), dim=-1)


@register_model("ContrastiveModel", lambda cfg: model_spec(encoder_config(cfg)))
def ContrastiveModel(cfg: CfgNode) -> Embedder:
    """Build the network for the method that `CONTRASTIVE.TYPE` names."""
    settings, backbone = cfg.CONTRASTIVE, _build_encoder(cfg)
    if settings.TYPE in ("moco", "byol"):
        model: Embedder = MomentumEmbedder(backbone, settings.DIM, settings.QUEUE_LEN)
    elif settings.TYPE == "swav":
        model = PrototypeEmbedder(
            backbone, settings.DIM, settings.SWAV_PROTOTYPES, settings.SWAV_QEUE_LEN
        )
    else:
        model = Embedder(backbone)
    if settings.KNN_ON:
        model.knn_mem = KnnBank(settings.LENGTH, settings.DIM)
    return model


def _build_encoder(cfg: CfgNode) -> VideoModel:
    """Build the model that `MODEL.ARCH` names, with a projection MLP in place of its classifier."""
    settings, encoder_cfg = cfg.CONTRASTIVE, encoder_config(cfg)
    lookup(MODEL_REGISTRY, encoder_cfg.MODEL.MODEL_NAME, "MODEL.ARCH")
    encoder = build_model(encoder_cfg)
    if not isinstance(encoder, VideoModel):
        raise UserError(
            f"MODEL.ARCH: {cfg.MODEL.ARCH} must be a VideoModel to serve as an encoder."
        )

    def mlp(dim_in: int, depth: int) -> ProjectionMlp:
        layers = ProjectionMlp(dim_in, settings.MLP_DIM, settings.DIM, depth, settings.BN_MLP)
        set_norm_mode(layers, sync=options.norm_sync(cfg) if settings.BN_SYNC_MLP else 1)
        freeze_norms(layers, cfg.MODEL.FROZEN_BN)
        return layers

    head, linear = encoder.head, cast(nn.Linear, encoder.head.projection)
    # The projection is registered again after the predictor, to match PySlowFast's parameter order.
    del head.projection
    if settings.PREDICTOR_DEPTHS:
        head.predictors = nn.ModuleList([mlp(settings.DIM, settings.PREDICTOR_DEPTHS[0])])
    depth = settings.NUM_MLP_LAYERS
    head.projection = mlp(linear.in_features, depth) if depth > 1 else linear
    return encoder

"""An encoder with what self-supervised objectives keep beside it, under PySlowFast's names."""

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
    """V views of N videos, in float32."""

    #: V x N x D, of unit length.
    embeddings: Tensor
    #: What the loss reads: BYOL's predictions, SwAV's prototype scores, or else the embeddings.
    outputs: Tensor


class ProjectionMlp(nn.Module):
    def __init__(self, dim_in: int, hidden: int, dim_out: int, depth: int, norm: bool) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for _ in range(depth - 1):
            layers.append(nn.Linear(dim_in, hidden, bias=not norm))
            layers += [BatchNorm(hidden), nn.ReLU()] if norm else [nn.ReLU()]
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
    """`backbone` ends in a projection head. On its own, this is SimCLR's network."""

    def __init__(self, backbone: VideoModel) -> None:
        super().__init__()
        self.backbone = backbone
        self.knn_mem: KnnBank | None = None
        self.register_load_state_dict_pre_hook(_accept_lone_encoder)

    def forward(self, *views: Sequence[Tensor]) -> Encoded | Tensor:
        """Each view is a list of pathways. In eval mode, return the views' embeddings, VN x D."""
        projections = [project(self.backbone, view) for view in views]
        embeddings = l2_normalize(torch.stack(projections))
        if not self.training:
            return embeddings.flatten(0, 1)
        return Encoded(embeddings, self.outputs(projections, embeddings))

    def outputs(self, projections: Sequence[Tensor], embeddings: Tensor) -> Tensor:
        return embeddings


class MomentumEmbedder(Embedder):
    """MoCo's and BYOL's network: `backbone_hist`, a moving average of `backbone`, makes keys."""

    ptr: Tensor
    queue_x: Tensor
    iter: Tensor

    def __init__(self, backbone: VideoModel, dim: int, queue_length: int) -> None:
        super().__init__(backbone)
        self.backbone_hist = copy.deepcopy(backbone).requires_grad_(False)
        # BYOL leaves the queue alone, but PySlowFast's checkpoints of it have one.
        self.register_buffer("ptr", torch.zeros(1, dtype=torch.int64))
        self.register_buffer("queue_x", l2_normalize(torch.randn(queue_length, dim)))
        self.register_buffer("iter", torch.zeros(1, dtype=torch.int64))

    def outputs(self, projections: Sequence[Tensor], embeddings: Tensor) -> Tensor:
        if predictors := getattr(self.backbone.head, "predictors", None):
            return l2_normalize(torch.stack([predictors[0](view) for view in projections]))
        return embeddings

    @torch.no_grad()
    def keys(self, pathways: Sequence[Tensor]) -> Tensor:
        return l2_normalize(project(self.backbone_hist, pathways))

    @torch.no_grad()
    def follow(self, momentum: float) -> None:
        """Move the key encoder's parameters towards the encoder's, and count that in `iter`."""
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


def _accept_lone_encoder(model: Embedder, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Let a classifier's weights start the encoder, and the encoder's start the key encoder."""

    def under(start: str) -> list[str]:
        return [name for name in state if name.startswith(start)]

    encoder, key_encoder = f"{prefix}backbone.", f"{prefix}backbone_hist."
    if not under(encoder):
        state.update({encoder + name[len(prefix) :]: state.pop(name) for name in under(prefix)})
    if isinstance(model, MomentumEmbedder) and not under(key_encoder):
        state.update({key_encoder + name[len(encoder) :]: state[name] for name in under(encoder)})


def project(encoder: VideoModel, pathways: Sequence[Tensor]) -> Tensor:
    """Pool first: a head that slides over a larger crop would show the MLP what it never saw."""
    return encoder.head.projection(encoder.head.dropout(encoder.features(pathways)))


def l2_normalize(x: Tensor) -> Tensor:
    return F.normalize(x.to(torch.promote_types(x.dtype, torch.float32)), dim=-1)


@register_model("ContrastiveModel", lambda cfg: model_spec(encoder_config(cfg)))
def ContrastiveModel(cfg: CfgNode) -> Embedder:
    keys, backbone = cfg.CONTRASTIVE, _build_encoder(cfg)
    if keys.TYPE in ("moco", "byol"):
        model: Embedder = MomentumEmbedder(backbone, keys.DIM, keys.QUEUE_LEN)
    elif keys.TYPE == "swav":
        model = PrototypeEmbedder(backbone, keys.DIM, keys.SWAV_PROTOTYPES, keys.SWAV_QEUE_LEN)
    else:
        model = Embedder(backbone)
    if keys.KNN_ON:
        model.knn_mem = KnnBank(keys.LENGTH, keys.DIM)
    return model


def _build_encoder(cfg: CfgNode) -> VideoModel:
    keys, own = cfg.CONTRASTIVE, encoder_config(cfg)
    lookup(MODEL_REGISTRY, own.MODEL.MODEL_NAME, "MODEL.ARCH")
    encoder = build_model(own)
    if not isinstance(encoder, VideoModel):
        raise UserError(
            f"MODEL.ARCH: {cfg.MODEL.ARCH} must be a VideoModel to serve as an encoder."
        )

    def mlp(dim_in: int, depth: int) -> ProjectionMlp:
        layers = ProjectionMlp(dim_in, keys.MLP_DIM, keys.DIM, depth, keys.BN_MLP)
        set_norm_mode(layers, sync=options.norm_sync(cfg) if keys.BN_SYNC_MLP else 1)
        freeze_norms(layers, cfg.MODEL.FROZEN_BN)
        return layers

    head, linear = encoder.head, cast(nn.Linear, encoder.head.projection)
    del head.projection  # So that it follows the predictor, as in PySlowFast's order.
    if keys.PREDICTOR_DEPTHS:
        head.predictors = nn.ModuleList([mlp(keys.DIM, keys.PREDICTOR_DEPTHS[0])])
    depth = keys.NUM_MLP_LAYERS
    head.projection = mlp(linear.in_features, depth) if depth > 1 else linear
    return encoder

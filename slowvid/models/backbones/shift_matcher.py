"""The teacher of the distillation demo, which has hand-set weights and so needs no download."""

from collections.abc import Sequence

import torch
from torch import Tensor

from slowvid.config import CfgNode
from slowvid.models.base import VideoModel
from slowvid.models.build import build_head
from slowvid.models.spec import MODEL_REGISTRY, InputSpec, ModelSpec

# For each class of the moving digits, how many pixels they move to the right in each frame.
_SHIFTS = {"left": -3, "right": 3, "fast_left": -9, "fast_right": 9}
_LOGIT_SCALE = 10.0


@MODEL_REGISTRY.register()
class ShiftMatcher(VideoModel):
    """Classifies the moving digits by how well each frame, once shifted, matches the next one.

    Its features are the correlations at each shift of `_SHIFTS`, and its logits a multiple of them.
    """

    is_pretrained = True
    spec = ModelSpec(
        InputSpec(num_frames=8, size=48),
        defaults={"DATA.SAMPLING_RATE": 1, "MODEL.CLASS_NAMES": list(_SHIFTS)}
        | {"TEST.NUM_ENSEMBLE_VIEWS": 1, "TEST.NUM_SPATIAL_CROPS": 1},
    )

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        self.head = build_head(cfg, num_features=len(_SHIFTS))
        weight = _LOGIT_SCALE * torch.eye(cfg.MODEL.NUM_CLASSES, len(_SHIFTS))
        self.head.projection.load_state_dict({"weight": weight}, strict=False)

    def feature_maps(self, pathways: Sequence[Tensor]) -> list[Tensor]:
        grey = pathways[0].float().mean(1)
        moving = grey - grey.mean(1, keepdim=True)  # This removes the still background.
        earlier, later = moving[:, :-1], moving[:, 1:]
        matches = [(earlier.roll(shift, -1) * later).mean((1, 2, 3)) for shift in _SHIFTS.values()]
        energy = moving.square().mean((1, 2, 3)).clamp_min(1e-6)
        correlations = torch.stack(matches, dim=1) / energy[:, None]
        return [correlations[:, :, None, None, None]]

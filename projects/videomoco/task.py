"""Training the encoder and the frame-dropping generator against each other."""

import logging
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from slowvid.checkpoint import load_strict, read_checkpoint, weights_in
from slowvid.tasks import TASK_REGISTRY, Batch, Contrastive, Nets, Output, Step
from slowvid.tasks.contrastive import Objective, unwrapped
from slowvid.utils.distributed import all_reduce
from slowvid.utils.errors import UserError
from slowvid.utils.tensors import BufferSnapshot

from .config import frames_to_drop
from .dropping import draw_frames, drop_frames
from .generator import FrameScorer
from .objective import FadingMoco

logger = logging.getLogger(__name__)


@TASK_REGISTRY.register()
class VideoMoCo(Contrastive):
    """Two networks: `model`, which is MoCo's, and `generator`."""

    fixed_keys = (*Contrastive.fixed_keys, "DATA.NUM_FRAMES", "DATA.TRAIN_CROP_SIZE")

    def build_objective(self) -> Objective:
        return FadingMoco(self.cfg)

    def build_nets(self) -> dict[str, nn.Module]:
        data = self.cfg.DATA
        return {
            **super().build_nets(),
            "generator": FrameScorer(data.NUM_FRAMES, data.TRAIN_CROP_SIZE),
        }

    def load_pretrained(self, nets: Nets) -> None:
        if path := self.cfg.VIDEOMOCO.GENERATOR_FILE_PATH:
            load_strict(nets["generator"], generator_weights(path), path)
            logger.info(f"The generator starts from {path}.")

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Output:
        (query, key), pictures = self.augmented_views(batch)
        of_generator: dict[str, Tensor] = {}
        if step.clock.fractional_epoch >= self.cfg.VIDEOMOCO.ENCODER_ONLY_EPOCHS:
            query, of_generator = self._train_generator(nets, query, step)
        scalars = self.learn(nets, batch, step, [self.pathways(query), self.pathways(key)], [[0]])
        return Output(scalars | of_generator, pictures=pictures)

    def choose_frames(self, scores: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the frames to drop and, if they were drawn, the log-probability of that."""
        keys, count = self.cfg.VIDEOMOCO, frames_to_drop(self.cfg)
        logits = scores if keys.DROP_SCORES == "highest" else -scores
        if keys.GENERATOR_GRADIENT == "surrogate":
            return logits.topk(count).indices, None
        return draw_frames(logits, count)

    def _train_generator(
        self, nets: Nets, clips: Tensor, step: Step
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the clips with frames dropped, cut off from the generator, and scalars."""
        # Unwrapped, the encoder only judges the drops. It keeps no statistics of this.
        encoder = unwrapped(nets)
        statistics = BufferSnapshot([encoder.backbone])
        scores = nets["generator"](clips)
        chosen, log_probability = self.choose_frames(scores)
        dropped = drop_frames(clips, chosen)
        with torch.no_grad():
            whole = encoder(self.pathways(clips)).embeddings[0]

        def moved_by(changed: Tensor) -> Tensor:
            return (encoder(self.pathways(changed)).embeddings[0] - whole).abs().mean(1)

        if log_probability is None:  # Each frame's share gets the sum of its pixels' gradients.
            gains = moved_by(dropped + _gradient_of(scores.softmax(1))[:, None, :, None, None])
        else:
            with torch.no_grad():
                gains = moved_by(dropped)
                [baseline] = all_reduce([gains.mean()])
            gains = gains + (gains - baseline) * _gradient_of(log_probability)
        loss = -self.cfg.VIDEOMOCO.GENERATOR_WEIGHT * gains.mean()
        if any(parameter.requires_grad for parameter in nets["generator"].parameters()):
            step.backward(loss, "generator")
        statistics.restore()
        return dropped, {"loss_generator": loss}


def _gradient_of(values: Tensor) -> Tensor:
    """Return zeros through which `values` get a gradient."""
    return values - values.detach()


def generator_weights(path: str) -> Mapping[str, Tensor]:
    """Read the generator of a VideoMoCo checkpoint, or a state dict of one."""
    content = read_checkpoint(path)
    if "format_version" not in content:
        return weights_in(content)
    if "generator" not in (nets := content.get("resume", {}).get("nets", {})):
        raise UserError(
            f"VIDEOMOCO.GENERATOR_FILE_PATH: {path} holds no generator. Give a periodic checkpoint "
            "of a VideoMoCo run; checkpoint_best.pyth has the encoder alone."
        )
    return nets["generator"]

"""Training the encoder and the frame-dropping generator against each other."""

import logging
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn

from slowvid.checkpoint import load_strict, read_checkpoint, weights_in
from slowvid.config import CfgNode
from slowvid.tasks import TASK_REGISTRY, Batch, Contrastive, Nets, Output, Step
from slowvid.tasks.contrastive import Objective, unwrapped
from slowvid.utils.distributed import all_reduce
from slowvid.utils.errors import UserError
from slowvid.utils.tensors import BufferSnapshot

from .config import check_pretraining_config, frames_to_drop
from .dropping import draw_frames, drop_frames
from .generator import FrameScorer
from .objective import FadingMoco

logger = logging.getLogger(__name__)


@TASK_REGISTRY.register()
class VideoMoCo(Contrastive):
    """Trains two networks: `model`, the MoCo encoder, and `generator`, which scores frames.

    The generator learns to drop the frames whose absence changes the query's embedding most. The
    encoder learns to match that query to its key all the same.
    """

    fixed_keys = (*Contrastive.fixed_keys, "DATA.NUM_FRAMES", "DATA.TRAIN_CROP_SIZE")

    @classmethod
    def check_config(cls, cfg: CfgNode) -> Iterator[str]:
        yield from super().check_config(cfg)
        yield from check_pretraining_config(cfg)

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
        generator_scalars: dict[str, Tensor] = {}
        if step.clock.fractional_epoch >= self.cfg.VIDEOMOCO.ENCODER_ONLY_EPOCHS:
            query, generator_scalars = self._train_generator(nets, query, step)
        views = [self.pathways(query), self.pathways(key)]
        # One forward and backward pass, through view 0, the query.
        scalars = self.learn(nets, batch, step, views, [[0]])
        return Output(scalars | generator_scalars, pictures=pictures)

    def choose_frames(self, scores: Tensor) -> tuple[Tensor, Tensor | None]:
        """Choose the frames to drop, given the generator's scores, N x T.

        Returns:
            The frames' indices, N x count, and the log-probability of each clip's choice. That is
            None with the "surrogate" gradient, whose choice is not random.
        """
        options, count = self.cfg.VIDEOMOCO, frames_to_drop(self.cfg)
        logits = scores if options.DROP_SCORES == "highest" else -scores
        if options.GENERATOR_GRADIENT == "surrogate":
            return logits.topk(count).indices, None
        return draw_frames(logits, count)

    def _train_generator(
        self, nets: Nets, clips: Tensor, step: Step
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Run the generator's forward and backward pass on query clips, N x 3 x T x H x W.

        Returns:
            The clips with frames dropped, which carry no gradient, and the scalars to log.
        """
        # The encoder only measures the effect of the drops here. So it runs without its DDP
        # wrapper, and its batch norm statistics are restored afterwards.
        encoder = unwrapped(nets)
        batch_norm_statistics = BufferSnapshot([encoder.backbone])
        scores = nets["generator"](clips)
        chosen, log_probability = self.choose_frames(scores)
        dropped = drop_frames(clips, chosen)
        with torch.no_grad():
            original_embeddings = encoder(self.pathways(clips)).embeddings[0]

        def embedding_distance(changed_clips: Tensor) -> Tensor:
            embeddings = encoder(self.pathways(changed_clips)).embeddings[0]
            return (embeddings - original_embeddings).abs().mean(1)

        if log_probability is None:
            # The surrogate gradient: a frame's softmax score gets the sum of its pixels' gradients.
            zeros = _zeros_with_gradient(scores.softmax(1))
            rewards = embedding_distance(dropped + zeros[:, None, :, None, None])
        else:
            # REINFORCE, with the mean reward of all ranks as the baseline.
            with torch.no_grad():
                rewards = embedding_distance(dropped)
                [baseline] = all_reduce([rewards.mean()])
            rewards = rewards + (rewards - baseline) * _zeros_with_gradient(log_probability)
        loss = -self.cfg.VIDEOMOCO.GENERATOR_WEIGHT * rewards.mean()
        if any(parameter.requires_grad for parameter in nets["generator"].parameters()):
            step.backward(loss, "generator")
        batch_norm_statistics.restore()
        return dropped, {"loss_generator": loss}


def _zeros_with_gradient(values: Tensor) -> Tensor:
    """Return zeros that pass their gradient on to `values`, as in a straight-through estimator."""
    return values - values.detach()


def generator_weights(path: str) -> Mapping[str, Tensor]:
    """Read the generator's weights from a VideoMoCo checkpoint, or from a plain state dict."""
    checkpoint_content = read_checkpoint(path)
    if "format_version" not in checkpoint_content:
        return weights_in(checkpoint_content)
    nets = checkpoint_content.get("resume", {}).get("nets", {})
    if "generator" not in nets:
        raise UserError(
            f"VIDEOMOCO.GENERATOR_FILE_PATH: {path} holds no generator. Give a periodic checkpoint "
            "of a VideoMoCo run; checkpoint_best.pyth has the encoder alone."
        )
    return nets["generator"]

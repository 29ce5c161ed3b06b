"""Training BasicVSR on pixels, and fine-tuning it against a discriminator."""

import logging
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slowvid.config import CLIP_AND_MODEL_OPTIONS, CfgNode
from slowvid.meters import Metric
from slowvid.tasks import TASK_REGISTRY, Batch, Clock, Nets, Output, Step, Task, Turns
from slowvid.utils.errors import UserError

from .config import flow_is_pretrained, freezes_flow
from .metrics import PSNR, SSIM, to_uint8
from .modeling.discriminator import UNetDiscriminator
from .modeling.flow import SPyNet
from .modeling.losses import PIXEL_LOSSES, adversarial_loss, alignment_loss
from .modeling.model import SCALE, BasicVSR
from .resize import matlab_bicubic
from .weights import load_perceptual_loss, load_spynet

logger = logging.getLogger(__name__)


def build_generator(cfg: CfgNode) -> BasicVSR:
    size = cfg.VSR.MODEL
    spynet = SPyNet(size.FLOW_LEVELS, size.FLOW_CHANNELS, size.FLOW_KERNEL)
    return BasicVSR(size.CHANNELS, size.BLOCKS, size.HIGH_CHANNELS, spynet)


@TASK_REGISTRY.register()
class SuperResolution(Task):
    """One network, `generator`, and a loss on pixels."""

    fixed_keys: Sequence[str] = ("VSR.MODEL", "VSR.DATA.DEGRADATION")
    unused_keys = (*CLIP_AND_MODEL_OPTIONS, "DATA.NUM_FRAMES", "MODEL.DROPOUT_RATE", "TOP_K")
    unused_keys_advice = "Its own options are under VSR."

    def build_nets(self) -> dict[str, nn.Module]:
        return {"generator": build_generator(self.cfg)}

    def load_pretrained(self, nets: Nets) -> None:
        path = self.cfg.VSR.SPYNET_FILE_PATH
        if path and self.cfg.TRAIN.CHECKPOINT_FILE_PATH:
            logger.warning("VSR.SPYNET_FILE_PATH is unused: TRAIN.CHECKPOINT_FILE_PATH has SPyNet.")
        elif path:
            load_spynet(cast(BasicVSR, nets["generator"]).spynet, path)
            logger.info(f"SPyNet starts from {path}.")
        elif not flow_is_pretrained(self.cfg) and freezes_flow(self.cfg):
            raise UserError(
                "This config freezes SPyNet at first (SOLVER.FREEZE), as the published recipes do, "
                "so it needs SPyNet's pretrained weights in VSR.SPYNET_FILE_PATH. To train SPyNet "
                "from random weights, set SOLVER.FREEZE [] SOLVER.LR_MULTIPLIERS [] "
                "VSR.LOSS.FLOW_WEIGHT 0.1."
            )

    def before_step(self, nets: Nets, clock: Clock) -> None:
        """A stored run that began with a random SPyNet trains it in spite of `SOLVER.FREEZE`."""
        spynet = cast(BasicVSR, nets["generator"]).spynet
        if not flow_is_pretrained(self.cfg):
            spynet.requires_grad_(True)

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Output | Turns:
        output, losses = self._generate(nets, batch)
        loss = torch.stack(list(losses.values())).sum()
        step.backward(loss)
        scalars = {"loss": loss, **losses} if len(losses) > 1 else {"loss": loss}
        return Output(scalars, pictures=self._training_pictures(batch, output))

    def eval_step(self, nets: Nets, batch: Batch) -> Output:
        """`values` hold a uint8 T x 3 x H x W clip for each sample, like `batch["high"]`."""
        values: dict[str, list[Tensor]] = {"output": []}
        for position, low in enumerate(batch["low"]):
            output = nets["generator"](low[None] / 255)[0]
            if "scored" in batch:
                scored = batch["scored"][position]
                output, low = output[scored].mean(0, keepdim=True), low[scored[:1]]
            values["output"].append(to_uint8(output))
            if self.cfg.VSR.EVAL.BASELINE:
                enlarged = torch.stack([matlab_bicubic(frame, SCALE) for frame in low])
                values.setdefault("bicubic", []).append(enlarged)
        return Output(values=values, pictures=self._evaluation_pictures(batch, values))

    def uses_all_parameters(self) -> bool:
        return False  # A clip of one frame has no flow.

    def metrics(self, split: str) -> list[Metric]:
        if split == "train":
            return []
        options = self.cfg.VSR.EVAL
        return [
            metric(options.COLOR, options.CROP_BORDER, source)
            for source in (("output", "bicubic") if options.BASELINE else ("output",))
            for metric in (PSNR, SSIM)
        ]

    def _generate(self, nets: Nets, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the N x T x 3 x H x W output, and weighted losses by name."""
        options = self.cfg.VSR.LOSS
        low = batch["low"] / 255
        output, flows = nets["generator"](low, with_flows=True)
        losses = {"loss_pixel": PIXEL_LOSSES[options.PIXEL](output, batch["high"] / 255)}
        if options.FLOW_WEIGHT:
            losses["loss_flow"] = options.FLOW_WEIGHT * alignment_loss(low, flows)
        return output, losses

    def _training_pictures(self, batch: Batch, output: Tensor) -> dict[str, Tensor]:
        if not self.cfg.TRAIN.VISUAL_PERIOD:
            return {}
        middle = output.shape[1] // 2
        return {
            "input": F.interpolate(batch["low"][:, middle] / 255, scale_factor=SCALE),
            "output": to_uint8(output[:, middle]),
            "target": batch["high"][:, middle],
        }

    def _evaluation_pictures(self, batch: Batch, values: dict[str, list]) -> dict[str, Tensor]:
        if not self.cfg.VAL.NUM_VISUALS or len({clip.shape for clip in batch["high"]}) > 1:
            return {}
        clips = {**values, "target": batch["high"]}
        return {k: torch.stack(clips[k]) for k in ("bicubic", "output", "target") if k in clips}


@TASK_REGISTRY.register()
class SuperResolutionGan(SuperResolution):
    """Adds a `discriminator` of single frames, and optionally a fixed `perceptual` network."""

    fixed_keys = (*SuperResolution.fixed_keys, "VSR.GAN.DISC_CHANNELS")

    def build_nets(self) -> dict[str, nn.Module]:
        options = self.cfg.VSR.GAN
        nets = {**super().build_nets(), "discriminator": UNetDiscriminator(options.DISC_CHANNELS)}
        if options.PERCEPTUAL_WEIGHT and self.cfg.TRAIN.ENABLE:
            # Not in load_pretrained: checkpoints leave these weights out, so a resume needs them.
            nets["perceptual"] = load_perceptual_loss(options.VGG_FILE_PATH)
        return nets

    def before_step(self, nets: Nets, clock: Clock) -> None:
        super().before_step(nets, clock)
        cast(UNetDiscriminator, nets["discriminator"]).refine_norms()

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Turns:
        options, discriminator = self.cfg.VSR.GAN, nets["discriminator"]
        number = step.clock.step
        generator_learns = number >= options.DISC_INIT_STEPS and number % options.DISC_STEPS == 0
        real = batch["high"].flatten(0, 1) / 255

        with torch.set_grad_enabled(generator_learns):
            output, losses = self._generate(nets, batch)
            fake = output.flatten(0, 1)
            if options.PERCEPTUAL_WEIGHT:
                distance = nets["perceptual"](fake, real)
                losses["loss_perceptual"] = options.PERCEPTUAL_WEIGHT * distance
            fooled = adversarial_loss(discriminator(fake), real=True)
            losses["loss_adversarial"] = options.ADVERSARIAL_WEIGHT * fooled
            loss = torch.stack(list(losses.values())).sum()
        if generator_learns:
            step.backward(loss, "generator")
        yield  # RealBasicVSR updates the generator here, and judges its output from before.

        on_real, on_fake = discriminator(torch.cat([real, fake.detach()])).chunk(2)
        judged = adversarial_loss(on_real, real=True) + adversarial_loss(on_fake, real=False)
        step.backward(judged, "discriminator")
        scalars = {"loss": loss, **losses, "loss_discriminator": judged}
        return Output(scalars, pictures=self._training_pictures(batch, output))

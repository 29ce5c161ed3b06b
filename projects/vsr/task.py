"""The tasks that train BasicVSR with a pixel loss, and fine-tune it against a discriminator."""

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
    """Build the BasicVSR that the config describes, with random weights."""
    options = cfg.VSR.MODEL
    spynet = SPyNet(options.FLOW_LEVELS, options.FLOW_CHANNELS, options.FLOW_KERNEL)
    return BasicVSR(options.CHANNELS, options.BLOCKS, options.HIGH_CHANNELS, spynet)


@TASK_REGISTRY.register()
class SuperResolution(Task):
    """Trains one network, `generator`, with a pixel loss and optionally a flow loss."""

    fixed_keys: Sequence[str] = ("VSR.MODEL", "VSR.DATA.DEGRADATION")
    unused_keys = (*CLIP_AND_MODEL_OPTIONS, "DATA.NUM_FRAMES", "MODEL.DROPOUT_RATE", "TOP_K")
    unused_keys_advice = "The task's options are under VSR."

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
        """Never freeze a SPyNet that began with random weights.

        A new run raises an error in that case, so this only matters when a stored run resumes.
        """
        spynet = cast(BasicVSR, nets["generator"]).spynet
        if not flow_is_pretrained(self.cfg):
            spynet.requires_grad_(True)

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Output | Turns:
        output, losses = self._generate(nets, batch)
        loss = torch.stack(list(losses.values())).sum()
        step.backward(loss)
        scalars = {"loss": loss, **losses} if len(losses) > 1 else {"loss": loss}
        return Output(scalars, pictures=self._training_images(batch, output))

    def eval_step(self, nets: Nets, batch: Batch) -> Output:
        """Upscale each clip. `values` lists uint8 clips, T x 3 x H x W, like `batch["high"]`."""
        values: dict[str, list[Tensor]] = {"output": []}
        for position, low in enumerate(batch["low"]):
            output = nets["generator"](low[None] / 255)[0]
            if "scored" in batch:
                # A clip with its reverse appended has two outputs for its middle frame.
                middle_indices = batch["scored"][position]
                output = output[middle_indices].mean(0, keepdim=True)
                low = low[middle_indices[:1]]
            values["output"].append(to_uint8(output))
            if self.cfg.VSR.EVAL.BASELINE:
                enlarged = torch.stack([matlab_bicubic(frame, SCALE) for frame in low])
                values.setdefault("bicubic", []).append(enlarged)
        return Output(values=values, pictures=self._evaluation_images(batch, values))

    def uses_all_parameters(self) -> bool:
        return False  # A clip of one frame has no flow.

    def metrics(self, split: str) -> list[Metric]:
        if split == "train":
            return []
        options = self.cfg.VSR.EVAL
        sources = ["output", "bicubic"] if options.BASELINE else ["output"]
        metrics: list[Metric] = []
        for source in sources:
            metrics.append(PSNR(options.COLOR, options.CROP_BORDER, source))
            metrics.append(SSIM(options.COLOR, options.CROP_BORDER, source))
        return metrics

    def _generate(self, nets: Nets, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the N x T x 3 x H x W output, and weighted losses by name."""
        options = self.cfg.VSR.LOSS
        low = batch["low"] / 255
        output, flows = nets["generator"](low, with_flows=True)
        losses = {"loss_pixel": PIXEL_LOSSES[options.PIXEL](output, batch["high"] / 255)}
        if options.FLOW_WEIGHT:
            losses["loss_flow"] = options.FLOW_WEIGHT * alignment_loss(low, flows)
        return output, losses

    def _training_images(self, batch: Batch, output: Tensor) -> dict[str, Tensor]:
        """Return each clip's middle frame as input, output and target, for visualisation."""
        if not self.cfg.TRAIN.VISUAL_PERIOD:
            return {}
        middle = output.shape[1] // 2
        return {
            "input": F.interpolate(batch["low"][:, middle] / 255, scale_factor=SCALE),
            "output": to_uint8(output[:, middle]),
            "target": batch["high"][:, middle],
        }

    def _evaluation_images(self, batch: Batch, values: dict[str, list]) -> dict[str, Tensor]:
        """Return whole clips for visualisation, if they all have the same shape."""
        if not self.cfg.VAL.NUM_VISUALS or len({clip.shape for clip in batch["high"]}) > 1:
            return {}
        clips = {**values, "target": batch["high"]}
        names = [name for name in ("bicubic", "output", "target") if name in clips]
        return {name: torch.stack(clips[name]) for name in names}


@TASK_REGISTRY.register()
class SuperResolutionGan(SuperResolution):
    """Adds a `discriminator` of single frames, and optionally a frozen `perceptual` network."""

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
        """Take the generator's turn and then the discriminator's, with an update after each."""
        options, discriminator = self.cfg.VSR.GAN, nets["discriminator"]
        step_number = step.clock.step
        is_past_init = step_number >= options.DISC_INIT_STEPS
        generator_learns = is_past_init and step_number % options.DISC_STEPS == 0
        real = batch["high"].flatten(0, 1) / 255

        with torch.set_grad_enabled(generator_learns):
            output, losses = self._generate(nets, batch)
            fake = output.flatten(0, 1)
            if options.PERCEPTUAL_WEIGHT:
                distance = nets["perceptual"](fake, real)
                losses["loss_perceptual"] = options.PERCEPTUAL_WEIGHT * distance
            fooling_loss = adversarial_loss(discriminator(fake), real=True)
            losses["loss_adversarial"] = options.ADVERSARIAL_WEIGHT * fooling_loss
            loss = torch.stack(list(losses.values())).sum()
        if generator_learns:
            step.backward(loss, "generator")
        # The generator is updated at this point. As in RealBasicVSR, the discriminator then trains
        # on the output from before that update.
        yield

        real_logits, fake_logits = discriminator(torch.cat([real, fake.detach()])).chunk(2)
        real_loss = adversarial_loss(real_logits, real=True)
        fake_loss = adversarial_loss(fake_logits, real=False)
        discriminator_loss = real_loss + fake_loss
        step.backward(discriminator_loss, "discriminator")
        scalars = {"loss": loss, **losses, "loss_discriminator": discriminator_loss}
        return Output(scalars, pictures=self._training_images(batch, output))

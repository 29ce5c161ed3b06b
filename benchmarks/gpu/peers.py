"""What a skilled user would assemble from other libraries, and a plain `transformers` loop.

The tuned peer decodes with torchcodec in loader workers, and uses autocast, channels-last, TF32,
cuDNN's autotuning, a fused optimizer and `torch.compile`. `ours.py` describes the two generators.
"""

import itertools
import random
from collections.abc import Iterator
from pathlib import Path

import av
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision.transforms import v2

from benchmarks.gpu.workloads import videos_in
from slowvid.config import CfgNode
from slowvid.config.defaults.models import STAGE_DEPTHS
from slowvid.models.precision import has_bfloat16


def slowfast(cfg: CfgNode) -> nn.Module:
    from pytorchvideo.models.slowfast import create_slowfast

    frames, cells, alpha = cfg.DATA.NUM_FRAMES, cfg.DATA.TRAIN_CROP_SIZE // 32, cfg.SLOWFAST.ALPHA
    model = create_slowfast(
        stem_dim_outs=(cfg.RESNET.WIDTH_PER_GROUP, cfg.RESNET.WIDTH_PER_GROUP // 8),
        head_pool_kernel_sizes=((frames // alpha, cells, cells), (frames, cells, cells)),
    )
    for stage, depth in zip(model.blocks[1:5], STAGE_DEPTHS[cfg.RESNET.DEPTH], strict=True):
        for pathway in stage.multipathway_blocks:
            del pathway.res_blocks[depth:]  # pytorchvideo has no depth below 50.
    return model


def x3d(cfg: CfgNode) -> nn.Module:
    from pytorchvideo.models.x3d import create_x3d

    return create_x3d(
        input_clip_length=cfg.DATA.NUM_FRAMES,
        input_crop_size=cfg.DATA.TRAIN_CROP_SIZE,
        depth_factor=cfg.X3D.DEPTH_FACTOR,
        head_activation=None,
    )


def mvit(cfg: CfgNode) -> nn.Module:
    """pytorchvideo's release has no MViTv2, so this is torchvision's."""
    from torchvision.models.video import mvit_v2_s

    model = mvit_v2_s()
    model.pos_encoding.temporal_size = cfg.DATA.NUM_FRAMES // 2
    model.pos_encoding.spatial_size = (cfg.DATA.TRAIN_CROP_SIZE // 4,) * 2
    del model.blocks[cfg.MVIT.DEPTH :]
    width = model.blocks[-1].attn.output_dim
    model.norm, model.head[1] = nn.LayerNorm(width, 1e-6), nn.Linear(width, cfg.MODEL.NUM_CLASSES)
    return model


def vit_with_lora(cfg: CfgNode) -> nn.Module:
    import peft
    from transformers import VideoMAEForVideoClassification

    model = VideoMAEForVideoClassification.from_pretrained(
        cfg.MODEL.BACKBONE, num_labels=cfg.MODEL.NUM_CLASSES
    )
    layers = model.videomae.encoder.named_modules(prefix="videomae.encoder")
    adapters = peft.LoraConfig(
        r=cfg.MODEL.LORA.RANK,
        lora_dropout=cfg.MODEL.LORA.DROPOUT,
        target_modules=[name for name, layer in layers if isinstance(layer, nn.Linear)],
    )
    peft.inject_adapter_in_model(adapters, model)
    model.classifier.requires_grad_(True)
    return model


def xclip(cfg: CfgNode) -> nn.Module:
    from transformers import XCLIPModel

    return XCLIPModel.from_pretrained(cfg.MODEL.BACKBONE).requires_grad_(False)


MODELS = {
    "slowfast": slowfast,
    "x3d": x3d,
    "mvit": mvit,
    "vit-lora": vit_with_lora,
    "frozen": xclip,
}


class Clips(Dataset):
    """A uint8 clip of T x 3 x H x W and a label, from each video of a folder."""

    def __init__(self, cfg: CfgNode, folder: Path, is_training: bool) -> None:
        from torchcodec.decoders import VideoDecoder

        self.decoder, self.paths, self.data = VideoDecoder, videos_in(folder), cfg.DATA
        size, flip = cfg.DATA.TRAIN_CROP_SIZE, v2.RandomHorizontalFlip()
        if not is_training:
            steps = [v2.Resize(size), v2.CenterCrop(size)]
        elif cfg.DATA.TRAIN_JITTER_SCALES_RELATIVE:
            steps = [v2.RandomResizedCrop(size, cfg.DATA.TRAIN_JITTER_SCALES_RELATIVE), flip]
        else:
            shortest, longest = cfg.DATA.TRAIN_JITTER_SCALES
            steps = [v2.RandomResize(shortest, longest + 1), v2.RandomCrop(size), flip]
        self.transform = v2.Compose(steps)
        self.is_training = is_training

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        decoder = self.decoder(self.paths[index], seek_mode="approximate")
        span = self.data.NUM_FRAMES * self.data.SAMPLING_RATE
        slack = len(decoder) - span
        start = random.randint(0, slack) if self.is_training else slack // 2
        return self.transform(decoder[start : start + span : self.data.SAMPLING_RATE]), index % 2


class TunedPeer:
    """Trains a workload's model, or computes its features if the workload is "frozen"."""

    def __init__(self, workload: str, cfg: CfgNode, device: torch.device, workers: int) -> None:
        torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
        self.workload, self.cfg, self.device, self.workers = workload, cfg, device, workers
        self.is_training = workload != "frozen"
        self.batch_size = (cfg.TRAIN if self.is_training else cfg.TEST).BATCH_SIZE
        self.model = MODELS[workload](cfg).to(device).train(self.is_training)
        for layer in self.model.modules():
            if isinstance(layer, nn.Conv3d):
                layer.to(memory_format=torch.channels_last_3d)
        statistics = torch.tensor([cfg.DATA.MEAN, cfg.DATA.STD], device=device)
        self.mean, self.std = statistics[:, :, None, None]
        self.compiled_outputs = torch.compile(self.outputs)
        if self.is_training:
            trained = [weight for weight in self.model.parameters() if weight.requires_grad]
            if cfg.SOLVER.OPTIMIZING_METHOD == "sgd":
                self.optimizer = torch.optim.SGD(trained, 1e-4, 0.9, nesterov=True, fused=True)
            else:
                self.optimizer = torch.optim.AdamW(trained, 1e-4, fused=True)

    def outputs(self, clips: Tensor) -> Tensor:
        """Turn uint8 N x T x 3 x H x W into logits, or into features."""
        clips = (clips / 255 - self.mean) / self.std
        if self.workload == "frozen":
            return self.model.get_video_features(clips).pooler_output
        if self.workload == "vit-lora":
            return self.model(clips).logits
        clips = clips.transpose(1, 2).contiguous(memory_format=torch.channels_last_3d)
        if self.workload == "slowfast":
            return self.model([clips[:, :, :: self.cfg.SLOWFAST.ALPHA], clips])
        return self.model(clips)

    def step(self, clips: Tensor, labels: Tensor) -> None:
        autocast = torch.autocast(self.device.type, torch.bfloat16, has_bfloat16(self.device))
        with autocast, torch.set_grad_enabled(self.is_training):
            outputs = self.compiled_outputs(clips)
        if not self.is_training:
            outputs.cpu()
            return
        self.optimizer.zero_grad()
        nn.functional.cross_entropy(outputs.float(), labels).backward()
        if self.cfg.SOLVER.CLIP_GRAD_L2NORM:
            nn.utils.clip_grad_norm_(self.model.parameters(), self.cfg.SOLVER.CLIP_GRAD_L2NORM)
        self.optimizer.step()

    def steps_alone(self) -> Iterator[None]:
        size = self.cfg.DATA.TRAIN_CROP_SIZE
        shape = (self.batch_size, self.cfg.DATA.NUM_FRAMES, 3, size, size)
        clips = torch.randint(256, shape, dtype=torch.uint8, device=self.device)
        labels = torch.arange(self.batch_size, device=self.device) % 2
        while True:
            yield self.step(clips, labels)

    def steps_from(self, folder: Path) -> Iterator[None]:
        clips = Clips(self.cfg, folder, self.is_training)
        loader = DataLoader(
            clips,
            self.batch_size,
            sampler=RandomSampler(clips, replacement=True, num_samples=10**6),
            num_workers=self.workers,
            pin_memory=self.device.type == "cuda",
        )
        for batch in loader:
            yield self.step(*(tensor.to(self.device, non_blocking=True) for tensor in batch))


class PlainTransformersLoop:
    """X-CLIP as its model card runs it: PyAV and the processor in one process, and float32."""

    workers = 0

    def __init__(self, cfg: CfgNode, device: torch.device) -> None:
        from transformers import VideoMAEImageProcessor

        self.cfg, self.device = cfg, device
        self.model = xclip(cfg).to(device)
        self.processor = VideoMAEImageProcessor.from_pretrained(cfg.MODEL.BACKBONE)

    def features(self, pixels: Tensor) -> Tensor:
        """Turn normalised N x T x 3 x H x W into N x D."""
        return self.model.get_video_features(pixels.to(self.device)).pooler_output.cpu()

    def steps_alone(self) -> Iterator[None]:
        data = self.cfg.DATA
        shape = (self.cfg.TEST.BATCH_SIZE, data.NUM_FRAMES, 3, *[data.TEST_CROP_SIZE] * 2)
        pixels = torch.randn(shape, device=self.device)
        while True:
            self.features(pixels)
            yield

    def steps_from(self, folder: Path) -> Iterator[None]:
        paths = itertools.cycle(videos_in(folder))
        while True:
            clips = [self._read(path) for path in itertools.islice(paths, self.cfg.TEST.BATCH_SIZE)]
            self.features(self.processor(clips, return_tensors="pt").pixel_values)
            yield

    def _read(self, path: str) -> list:
        """Decode a video as far as the end of its middle clip, and return that clip's frames."""
        stride = self.cfg.DATA.SAMPLING_RATE
        span = self.cfg.DATA.NUM_FRAMES * stride
        with av.open(path) as container:
            start = (container.streams.video[0].frames - span) // 2
            frames = itertools.islice(container.decode(video=0), start, start + span, stride)
            return [frame.to_ndarray(format="rgb24") for frame in frames]

"""What a user would assemble: pytorchvideo's SlowFast R50 and torchcodec, in a plain loop."""

import itertools
import random

import torch
from pytorchvideo.models.slowfast import create_slowfast
from torch.utils.data import DataLoader, Dataset
from torchcodec.decoders import VideoDecoder
from torchvision.transforms import v2

from slowvid.datasets import build_dataset


class Clips(Dataset):
    def __init__(self, cfg):
        catalog, data = build_dataset(cfg, "train").catalog, cfg.DATA
        self.paths, self.data = [catalog.path(index) for index in range(len(catalog))], data
        least, most = data.TRAIN_JITTER_SCALES
        crop = v2.RandomCrop(data.TRAIN_CROP_SIZE)
        self.transform = v2.Compose([v2.RandomResize(least, most), crop, v2.RandomHorizontalFlip()])

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        decoder, stride = VideoDecoder(self.paths[index]), self.data.SAMPLING_RATE
        span = self.data.NUM_FRAMES * stride
        start = random.randint(0, len(decoder) - span)
        return self.transform(decoder[start : start + span : stride]), index % 2


def batches_and_step(cfg, device, autocast):
    """Return a function that trains on a batch, and the batches."""
    frames, cells, alpha = cfg.DATA.NUM_FRAMES, cfg.DATA.TRAIN_CROP_SIZE // 32, cfg.SLOWFAST.ALPHA
    windows = (frames // alpha, cells, cells), (frames, cells, cells)
    model = create_slowfast(head_pool_kernel_sizes=windows).to(device).train()
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, nesterov=True)
    options = {"num_workers": cfg.TRAIN.NUM_WORKERS, "pin_memory": device.type == "cuda"}
    loader = DataLoader(Clips(cfg), cfg.TRAIN.BATCH_SIZE, shuffle=True, **options)

    def train(batch):
        clips, labels = batch
        fast = ((clips.transpose(1, 2) / 255 - 0.45) / 0.225).contiguous()
        with torch.autocast(device.type, torch.bfloat16, enabled=autocast):
            loss = torch.nn.functional.cross_entropy(model([fast[:, :, ::alpha], fast]), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    return train, ([it.to(device, non_blocking=True) for it in batch] for batch in batches)

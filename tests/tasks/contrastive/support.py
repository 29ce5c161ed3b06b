"""Single steps of the real engine on made-up batches."""

from pathlib import Path

import torch

from slowvid.config import load_config
from slowvid.engine.step.train_engine import TrainEngine
from slowvid.models.precision import Precision
from slowvid.tasks import Clock, build_task
from slowvid.utils import distributed as du

FOLDER = Path(__file__).parent
NO_JITTER = ("DATA.SSL_COLOR_JITTER", False)


def tiny(method):
    return FOLDER / f"tiny_{method}.yaml"


def make_engine(config, *overrides):
    cfg = load_config(config, overrides)
    task = build_task(cfg)
    torch.manual_seed(0)
    nets = task.build_nets()
    task.before_first_step(nets, {"": range(20)})
    return TrainEngine(task, nets, cfg, Precision(torch.device("cpu")))


def make_batch(videos=6, views=2, frames=4, seed=0):
    """This rank's share of a global batch."""
    generator = torch.Generator().manual_seed(seed)
    batch = {
        "frames": torch.randint(
            256, (videos, views, frames, 16, 16, 3), generator=generator
        ).byte(),
        "label": torch.arange(videos) % 3,
        "index": torch.arange(videos),
    }
    return {k: v.chunk(du.get_world_size())[du.get_rank()] for k, v in batch.items()}


def clock_at(step, steps_in_epoch=10, epochs=10):
    epoch, in_epoch = divmod(step, steps_in_epoch)
    return Clock(step, steps_in_epoch * epochs, epoch, epochs, in_epoch, steps_in_epoch)


def gradients(net):
    return {name: p.grad.clone() for name, p in net.named_parameters() if p.grad is not None}


def unit_rows(*shape, seed=0):
    values = torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    return values / values.norm(dim=-1, keepdim=True)

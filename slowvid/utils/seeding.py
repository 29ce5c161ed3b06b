"""Random state as a pure function of where we are, so that no generator needs saving."""

import hashlib
import random

import numpy as np
import torch

__all__ = ["derive_seed"]


def derive_seed(*parts: int | str) -> int:
    """Return a 63-bit seed that depends on every part, and is the same in every process."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def seed_cpu(*parts: int | str) -> None:
    """Seed the global generators of Python, NumPy and torch's CPU."""
    seed = derive_seed(*parts)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)


def seed_all(*parts: int | str) -> None:
    """Seed the CPU's generators and this process's GPU, if it uses one."""
    seed_cpu(*parts)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(derive_seed(*parts))

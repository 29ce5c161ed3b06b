"""Seeds derived from a position in the run, so that no generator's state needs to be saved."""

import hashlib
import random

import numpy as np
import torch

__all__ = ["derive_seed"]


def derive_seed(*parts: int | str) -> int:
    """Derive a seed by hashing. The same arguments give the same seed in every process.

    Args:
        *parts: What the seed depends on, such as `cfg.RNG_SEED`, a purpose and a step.

    Returns:
        A non-negative integer of up to 63 bits.
    """
    text = "/".join(str(part) for part in parts)
    hash_bytes = hashlib.blake2b(text.encode(), digest_size=8).digest()
    return int.from_bytes(hash_bytes) >> 1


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

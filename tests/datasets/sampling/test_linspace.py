import numpy as np
import torch

from slowvid.datasets.sampling.clips import float32_linspace


def test_frame_positions_equal_those_of_torch_bit_for_bit():
    random = np.random.default_rng(0)
    for _ in range(3000):
        count = int(random.choice([1, 2, 3, 8, 13, 16, 32, 64, 100]))
        start = random.choice([0, random.integers(100_000), random.uniform(0, 300)])
        end = start + random.choice([count * random.integers(1, 9), random.uniform(1, 500)]) - 1
        expected = torch.linspace(start, end, count, dtype=torch.float32).numpy()
        assert np.array_equal(float32_linspace(start, end, count), expected)

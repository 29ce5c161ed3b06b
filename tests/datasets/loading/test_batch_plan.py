import itertools
import random

import pytest

from slowvid.datasets import Dataset
from slowvid.datasets.loading.batch_plan import BatchPlan
from slowvid.datasets.loading.requests import TrainSampler
from slowvid.utils.types import Phase


class Items(Dataset):
    repeats = 3

    def __len__(self):
        return 8


@pytest.mark.parametrize("seed", range(20))
def test_draws_equal_a_step_by_step_walk(seed):
    rng = random.Random(seed)
    length, batch, drop_last = rng.randint(16, 60), rng.randint(1, 4), rng.random() < 0.5
    factors = [[rng.randint(1, 4) for _ in range(rng.randint(1, 3))] for _ in range(4)]
    walked = []
    for epoch in range(4):
        start = 0
        for size in itertools.cycle(batch * factor for factor in factors[epoch]):
            if start >= length or (drop_last and start + size > length):
                break
            walked.append((epoch, start, size, sum(step[2] for step in walked)))
            start += size

    def phases(epoch, num_epochs):
        return [Phase(factor) for factor in factors[epoch]]

    timeline = BatchPlan([length], batch, max_epochs=4, drop_last=drop_last, phases=phases)
    draws = map(timeline.draw, range(timeline.num_steps))
    assert [(d.epoch, d.start, d.size, d.samples_before) for d in draws] == walked


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_an_epoch_has_each_clip_of_each_video_once_on_any_number_of_ranks(ranks):
    def stream(world_size):
        timeline = BatchPlan([24], 6, max_epochs=2)
        samplers = [TrainSampler([Items()], 0, True, r, world_size) for r in range(world_size)]
        requests = [s.request(timeline.draw(step)) for step in range(8) for s in samplers]
        return [(key[:2], i) for r in requests for key, i in zip(r.keys, r.ids, strict=True)]

    keys = [key for key, _ in stream(ranks)]
    assert stream(ranks) == stream(1)
    assert sorted(keys[:24]) == sorted(keys[24:]) == list(itertools.product(range(8), range(3)))
    assert keys[:24] != keys[24:]

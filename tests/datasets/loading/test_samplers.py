from collections import Counter

import pytest
import torch

from slowvid.datasets import SAMPLER_REGISTRY, Dataset
from slowvid.datasets.loading.batch_plan import GlobalBatch
from slowvid.datasets.loading.requests import TrainSampler
from slowvid.utils.errors import UserError
from tests.support import make_config

UNEVEN = [0] * 19 + [1] * 3 + [2] * 2


class Labelled(Dataset):
    def __init__(self, labels, repeats=1):
        self.labels, self.repeats = labels, repeats

    def __len__(self):
        return len(self.labels)

    def label_of(self, index):
        return self.labels[index]


@SAMPLER_REGISTRY.register()
def ever_more_videos(cfg, dataset, epoch):
    return range(23 + epoch)


def epoch_keys(dataset, epoch=0, ranks=1, name="class_balanced"):
    cfg, keys = make_config("TRAIN.SAMPLER", name), []
    for rank in range(ranks):
        torch.manual_seed(rank)
        sampler = TrainSampler([dataset], 0, True, rank, ranks, [cfg])
        keys += sampler.request(GlobalBatch(0, epoch, 0, sampler.lengths[0], {}, 0)).keys
    return keys


def test_classes_come_equally_often_and_so_do_their_videos():
    keys = epoch_keys(Labelled(UNEVEN))
    assert Counter(UNEVEN[key.index] for key in keys) == {0: 8, 1: 8, 2: 8}
    counts = Counter(key.index for key in keys)
    assert sorted(counts.values()) == [1] * 8 + [2, 3, 3] + [4, 4]


def test_the_order_depends_on_the_epoch_and_not_on_the_ranks():
    dataset = Labelled(UNEVEN)
    assert epoch_keys(dataset, 1, ranks=3) == epoch_keys(dataset, 1)
    seen = {key.index for epoch in range(12) for key in epoch_keys(dataset, epoch)}
    assert seen == set(range(24))


def test_a_repeated_video_takes_its_clips_in_turn():
    keys = epoch_keys(Labelled([0, 0, 0, 1], repeats=2))
    assert [key.view for key in keys if key.index == 3] == [0, 1, 0, 1]


def test_a_rare_label_among_several_gets_its_share():
    labels = torch.tensor([[1.0, 0]] * 8 + [[0, 0]] * 3 + [[1, 1]])
    counts = Counter(key.index for key in epoch_keys(Labelled(labels)))
    assert counts[11] >= 4 and counts[8] + counts[9] + counts[10] == 4


@pytest.mark.parametrize("labels", [[-1, -1], torch.tensor([[0.5], [1.0]])])
def test_balancing_needs_classes(labels):
    with pytest.raises(UserError, match="needs a class label"):
        epoch_keys(Labelled(labels))


def test_a_sampler_decides_the_length_of_all_epochs():
    assert len(epoch_keys(Labelled(UNEVEN), name="ever_more_videos")) == 23
    with pytest.raises(UserError, match="23 indices for epoch 0, but 24 for epoch 1"):
        epoch_keys(Labelled(UNEVEN), epoch=1, name="ever_more_videos")
    with pytest.raises(UserError, match="only indices from 0 to 1"):
        epoch_keys(Labelled([0, 1]), name="ever_more_videos")

"""Weights get the input that they were trained on, from any kind of data set."""

import pytest
import torch

from slowvid.checkpoint.metadata import CheckpointMetadata
from slowvid.config import default_config
from slowvid.config.fingerprint import config_values
from slowvid.datasets.transforms.normalization import Normalization
from slowvid.engine.job.channel_order import for_dataset_of
from slowvid.utils.errors import UserError

COLOURS = ("DATA.MEAN", [0.1, 0.3, 0.6], "DATA.STD", [0.2, 0.4, 0.5])
REVERSE = ("DATA.REVERSE_INPUT_CHANNEL", True)
AVA = ("DETECTION.ENABLE", True, "MODEL.HEAD_ACT", "sigmoid")


def config(dataset, *overrides):
    return default_config(["TRAIN.DATASET", dataset, "TEST.DATASET", dataset, *overrides])


def network_input(cfg):
    """Return what the network gets for one RGB pixel."""
    pixel = torch.tensor([200, 100, 10], dtype=torch.uint8).view(1, 1, 1, 1, 3)
    reads_bgr = {"ava": cfg.AVA.BGR, "ssv2": cfg.DATA.REVERSE_INPUT_CHANNEL, "kinetics": False}
    if reads_bgr[cfg.TRAIN.DATASET]:
        pixel = pixel.flip(-1)
    data = cfg.DATA
    normalize = Normalization(tuple(data.MEAN), tuple(data.STD), data.REVERSE_INPUT_CHANNEL)
    return normalize(pixel).flatten().tolist()


@pytest.mark.parametrize(
    ("trained_on", "used_on"),
    [
        (("ssv2", *REVERSE), ("kinetics",)),
        (("ssv2", *REVERSE), ("ava", *AVA)),
        (("ssv2", *REVERSE), ("ssv2",)),
        (("ava", *AVA, "AVA.BGR", True), ("kinetics",)),
        (("kinetics", *REVERSE), ("ava", *AVA)),
        (("kinetics",), ("ssv2",)),
    ],
)
def test_fine_tuning_keeps_the_networks_input(trained_on, used_on):
    trained, cfg = config(*trained_on, *COLOURS), config(*used_on)
    metadata = CheckpointMetadata("weights.pyth", config_values(trained))
    tuned = for_dataset_of(metadata, cfg, "train").for_training(cfg)
    assert network_input(tuned) == pytest.approx(network_input(trained))


def test_a_test_on_video_files_keeps_the_input_of_a_frame_list():
    trained, cfg = config("ssv2", *REVERSE, *COLOURS), config("kinetics")
    metadata = CheckpointMetadata("weights.pyth", config_values(trained))
    tested = for_dataset_of(metadata, cfg, "test").for_scoring(cfg)
    assert network_input(tested) == pytest.approx(network_input(trained))


def test_a_frame_list_cannot_give_bgr_input():
    metadata = CheckpointMetadata("weights.pyth", config_values(config("kinetics", *REVERSE)))
    with pytest.raises(UserError, match="REVERSE_INPUT_CHANNEL False"):
        for_dataset_of(metadata, config("ssv2"), "train")
    cfg = config("ssv2", "DATA.REVERSE_INPUT_CHANNEL", False)
    assert not for_dataset_of(metadata, cfg, "train").for_training(cfg).DATA.REVERSE_INPUT_CHANNEL

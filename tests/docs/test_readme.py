"""The README's Kinetics commands and its metric, shrunk to toy size on the CPU."""

import pytest

from slowvid.datasets.builtin.demo.moving_digits import write_videos
from tests.docs.pages import blocks, example, slowvid_commands
from tests.engine.cluster.launching import finish, start
from tests.engine.runs import assert_same_state
from tests.support import ROOT, Ranks, free_port, records, run_command

TOY_SIZE = {
    "NUM_GPUS": 0,
    "MODEL.NUM_CLASSES": 4,
    "RESNET.WIDTH_PER_GROUP": 8,
    "DATA.NUM_FRAMES": 8,
    "DATA.TRAIN_JITTER_SCALES": "[32, 40]",
    "DATA.TRAIN_CROP_SIZE": 32,
    "DATA.TEST_CROP_SIZE": 32,
    "TRAIN.MIXED_PRECISION": False,
    "TEST.NUM_ENSEMBLE_VIEWS": 1,
    "TEST.NUM_SPATIAL_CROPS": 1,
    "SOLVER.MAX_EPOCH": 1,
    "BN.NUM_BATCHES_PRECISE": 1,
    "DATA_LOADER.NUM_WORKERS": 0,
    "LOG_MODEL_INFO": False,
    "TENSORBOARD.ENABLE": False,
}


def kinetics_commands():
    """Yield the arguments that follow `--cfg` in each of the README's Kinetics commands."""
    for language, text in blocks(ROOT / "README.md"):
        for words in slowvid_commands(text) if language == "sh" else ():
            if "configs/Kinetics" in " ".join(words):
                yield words[2:]


@pytest.mark.slow
def test_one_node_and_two_nodes_train_the_same_model(tmp_path):
    videos, metric = tmp_path / "kinetics", tmp_path / "confidence.py"
    videos.mkdir()
    write_videos(str(videos), {"train": 8, "val": 3, "test": 3}, num_classes=4)
    metric.write_text(example("../README.md", "confidence.py"))
    toy = [word for pair in TOY_SIZE.items() for word in pair]
    toy += ["DATA.PATH_TO_DATA_DIR", videos, "METRICS", f"[{metric}:Confidence]"]
    one_node, first_node = kinetics_commands()

    config, *options = first_node
    options += [*toy, "TRAIN.BATCH_SIZE", 2, "INIT_METHOD", f"tcp://127.0.0.1:{free_port()}"]
    nodes = [
        start(run_command(config, tmp_path / "two", *options, *own))
        for own in ((), ("SHARD_ID", 1))
    ]
    (status, output), (other_status, other_output) = map(finish, nodes)
    assert status == other_status == 0, output + other_output
    assert "World size 2" in output and "samples/s" not in other_output
    assert 0.25 <= records(tmp_path / "two", "test_final")[0]["confidence"] <= 1

    config, *options = one_node
    Ranks(config, tmp_path / "one", *options, *toy, "TRAIN.BATCH_SIZE", 4, count=2).succeed()
    assert_same_state(tmp_path / "two", tmp_path / "one")

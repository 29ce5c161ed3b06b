"""Configs of AVA, Charades and SSv2 at toy size, on generated data in the real layouts."""

import math

import pytest

from slowvid.config import load_config
from tests.datasets.frame_data import write_frames, write_ssv2_labels
from tests.support import ROOT, records, run_here

TOY = (
    *("NUM_GPUS", 0, "TRAIN.BATCH_SIZE", 2, "TEST.BATCH_SIZE", 4, "DATA_LOADER.NUM_WORKERS", 0),
    *("TRAIN.CHECKPOINT_FILE_PATH", "", "TRAIN.EVAL_PERIOD", 1, "SOLVER.MAX_EPOCH", 1),
    *("DATA.NUM_FRAMES", 8, "DATA.TRAIN_JITTER_SCALES", [32, 40], "DATA.TRAIN_CROP_SIZE", 32),
    *("DATA.TEST_CROP_SIZE", 32, "BN.NUM_SYNC_DEVICES", 1, "SOLVER.WARMUP_EPOCHS", 0.5),
    *("SOLVER.BASE_LR", 0.001, "TENSORBOARD.ENABLE", False, "LOG_MODEL_INFO", False),
    *("DATA.ALLOW_OVERLAP", True),  # Both lists have the same videos.
)
VIDEOS = {"101": 12, "102": 30, "103": 20, "104": 9}


def write_lists(folder):
    for name in ("train.csv", "val.csv"):
        write_frames(
            folder / "frames", f"../{name}", VIDEOS, lambda video, frame: f"{video},{frame}"
        )
    write_ssv2_labels(folder, *[{video: int(video) for video in VIDEOS}] * 2, num_classes=174)
    return "DATA.PATH_TO_DATA_DIR", folder, "DATA.PATH_PREFIX", folder / "frames"


def write_ava(folder):
    for name in ("train.csv", "val.csv"):
        write_frames(folder / "frames", f"../{name}", {"-5KQ66BBWC4": 160})
    starts = [f"-5KQ66BBWC4,{second:04d},0.077,0.151,0.583,0.811" for second in range(902, 906)]
    true = "".join(f"{start},{action},1\n" for start in starts for action in (12, 80))
    predicted = "".join(f"{start},,0.99\n" for start in starts)
    files = {
        "ava_train_v2.2.csv": true,
        "ava_val_v2.2.csv": true,
        "ava_val_excluded_timestamps_v2.2.csv": "-5KQ66BBWC4,0903\n",
        "ava_action_list_v2.2_for_activitynet_2019.pbtxt": 'item {\n  name: "stand"\n  id: 12\n}\n',
        "ava_val_predicted_boxes.csv": predicted,
        "person_box_67091280_iou90/ava_detection_val_boxes_and_labels.csv": predicted,
        "person_box_67091280_iou90/"
        "ava_detection_train_boxes_and_labels_include_negative_v2.2.csv": predicted,
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return (
        "AVA.FRAME_DIR",
        folder / "frames",
        "AVA.FRAME_LIST_DIR",
        folder,
        "AVA.ANNOTATION_DIR",
        folder,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "write", "field", "count"),
    [
        ("AVA/SLOWFAST_32x2_R50_SHORT", write_ava, "map", 3),
        ("Charades/SLOWFAST_16x8_R50", write_lists, "map", 4),
        ("SSv2/SLOWFAST_16x8_R50", write_lists, "top1_err", 4),
        ("SSv2/MVITv2_S_16x4", write_lists, "top1_err", 4),
    ],
)
def test_pyslowfasts_config_trains_validates_and_tests(shared, tmp_path, name, write, field, count):
    width = ("MVIT.EMBED_DIM" if "MVIT" in name else "RESNET.WIDTH_PER_GROUP", 8)
    views = () if "AVA" in name else ("TEST.NUM_ENSEMBLE_VIEWS", 2)
    overrides = (*TOY, *width, *views, *write(tmp_path))
    run_here(shared / f"pyslowfast/configs/{name}.yaml", tmp_path / "out", *overrides)
    kinds = ("train_epoch", "val_epoch", "test_final")
    train, val, test = (records(tmp_path / "out", kind)[0] for kind in kinds)
    assert all(map(math.isfinite, (train["loss"], val[field], test[field])))
    assert test["num_videos"] == count and test["reads_validation_files"]


@pytest.mark.parametrize("family", ["AVA", "Charades", "SSv2"])
def test_our_recipes_have_pyslowfasts_networks_and_clips(shared, family):
    paths = sorted((ROOT / "configs" / family).glob("*.yaml"))
    assert paths
    for path in paths:
        ours = load_config(path)
        theirs = load_config(shared / "pyslowfast/configs" / family / path.name)
        for key in (
            "MODEL.NUM_CLASSES",
            "DATA.NUM_FRAMES",
            "DATA.TEST_CROP_SIZE",
            "SOLVER.BASE_LR",
        ):
            section, leaf = key.split(".")
            assert ours[section][leaf] == theirs[section][leaf], (path.name, key)

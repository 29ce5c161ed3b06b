"""Pre-training as a user runs it, and what follows from its weights."""

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from slowvid.cli import main
from slowvid.config import load_config
from slowvid.datasets import SampleKey
from slowvid.inference import Predictor
from slowvid.tasks import Masked
from tests.datasets.videos import moving_frames, write_video
from tests.engine.runs import newest
from tests.support import records, run_here
from tests.tasks.masked.support import MASKFEAT, QUIET, TINY

FEW = ("DRIFTING_PATTERNS", {"NUM_TRAIN": 12, "NUM_VAL": 6, "NUM_TEST": 6}, "SOLVER.MAX_EPOCH", 1)


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    """Videos in one folder, without lists or labels."""
    folder = tmp_path_factory.mktemp("footage")
    for number in range(8):
        write_video(folder / f"{number}.mp4", moving_frames(12, seed=number))
    return folder


def test_tensorboard_shows_reconstructions_and_the_weights_start_a_classifier(tmp_path):
    run_here(TINY, tmp_path, *FEW, "TRAIN.VISUAL_PERIOD", 2, "VAL.NUM_VISUALS", 1)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    [shown] = events.Images("visuals/input, reconstruction, target")
    assert (shown.step, shown.width, shown.height) == (2, 3 * 16, 6 * 16)
    assert Image.open(tmp_path / "visuals/iter_00000002.png").size == (3 * 16, 6 * 16)
    assert len(list(tmp_path.glob("val_visuals/*/*.png"))) == 4
    assert records(tmp_path, "test_final")[0]["loss"] > 0

    frozen = ("SOLVER.BASE_LR", 0, "SOLVER.WARMUP_START_LR", 0)
    run_here("configs/demo/mae_finetune.yaml", tmp_path, *QUIET, *FEW, *frozen, "MVIT.DEPTH", 2)
    before, after = (newest(tmp_path, task)["model_state"] for task in ("ssl", "ssl_eval"))
    assert after.keys() - before.keys() == {"head.projection.weight", "head.projection.bias"}
    assert all(torch.equal(before[key], after[key]) for key in after.keys() & before.keys())

    video = next(tmp_path.rglob("*.mp4"))
    pretrained, classifier = (next(tmp_path.rglob(f"{it}_check*")) for it in ("ssl", "ssl_eval"))
    features = [Predictor(it).features(video) for it in (pretrained, classifier)]
    torch.testing.assert_close(*features)


def test_maskfeat_learns_on_a_folder_without_labels(tmp_path, footage):
    data = ("TRAIN.DATASET", "kinetics", "DATA.PATH_TO_DATA_DIR", str(footage))
    alone = ("TRAIN.EVAL_PERIOD", 0, "TEST.ENABLE", False, "TRAIN.BATCH_SIZE", 4)
    alone += ("DATA.VAL_FRACTION", 0, "DATA.TEST_FRACTION", 0)
    more = ("MODEL.ACT_CHECKPOINT", True, "TRAIN.VISUAL_PERIOD", 6)
    run_here(TINY, tmp_path, *QUIET, *MASKFEAT, *data, *alone, *more)
    first, _, last = records(tmp_path, "train_epoch")
    assert first["num_videos"] == 8 and last["loss"] < 0.8 * first["loss"]
    assert np.asarray(Image.open(tmp_path / "visuals/iter_00000006.png"))[:, 32:].any()


def test_each_view_is_augmented(tmp_path, footage):
    def sample(*overrides):
        data = ["TRAIN.DATASET", "kinetics", "DATA.PATH_TO_DATA_DIR", str(footage)]
        keys = ["OUTPUT_DIR", str(tmp_path), "DATA.TRAIN_CROP_NUM_TEMPORAL", 3, *overrides]
        torch.manual_seed(0)
        return Masked.build_dataset(load_config(TINY, data + keys), "train")[SampleKey(0)]["frames"]

    erasing = ("AUG.ENABLE", True, "AUG.AA_TYPE", "", "AUG.RE_PROB", 1.0)
    differs = (sample() != sample(*erasing)).flatten(1).float().mean(1)
    assert len(differs) == 3 * 2 and 0 < differs.min() < differs.max() < 0.5
    assert len(sample(*erasing, "AUG.NUM_SAMPLE", 2)) == 3 * 2 * 2


@pytest.mark.parametrize(
    "name",
    [
        *(pytest.param(it, marks=pytest.mark.slow) for it in ("VIT_B", "MVITv2_S")),
        *(pytest.param(it, marks=pytest.mark.long) for it in ("VIT_L", "VIT_H", "MVITv2_L")),
    ],
)
def test_pyslowfasts_configs_run_when_made_small(name, shared, tmp_path, footage):
    folder = shared / "pyslowfast/configs/masked_ssl"
    [path] = folder.glob(f"k400_{name}_16x4_*_PT.yaml")
    for split, numbers in {"train": range(4), "val": (4, 5), "test": (6, 7)}.items():
        rows = (f"{footage}/{number}.mp4 {number % 2}\n" for number in numbers)
        (tmp_path / f"{split}.csv").write_text("".join(rows))
    small = """
        NUM_GPUS 0 DATA_LOADER.NUM_WORKERS 0 TRAIN.BATCH_SIZE 4 SOLVER.MAX_EPOCH 1 DATA.NUM_FRAMES 4
        DATA.TRAIN_CROP_SIZE 32 DATA.TEST_CROP_SIZE 32 DATA.TRAIN_JITTER_SCALES [32,40]
    """
    keys = [*small.split(), *QUIET, "DATA.PATH_TO_DATA_DIR", str(tmp_path)]
    keys += ["MVIT.EMBED_DIM", 8 if "MVIT" in name else 48]
    own = ["AUG.MASK_WINDOW_SIZE", [2, 2, 2]] if "MVIT" in name else ["MASK.DECODER_EMBED_DIM", 32]
    own += [] if "MVIT" in name else ["AUG.MASK_RATIO", 0.75]
    run_here(path, tmp_path / "run", *keys, *own)
    assert records(tmp_path / "run", "train_epoch")[0]["loss"] > 0
    keys += ["MODEL.NUM_CLASSES", 2, "TEST.ENABLE", False]
    run_here(folder / f"k400_{name}_16x4_FT.yaml", tmp_path / "run", *keys)
    log = (tmp_path / "run/stdout.log").read_text()
    assert "Loaded 100.0% of" in log or "Loaded 99.9% of" in log


def test_a_folder_for_each_recording_is_checked_prepared_and_divided(tmp_path, caplog):
    for number in range(8):
        video = tmp_path / f"footage/{f'take {number}/' * (number > 0)}a.mp4"
        write_video(video, moving_frames(12, seed=number))
    keys = ["TRAIN.DATASET", "kinetics", "DATA.PATH_TO_DATA_DIR", str(tmp_path / "footage")]
    keys += ["OUTPUT_DIR", str(tmp_path / "run")]
    main(["check", "--cfg", str(TINY), *keys])
    main(["prepare", "--cfg", str(TINY), "--out", str(tmp_path / "copy"), *keys])
    cfg = load_config(TINY, [*keys, "DATA.PATH_TO_DATA_DIR", str(tmp_path / "copy")])
    sizes = [len(Masked.build_dataset(cfg, split)) for split in ("train", "val", "test")]
    assert all(sizes) and sum(sizes) == 8
    assert "Going on without labels" in caplog.text

"""Plausible wrong values for every key, and one-step runs to try them on.

`python -m tests.config.wrong_values [SETUP ...]` tries them all, and prints those that crash.
"""

import contextlib
import io
import shutil
import sys
import tempfile
import traceback
from pathlib import Path

from slowvid.config import load_config
from slowvid.config.schema import flatten
from slowvid.engine import run_job
from slowvid.utils.errors import UserError
from tests.support import ROOT
from tests.tasks.masked.support import MASKFEAT

_SHORT = """
    TENSORBOARD.ENABLE False LOG_MODEL_INFO False SOLVER.WARMUP_EPOCHS 0 SOLVER.WARMUP_ITERS 0
    TRAIN.BATCH_SIZE 2 TRAIN.MAX_SAMPLES 2 VAL.MAX_SAMPLES 1 TEST.MAX_SAMPLES 1
"""
_COUNTED_IN_STEPS = ("vsr", "refvos")
_WITHOUT_TEST_CLIPS = (*_COUNTED_IN_STEPS, "action4d", "detection")
_DIGITS = "MOVING_DIGITS.NUM_TRAIN 4 MOVING_DIGITS.NUM_VAL 2 MOVING_DIGITS.NUM_TEST 2"
_STRIPES = "MOVING_STRIPES.NUM_TRAIN 4 MOVING_STRIPES.NUM_TEST 2"
_FEW = "DRIFTING_PATTERNS.NUM_TRAIN 4 DRIFTING_PATTERNS.NUM_VAL 2 DRIFTING_PATTERNS.NUM_TEST 2"
_PATTERNS = f"{_FEW} CONTRASTIVE.KNN_K 2"
_SLOW = "MODEL.MODEL_NAME ResNet MODEL.ARCH slow"
_SIZES = "DATA.NUM_FRAMES DATA.TRAIN_CROP_SIZE DATA.TEST_CROP_SIZE TRAIN.BATCH_SIZE DATA.INPUT_"
_OF_A_MODEL = f"{_SIZES} MODEL. BN. SOLVER.ACCUM_STEPS"
_CLASSIFIER, _CONTRASTIVE = "tests/engine/tiny.yaml", "tests/tasks/contrastive/tiny_{}.yaml"

#: By name: a config, overrides, and the starts of the keys to vary.
SETUPS = {
    "job": (
        _CLASSIFIER,
        f"{_DIGITS} {_SLOW}",
        "RNG_SEED TOP_K LOG_ TASK METRICS HOOKS TRAIN. VAL. TEST. DATA. DATA_LOADER. SOLVER. "
        "MOVING_DIGITS. MODEL. BN. TENSORBOARD. DETERMINISTIC CHANNELS_LAST",
    ),
    "slowfast": (_CLASSIFIER, _DIGITS, f"{_OF_A_MODEL} SLOWFAST. RESNET."),
    "nonlocal": (
        _CLASSIFIER,
        f"{_DIGITS} {_SLOW} MODEL.ARCH i3d NONLOCAL.LOCATION [[[]],[[1]],[[1]],[[]]]",
        f"{_SIZES} NONLOCAL. RESNET.",
    ),
    "x3d": (
        _CLASSIFIER,
        f"{_DIGITS} MODEL.MODEL_NAME X3D MODEL.ARCH x3d RESNET.TRANS_FUNC x3d_transform "
        "X3D.DEPTH_FACTOR 0.2 X3D.DIM_C1 4 X3D.DIM_C5 8",
        f"{_OF_A_MODEL} X3D. RESNET.",
    ),
    "mvit": (
        _CLASSIFIER,
        f"{_DIGITS} MODEL.MODEL_NAME MViT MODEL.ARCH mvit MVIT.DEPTH 2 MVIT.EMBED_DIM 16 "
        "MVIT.PATCH_PADDING [1,3,3] MVIT.DIM_MUL [[1,2.0]] MVIT.HEAD_MUL [[1,2.0]] "
        "MVIT.POOL_Q_STRIDE [[1,1,2,2]] MVIT.POOL_KV_STRIDE [[0,1,2,2]] "
        "MVIT.POOL_KVQ_KERNEL [3,3,3] MVIT.REL_POS_SPATIAL True MVIT.REL_POS_TEMPORAL True",
        f"{_OF_A_MODEL} MVIT.",
    ),
    "recipes": (
        _CLASSIFIER,
        f"{_DIGITS} {_SLOW} AUG.ENABLE True MIXUP.ENABLE True BN.NORM_TYPE sub_batchnorm "
        "BN.USE_PRECISE_STATS True SOLVER.OPTIMIZING_METHOD sgd SOLVER.STEPS [0] SOLVER.LRS [1] "
        "SOLVER.LR_POLICY steps_with_relative_lrs SOLVER.FREEZE [[s1,1]] "
        "SOLVER.LR_MULTIPLIERS [[s2,0.5]] DATA.TRAIN_JITTER_SCALES_RELATIVE [0.5,1.0] "
        "DATA.TRAIN_JITTER_ASPECT_RELATIVE [0.8,1.2] MODEL.CLASS_WEIGHTS [1,2]",
        f"{_SIZES} AUG. MIXUP. BN. SOLVER. DATA.TRAIN_JITTER MODEL.CLASS_WEIGHTS",
    ),
    "multigrid": (
        "tests/tasks/tiny_multigrid.yaml",
        f"{_DIGITS} MOVING_DIGITS.NUM_TRAIN 12 TRAIN.MAX_SAMPLES 8 SOLVER.MAX_EPOCH 2 "
        "SOLVER.STEPS [0,2] MULTIGRID.BN_BASE_SIZE 2 AUG.ENABLE False",
        f"{_SIZES} MULTIGRID. SOLVER.GAMMA SOLVER.STEPS SOLVER.LRS SOLVER.ACCUM BN.",
    ),
    "detection": (
        "tests/tasks/tiny_detection.yaml",
        f"{_STRIPES} AVA.TRAIN_USE_COLOR_AUGMENTATION True",
        f"{_OF_A_MODEL} AVA. DETECTION. MOVING_STRIPES. DATA.TRAIN_ RESNET.SPATIAL VAL.NUM_VIS",
    ),
    "multilabel": ("tests/tasks/tiny_multilabel.yaml", _STRIPES, f"{_SIZES} MODEL. TEST.NUM TOP_K"),
    **{
        method: (_CONTRASTIVE.format(method), _PATTERNS, f"{_SIZES} SOLVER.ACCUM {keys}")
        for method, keys in {
            "simclr": "CONTRASTIVE. DATA.SSL DATA.COLOR DATA.TRAIN_CROP DRIFTING_PATTERNS. MODEL.",
            "moco": "CONTRASTIVE.MO CONTRASTIVE.QUEUE CONTRASTIVE.LOCAL BN. DATA.TRAIN_CROP",
            "byol": "CONTRASTIVE.PRE CONTRASTIVE.BN CONTRASTIVE.NUM CONTRASTIVE.QUEUE",
            "swav": "CONTRASTIVE.SWAV DATA.TRAIN_CROP",
        }.items()
    },
    **{
        method: (
            "tests/tasks/masked/tiny_mae.yaml",
            " ".join([_FEW, "TRAIN.VISUAL_PERIOD 1", *own]),
            f"{_SIZES} MASK. AUG.MASK AUG.GEN MVIT.PATCH MVIT.POOL_Q MVIT.DIM_MUL MVIT.CLS",
        )
        for method, own in {"mae": [], "maskfeat": MASKFEAT}.items()
    },
    "videomoco": ("tests/projects/videomoco/tiny.yaml", _PATTERNS, f"{_SIZES} VIDEOMOCO."),
    "vsr": (
        "tests/projects/vsr/tiny_gan.yaml",
        "SOLVER.MAX_ITER 1 VSR.SYNTHETIC.TRAIN_CLIPS 1 VSR.SYNTHETIC.EVAL_CLIPS 1 "
        "VSR.DATA.CROP_SIZE 4",
        "VSR. TRAIN.BATCH_SIZE VAL.BATCH_SIZE",
    ),
    "refvos": (
        "tests/projects/refvos/tiny.yaml",
        "SOLVER.MAX_ITER 1 REFVOS.SCENES.TRAIN_SCENES 2 TEST.SETS [all]",
        "REFVOS. TRAIN.BATCH_SIZE TRAIN.CURRICULUM BN.",
    ),
    "action4d": (
        "tests/projects/action4d/tiny.yaml",
        "ACTION4D.FIGURES.NUM_TRAIN 2 ACTION4D.FIGURES.NUM_VAL 1 "
        "ACTION4D.FIGURES.NUM_TEST 1 ACTION4D.FIGURES.NUM_RECORDINGS 1",
        f"{_OF_A_MODEL} ACTION4D.",
    ),
}
# They start processes, or name what to fetch.
_LEFT_ALONE = ("NUM_WORKERS", "BERT_PATH", "TEXT.ENCODER")


def config(setup, folder, *overrides):
    path, own, _ = SETUPS[setup]
    one_epoch = "" if setup in _COUNTED_IN_STEPS else "SOLVER.MAX_EPOCH 1"
    one_clip = "" if setup in _WITHOUT_TEST_CLIPS else "TEST.NUM_ENSEMBLE_VIEWS 1"
    words = f"{_SHORT} {one_epoch} {one_clip} {own}".split()
    places = ["OUTPUT_DIR", f"{folder}/run", "DATA.PATH_TO_DATA_DIR", f"{folder}/data"]
    return load_config(ROOT / path, [*words, *places, *overrides])


def wrong_values(value):
    match value:
        case bool():
            return [not value]
        case int():
            return [-1, 0, 1, 3, 40]
        case float():
            return [-1, 0, 0.01, 1, 3.5, "inf"]
        case str():
            return ["", "x"]
        case [] | None:
            return [-1, 0, 3, [0], [-1, 2], [1, 1, 1], [2.5], ["x"], [[1, 2]]]
    changes = (lambda _: 0, lambda n: -n, lambda n: n + 0.5, lambda n: n + 1, lambda n: 9 * n)
    shapes = [[], value[:1], value[::-1], [*value, value[-1]], [value], value[0]]
    return shapes + [_each_number(value, change) for change in changes]


def _each_number(value, change):
    if isinstance(value, list):
        return [_each_number(item, change) for item in value]
    return change(value) if type(value) in (int, float) else value


def cases(setup):
    """Return the KEY, VALUE pairs to try."""
    starts, found = tuple(SETUPS[setup][2].split()), {}
    for key, usual in flatten(config(setup, "")):
        if key.startswith(starts) and not key.endswith((*_LEFT_ALONE, "DATA_DIR")) and usual != {}:
            found |= {(key, repr(it)): (key, it) for it in wrong_values(usual) if it != usual}
    return list(found.values())


def refusal(setup, folder, *overrides):
    """Return the message that refuses these keys, or "" if the run works."""
    shutil.rmtree(Path(folder, "run"), ignore_errors=True)
    try:
        with contextlib.chdir(folder):
            run_job(config(setup, folder, *overrides))
    except UserError as error:
        return str(error)
    return ""


def main(setups):
    with tempfile.TemporaryDirectory() as folder:
        for setup in setups:
            for case in [(), *cases(setup)]:
                try:
                    with contextlib.redirect_stdout(io.StringIO()):
                        refusal(setup, folder, *case)
                except Exception:
                    print(setup, *case, traceback.format_exc(limit=-2), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or SETUPS)

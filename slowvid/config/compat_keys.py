"""PySlowFast's config options that slowvid does not implement.

Each table maps a reason, which messages quote, to its options with PySlowFast's defaults. An option
that a project declares is never looked up here.
"""

from collections.abc import Mapping
from typing import Any

from slowvid.config.schema import flatten

_UNSUPPORTED_MASK_OPTIONS = {
    "MASK": {
        "PER_FRAME_MASKING": False,
        "SCALE_INIT_BY_DEPTH": False,
        "DECODER_SEP_POS_EMBED": False,
        "DEC_KV_KERNEL": [],
        "DEC_KV_STRIDE": [],
    },
}

# Ignored options: no value of theirs would change what is learnt or measured.
_IGNORED: dict[str, dict[str, Any]] = {
    "slowvid has one decoder, built on PyAV, with one thread to a loader worker": {
        "DATA.DECODING_BACKEND": "torchvision",
        "DATA_LOADER.ENABLE_MULTI_THREAD_DECODE": False,
        "AVA.IMG_PROC_BACKEND": "cv2",
    },
    "DATA_LOADER.PREFETCH_FACTOR sets how far the loader reads ahead": {
        "PREFETCH.NUM_LOADERS": None,
    },
    "a weights file's format is told from its content": {
        "TRAIN.CHECKPOINT_TYPE": "pytorch",
        "TEST.CHECKPOINT_TYPE": "pytorch",
    },
    "training from TRAIN.CHECKPOINT_FILE_PATH always starts at epoch 0": {
        "TRAIN.CHECKPOINT_EPOCH_RESET": False,
    },
    "a run stops when its loss is not finite, and not before": {
        "TRAIN.KILL_LOSS_EXPLOSION_FACTOR": 0.0,
    },
    "multigrid runs validate every TRAIN.EVAL_PERIOD, like any other": {"MULTIGRID.EVAL_FREQ": 3},
    "the kNN monitor takes its classes from the lists": {"CONTRASTIVE.NUM_CLASSES_DOWNSTREAM": 400},
    "it matters only with CONTRASTIVE.TYPE mem, which slowvid lacks": {
        "CONTRASTIVE": {"INTERP_MEMORY": False, "MEM_TYPE": "1d"},
    },
    "gradients are averaged in float32": {"MODEL.FP16_ALLREDUCE": False},
    "a model has one pathway unless MODEL.MULTI_PATHWAY_ARCH lists its MODEL.ARCH": {
        "MODEL.SINGLE_PATHWAY_ARCH": ["2d", "c2d", "i3d", "slow", "x3d", "mvit", "maskmvit"],
    },
    "it has no effect on video in PySlowFast either": {
        "AUG": {"COLOR_JITTER": 0.4, "RE_SPLIT": False, "MAX_MASK_PATCHES_PER_BLOCK": None},
        "SOLVER": {"STEP_SIZE": 1, "WARMUP_FACTOR": 0.1},
        "DATA": {
            "PATH_TO_PRELOAD_IMDB": "",
            "IN22K_TRAINVAL": False,
            "IN22k_VAL_IN1K": "",
            "IN_VAL_CROP_RATIO": 0.875,
        },
    },
    "it belongs to PySlowFast's loader benchmark": {
        "BENCHMARK": {"NUM_EPOCHS": 5, "LOG_PERIOD": 100, "SHUFFLE": True},
    },
    "per-class results come from METRICS and test_predictions.csv, not from TensorBoard": {
        "TENSORBOARD": {
            "PREDICTIONS_PATH": "",
            "CLASS_NAMES_PATH": "",
            "CATEGORIES_PATH": "",
            "CONFUSION_MATRIX": {"ENABLE": False, "FIGSIZE": [8, 8], "SUBSET_PATH": ""},
            "HISTOGRAM": {"ENABLE": False, "SUBSET_PATH": "", "TOPK": 10, "FIGSIZE": [8, 8]},
        },
    },
    "it matters only with TENSORBOARD.MODEL_VIS.ENABLE or TENSORBOARD.WRONG_PRED_VIS.ENABLE": {
        "TENSORBOARD.MODEL_VIS": {
            "MODEL_WEIGHTS": False,
            "ACTIVATIONS": False,
            "INPUT_VIDEO": False,
            "LAYER_LIST": [],
            "TOPK_PREDS": 1,
            "COLORMAP": "Pastel2",
            "GRAD_CAM": {
                "ENABLE": True,
                "LAYER_LIST": [],
                "USE_TRUE_LABEL": False,
                "COLORMAP": "viridis",
            },
        },
        "TENSORBOARD.WRONG_PRED_VIS": {"TAG": "Incorrectly classified videos.", "SUBSET_PATH": ""},
    },
    "it matters only with MASK.ENABLE": _UNSUPPORTED_MASK_OPTIONS,
    "it matters only with MVIT.REV.ENABLE": {
        "MVIT.REV": {
            "RESPATH_FUSE": "concat",
            "BUFFER_LAYERS": [],
            "RES_PATH": "conv",
            "PRE_Q_FUSION": "avg",
        },
    },
    "it matters only with DEMO.ENABLE": {
        "DEMO": {
            "LABEL_FILE_PATH": "",
            "WEBCAM": -1,
            "INPUT_VIDEO": "",
            "INPUT_FORMAT": "BGR",
            "DISPLAY_WIDTH": 0,
            "DISPLAY_HEIGHT": 0,
            "DETECTRON2_CFG": "COCO-Detection/faster_rcnn_R_50_FPN_3x.yaml",
            "DETECTRON2_WEIGHTS": "detectron2://COCO-Detection/faster_rcnn_R_50_FPN_3x/137849458/"
            "model_final_280758.pkl",
            "DETECTRON2_THRESH": 0.9,
            "BUFFER_SIZE": 0,
            "OUTPUT_FILE": "",
            "OUTPUT_FPS": -1,
            "CLIP_VIS_SIZE": 10,
            "NUM_VIS_INSTANCES": 2,
            "PREDS_BOXES": "",
            "GT_BOXES": "",
            "THREAD_ENABLE": False,
            "NUM_CLIPS_SKIP": 0,
            "STARTING_SECOND": 900,
            "FPS": 30,
            "SLOWMO": 1,
            "VIS_MODE": "thres",
            "COMMON_CLASS_THRES": 0.7,
            "UNCOMMON_CLASS_THRES": 0.3,
            "COMMON_CLASS_NAMES": [
                "watch (a person)",
                "talk to (e.g., self, a person, a group)",
                "listen to (a person)",
                "touch (an object)",
                "carry/hold (an object)",
                "walk",
                "sit",
                "lie/sleep",
                "bend/bow (at the waist)",
            ],
        },
    },
}

# Unsupported options: any value but the default asks for a missing feature, and is an error.
_REFUSED: dict[str, dict[str, Any]] = {
    "TRAIN.VISUAL_PERIOD and VAL.NUM_VISUALS draw reconstructions": {"VIS_MASK.ENABLE": False},
    "slowvid has no reversible models": {"MVIT.REV.ENABLE": False},
    "slowvid has no ImageNet training, and its models take clips": {"MVIT.PATCH_2D": False},
    "`slowvid predict` labels video files and live streams": {"DEMO.ENABLE": False},
    "`slowvid report` shows wrong predictions, with Grad-CAM": {
        "TENSORBOARD.MODEL_VIS.ENABLE": False,
        "TENSORBOARD.WRONG_PRED_VIS.ENABLE": False,
    },
    "a list is read whole, and TRAIN.MAX_SAMPLES shortens an epoch": {
        "DATA": {"LOADER_CHUNK_SIZE": 0, "LOADER_CHUNK_OVERALL_SIZE": 0, "SKIP_ROWS": 0},
    },
    "the clips of a video are drawn independently": {
        "CONTRASTIVE": {"DELTA_CLIPS_MIN": float("-inf"), "DELTA_CLIPS_MAX": float("inf")},
    },
    "clips are never turned into frame differences": {"DATA.TIME_DIFF_PROB": 0.0},
    "every clip is read from its video": {"DATA.DUMMY_LOAD": False},
    "PySlowFast sets it while it rewrites a multigrid config; use the config from before": {
        "MULTIGRID": {
            "DEFAULT_B": 0,
            "DEFAULT_T": 0,
            "DEFAULT_S": 0,
            "LONG_CYCLE_SAMPLING_RATE": 0,
        },
    },
}


def _by_key(table: Mapping[str, Mapping[str, Any]]) -> dict[str, tuple[Any, str]]:
    """Invert a table, so that each dotted key maps to its default and its reason."""
    by_key = {}
    for reason, options in table.items():
        for key, default in flatten(options):
            by_key[key] = (default, reason)
    return by_key


#: By dotted key: PySlowFast's default, and the reason why the option is ignored or unsupported.
IGNORED = _by_key(_IGNORED)
REFUSED = _by_key(_REFUSED)
#: Ignored options that become unsupported with `MASK.ENABLE`.
REFUSED_WITH_MASKS = frozenset(key for key, _ in flatten(_UNSUPPORTED_MASK_OPTIONS))
#: Ignored options that any config may set: slowvid does what they ask for without being told.
NEEDLESS = (
    *("TRAIN.CHECKPOINT_TYPE", "TEST.CHECKPOINT_TYPE", "TRAIN.CHECKPOINT_EPOCH_RESET"),
    *("DATA.DECODING_BACKEND", "AVA.IMG_PROC_BACKEND", "MODEL.SINGLE_PATHWAY_ARCH"),
)

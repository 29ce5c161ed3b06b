"""Action detection and multi-label options. docs/detection.md describes the annotation files."""

import math
from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.origins import is_from_stored_run, is_task_of_stored_run
from slowvid.config.rules import at_least, between, inside_output_dir
from slowvid.config.tasks import task_name, task_traits

CONFIG_DEFAULTS: dict[str, Any] = {
    "AVA": {
        # The folder that the image paths in the frame lists are relative to.
        "FRAME_DIR": "",
        # The folder of the frame lists.
        "FRAME_LIST_DIR": "",
        # The file names of the frame lists for training.
        "TRAIN_LISTS": ["train.csv"],
        # The file names of the frame lists for evaluation.
        "TEST_LISTS": ["val.csv"],
        # The frame rate of the listed frames.
        "FPS": 30.0,
        # The timestamp, in seconds, of each video's first frame.
        "START_SECOND": 900.0,
        # The folder of the box files, the label map and the excluded timestamps.
        "ANNOTATION_DIR": "",
        # The files of ground-truth boxes to train on.
        "TRAIN_GT_BOX_LISTS": ["ava_train_v2.2.csv"],
        # The files of a person detector's boxes to train on.
        "TRAIN_PREDICT_BOX_LISTS": [],
        # The files of a person detector's boxes to evaluate on.
        "TEST_PREDICT_BOX_LISTS": ["ava_val_predicted_boxes.csv"],
        # The detector's boxes with a score below this threshold are left out.
        "DETECTION_SCORE_THRESH": 0.9,
        # The ground-truth boxes for evaluation. If empty, no mAP is computed.
        "GROUNDTRUTH_FILE": "ava_val_v2.2.csv",
        # The actions that count in the mAP. If empty, all actions count.
        "LABEL_MAP_FILE": "ava_action_list_v2.2_for_activitynet_2019.pbtxt",
        # The key frames to leave out of the evaluation. If empty, none is left out.
        "EXCLUSION_FILE": "ava_val_excluded_timestamps_v2.2.csv",
        # Validate on every key frame, not only on those whose second is a multiple of 4.
        "FULL_TEST_ON_VAL": False,
        # The file under OUTPUT_DIR to which the test writes its detections.
        "DETECTIONS_FILE": "detections_latest.csv",
        # Give the model its channels in BGR order.
        "BGR": False,
        # Use colour augmentation in training.
        "TRAIN_USE_COLOR_AUGMENTATION": False,
        # Limit the colour augmentation to PCA lighting noise. If False, it also jitters the
        # brightness, contrast and saturation.
        "TRAIN_PCA_JITTER_ONLY": True,
        # Evaluate on horizontally flipped clips.
        "TEST_FORCE_FLIP": False,
    },
    "DATA": {
        # Multi-label classification: a video has any number of labels.
        "MULTI_LABEL": False,
        # The eigenvalues of ImageNet's colours, for the PCA lighting noise.
        "TRAIN_PCA_EIGVAL": [0.225, 0.224, 0.229],
        # The matrix of their eigenvectors, with a row for each of R, G and B.
        "TRAIN_PCA_EIGVEC": [
            [-0.5675, 0.7192, 0.4009],
            [-0.5808, -0.0045, -0.814],
            [-0.5836, -0.6948, 0.4203],
        ],
    },
    "MOVING_STRIPES": {
        # The number of training videos that the multi-label demo generates, or of key frames for
        # the detection demo.
        "NUM_TRAIN": 320,
        # The number of test videos or key frames that these demos generate.
        "NUM_TEST": 80,
    },
}

_FILE_LISTS = (
    "TRAIN_LISTS",
    "TEST_LISTS",
    "TRAIN_GT_BOX_LISTS",
    "TRAIN_PREDICT_BOX_LISTS",
    "TEST_PREDICT_BOX_LISTS",
)


def lacks_sigmoid(cfg: CfgNode) -> bool:
    """Tell whether a new run's task scores each class alone, but its head has no sigmoid."""
    task = task_traits(cfg)
    needs_sigmoid = task.predicts is not None and task.target_kind == "several labels"
    if not needs_sigmoid or cfg.MODEL.HEAD_ACT == "sigmoid":
        return False
    return not is_from_stored_run(cfg, "MODEL.HEAD_ACT")


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Yield an error message for each invalid detection or multi-label option."""
    yield from at_least(cfg, 1, "MOVING_STRIPES.NUM_TRAIN", "MOVING_STRIPES.NUM_TEST")
    yield from between(cfg, 0, 1, "AVA.DETECTION_SCORE_THRESH")
    if not 0 < cfg.AVA.FPS < math.inf:
        yield f"AVA.FPS is {cfg.AVA.FPS}; it must be above 0."
    if not math.isfinite(cfg.AVA.START_SECOND):
        yield f"AVA.START_SECOND is {cfg.AVA.START_SECOND}; give the time of the first frame."
    for key in _FILE_LISTS:
        if not all(name and isinstance(name, str) for name in cfg.AVA[key]):
            yield f'AVA.{key} is {cfg.AVA[key]}; write file names, as in ["a.csv", "b.csv"].'
    rows = cfg.DATA.TRAIN_PCA_EIGVEC
    is_3_by_3 = len(rows) == 3 and all(_is_triple(row) for row in rows)
    if not (is_3_by_3 and _is_triple(cfg.DATA.TRAIN_PCA_EIGVAL)):
        yield "DATA.TRAIN_PCA_EIGVAL takes 3 numbers, and DATA.TRAIN_PCA_EIGVEC 3 rows of 3."
    if lacks_sigmoid(cfg):
        yield f"The {task_name(cfg)} task scores each class alone. Set MODEL.HEAD_ACT sigmoid."
    if task_traits(cfg).predicts == "boxes" and not is_task_of_stored_run(cfg):
        yield from _check_detection(cfg)


def _check_detection(cfg: CfgNode) -> Iterator[str]:
    if not cfg.DETECTION.ENABLE:
        yield "The detection task needs an RoI head. Set DETECTION.ENABLE True."
    for key in ("TRAIN_JITTER_SCALES_RELATIVE", "TRAIN_JITTER_FPS"):
        if cfg.DATA[key]:
            yield f"DATA.{key} does not apply to the detection task. Leave it out."
    yield from inside_output_dir(cfg, "AVA.DETECTIONS_FILE")
    if cfg.TEST.SAVE_RESULTS_PATH:
        yield "TEST.SAVE_RESULTS_PATH does not apply to detection; see AVA.DETECTIONS_FILE."
    sets = [cfg.SETS[name] for name in cfg.TEST.SETS if name in cfg.SETS]
    detection_files = [block.get("AVA", {}).get("DETECTIONS_FILE") for block in sets]
    if len(set(detection_files)) < len(detection_files):
        yield "Give each set in TEST.SETS its own AVA.DETECTIONS_FILE."


def _is_triple(values: Any) -> bool:
    """Tell whether `values` is a list of three numbers."""
    is_list = isinstance(values, list) and len(values) == 3
    return is_list and all(type(value) in (int, float) for value in values)

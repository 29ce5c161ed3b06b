"""Pretrained checkpoint and backbone options."""

from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.defaults.models import model_name
from slowvid.config.rules import at_least, between, one_of
from slowvid.config.schema import get_key

CONFIG_DEFAULTS: dict[str, Any] = {
    "TRAIN": {
        # A checkpoint to initialise the model from, at step 0: a path, a URL or a Hugging Face
        # name. A run resumes only if the same checkpoint is named here.
        "CHECKPOINT_FILE_PATH": "",
        # The folder of the pre-training run that TASK ssl_eval starts from, if OUTPUT_DIR holds no
        # such run.
        "PRETRAINING_DIR": "",
        # Strings, such as "backbone.", to delete once from every parameter name in the checkpoint.
        "CHECKPOINT_CLEAR_NAME_PATTERN": [],
        # A checkpoint's 2-D kernels are always inflated in time. This option also inflates 3-D
        # kernels that span one frame.
        "CHECKPOINT_INFLATE": False,
        # When the stem's 2-D kernel is inflated, give it these factors for neighbouring frames,
        # instead of averaging the frames. [-1, 1, 0] makes the stem see the difference from the
        # previous frame.
        "CHECKPOINT_STEM_TAPS": [],
        # Set this if the checkpoint is of an image MViT. Its kernels are then repeated in time
        # without being rescaled.
        "CHECKPOINT_IN_INIT": False,
        # Start even if the checkpoint lacks layers of the backbone. Those layers keep their random
        # initial weights.
        "CHECKPOINT_ALLOW_PARTIAL": False,
    },
    "TEST": {
        # The checkpoint to test. By default, it is the best checkpoint in OUTPUT_DIR, or else the
        # latest.
        "CHECKPOINT_FILE_PATH": "",
        # Strings to delete from that checkpoint's parameter names.
        "CHECKPOINT_CLEAR_NAME_PATTERN": [],
    },
    "MODEL": {
        # A pretrained model: a Hugging Face name with an optional @REVISION, a folder of its files,
        # or a slowvid run or checkpoint. The backbone fills in the DATA options that are not set.
        "BACKBONE": "",
        # slowvid fills this in with the backbone's commit, or a hash of its files. A backbone that
        # does not match it is an error.
        "BACKBONE_REVISION": "",
        # How the backbone is trained: "full" fine-tunes all of it, "lora" trains low-rank adapters,
        # and "frozen" trains only the head.
        "TUNING": "full",
        # slowvid fills this in: whether fine-tuning keeps the layer norm that a VideoMAE classifier
        # applies to its features. The layer norm is kept, unless the starting checkpoint was
        # trained without it.
        "FINAL_NORM": False,
        # The head on the backbone. "linear" and "attentive" are new heads to train. Two need no
        # training: "text" compares the video with class names (zero-shot), and "published" is the
        # backbone's original classifier.
        "HEAD": "linear",
        # Each class's sentence, with {} in place of the class name. The text head classifies by
        # these. On a frozen backbone, setting this option or PROMPTS adds them to the trained head.
        "PROMPT_TEMPLATE": "{}",
        # [class name, prompt] pairs, which replace the template for those classes.
        "PROMPTS": [],
        "LORA": {
            # The rank of the matrix that each LoRA adapter adds to its layer's weight.
            "RANK": 8,
            # Each LoRA adapter's matrix is scaled by ALPHA / RANK.
            "ALPHA": 16,
            # The dropout probability on an adapter's input.
            "DROPOUT": 0.0,
            # The layers to adapt, each given by the end of its name. By default, the layers in all
            # of the backbone's blocks are adapted.
            "TARGETS": [],
        },
    },
    "PROBE": {
        # Multiples of SOLVER.BASE_LR. On a frozen backbone, one head is trained for each
        # combination with DECAY_FACTORS, and the head with the lowest held-out loss is kept.
        "LR_FACTORS": [1.0],
        # Multiples of SOLVER.WEIGHT_DECAY, for the same search.
        "DECAY_FACTORS": [1.0],
        # The number of folds of a cross-validation inside the training set. It helps to choose the
        # head if validation has fewer than 50 videos or groups, and it checks whether the score
        # rests on similar videos. 0 turns both off.
        "FOLDS": 5,
        # The folder of the feature cache. By default, it is slowvid/features in the user's cache
        # folder.
        "CACHE_DIR": "",
    },
}

_UNTRAINED_HEADS = ("text", "published")


def is_used_as_published(cfg: CfgNode) -> bool:
    """Tell whether the backbone predicts without a trained head, and so needs no checkpoint."""
    return cfg.MODEL.HEAD in _UNTRAINED_HEADS


def is_fine_tuned(cfg: CfgNode) -> bool:
    """Tell whether the backbone is trained or adapted, under a new head."""
    has_new_head = not (is_used_as_published(cfg) or cfg.MASK.ENABLE)
    return bool(cfg.MODEL.BACKBONE) and cfg.MODEL.TUNING != "frozen" and has_new_head


def has_prompts(cfg: CfgNode) -> bool:
    """Tell whether the config describes its classes in sentences."""
    return bool(cfg.MODEL.PROMPTS) or cfg.MODEL.PROMPT_TEMPLATE != "{}"


def chooses_head(cfg: CfgNode) -> bool:
    """Tell whether a run on a frozen backbone has several heads to choose from."""
    return len(cfg.PROBE.LR_FACTORS) * len(cfg.PROBE.DECAY_FACTORS) > 1 or has_prompts(cfg)


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Yield an error message for each invalid checkpoint or backbone option."""
    yield from _check_checkpoint_options(cfg)
    if cfg.MODEL.BACKBONE or model_name(cfg) == "pretrained":
        yield from _check_backbone(cfg)


def _check_checkpoint_options(cfg: CfgNode) -> Iterator[str]:
    taps = cfg.TRAIN.CHECKPOINT_STEM_TAPS
    if taps and not (len(taps) % 2 and all(type(tap) in (int, float) for tap in taps)):
        yield (
            f"TRAIN.CHECKPOINT_STEM_TAPS is {taps}; it must be an odd count of numbers, "
            "centred on the present frame, as in [-1, 1, 0]."
        )
    for section in ("TRAIN", "TEST"):
        patterns = cfg[section].CHECKPOINT_CLEAR_NAME_PATTERN
        if not all(isinstance(pattern, str) for pattern in patterns):
            yield (
                f"{section}.CHECKPOINT_CLEAR_NAME_PATTERN is {patterns}; "
                'it must list strings, as in ["backbone."].'
            )


def _check_backbone(cfg: CfgNode) -> Iterator[str]:
    model = cfg.MODEL
    if not model.BACKBONE or model_name(cfg) != "pretrained":
        yield "MODEL.BACKBONE goes with MODEL.MODEL_NAME Pretrained alone. Set both, or neither."
    if cfg.DETECTION.ENABLE or model.DROPCONNECT_RATE:
        yield "MODEL.BACKBONE does not go with DETECTION.ENABLE or MODEL.DROPCONNECT_RATE."
    yield from one_of(cfg, "MODEL.TUNING", ("full", "lora", "frozen"))
    yield from one_of(cfg, "MODEL.HEAD", ("linear", "attentive", *_UNTRAINED_HEADS))
    yield from at_least(cfg, 1, "MODEL.LORA.RANK", "MODEL.LORA.ALPHA")
    yield from between(cfg, 0, 1, "MODEL.LORA.DROPOUT")
    for key in ("PROBE.LR_FACTORS", "PROBE.DECAY_FACTORS"):
        factors = get_key(cfg, key)
        are_valid = all(type(factor) in (int, float) and 0 <= factor < 1e30 for factor in factors)
        if not (factors and are_valid):
            yield f"{key} is {factors}; it must list numbers from 0."
    if cfg.PROBE.FOLDS < 0 or cfg.PROBE.FOLDS == 1:
        yield f"PROBE.FOLDS is {cfg.PROBE.FOLDS}; it must be 0, or at least 2."
    if is_used_as_published(cfg):
        checkpoint_path = cfg.TRAIN.CHECKPOINT_FILE_PATH or cfg.TEST.CHECKPOINT_FILE_PATH
        if cfg.TRAIN.ENABLE or checkpoint_path or model.TUNING != "full":
            yield (
                f"MODEL.HEAD {model.HEAD} is used as it was published. Set TRAIN.ENABLE False, "
                "and leave MODEL.TUNING and the CHECKPOINT_FILE_PATH options unset."
            )
    if model.HEAD == "text" and cfg.DATA.MULTI_LABEL:
        yield "MODEL.HEAD text chooses one class, so it does not go with DATA.MULTI_LABEL."
    if "{}" not in model.PROMPT_TEMPLATE:
        yield f"MODEL.PROMPT_TEMPLATE is {model.PROMPT_TEMPLATE!r}; it needs {{}} for the class."
    for entry in model.PROMPTS:
        if not (isinstance(entry, list) and len(entry) == 2 and isinstance(entry[1], str)):
            yield f"MODEL.PROMPTS holds {entry!r}; each entry is [class name, sentence]."

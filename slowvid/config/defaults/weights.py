"""Keys of pretrained weights and backbones."""

from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.defaults.models import model_name
from slowvid.config.rules import at_least, between, one_of
from slowvid.config.schema import get_key

CONFIG_DEFAULTS: dict[str, Any] = {
    "TRAIN": {
        # Weights to start from, at step 0: a path, a URL or a Hugging Face name.
        # The run resumes only with the same weights named here.
        "CHECKPOINT_FILE_PATH": "",
        # The pre-training run that TASK ssl_eval starts from, if OUTPUT_DIR holds none.
        "PRETRAINING_DIR": "",
        # Texts to delete, once each, from every name in that file.
        "CHECKPOINT_CLEAR_NAME_PATTERN": [],
        # 2-D kernels are always inflated. This inflates 3-D kernels of one frame too.
        "CHECKPOINT_INFLATE": False,
        # Multiples of the stem's 2-D kernel for neighbouring frames, in place of their mean.
        # [-1, 1, 0] makes the stem see the change since the frame before.
        "CHECKPOINT_STEM_TAPS": [],
        # The file is an image MViT, whose kernels are repeated in time without dividing.
        "CHECKPOINT_IN_INIT": False,
        # Start even if the file lacks layers of the backbone, which then keep random weights.
        "CHECKPOINT_ALLOW_PARTIAL": False,
    },
    # By default the best checkpoint in OUTPUT_DIR is tested, or without one the newest.
    "TEST": {"CHECKPOINT_FILE_PATH": "", "CHECKPOINT_CLEAR_NAME_PATTERN": []},
    "MODEL": {
        # A pretrained model: a Hugging Face name, perhaps with @REVISION, a folder of its files,
        # or a run or checkpoint of slowvid. It fills in the DATA keys that are not set.
        "BACKBONE": "",
        # Filled in: the backbone's commit, or a digest of its files. No other weights are taken.
        "BACKBONE_REVISION": "",
        # What learns beside the head: "full", "lora", or nothing for "frozen".
        "TUNING": "full",
        # Filled in: whether fine-tuning keeps the layer norm that a VideoMAE classifier applies to
        # its features. It does, unless it starts from weights that were trained without it.
        "FINAL_NORM": False,
        # A new "linear" or "attentive" one; or, without training, "text" to match class names
        # with the video, or "published" for the backbone's own classifier.
        "HEAD": "linear",
        # The text head's sentence for a class, with {} for its name.
        "PROMPT_TEMPLATE": "{}",
        # [class name, sentence] pairs, in place of the template.
        "PROMPTS": [],
        "LORA": {
            # An adapter adds ALPHA / RANK times a matrix of this rank to its layer.
            "RANK": 8,
            "ALPHA": 16,
            # Of an adapter's input.
            "DROPOUT": 0.0,
            # The ends of the names of the layers to adapt. By default all in the blocks.
            "TARGETS": [],
        },
    },
    "PROBE": {
        # On a frozen backbone, a head is trained for each pair of these multiples of
        # SOLVER.BASE_LR and SOLVER.WEIGHT_DECAY. That with the least validation loss is kept.
        "LR_FACTORS": [1.0],
        "DECAY_FACTORS": [1.0],
        # Where features are kept. By default slowvid/features in the user's cache folder.
        "CACHE_DIR": "",
    },
}

_UNTRAINED_HEADS = ("text", "published")


def is_used_as_published(cfg: CfgNode) -> bool:
    """Tell whether the model is whole without a checkpoint."""
    return cfg.MODEL.HEAD in _UNTRAINED_HEADS


def is_fine_tuned(cfg: CfgNode) -> bool:
    """Tell whether the backbone is trained or adapted, under a new head."""
    has_new_head = not (is_used_as_published(cfg) or cfg.MASK.ENABLE)
    return bool(cfg.MODEL.BACKBONE) and cfg.MODEL.TUNING != "frozen" and has_new_head


def check_config(cfg: CfgNode) -> Iterator[str]:
    yield from _check_files(cfg)
    if cfg.MODEL.BACKBONE or model_name(cfg) == "pretrained":
        yield from _check_backbone(cfg)


def _check_files(cfg: CfgNode) -> Iterator[str]:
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
                'it must list texts, as in ["backbone."].'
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
        if not (factors and all(type(it) in (int, float) and 0 <= it < 1e30 for it in factors)):
            yield f"{key} is {factors}; it must list numbers from 0."
    if is_used_as_published(cfg):
        files = cfg.TRAIN.CHECKPOINT_FILE_PATH or cfg.TEST.CHECKPOINT_FILE_PATH
        if cfg.TRAIN.ENABLE or files or model.TUNING != "full":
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

"""The config options of referring video segmentation, with their defaults and their checks."""

from collections.abc import Iterator
from typing import Any

from slowvid.config import CfgNode, flatten, get_key
from slowvid.config.rules import at_least, between, finite, one_of

from .data.flow_folder import METHODS
from .modeling.resnet import DEPTHS, IMAGENET_WIDTH, STRIDE

#: The option of `TRAIN.CURRICULUM` that replaces `REFVOS.DATA.MAX_GAP`.
MAX_GAP = "max_gap"
#: The name of the split that is taken out of the training split.
HELD_OUT = "held_out"

#: The config options that this project adds, with their defaults.
CONFIG_DEFAULTS: dict[str, Any] = {
    "REFVOS": {
        "MODEL": {
            # The side of the square that frames are fitted into.
            "SIZE": 320,
            # Frames seen on each side of the one that is segmented.
            "NEIGHBOURS": 1,
            # The --method that computed the model's flow images: "raft" or "opencv".
            "FLOW_METHOD": "raft",
            "APPEARANCE": {
                # The number of layers in the ResNet that reads the frames.
                "DEPTH": 101,
                # The number of channels in its first stage.
                "WIDTH": 64,
                # Its initial weights: a file, a URL, a Hugging Face name, "torchvision" for the
                # ImageNet weights of that depth, or "" for random ones.
                "WEIGHTS_PATH": "torchvision",
            },
            "MOTION": {
                # The number of layers in the ResNet that reads the optical flow.
                "DEPTH": 34,
                # The number of channels in its first stage.
                "WIDTH": 64,
                # Its initial weights, in the same forms as APPEARANCE.WEIGHTS_PATH.
                "WEIGHTS_PATH": "torchvision",
            },
            "TEXT": {
                # "bert", or "small": a transformer on whole words, trained from scratch.
                "ENCODER": "bert",
                # A Hugging Face name, or a folder with the same files.
                "BERT_PATH": "google-bert/bert-base-uncased",
                # The number of tokens, including [CLS] and [SEP]. Longer sentences are truncated.
                "MAX_TOKENS": 20,
                "SMALL": {
                    # The number of channels in the "small" encoder.
                    "WIDTH": 32,
                    # The number of its layers.
                    "LAYERS": 1,
                    # The number of its attention heads.
                    "HEADS": 2,
                },
            },
            # The width of the transformer's tokens and of the decoder.
            "WIDTH": 256,
            "ASPP": {
                # The dilations in the pyramid of dilated convolutions (ASPP).
                "DILATIONS": [3, 5, 7],
                # The dropout probability in that pyramid.
                "DROPOUT": 0.5,
            },
            "TRANSFORMER": {
                # The number of layers in the transformer that joins appearance, motion and words.
                "LAYERS": 4,
                # The number of its attention heads.
                "HEADS": 4,
                # The hidden dimension of its MLPs.
                "MLP_WIDTH": 128,
                # Its dropout probability.
                "DROPOUT": 0.1,
            },
            # The width of the embeddings that the alignment losses compare.
            "ALIGN_WIDTH": 128,
        },
        "LOSS": {
            # The weight of the alignment losses.
            "ALIGN_WEIGHT": 1.0,
            # The most appearance-motion pairs in memory at once.
            "MAX_PAIRS": 4_000_000,
        },
        "DATA": {
            # The split to train on, by the name that the data set gives it.
            "TRAIN_SPLIT": "train",
            # The split to validate on: one of the data set's, or "held_out".
            "VAL_SPLIT": HELD_OUT,
            # The split to test on: one of the data set's, or "held_out".
            "TEST_SPLIT": "test",
            # The fraction of TRAIN_SPLIT's videos that form "held_out", and are never trained on.
            "HELD_OUT_SHARE": 0.0,
            # The folder of flow images. The default is allframes_flow in DATA.PATH_TO_DATA_DIR.
            "FLOW_DIR": "",
            # Replace all flow images with zero flow, to measure how much motion matters.
            "BLANK_FLOW": False,
            # Training draws each gap between frames from 1 to this value. Evaluation uses 1.
            "MAX_GAP": 5,
            # The strength of the colour jitter, as [brightness, contrast, saturation].
            "COLOR_JITTER": [0.1, 0.05, 0.05],
            # Evenly spaced frames to score in each video of J-HMDB's download. 0 scores all.
            "JHMDB_FRAMES": 3,
            # RefCOCO's sentence file, under DATA.PATH_TO_DATA_DIR, with instances.json beside it.
            "REFCOCO_FILE": "refcoco/refs(unc).p",
            # Ref-DAVIS's sentences: by two annotators, from the first frame and the whole video.
            "DAVIS_FILES": [
                "Davis17_annot1.txt",
                "Davis17_annot1_full_video.txt",
                "Davis17_annot2.txt",
                "Davis17_annot2_full_video.txt",
            ],
        },
        # The generated `refvos_scenes` data set.
        "SCENES": {
            # The number of training scenes.
            "TRAIN_SCENES": 400,
            # The number of scenes for evaluation.
            "EVAL_SCENES": 100,
            # The number of frames in each scene.
            "NUM_FRAMES": 9,
            # Which sentences to use: "all"; "motion" or "appearance", the sentences that do or do
            # not need motion; or "swapped", which pairs each mask with another object's sentence.
            "SENTENCES": "all",
        },
    },
}


def gaps_in_training(cfg: CfgNode) -> list[int]:
    """Return each value that the maximum gap between frames takes, over the whole curriculum."""
    staged = [options[MAX_GAP] for _, options in cfg.TRAIN.CURRICULUM if MAX_GAP in options]
    return [cfg.REFVOS.DATA.MAX_GAP, *staged]


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Check the project's options. slowvid calls this when it loads a config.

    Args:
        cfg: The whole config, with its `REFVOS` section.

    Yields:
        An error message for each invalid option.
    """
    yield from _check_model(cfg)
    yield from finite(cfg, "REFVOS")
    yield from at_least(cfg, 0, "REFVOS.LOSS.ALIGN_WEIGHT", "REFVOS.DATA.JHMDB_FRAMES")
    yield from at_least(cfg, 1, "REFVOS.LOSS.MAX_PAIRS", "REFVOS.DATA.MAX_GAP")
    yield from at_least(cfg, 1, "REFVOS.SCENES.TRAIN_SCENES", "REFVOS.SCENES.EVAL_SCENES")
    yield from at_least(cfg, 2, "REFVOS.SCENES.NUM_FRAMES")
    yield from between(cfg, 0, 1, "REFVOS.DATA.HELD_OUT_SHARE")
    yield from one_of(cfg, "REFVOS.SCENES.SENTENCES", ("all", "motion", "appearance", "swapped"))
    jitter = cfg.REFVOS.DATA.COLOR_JITTER
    are_fractions = all(type(value) in (int, float) and 0 <= value <= 1 for value in jitter)
    if len(jitter) != 3 or not are_fractions:
        yield f"REFVOS.DATA.COLOR_JITTER is {jitter}; it must be three numbers from 0 to 1."
    if cfg.REFVOS.DATA.TRAIN_SPLIT == HELD_OUT:
        yield f"REFVOS.DATA.TRAIN_SPLIT cannot be {HELD_OUT}, which is a part of it."
    for stage in cfg.TRAIN.CURRICULUM:
        match stage:
            case [_, {"max_gap": int(gap)}] if gap < 1:
                yield f"TRAIN.CURRICULUM sets {MAX_GAP} to {gap}; it must be at least 1."
    for name, overrides in cfg.SETS.items():
        for key, _ in flatten(overrides):
            if key.startswith(("REFVOS.MODEL.", "REFVOS.LOSS.")):
                yield f"SETS.{name} sets {key}, which is for the whole job. Move it out."


def _check_model(cfg: CfgNode) -> Iterator[str]:
    model, prefix = cfg.REFVOS.MODEL, "REFVOS.MODEL."
    integer_options = [key for key, value in flatten(model, prefix) if type(value) is int]
    yield from at_least(cfg, 1, *integer_options)
    yield from at_least(cfg, 3, f"{prefix}TEXT.MAX_TOKENS")
    yield from between(cfg, 0, 1, f"{prefix}ASPP.DROPOUT", f"{prefix}TRANSFORMER.DROPOUT")
    yield from one_of(cfg, f"{prefix}TEXT.ENCODER", ("bert", "small"))
    yield from one_of(cfg, f"{prefix}FLOW_METHOD", METHODS)
    if model.SIZE % STRIDE:
        yield f"{prefix}SIZE is {model.SIZE}; it must be a multiple of {STRIDE}."
    if not all(type(dilation) is int and dilation > 0 for dilation in model.ASPP.DILATIONS):
        yield f"{prefix}ASPP.DILATIONS is {model.ASPP.DILATIONS}; list whole numbers from 1."
    for width, heads in (("WIDTH", "TRANSFORMER.HEADS"), ("TEXT.SMALL.WIDTH", "TEXT.SMALL.HEADS")):
        num_heads = max(get_key(model, heads), 1)  # A value below 1 was reported above.
        if get_key(model, width) % num_heads != 0:
            yield f"{prefix}{width} must divide by {prefix}{heads}."
    for stream in ("APPEARANCE", "MOTION"):
        yield from one_of(cfg, f"{prefix}{stream}.DEPTH", DEPTHS)
        resnet = model[stream]
        is_published = resnet.WIDTH == IMAGENET_WIDTH and resnet.DEPTH >= 18
        if resnet.WEIGHTS_PATH == "torchvision" and not is_published:
            yield (
                f"torchvision has no ResNet-{resnet.DEPTH} of width {resnet.WIDTH}. "
                f'Set {prefix}{stream}.WEIGHTS_PATH to "" or to a file.'
            )

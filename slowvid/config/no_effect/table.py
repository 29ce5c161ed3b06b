"""The table of options that have no effect under some configs. `rule.py` explains its rows.

If only a task or a data set class can know that an option has no effect, the class says so: see
`Task.unused_keys`, and `RECIPE_SWITCHES` below.
"""

import math

from yacs.config import CfgNode

from slowvid.config.defaults.inputs import has_input
from slowvid.config.defaults.models import model_name
from slowvid.config.defaults.weights import is_fine_tuned
from slowvid.config.no_effect.rule import (
    MODEL_SWITCHES,
    Rule,
    needs,
    needs_lr_policy,
    needs_value,
    not_in_datasets,
    not_in_models,
    only_in_datasets,
    only_in_models,
    replaced_by,
)
from slowvid.config.origins import choice_of
from slowvid.config.tasks import task_traits

#: Options that turn on a training technique. A task or data set that implements the technique
#: lists the option in its `recipe_keys`.
RECIPE_SWITCHES = (
    *("AUG.ENABLE", "MIXUP.ENABLE", "DATA.COLOR_RND_GRAYSCALE", "DATA.SSL_COLOR_JITTER"),
    *("MODEL.CLASS_WEIGHTS", "MODEL.LABEL_SMOOTHING", "MODEL.LOSS_FUNC"),
    *("MULTIGRID.LONG_CYCLE", "MULTIGRID.SHORT_CYCLE", "AUG.TRANSFORMS", "DISTILL.TEACHER"),
)
#: The options of slowvid's clip pipeline and built-in models, as shell-style patterns. A task that
#: uses neither sets its `unused_keys` to this tuple.
CLIP_AND_MODEL_OPTIONS = (
    *("DATA.SAMPLING_RATE", "DATA.TARGET_FPS", "DATA.*_CROP_SIZE", "DATA.TRAIN_JITTER_*"),
    *("DATA.TRAIN_CLIPS_PER_VIDEO", "DATA.RANDOM_FLIP", "DATA.MEAN", "DATA.STD"),
    *("DATA.INTERPOLATION", "DATA.KEEP_ASPECT", "DATA.USE_OFFSET_SAMPLING"),
    *("DATA.WHOLE_PICTURE", "DATA.BRIGHTEN", "DATA.AS_DISPLAYED"),
    *("TEST.NUM_ENSEMBLE_VIEWS", "TEST.NUM_SPATIAL_CROPS", "DATA.ENSEMBLE_METHOD"),
    *("RESNET.*", "NONLOCAL.*", "SLOWFAST.*", "X3D.*", "MVIT.*"),
)
#: The `unused_keys` that only concern training, which a job without training may leave set.
TRAINING_ONLY_OPTIONS = (
    *("TRAIN.*", "VAL.*", "DATA.TRAIN_*", "DATA.RANDOM_FLIP", "DATA.INV_UNIFORM_SAMPLE"),
    *("MODEL.ACT_CHECKPOINT", "MODEL.DETACH_FINAL_FC", "MODEL.DROPOUT_RATE"),
)
#: For each option that is on by default, the value that turns it off.
OFF_VALUES = {"DATA.RANDOM_FLIP": False}
#: PySlowFast's files set these options where they have no effect. In such a file, that is only a
#: warning.
SET_IN_VAIN_BY_PYSLOWFAST = (
    *("BN.NUM_BATCHES_PRECISE", "CONTRASTIVE.BN_SYNC_MLP", "MVIT.SEP_POS_EMBED"),
    *("NONLOCAL.INSTANTIATION", "SOLVER.WARMUP_START_LR"),
    *("TRAIN.CHECKPOINT_INFLATE", "TRAIN.CHECKPOINT_IN_INIT"),
)

_TASK_SWITCHES = ("TASK_NAME", "MODEL.TUNING")
_WARMUP_LENGTHS = ("SOLVER.WARMUP_EPOCHS", "SOLVER.WARMUP_ITERS")
_CYCLES = ("MULTIGRID.LONG_CYCLE", "MULTIGRID.SHORT_CYCLE")
_RESNETS = ("ResNet", "SlowFast", "X3D", "CSN", "R2Plus1D")
_FRAME_LISTS = ("charades", "ssv2", "stripe_videos")
_BOX_LISTS = ("ava", "stripe_boxes")
_PIXEL_TARGET_OPTIONS = ("MASK.TIME_STRIDE_LOSS", "MASK.NORM_PRED_PIXEL", "MASK.VIDEOMAE_PIXELS")


def _has_no_centre_crop(cfg: CfgNode) -> bool:
    """Tell whether all views will show the whole picture, once a backbone has set its defaults."""
    whole_picture, num_crops = cfg.DATA.WHOLE_PICTURE, cfg.TEST.NUM_SPATIAL_CROPS
    if cfg.MODEL.BACKBONE and not cfg.MASK.ENABLE:
        whole_picture = whole_picture or not choice_of(cfg, "DATA.WHOLE_PICTURE")
        num_crops = num_crops if choice_of(cfg, "TEST.NUM_SPATIAL_CROPS") else 1
    return bool(whole_picture) and num_crops == 1


def _needs_input(name: str) -> Rule:
    """Return a rule: a built-in input's options have no effect with only other built-in inputs."""

    def is_unused(cfg: CfgNode) -> bool:
        # A user's subclass of the input reads the same options under another name.
        return not has_input(cfg, name) and not (cfg.INPUTS.EXTRA and cfg.PROJECTS)

    return Rule(
        [f"INPUTS.{name.upper()}.*"],
        f"unless INPUTS.EXTRA lists {name}",
        is_unused,
        ["INPUTS.EXTRA"],
    )


def _has_no_warmup(cfg: CfgNode) -> bool:
    return not (cfg.SOLVER.WARMUP_EPOCHS or cfg.SOLVER.WARMUP_ITERS)


def _long_cycle_overrules_lrs(cfg: CfgNode) -> bool:
    """Tell whether a long cycle would use other learning rate factors than `SOLVER.LRS` lists.

    PySlowFast's multigrid configs list the powers of `SOLVER.GAMMA`, which the cycle uses anyway.
    """
    solver = cfg.SOLVER
    return cfg.MULTIGRID.LONG_CYCLE and not all(
        math.isclose(factor, solver.GAMMA**drops) for drops, factor in enumerate(solver.LRS)
    )


def _synchronises_no_norms(cfg: CfgNode) -> bool:
    """Tell whether groups of ranks are configured although no batch norm is synchronised."""
    # A contrastive model's heads may synchronise their batch norms under any BN.NORM_TYPE.
    is_contrastive = model_name(cfg) == "contrastivemodel"
    asks_for_groups = cfg.BN.GLOBAL_SYNC or cfg.BN.NUM_SYNC_DEVICES != 1
    return asks_for_groups and not (cfg.BN.NORM_TYPE.startswith("sync") or is_contrastive)


#: Rules that hold only with `TRAIN.ENABLE`, so that a training config can test and predict too.
TRAINING_RULES = (
    # The schedule.
    replaced_by("SOLVER.MAX_ITER", "SOLVER.MAX_EPOCH"),
    needs_lr_policy("steps_with_relative_lrs", "SOLVER.STEPS", "SOLVER.LRS"),
    needs_lr_policy("cosine", "SOLVER.COSINE_*"),
    needs_lr_policy("linear", "SOLVER.LINEAR_*"),
    Rule(
        ["SOLVER.WARMUP_START_LR"],
        "without SOLVER.WARMUP_EPOCHS or SOLVER.WARMUP_ITERS",
        lambda cfg: bool(cfg.SOLVER.WARMUP_START_LR) and _has_no_warmup(cfg),
        _WARMUP_LENGTHS,
    ),
    Rule(["SOLVER.COSINE_AFTER_WARMUP"], "without a warm-up", _has_no_warmup, _WARMUP_LENGTHS),
    # The optimizer.
    needs_value(
        "SOLVER.OPTIMIZING_METHOD",
        ["sgd"],
        *("SOLVER.MOMENTUM", "SOLVER.DAMPENING", "SOLVER.NESTEROV"),
    ),
    needs_value("SOLVER.OPTIMIZING_METHOD", ["adam", "adamw"], "SOLVER.BETAS"),
    needs("SOLVER.MOMENTUM", "SOLVER.DAMPENING"),
    # The order of the videos.
    replaced_by("TRAIN.SAMPLER", "TRAIN.SHUFFLE"),
    # Multigrid training.
    needs("MULTIGRID.LONG_CYCLE", "MULTIGRID.LONG_CYCLE_FACTORS", "MULTIGRID.BN_BASE_SIZE"),
    needs("MULTIGRID.SHORT_CYCLE", "MULTIGRID.SHORT_CYCLE_FACTORS"),
    Rule(
        ["SOLVER.GAMMA"],
        "without MULTIGRID.LONG_CYCLE; a step schedule takes its factors from SOLVER.LRS",
        lambda cfg: not cfg.MULTIGRID.LONG_CYCLE,
        ["MULTIGRID.LONG_CYCLE"],
    ),
    Rule(
        ["SOLVER.LRS"],
        "with MULTIGRID.LONG_CYCLE, whose factors are the powers of SOLVER.GAMMA",
        _long_cycle_overrules_lrs,
        ["MULTIGRID.LONG_CYCLE", "SOLVER.GAMMA"],
    ),
    Rule(
        ["MULTIGRID.EPOCH_FACTOR"],
        "without MULTIGRID.LONG_CYCLE or MULTIGRID.SHORT_CYCLE",
        lambda cfg: not (cfg.MULTIGRID.LONG_CYCLE or cfg.MULTIGRID.SHORT_CYCLE),
        _CYCLES,
    ),
    # Augmentations and losses.
    needs("AUG.ENABLE", "AUG.NUM_SAMPLE", "AUG.AA_TYPE", "AUG.INTERPOLATION", "AUG.RE_*"),
    needs("AUG.AA_TYPE", "AUG.INTERPOLATION"),
    needs("AUG.RE_PROB", "AUG.RE_MODE", "AUG.RE_COUNT"),
    needs("MIXUP.ENABLE", "MIXUP.*ALPHA", "MIXUP.*PROB", "MIXUP.LABEL_SMOOTH_VALUE"),
    needs("MIXUP.ALPHA", "MIXUP.SWITCH_PROB"),
    needs("MIXUP.CUTMIX_ALPHA", "MIXUP.SWITCH_PROB"),
    needs("DATA.SSL_COLOR_JITTER", "DATA.SSL_COLOR_BRI_CON_SAT", "DATA.SSL_COLOR_HUE"),
    needs("DATA.SSL_MOCOV2_AUG", "DATA.SSL_BLUR_*"),
    needs("AVA.TRAIN_USE_COLOR_AUGMENTATION", "AVA.TRAIN_PCA_JITTER_ONLY", "DATA.TRAIN_PCA_*"),
    replaced_by("DATA.TRAIN_JITTER_SCALES_RELATIVE", "DATA.INV_UNIFORM_SAMPLE"),
    not_in_datasets(_FRAME_LISTS, "DATA.TRAIN_JITTER_FPS"),
    Rule(
        ["MODEL.FOCAL.*"],
        "unless MODEL.LOSS_FUNC is focal",
        lambda cfg: "focal" not in cfg.MODEL.LOSS_FUNC.lower(),
        ["MODEL.LOSS_FUNC"],
    ),
    # Starting weights, precision and checkpoints.
    Rule(
        [
            *("TRAIN.CHECKPOINT_CLEAR_NAME_PATTERN", "TRAIN.CHECKPOINT_INFLATE"),
            *("TRAIN.CHECKPOINT_STEM_TAPS", "TRAIN.CHECKPOINT_IN_INIT"),
            "TRAIN.CHECKPOINT_ALLOW_PARTIAL",
        ],
        "without starting weights in TRAIN.CHECKPOINT_FILE_PATH",
        lambda cfg: not (cfg.TRAIN.CHECKPOINT_FILE_PATH or "ssl_eval" in cfg.TASK),
        ["TRAIN.CHECKPOINT_FILE_PATH", "TASK"],
    ),
    Rule(
        ["TRAIN.PRETRAINING_DIR"],
        "with TRAIN.CHECKPOINT_FILE_PATH, or without ssl_eval in TASK",
        lambda cfg: bool(cfg.TRAIN.CHECKPOINT_FILE_PATH) or "ssl_eval" not in cfg.TASK,
        ["TRAIN.CHECKPOINT_FILE_PATH", "TASK"],
    ),
    Rule(
        ["TRAIN.AMP_DTYPE"],
        "without TRAIN.MIXED_PRECISION or TEST.MIXED_PRECISION",
        lambda cfg: not (cfg.TRAIN.MIXED_PRECISION or cfg.TEST.MIXED_PRECISION),
        ["TRAIN.MIXED_PRECISION", "TEST.MIXED_PRECISION"],
    ),
    Rule(
        ["TEST.DTYPE"],
        "with TEST.MIXED_PRECISION",
        lambda cfg: cfg.TEST.MIXED_PRECISION,
        ["TEST.MIXED_PRECISION"],
    ),
    needs("TRAIN.BEST_METRIC", "TRAIN.BEST_MODE"),
    needs("TRAIN.VISUAL_PERIOD", "TRAIN.VISUAL_UNIT"),
    # Batch norm.
    needs("BN.USE_PRECISE_STATS", "BN.NUM_BATCHES_PRECISE"),
    needs_value("BN.NORM_TYPE", ["sub_batchnorm"], "BN.NUM_SPLITS"),
    Rule(
        ["BN.NUM_SYNC_DEVICES", "BN.GLOBAL_SYNC"],
        "unless BN.NORM_TYPE is sync_batchnorm",
        _synchronises_no_norms,
        ["BN.NORM_TYPE", *MODEL_SWITCHES],
    ),
    Rule(
        ["BN.NORM_TYPE", "BN.USE_PRECISE_STATS", "BN.WEIGHT_DECAY", "MODEL.FROZEN_BN"],
        "in MViT, which has no batch norm",
        lambda cfg: model_name(cfg) in ("mvit", "maskmvit"),
        MODEL_SWITCHES,
    ),
    # Probes.
    Rule(
        ["PROBE.*_FACTORS", "PROBE.FOLDS"],
        "without MODEL.TUNING frozen and an empty TASK_NAME",
        lambda cfg: not task_traits(cfg).trains_heads_on_features,
        _TASK_SWITCHES,
    ),
    Rule(
        ["PROBE.CACHE_DIR"],
        "without MODEL.TUNING frozen, MODEL.HEAD text, DISTILL.TEACHER or TASK_NAME localisation",
        lambda cfg: (
            not (
                task_traits(cfg).caches_features
                or cfg.MODEL.TUNING == "frozen"
                or cfg.MODEL.HEAD == "text"
                or cfg.DISTILL.TEACHER
            )
        ),
        _TASK_SWITCHES,
    ),
    # Distillation.
    needs("DISTILL.TEACHER", "DISTILL.*"),
    needs("DISTILL.LOGIT_WEIGHT", "DISTILL.TEMPERATURE"),
    Rule(
        ["DISTILL.LABEL_WEIGHT"],
        "if DISTILL.UNLABELLED lists train",
        lambda cfg: "train" in cfg.DISTILL.UNLABELLED,
        ["DISTILL.UNLABELLED"],
    ),
    Rule(
        ["MODEL.LABEL_SMOOTHING", "MODEL.CLASS_WEIGHTS", "MODEL.FOCAL.*"],
        "in distillation without a loss on the labels",
        lambda cfg: not cfg.DISTILL.LABEL_WEIGHT or "train" in cfg.DISTILL.UNLABELLED,
        ["DISTILL.LABEL_WEIGHT", "DISTILL.UNLABELLED"],
    ),
    # Contrastive objectives.
    needs_value(
        "CONTRASTIVE.TYPE", ["moco", "byol"], "CONTRASTIVE.MOMENTUM*", "CONTRASTIVE.QUEUE_LEN"
    ),
    needs_value("CONTRASTIVE.TYPE", ["moco"], "CONTRASTIVE.MOCO_*", "CONTRASTIVE.LOCAL_SHUFFLE_BN"),
    needs_value("CONTRASTIVE.TYPE", ["simclr"], "CONTRASTIVE.SIMCLR_*"),
    needs_value("CONTRASTIVE.TYPE", ["swav"], "CONTRASTIVE.SWAV_*"),
    needs("CONTRASTIVE.SWAV_QEUE_LEN", "CONTRASTIVE.SWAV_QUEUE_START_EPOCH"),
    needs("CONTRASTIVE.BN_MLP", "CONTRASTIVE.BN_SYNC_MLP"),
)


def _adds_prompts_to_head(cfg: CfgNode) -> bool:
    traits = task_traits(cfg)
    is_classifier = traits.target_kind in ("one label", "several labels")
    return traits.trains_heads_on_features and is_classifier and cfg.INPUTS.USE_FRAMES


#: Rules that hold for every job.
RULES = (
    needs("TENSORBOARD.ENABLE", "TENSORBOARD.LOG_DIR"),
    needs("MLFLOW.ENABLE", "MLFLOW.EXPERIMENT"),
    needs("WANDB.ENABLE", "WANDB.PROJECT"),
    Rule(
        ["METRICS_BY"],
        "without validation or a test",
        lambda cfg: not (cfg.TEST.ENABLE or cfg.TRAIN.EVAL_PERIOD),
        ["TEST.ENABLE", "TRAIN.EVAL_PERIOD"],
    ),
    # Model families.
    only_in_models(_RESNETS, "RESNET.*", "NONLOCAL.*", "MODEL.DROPCONNECT_RATE"),
    only_in_models(["SlowFast"], "SLOWFAST.*"),
    only_in_models(["X3D"], "X3D.*"),
    only_in_models(["MViT", "MaskMViT"], "MVIT.*"),
    not_in_models(
        ["X3D"],
        *("RESNET.DEPTH", "RESNET.WIDTH_PER_GROUP", "RESNET.EXPANSION"),
        *("RESNET.NUM_BLOCK_TEMP_KERNEL", "RESNET.SPATIAL_STRIDES"),
    ),
    not_in_models(
        ["CSN", "R2Plus1D"],
        *("RESNET.TRANS_FUNC", "RESNET.NUM_GROUPS"),
        *("RESNET.STRIDE_1X1", "RESNET.NUM_BLOCK_TEMP_KERNEL"),
    ),
    not_in_models(["SlowFast"], "RESNET.STRIDE_1X1"),
    not_in_models(["MViT", "MaskMViT"], "MVIT.LAYER_SCALE_INIT_VALUE"),
    Rule(
        ["NONLOCAL.INSTANTIATION", "NONLOCAL.POOL"],
        "without a block in NONLOCAL.LOCATION",
        lambda cfg: not any(isinstance(row, list) and any(row) for row in cfg.NONLOCAL.LOCATION),
        ["NONLOCAL.LOCATION"],
    ),
    needs("MVIT.USE_ABS_POS", "MVIT.SEP_POS_EMBED"),
    replaced_by("MVIT.POOL_KV_STRIDE_ADAPTIVE", "MVIT.POOL_KV_STRIDE"),
    Rule(
        ["MVIT.REL_POS_ZERO_INIT"],
        "without MVIT.REL_POS_SPATIAL or MVIT.REL_POS_TEMPORAL",
        lambda cfg: not (cfg.MVIT.REL_POS_SPATIAL or cfg.MVIT.REL_POS_TEMPORAL),
        ["MVIT.REL_POS_SPATIAL", "MVIT.REL_POS_TEMPORAL"],
    ),
    # Pretrained backbones.
    needs_value("MODEL.TUNING", ["lora"], "MODEL.LORA.*"),
    Rule(
        ["MODEL.PROMPT*"],
        "except with MODEL.HEAD text, or in a single classifier on a frozen backbone's features",
        lambda cfg: not (cfg.MODEL.HEAD == "text" or _adds_prompts_to_head(cfg)),
        ["MODEL.HEAD", *_TASK_SWITCHES],
    ),
    Rule(
        ["MODEL.TUNING", "MODEL.HEAD", "MODEL.BACKBONE_REVISION"],
        "without MODEL.BACKBONE",
        lambda cfg: not cfg.MODEL.BACKBONE,
    ),
    Rule(
        ["MODEL.FINAL_NORM"],
        "without a MODEL.BACKBONE with MODEL.TUNING lora or full",
        lambda cfg: not is_fine_tuned(cfg),
    ),
    # Extra inputs.
    needs("INPUTS.EXTRA", "INPUTS.WIDTH", "INPUTS.USE_FRAMES"),
    *(_needs_input(name) for name in ("audio", "pose", "flow", "sensors")),
    needs_value("INPUTS.AUDIO.FORM", ["log_mel"], "INPUTS.AUDIO.MEL_BANDS", "INPUTS.AUDIO.STEPS"),
    Rule(
        ["INPUTS.WIDTH"],
        "on cached features, whose head reads statistics of each input",
        lambda cfg: task_traits(cfg).caches_features,
        _TASK_SWITCHES,
    ),
    # Data sets and their test views.
    only_in_datasets(["moving_digits"], "MOVING_DIGITS.*"),
    only_in_datasets(["stripe_videos", "stripe_boxes"], "MOVING_STRIPES.*"),
    only_in_datasets(["sliding_digits"], "SLIDING_DIGITS.*"),
    only_in_datasets(["sounding_digits"], "SOUNDING_DIGITS.*"),
    only_in_datasets(["drifting_patterns", "pattern_actions"], "DRIFTING_PATTERNS.*"),
    only_in_datasets(_FRAME_LISTS, "TEST.SINGLE_CROP"),
    only_in_datasets(["kinetics"], "DATA.EXTRA_TRAIN_LIST", "DATA.CUT_LONG_SPANS"),
    not_in_datasets(
        [*_FRAME_LISTS, *_BOX_LISTS],
        *("DATA.VAL_FRACTION", "DATA.TEST_FRACTION", "DATA.LABELS_FROM_FOLDERS"),
    ),
    replaced_by("MODEL.BACKBONE", "TEST.SINGLE_CROP"),
    replaced_by("DATA.WHOLE_PICTURE", "TEST.SINGLE_CROP"),
    Rule(
        ["DATA.CROP_ROUNDING"],
        "with DATA.WHOLE_PICTURE, which takes no centre crop and is a backbone's default",
        _has_no_centre_crop,
        ["DATA.WHOLE_PICTURE"],
    ),
    replaced_by("DATA.USE_OFFSET_SAMPLING", "TEST.SINGLE_CLIP"),
    # Action detection.
    needs(
        "DETECTION.ENABLE",
        "AVA.*",
        *("DETECTION.ALIGNED", "DETECTION.SPATIAL_SCALE_FACTOR", "DETECTION.ROI_XFORM_RESOLUTION"),
    ),
    not_in_datasets(
        _BOX_LISTS,
        *("TEST.NUM_ENSEMBLE_VIEWS", "TEST.NUM_SPATIAL_CROPS", "TEST.SINGLE_CLIP"),
        *("DATA.USE_OFFSET_SAMPLING", "DATA.ENSEMBLE_METHOD"),
    ),
    # Temporal localisation.
    Rule(
        ["LOCALISATION.*", "SLIDING_DIGITS.*"],
        "without TASK_NAME localisation",
        lambda cfg: task_traits(cfg).predicts != "segments",
        ["TASK_NAME"],
    ),
    Rule(
        [
            *("DATA.TRAIN_JITTER_FPS", "DATA.TRAIN_JITTER_SCALES_RELATIVE", "DATA.MULTI_LABEL"),
            *("DATA.LABELS_FROM_FOLDERS", "DATA.ENSEMBLE_METHOD", "DETECTION.ENABLE"),
            *("MODEL.HEAD", "MODEL.ACT_CHECKPOINT", "TEST.SAVE_RESULTS_PATH"),
        ],
        "in localisation",
        lambda cfg: task_traits(cfg).predicts == "segments",
    ),
    replaced_by("LOCALISATION.FEATURE_DIR", "PROBE.CACHE_DIR"),
    # Contrastive pre-training.
    Rule(
        ["CONTRASTIVE.*"],
        "unless MODEL.MODEL_NAME is ContrastiveModel",
        lambda cfg: model_name(cfg) != "contrastivemodel",
        ["MODEL.MODEL_NAME"],
    ),
    needs("CONTRASTIVE.KNN_ON", "CONTRASTIVE.KNN_K", "CONTRASTIVE.LENGTH"),
    # Masked pre-training.
    needs("MASK.ENABLE", "MASK.*", "AUG.GEN_MASK_LOADER", "AUG.MASK_*"),
    Rule(
        [
            *("MASK.MAE_ON", "MASK.PRETRAIN_DEPTH", "MASK.HEAD_TYPE", "MASK.DECODER_*"),
            *("MASK.PRED_HOG", *_PIXEL_TARGET_OPTIONS),
        ],
        "with MODEL.BACKBONE, which has its own decoder and target",
        lambda cfg: bool(cfg.MASK.ENABLE and cfg.MODEL.BACKBONE),
    ),
    needs("AUG.GEN_MASK_LOADER", "AUG.MASK_WINDOW_SIZE"),
    needs("MASK.MAE_ON", "MASK.DECODER_*"),
    replaced_by("MASK.PRED_HOG", *_PIXEL_TARGET_OPTIONS),
    Rule(
        [
            *("DETECTION.ENABLE", "DATA.MULTI_LABEL", "DATA.ENSEMBLE_METHOD", "MODEL.HEAD"),
            *("MODEL.DETACH_FINAL_FC", "MODEL.TUNING", "MVIT.HEAD_INIT_SCALE"),
            *("SOLVER.LAYER_DECAY", "TEST.SAVE_RESULTS_PATH"),
        ],
        "with MASK.ENABLE, which trains no classifier",
        lambda cfg: cfg.MASK.ENABLE,
    ),
    Rule(
        ["MODEL.DROPOUT_RATE"],
        "with MASK.ENABLE, which trains no classifier",
        lambda cfg: bool(cfg.MASK.ENABLE and cfg.MODEL.DROPOUT_RATE),
    ),
)
